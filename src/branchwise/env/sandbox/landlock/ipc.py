"""Let a command use only the System V memory, semaphores and queues that it has made itself."""

import contextlib
import ctypes
import errno
from collections.abc import Iterator

from branchwise.env.sandbox.seccomp.calls import Call, Watch, as_int
from branchwise.env.sandbox.seccomp.filters import Rule, checked, error, libc

_USES = ("shmat", "shmctl", "semop", "semtimedop", "semctl", "msgsnd", "msgrcv", "msgctl")
_PRIVATE, _CREATE, _EXCLUSIVE = 0, 0o1000, 0o2000


class SystemV:
    """The objects of one command. They are removed when it ends."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._own: set[tuple[str, int]] = set()  # "shm", "sem" or "msg", and an id
        stack.callback(self._remove_all)

    def watches(self) -> Iterator[Watch]:
        yield from ((Rule(name), self._get) for name in ("shmget", "semget", "msgget"))
        yield from ((Rule(name), self._check_use) for name in _USES)

    def _get(self, call: Call) -> int | None:
        """Make a new object. The kernel may look an old one up, since its id is of no use."""
        key, *size, flags = call.arguments[: 2 if call.name == "msgget" else 3]
        if as_int(key) != _PRIVATE and not flags & _CREATE:
            return None
        arguments = as_int(key), *map(ctypes.c_size_t, size), as_int(flags) | _EXCLUSIVE
        try:
            identifier = checked(getattr(libc, call.name)(*arguments))
        except FileExistsError:
            return None
        self._own.add((call.name[:3], identifier))
        return identifier

    def _check_use(self, call: Call) -> None:
        if (call.name[:3], as_int(call.arguments[0])) not in self._own:
            raise error(errno.EACCES)

    def _remove_all(self) -> None:
        for kind, identifier in self._own:
            getattr(libc, f"{kind}ctl")(identifier, 0, 0, 0)  # IPC_RMID is 0.
