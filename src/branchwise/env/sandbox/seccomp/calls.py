"""Look at a system call that waits for the supervisor, and at the thread that made it."""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from branchwise.env.sandbox.seccomp.filters import Rule, checked, error, libc

_ID_VALID = 0x40082102
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # on every architecture
_MAX_PATH = 4096


class Descriptor(NamedTuple):
    """A file of the supervisor's that becomes the caller's, as the result of its call."""

    number: int
    closes_on_exec: bool


class Unfinished(Exception):
    """The call would keep the supervisor waiting, so its handler must be tried again."""


def as_int(argument: int) -> int:
    return ctypes.c_int(argument).value


def own_path(descriptor: int) -> str:
    """Return a path that leads to one of the supervisor's open files, whatever it is now named."""
    return f"/proc/self/fd/{descriptor}"


@functools.cache
def can_borrow() -> bool:
    """Say whether `Call.borrow` works. Docker's seccomp profile forbids it by default."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.close, process := checked(libc.syscall(_PIDFD_OPEN, os.getpid(), 0)))
        os.close(checked(libc.syscall(_PIDFD_GETFD, process, process, 0)))
        return True
    return False


class Call:
    """One system call. Other threads run on, so what its arguments point to can still change."""

    def __init__(
        self, listener: int, identifier: int, thread: int, name: str, arguments: Sequence[int]
    ) -> None:
        self.identifier, self.thread, self.name = identifier, thread, name
        self.arguments = arguments
        self._listener, self._memory = listener, -1
        self._kept: list[int] = []
        self._seen: dict[int, bytes] = {}

    def keep(self, descriptor: int) -> int:
        """Keep a descriptor of the supervisor's open until the call has been answered."""
        self._kept.append(descriptor)
        return descriptor

    def close(self) -> None:
        while self._kept:
            os.close(self._kept.pop())
        self._memory = -1

    def read(self, address: int, size: int) -> bytes:
        if len(data := self._read_some(address, size)) < size:
            raise error(errno.EFAULT)
        self._seen[address] = data
        return data

    def read_text(self, address: int) -> str:
        text, end, _ = self._read_some(address, _MAX_PATH).partition(b"\0")
        if not end:
            raise error(errno.ENAMETOOLONG if len(text) == _MAX_PATH else errno.EFAULT)
        self._seen[address] = text + end
        return os.fsdecode(text)

    def _read_some(self, address: int, size: int) -> bytes:
        if self._memory < 0:
            self._memory = self.keep(os.open(f"/proc/{self.thread}/mem", os.O_RDONLY))
            self._require_waiting()
        try:
            return os.pread(self._memory, size, address)
        except (OSError, OverflowError):
            return b""

    def _require_waiting(self) -> None:
        """Raise `OSError` if the caller has gone, since another process may have its id by now."""
        fcntl.ioctl(self._listener, _ID_VALID, struct.pack("Q", self.identifier))

    def status(self, field: str) -> str:
        """Return a field of the caller's /proc/PID/status."""
        with open(f"/proc/{self.thread}/status", "rb", buffering=0) as file:
            if words := file.read(4096).partition(f"\n{field}:".encode())[2].split(maxsplit=1):
                return words[0].decode()
        raise error(errno.ESRCH)  # It is ending.

    def path_of(self, descriptor: int) -> str:
        """Return a path that leads to one of the caller's open files."""
        if not os.path.lexists(path := f"/proc/{self.thread}/fd/{descriptor}"):
            raise error(errno.EBADF)
        return path

    def borrow(self, descriptor: int) -> int:
        """Duplicate one of the caller's descriptors into the supervisor."""
        process = self.keep(checked(libc.syscall(_PIDFD_OPEN, int(self.status("Tgid")), 0)))
        self._require_waiting()
        return self.keep(checked(libc.syscall(_PIDFD_GETFD, process, descriptor, 0)))

    def repeats(self, earlier: "Call") -> bool:
        """Say whether this is an earlier call of the same thread, restarted after a signal."""
        if (self.name, self.arguments) != (earlier.name, earlier.arguments):
            return False
        seen = earlier._seen.items()  # noqa: SLF001
        return all(self._read_some(address, len(data)) == data for address, data in seen)

    def take_over(self, earlier: "Call") -> None:
        """Take on what an earlier try had read and opened, since this one may be restarted too."""
        self._seen, self._kept = earlier._seen, self._kept + earlier._kept  # noqa: SLF001
        earlier._kept = []  # noqa: SLF001


# A handler returns the result of a call that it has carried out itself, or None to leave the call
# to the kernel. It raises `OSError` to make the call fail.
Result = int | Descriptor | None
Handler = Callable[[Call], Result]
Watch = tuple[Rule, Handler]
