"""End a measurement whose running values are clearly behind earlier ones, for --stop-early.

A curve is one value that the metric prints as it goes. Its points are the steps or epochs that are
printed beside it, or else the count of its prints.
"""

import asyncio
import bisect
import contextlib
import itertools
import re
import statistics
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from branchwise.engine.objective import Objective
from branchwise.engine.tasks import cancel
from branchwise.engine.text import one_line
from branchwise.env.workspace import ExecResult, Workspace
from branchwise.evaluators.metric.scores import SCORE, NoScore, Reader
from branchwise.evaluators.metric.timing import OF_QUALITY, words
from branchwise.process import pool
from branchwise.report.format import number

STOPPED = "It was stopped early"
NO_CURVE = (
    "--stop-early has nothing to follow: the baseline does not print its score, a loss or an"
    " accuracy five times as it runs."
)
Points = list[list[float]]  # each a place and a value, in order
_COUNTER = re.compile(r"(?i)(?<![a-z])(?:step|epoch|iter(?:ation)?)s?\W{0,3}(\d{1,15})")
_NAME, _NUMBER = r"[^\W\d][\w/-]{0,99}", r"-?\d+\.?\d*(?:[eE][-+]?\d{1,2})?"
_VALUE = re.compile(rf"""(?<![\w.-])({_NAME})["']?(?: ?[:=] ?| )({_NUMBER})(?!\w)""")
_MIN_POINTS, _MAX_POINTS, _MAX_LINE = 5, 200, 2000
_GRACE = 0.2  # the share of an earlier curve within which nothing is stopped
_IN_A_ROW = 3  # points that must be behind
_OF_THE_PROGRESS = 0.1  # by which they must be behind
_POLL_SECONDS = 0.1


class Curve(TypedDict):
    name: str
    points: Points


class Curves:
    """Collect each running value from output that arrives in pieces."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._rest = reader, ""
        self.points: dict[str, Points] = {}

    def add(self, text: str) -> None:
        *lines, rest = re.split(r"[\r\n]", self._rest + text)
        self._rest = rest[-_MAX_LINE:]
        for line in (line[:_MAX_LINE] for line in lines):
            counter = _COUNTER.search(line)
            for name, value in self._values(line).items():
                points = self.points.setdefault(name, [])
                is_counted = counter and (not points or int(counter[1]) >= points[-1][0])
                after = points[-1][0] + 1 if points else 0
                points.append([int(counter[1]) if counter and is_counted else after, value])

    def _values(self, line: str) -> dict[str, float]:
        values = {
            name: float(digits)
            for name, digits in _VALUE.findall(line)
            if len(digits) < 30 and any(map(OF_QUALITY.fullmatch, words(name)))
        }
        with contextlib.suppress(NoScore):
            values[SCORE] = self._reader.read(line)["score"]
        return values

    def chief(self) -> Curve | None:
        """Choose the score's curve, or else the longest of a loss, an accuracy or the like."""
        long = {name: points for name, points in self.points.items() if len(points) >= _MIN_POINTS}
        if not long:
            return None
        name = SCORE if SCORE in long else max(long, key=lambda name: len(long[name]))
        return Curve(name=name, points=long[name][:: -(-len(long[name]) // _MAX_POINTS)])


@dataclass(frozen=True)
class EarlyStop:
    """Run the metric, keep its curve, and stop it if that is behind the `earlier` ones."""

    reader: Reader
    objective: Objective
    earlier: Sequence[Curve] = ()  # of measurements that ran to their end, the baseline's first

    async def run(
        self, workspace: Workspace, variables: Mapping[str, str]
    ) -> tuple[ExecResult, Curve | None, str]:
        """Return the result, its curve, and why it was stopped, if it was."""
        curves, cause = Curves(self.reader), ""
        with tempfile.TemporaryDirectory(prefix="branchwise-") as folder:
            output, stop = Path(folder, "output"), Path(folder, "stop")
            with pool.followed(str(output), str(stop)):
                unbuffered = {"PYTHONUNBUFFERED": "1", **variables}
                running = asyncio.create_task(workspace.run("metric", unbuffered))
            try:
                for text in _arriving(output):
                    curves.add(text + "\n" * running.done())
                    if running.done():
                        break
                    if not cause and (cause := self.why_behind(curves)):
                        stop.touch()
                    await asyncio.wait([running], timeout=_POLL_SECONDS)
            finally:
                await cancel([running])
        result = running.result()
        return result, curves.chief(), cause if result.outcome.exceeded == "seconds" else ""

    def why_behind(self, curves: Curves) -> str:
        if not self.earlier:
            return ""
        name, first = self.earlier[0]["name"], self.earlier[0]["points"]
        own = curves.points.get(name, [])
        start, end = first[0][0], first[-1][0]
        latest = own[-_IN_A_ROW:]
        if len(latest) < _IN_A_ROW or not start + _GRACE * (end - start) <= latest[-1][0] <= end:
            return ""
        progress = first[-1][1] - first[0][1]
        direction = self.objective if name == SCORE else Objective(maximize=progress > 0)
        others = [curve["points"] for curve in self.earlier if curve["name"] == name]
        # How far a point lies off the line through its neighbours shows the noise of a curve.
        steps = [after[1] - before[1] for before, after in itertools.pairwise(first)]
        bends = (abs(after - before) for before, after in itertools.pairwise(steps))
        margin = max(_OF_THE_PROGRESS * abs(progress), 2 * statistics.median(bends))
        for place, value in latest:
            usual = statistics.median(_at(points, place) for points in others)
            if direction.merit(usual - value) <= margin:
                return ""
        return (
            f"{STOPPED}, with no final score: its {one_line(name) or 'running score'}"
            f" was {number(value)} where earlier measurements had {number(usual)}."
        )


def _at(points: Points, place: float) -> float:
    """Return the last value that a curve had reached by this place."""
    return points[max(0, bisect.bisect(points, place, key=lambda point: point[0]) - 1)][1]


def _arriving(path: Path) -> Iterator[str]:
    """Yield what has been added to a file since the last time, for ever."""
    while not path.exists():
        yield ""
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        while True:
            yield file.read()
