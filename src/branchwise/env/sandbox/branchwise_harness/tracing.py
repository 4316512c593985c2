"""Report each line when a test first runs it, so that even a killed test leaves its coverage.

This file is also copied into worktrees, so it imports nothing from branchwise.

It stands in for `coverage`, which the user's interpreter may lack.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_MAX_EVENTS = 200_000  # per test; tracing then stops, so that it cannot cause a timeout
_LINE_COST = 4  # the number of events that a traced line counts as


class Tracer:
    def __init__(
        self, is_traced: Callable[[str], bool], report: Callable[[str, int], None]
    ) -> None:
        self._is_traced, self._report = is_traced, report
        self._seen: set[tuple[str, int]] = set()
        self._left = 0

    def start(self) -> None:
        """Start tracing a new test."""
        self._seen, self._left = set(), _MAX_EVENTS
        sys.settrace(self._on_call)

    def stop(self) -> None:
        sys.settrace(None)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        self._spend(1)
        return self._on_line if self._is_traced(frame.f_code.co_filename) else None

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        place = frame.f_code.co_filename, frame.f_lineno
        if event == "line" and place not in self._seen:
            self._seen.add(place)
            self._report(*place)
        self._spend(_LINE_COST)
        return self._on_line

    def _spend(self, events: int) -> None:
        self._left -= events
        if self._left < 0:
            self.stop()
