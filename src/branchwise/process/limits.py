"""Hold a command to its limits: through the kernel where that can refuse, and by polling."""

import contextlib
import itertools
import os
import resource
import time

import psutil

from branchwise.process import linux
from branchwise.process.command import Limits
from branchwise.process.memory import Memory
from branchwise.process.tree import Tree

_MAX_SLOWDOWN = 30  # times the time limit, however long the command waits for a core
_REST, _MAX_REST_SECONDS = 200, 1.0  # the pause after a poll, in times its cost, and at most
_MIN_SPARE_THREADS = 512


def for_the_kernel(limits: Limits) -> dict[int, int]:
    """Return the resource limits for a command's first process. None is above the user's own."""
    wanted = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_FSIZE: limits.file_size,
        resource.RLIMIT_NPROC: limits.processes and _max_threads(limits.processes),
    }
    if limits.is_exact and linux.IS_HERE:  # macOS would count all of the address space.
        wanted[resource.RLIMIT_DATA] = limits.memory
    own = {kind: resource.getrlimit(kind)[0] for kind in wanted}
    return {
        kind: value if own[kind] == resource.RLIM_INFINITY else min(value, own[kind])
        for kind, value in wanted.items()
        if value is not None
    }


def _max_threads(processes: int) -> int:
    """Bound what a runaway command can start before the next poll ends it.

    The kernel's bound is on all of the user's processes, and on Linux their threads too. So it
    leaves room for what runs already, and for a process per core that has a thread per core.
    """
    running = linux.thread_count() or len(psutil.pids())
    return running + processes + max(processes, _MIN_SPARE_THREADS, 2 * (os.cpu_count() or 1) ** 2)


class Watch:
    """Check a running command against its limits. `exempt` of its processes are the sandbox's."""

    def __init__(self, limits: Limits, tree: Tree, scratch: str, exempt: int, patient: bool):
        self._limits, self._tree, self._scratch, self._patient = limits, tree, scratch, patient
        self._max_members = None if limits.processes is None else limits.processes + exempt
        self._memory = None if limits.memory is None else Memory(limits.memory, _REST)
        self._next_poll = 0.0
        self._ran = self._waited = 0.0  # the most seen, since a process takes its counts with it

    def exceeded(self, elapsed: float) -> str | None:
        """Name a limit that the command has passed. The more this costs, the rarer it looks."""
        if self._limits.seconds is not None and self._is_timed_out(self._limits.seconds, elapsed):
            return "seconds"
        if elapsed < self._next_poll:
            return None
        started = time.process_time()
        name = self._poll()
        cost = time.process_time() - started
        self._next_poll = elapsed + min(_REST * cost, elapsed / 2, _MAX_REST_SECONDS)
        return name

    def exceeded_between_polls(self) -> str | None:
        """Name a limit that a command, whose processes have all ended, is known to have passed."""
        return "memory" if self._memory and self._memory.was_exceeded(self._tree.peak) else None

    def _is_timed_out(self, limit: float, elapsed: float) -> bool:
        """Leave out a patient command's wait for a core. That is watched from half time on."""
        if elapsed < limit / 2 or not self._patient:
            return elapsed >= limit
        times = [each for pid in self._tree.members() for each in linux.core_times(pid)]
        self._ran = max(self._ran, sum(ran for ran, _ in times))
        self._waited = max([self._waited, *(waited for _, waited in times)])
        counted = max(self._ran, elapsed - self._waited, elapsed / _MAX_SLOWDOWN)
        return min(elapsed, counted) >= limit

    def _poll(self) -> str | None:
        most = self._max_members
        members = list(itertools.islice(self._tree.members(), None if most is None else most + 1))
        if most is not None and len(members) > most:
            return "processes"
        if self._memory and self._memory.is_exceeded(members):
            return "memory"
        if self._limits.scratch is not None and _size_of(self._scratch) > self._limits.scratch:
            return "scratch"
        return None


def _size_of(top: str) -> int:
    size = 0
    for folder, folders, files in os.walk(top):
        for name in folders + files:
            with contextlib.suppress(OSError):
                size += max(4096, os.lstat(os.path.join(folder, name)).st_blocks * 512)
    return size
