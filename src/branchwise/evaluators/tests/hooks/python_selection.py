"""Read which tests to leave out or expect to fail, and record what each test module calls.

A traced process creates `reports/calls.N`. Each line is a JSON array: `[module, path, name]`
for a function, or `[module, seconds]` for time that was spent.
"""

from __future__ import annotations

import fnmatch
import json
import os
import re
import sys
import threading
import time
from types import FrameType

from .python_startup import FOLDER, new_file

with open(os.path.join(FOLDER, "root"), "rb") as _root:
    ROOT = os.fsdecode(_root.read())
with open(os.path.join(FOLDER, "selection.json"), encoding="utf-8") as _file:
    _SELECTION = json.load(_file)
LEFT_OUT, IS_TRACED = frozenset(_SELECTION["left_out"]), _SELECTION["is_traced"]
_IDS, _PATTERNS = frozenset(_SELECTION["expected"]["ids"]), _SELECTION["patterns"]
EXPECTS_FAILURES = bool(_IDS or _PATTERNS)
WHY_EXPECTED = "This test failed, and is left out of the verdict."


def may_fail(test: str) -> bool:
    dotted = re.sub(_SELECTION["separator"], ".", test).rstrip(".")
    return test in _IDS or any(fnmatch.fnmatchcase(f".{dotted}.", each) for each in _PATTERNS)


class Tracer:
    """Follow calls as a profiler does, which leaves `sys.settrace` to the user's coverage tool."""

    def __init__(self) -> None:
        self._file, self._encode = new_file("reports", "calls."), json.JSONEncoder().encode
        self._clock = time.monotonic  # Tests may replace it.
        self._module, self._since = "", 0.0
        self._seen: set[tuple[str, str]] = set()

    def start_test(self, module: str) -> None:
        self._add_time()
        if module != self._module:
            self._module, self._seen = module, set()
        self._write(0)  # A forked worker is never stopped, so its last module is named here.
        threading.setprofile(self._on_event)
        sys.setprofile(self._on_event)

    def close(self) -> None:
        sys.setprofile(None)
        threading.setprofile(None)
        self._add_time()
        self._module = ""  # Threads that go on write nothing more.
        self._file.close()

    def _add_time(self) -> None:
        now = self._clock()
        self._write(now - self._since)
        self._since = now

    def _on_event(self, frame: FrameType, event: str, argument: object) -> None:
        if event == "call":
            function = frame.f_code.co_filename, frame.f_code.co_name
            if function not in self._seen:
                self._seen.add(function)
                if function[0].startswith(f"{ROOT}/") and "/site-packages/" not in function[0]:
                    self._write(function[0][len(ROOT) + 1 :], function[1])

    def _write(self, *facts: object) -> None:
        if self._module:
            self._file.write(f"{self._encode([self._module, *facts])}\n".encode())
