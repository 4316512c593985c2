"""Ask Linux for what other systems do not offer. Elsewhere these functions do and find nothing."""

import contextlib
import ctypes
import os
import re
import signal
import sys

IS_HERE = sys.platform == "linux"
# Linux can be built without these lists. With them, nothing has to search all processes.
LISTS_CHILDREN = IS_HERE and os.path.exists("/proc/thread-self/children")
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SIZE = re.compile(rb"\n(\w+):\s+(\d+) kB")
_libc = ctypes.CDLL(None)


def adopt_orphans() -> None:
    """Make this process a subreaper, so that no descendant can leave its tree."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    if IS_HERE:
        _libc.prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def die_first_without_memory() -> None:
    """Have the kernel's OOM killer choose this process and its descendants before any other."""
    if IS_HERE:
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", 0) as file:
            file.write(b"1000")


def exit_descriptor(pid: int) -> int | None:
    """Open a descriptor that becomes readable when the process exits."""
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):  # It takes Linux 5.3.
            return os.pidfd_open(pid)
    return None


def children(pid: int) -> list[int]:
    return [int(child) for listed in _of_each_thread(pid, "children") for child in listed.split()]


def core_times(pid: int) -> list[tuple[float, float]]:
    """Return the seconds for which each thread has run, and has waited for a core."""
    counts = (each.split() for each in _of_each_thread(pid, "schedstat") if each)
    return [(int(ran) / 1e9, int(waited) / 1e9) for ran, waited, _ in counts]


def sizes(pid: int, file: str) -> dict[bytes, int]:
    """Read the sizes, in bytes, that one of a process's files under /proc gives."""
    return {name: int(size) * 1024 for name, size in _SIZE.findall(_read(f"{pid}/{file}"))}


def thread_count() -> int:
    """Count the threads of all processes, also those in other containers."""
    found = re.search(rb"/(\d+)", _read("loadavg"))
    return int(found[1]) if found else 0


def _of_each_thread(pid: int, file: str) -> list[bytes]:
    try:
        threads = os.listdir(f"/proc/{pid}/task") if IS_HERE else []
    except OSError:
        return []
    return [_read(f"{pid}/task/{thread}/{file}") for thread in threads]


def _read(path: str) -> bytes:
    """Read a file under /proc. That of a process which has ended counts as empty."""
    if IS_HERE:
        with contextlib.suppress(OSError), open(f"/proc/{path}", "rb", 0) as file:
            return file.readall()
    return b""
