"""Let a command signal, limit and schedule only its own processes."""

import contextlib
import errno
import os
from collections.abc import Iterator

from branchwise.env.sandbox.landlock.ruleset import Features
from branchwise.env.sandbox.seccomp.calls import Call, Watch, as_int
from branchwise.env.sandbox.seccomp.filters import Rule, error, unequal
from branchwise.process.tree import descendants

# Each call, and the position of its process id.
_SIGNALS = dict.fromkeys(("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"), 0)
_SETTINGS = {
    "prlimit64": 0, "sched_setaffinity": 0, "sched_setscheduler": 0, "sched_setparam": 0,
    "sched_setattr": 0, "setpriority": 1, "ioprio_set": 1,
}  # fmt: skip
_GONE = (FileNotFoundError, ProcessLookupError)


def process_watches(features: Features) -> Iterator[Watch]:
    for name, position in (_SETTINGS if features.has_scopes else _SETTINGS | _SIGNALS).items():
        yield Rule(name, (unequal(position, 0),)), _check_target  # 0 is the caller or its group


def _check_target(call: Call) -> None:
    target = as_int(call.arguments[_SETTINGS.get(call.name, 0)])
    if not (_is_own_group(-target) if target < 0 else _is_own(target)):
        raise error(errno.EPERM)


def _is_own(pid: int) -> bool:
    for _ in range(3):  # An ancestor may end meanwhile, which gives its children a new parent.
        try:
            ancestor = _parent(pid)
        except _GONE:
            raise error(errno.ESRCH) from None
        with contextlib.suppress(*_GONE):
            while ancestor not in (0, os.getpid()):
                ancestor = _parent(ancestor)
            return ancestor != 0
    return False


def _parent(pid: int) -> int:
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return int(file.read(1024).rpartition(b")")[2].split()[1])


def _is_own_group(group: int) -> bool:
    """Look for one member. A group lies within a session, and the command began its own."""
    for process in descendants():
        with contextlib.suppress(ProcessLookupError):
            if os.getpgid(process.pid) == group:
                return True
    if group > 1:
        os.killpg(group, 0)  # This sends nothing, and raises ESRCH if the group has ended.
    return False


def open_files(call: Call) -> Iterator[tuple[int, str, str]]:
    """Yield the process, the descriptor and the name of each file that the command has open."""
    yield from _open_files_of(call.thread)  # which is quick, and most often enough
    for process in descendants():
        yield from _open_files_of(process.pid)


def _open_files_of(pid: int) -> Iterator[tuple[int, str, str]]:
    with contextlib.suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                yield pid, number, os.readlink(f"/proc/{pid}/fd/{number}")
