"""Turn what benchmark tools have printed into named cases in seconds, and a score."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from branchwise.evaluators.metric import cases
from branchwise.evaluators.metric.matches import Matches
from branchwise.evaluators.metric.numerals import Unreadable
from branchwise.evaluators.metric.tools import reports, tables
from branchwise.evaluators.metric.tools.tables import Timing
from branchwise.evaluators.metric.units import Quantity, convert


class _Tool(NamedTuple):
    name: str
    from_json: Callable[[Sequence[dict[str, Any]]], Iterable[Timing]]
    from_text: Callable[[Sequence[str]], Iterable[Timing]]


_TOOLS = (
    _Tool("pytest-benchmark", reports.pytest_benchmark, tables.pytest_benchmark),
    _Tool("hyperfine", reports.hyperfine, tables.hyperfine),
    _Tool("go test -bench", reports.go, tables.go),
    _Tool("Criterion", reports.criterion, tables.criterion),
    _Tool("Google Benchmark", reports.google_benchmark, tables.google_benchmark),
)
NAMES = f"{', '.join(tool.name for tool in _TOOLS[:-1])} or {_TOOLS[-1].name}"


def read(output: str) -> Matches | None:
    """Read every case, or return None if there is none. Raise `Unreadable` for a bad one.

    A case that failed or was skipped has no time. The baseline's schema then finds it missing.
    """
    objects, lines, timings = list(reports.objects_in(output)), output.splitlines(), []
    for tool in _TOOLS:  # One that prints both forms gives more digits in its JSON.
        timings += list(tool.from_json(objects)) or list(tool.from_text(lines))
    if not timings:
        return None
    seconds = dict(zip(_names(timings), map(_seconds, timings), strict=True))
    values = list(seconds.values())
    score = values[0] if len(values) == 1 else statistics.geometric_mean(values)
    return Matches(Quantity(score, "s"), seconds, {name: name for name in seconds}, {})


def _names(timings: Sequence[Timing]) -> list[str]:
    """Name each case, with its group only where another group has a case of the same name."""
    groups = defaultdict[str, set[str]](set)
    for timing in timings:
        groups[timing.name].add(timing.group)
    return cases.numbered(
        [
            f"{group} {name}".strip() if len(groups[name]) > 1 else name
            for name, *_, group in timings
        ]
    )


def _seconds(timing: Timing) -> float:
    is_positive = 0 < timing.value < float("inf")
    if is_positive and (seconds := convert(Quantity(timing.value, timing.unit), "s")):
        return seconds
    raise Unreadable(timing.name, f"took {timing.value} {timing.unit}, which is no time above 0")
