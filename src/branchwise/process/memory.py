"""Decide whether a command's processes together use more memory than their limit.

On Linux only their own pages count, resident or swapped, and a page that forks share counts once.
Address space that was never touched does not, and neither do the pages of mapped files, which the
kernel can drop. Elsewhere, what each process has resident counts.
"""

import time
from collections.abc import Iterable, Sequence

import psutil

from branchwise.process import linux

_OWN = (b"RssAnon", b"RssShmem", b"VmSwap")
_SHARES = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")
_CONFIRMATION_SECONDS = 0.05


class Memory:
    """Measure one command's memory. `rest` is the pause after a measurement, in times its cost."""

    def __init__(self, limit: int, rest: float) -> None:
        self._limit, self._rest = limit, rest
        self._mapped = 0  # the most that one process was seen to have resident of files
        self._harmless, self._harmless_until = 0, 0.0  # a sum of sizes that is within the limit

    def is_exceeded(self, pids: Sequence[int]) -> bool:
        sizes = [self._size(pid) for pid in pids]
        if (total := sum(sizes)) <= self._limit:
            return False
        if max(sizes) > self._limit or not linux.IS_HERE:
            return True
        if total <= self._harmless and time.monotonic() < self._harmless_until:
            return False
        started = time.process_time()
        used = self._without_repeats(pids)
        self._harmless = total + self._limit - used
        self._harmless_until = time.monotonic() + self._rest * (time.process_time() - started)
        return used > self._limit

    def was_exceeded(self, peak: int) -> bool:
        """Judge the kernel's record of the most that any one process had resident."""
        # That includes mapped files, and the copy of the supervisor as which the command began.
        return peak - self._mapped > self._limit and peak > psutil.Process().memory_info().rss

    def _size(self, pid: int) -> int:
        """Return what a process uses, including what it shares. This is quick to find."""
        if status := linux.sizes(pid, "status"):
            self._mapped = max(self._mapped, status.get(b"RssFile", 0))
            return _sum(status, _OWN if _OWN[0] in status else [b"VmRSS"])
        try:
            return int(psutil.Process(pid).memory_info().rss)
        except psutil.Error:
            return 0

    def _without_repeats(self, pids: Sequence[int]) -> int:
        """Add up each process's share. For that, the kernel goes through all of their pages."""
        shares = [self._share(pid) for pid in pids]
        if sum(shares) > self._limit:
            # A process that forks meanwhile, or is starting a program, counts twice for a moment.
            time.sleep(_CONFIRMATION_SECONDS)
            shares = list(map(min, shares, map(self._share, pids)))
        return sum(shares)

    def _share(self, pid: int) -> int:
        if totals := linux.sizes(pid, "smaps_rollup"):
            return _sum(totals, _SHARES if _SHARES[0] in totals else [b"Pss"])
        return self._size(pid)


def _sum(sizes: dict[bytes, int], names: Iterable[bytes]) -> int:
    return sum(sizes.get(name, 0) for name in names)
