"""Hold a command to an exact count of processes, by refusing the fork that would pass it."""

import contextlib
import errno
from collections.abc import Iterator

from branchwise.env.sandbox.seccomp.calls import Call, Watch
from branchwise.env.sandbox.seccomp.filters import Rule, error, masked
from branchwise.env.sandbox.seccomp.listener import Listener
from branchwise.process.command import Guard, Limits
from branchwise.process.tree import descendants

_CLONE_THREAD = 0x10000


def fork_watches(limits: Limits, extra: int = 0) -> Iterator[Watch]:
    """Watch the forks, if the limit is exact. `extra` processes belong to the sandbox itself."""
    if not (limits.is_exact and limits.processes):
        return
    limit, at_most = limits.processes + extra, 1

    def count(call: Call) -> None:
        nonlocal at_most
        # Counting is slow, so it waits until there have been enough forks to reach the limit.
        if at_most >= limit and (at_most := len(descendants())) >= limit:
            raise error(errno.EAGAIN)
        at_most += 1

    yield Rule("fork"), count
    yield Rule("vfork"), count
    yield Rule("clone", (masked(0, _CLONE_THREAD, 0),)), count
    yield Rule("clone3", errno=errno.ENOSYS), count  # Its flags are hidden. Libraries use `clone`.


class ForkCounter(Guard):
    """Count forks where seccomp can. Elsewhere the supervisor's polling bounds the processes."""

    _listener: Listener | None = None

    def count_forks(self, limits: Limits, extra: int, stack: contextlib.ExitStack) -> None:
        """Get ready to count. `prepare` calls this."""
        if watches := list(fork_watches(limits, extra)):
            with contextlib.suppress(OSError):  # libseccomp is missing.
                self._listener = Listener(watches, stack)

    def enter(self) -> None:
        if self._listener:
            with contextlib.suppress(OSError):  # A parent process has the one listener.
                self._listener.install()

    def listener(self) -> int | None:
        return self._listener.descriptor() if self._listener else None

    def answer(self, listener: int) -> None:
        if self._listener:
            self._listener.answer()
