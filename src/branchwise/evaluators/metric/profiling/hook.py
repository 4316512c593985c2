"""Run cProfile in one of the user's Python processes, from its start, and write what it found.

This is copied into a workspace, and runs on Python 3.7 or later with only the standard library.
A sampler in Python would cost less, but it cannot see a function that neither loops nor calls,
such as one that only searches a list. Nor could it count calls.

A report has a line for each function, with no caller, and one for each of its callers. The fields
are the function, the caller, the calls, its own seconds and its total seconds.
"""

from __future__ import annotations

import _lsprof
import _thread
import atexit
import contextlib
import os
import signal
import sys
import threading
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType
    from typing import Any, NoReturn

_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_FIRST_FOLDER = os.getcwd()
_exit = os._exit


class _Profile:
    """Profile one process until it ends, or until the deadline, when it is about to be killed."""

    current: _Profile

    def __init__(self, deadline: float) -> None:
        _Profile.current, self.deadline = self, deadline
        self._profilers: list[Any] = []
        self.saving, is_waiting = threading.Lock(), threading.Event()
        _thread.start_new_thread(self._save_at_deadline, (is_waiting,))
        is_waiting.wait()  # Its calls must not get into the profile.
        if sys.hexversion < 0x030C0000:  # Since then, one profiler follows every thread.
            threading.setprofile(self._follow_thread)
        self._follow_thread()

    def _follow_thread(self, *_: object) -> None:
        self._profilers.append(_lsprof.Profiler())
        self._profilers[-1].enable(subcalls=True, builtins=True)

    def _save_at_deadline(self, is_waiting: threading.Event) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, range(1, 32))  # They are for the program.
        is_waiting.set()
        time.sleep(max(0, self.deadline - time.time()))
        self.save()

    def stop(self) -> None:
        """Stop profiling, which also accounts for the calls that have not returned."""
        for profiler in self._profilers:
            profiler.disable()

    def save(self) -> None:
        with self.saving, contextlib.suppress(OSError):
            self.stop()
            name = os.path.join(_FOLDER, "reports", f"profile.{os.getpid()}.{time.time()}")
            with open(name, "w", encoding="utf-8", errors="replace") as report:
                while self._profilers:
                    report.writelines(_lines(self._profilers.pop().getstats()))


def start() -> None:
    with open(os.path.join(_FOLDER, "deadline"), encoding="ascii") as file:
        _Profile(float(file.read()))
    sys.getprofile = lambda: None  # pytest-benchmark turns off any profiler that it can see.
    atexit.register(lambda: _Profile.current.save())
    # A pool's workers are forked, and end by `os._exit` or by a signal.
    os.register_at_fork(after_in_child=_start_again)
    os._exit = _save_and_exit


def _start_again() -> None:
    _Profile.current.stop()
    _Profile(_Profile.current.deadline)
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _on_signal)


def _on_signal(number: int, _: object) -> None:
    if not _Profile.current.saving.locked():  # or else the process is ending already
        _save_and_exit(128 + number)


def _save_and_exit(status: int) -> NoReturn:
    _Profile.current.save()
    _exit(status)


def _lines(entries: list[Any]) -> Iterator[str]:
    for entry in entries:
        yield _line(entry, "")
        yield from (_line(call, _label(entry.code)) for call in entry.calls or ())


def _line(entry: Any, caller: str) -> str:
    fields = _label(entry.code), caller, entry.callcount, entry.inlinetime, entry.totaltime
    return "\t".join(map(str, fields)) + "\n"


def _label(code: CodeType | str) -> str:
    if isinstance(code, str):
        return code
    path = os.path.normpath(os.path.join(_FIRST_FOLDER, code.co_filename))
    return f"{path}:{code.co_firstlineno}({code.co_name})"
