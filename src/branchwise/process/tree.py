"""Find, reap and end the processes that descend from the supervisor's command."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator

import psutil

from branchwise.process import linux


def descendants() -> list[psutil.Process]:
    """List the supervisor's descendants. On Linux, that includes orphans."""
    found = []
    for pid in _walk():
        with contextlib.suppress(psutil.Error):
            found.append(psutil.Process(pid))
    return found


def _walk() -> Iterator[int]:
    """Yield each descendant before looking for its children, so that it can be stopped first."""
    if not linux.LISTS_CHILDREN:
        yield from (process.pid for process in psutil.Process().children(recursive=True))
        return
    pending, seen = [os.getpid()], set[int]()
    while pending:
        for child in set(linux.children(pending.pop())) - seen:
            yield child
            seen.add(child)
            pending.append(child)


class Tree:
    """The processes of one command, under a supervisor that adopts their orphans."""

    leader: subprocess.Popen[bytes]  # the first of them, which leads a session

    def __init__(self) -> None:
        self.variables: dict[str, str] = {}  # which the leader must be given
        self.peak = 0  # the most bytes that any one process which has ended had resident

    def members(self) -> Iterable[int]:
        return _walk()

    def reap(self) -> bool:
        """Collect the supervisor's children that have ended, and say whether any is left."""
        try:
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = ended
                self.peak = max(self.peak, usage.ru_maxrss * (1024 if linux.IS_HERE else 1))
                if pid == self.leader.pid and self.leader.returncode is None:
                    self.leader.returncode = os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            return False
        return True

    def is_alive(self) -> bool:
        return self.reap()

    def terminate(self, grace: float, spares_leader: bool, wait: Callable[[float], None]) -> None:
        """Ask the processes to end, and `wait` for that for at most `grace` seconds."""
        started = time.monotonic()
        for pid in list(self.members()) if self.is_alive() else ():
            if not (spares_leader and pid == self.leader.pid):
                _send(pid, signal.SIGTERM)
        while self.is_alive() and (waited := time.monotonic() - started) < grace:
            wait(0.0005 + waited / 20)  # A sandbox's namespace goes within moments.

    def kill(self) -> None:
        """Stop every process before killing any, so that none can fork or lose its parent."""
        while self.is_alive():
            _send(-self.leader.pid, signal.SIGSTOP)
            stopped = [pid for pid in self.members() if _send(pid, signal.SIGSTOP)]
            for pid in (-self.leader.pid, *stopped):
                _send(pid, signal.SIGKILL)
            time.sleep(0.001)


class TrackedTree(Tree):
    """The processes of one command where an orphan leaves the tree, as on macOS.

    A process that is newer than the command belongs to it if its parent does, if it shares a
    session with one that does, or if it has inherited a variable that marks the command.
    """

    def __init__(self) -> None:
        super().__init__()
        self._mark = f"_BRANCHWISE_{os.getpid()}"
        self.variables = {self._mark: "1"}
        self._older = set(psutil.pids())
        self._known: set[psutil.Process] = set()  # One with a reused id is not equal to the first.

    def members(self) -> Iterable[int]:
        present = set(psutil.pids())
        self._older &= present
        newer = dict(_with_relatives(present - self._older))
        found = {each for each in newer if each in self._known or self._is_marked(each)}
        while True:
            ids = {os.getpid(), self.leader.pid}
            ids.update(pid for each in found for pid in (each.pid, newer[each][1]))
            if not (more := {each for each in newer.keys() - found if ids & {*newer[each]}}):
                break
            found |= more
        self._known = found
        return [process.pid for process in found]

    def _is_marked(self, process: psutil.Process) -> bool:
        try:
            return self._mark in process.environ()
        except (psutil.Error, OSError):
            return False

    def is_alive(self) -> bool:
        return self.reap() or bool(self.members())


def _with_relatives(pids: Iterable[int]) -> Iterator[tuple[psutil.Process, tuple[int, int]]]:
    """Yield each living process with the ids of its parent and of its session."""
    for pid in pids:
        with contextlib.suppress(psutil.Error, OSError):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                yield process, (process.ppid(), os.getsid(pid))


def _send(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True
