"""Tells of each line as a test first runs it, so that even a test that is killed has told.

It imports nothing of ours, since it is also copied into worktrees.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_MOST_EVENTS = 200_000  # for a test, after which it runs at its own speed
_LINE_EVENTS = 4  # that one of our lines counts for


class Tracer:
    def __init__(self, is_ours: Callable[[str], bool], tell: Callable[[str, int], None]) -> None:
        self._is_ours, self._tell = is_ours, tell
        self._seen: set[tuple[str, int]] = set()
        self._left = 0

    def start(self) -> None:
        """For the next test."""
        self._seen, self._left = set(), _MOST_EVENTS
        sys.settrace(self._called)

    def stop(self) -> None:
        sys.settrace(None)

    def _called(self, frame: FrameType, event: str, argument: object) -> Any:
        self._spend(1)
        return self._ran if self._is_ours(frame.f_code.co_filename) else None

    def _ran(self, frame: FrameType, event: str, argument: object) -> Any:
        place = frame.f_code.co_filename, frame.f_lineno
        if event == "line" and place not in self._seen:
            self._seen.add(place)
            self._tell(*place)
        self._spend(_LINE_EVENTS)
        return self._ran

    def _spend(self, events: int) -> None:
        self._left -= events
        if self._left < 0:
            self.stop()
