"""What makes a reading comparable with the baseline's: its units, its cases and its tests."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from branchwise.engine.text import one_line, plural
from branchwise.engine.tree import Node, Tree
from branchwise.improve.data import experiment
from branchwise.improve.measure.scores import SCORE
from branchwise.improve.measure.units import Quantity, convert
from branchwise.repo.shell import Reading, failed


class Figures(NamedTuple):
    score: float
    metrics: dict[str, float]
    cases: dict[str, float]

    @classmethod
    def of(cls, node: Node) -> "Figures":
        return cls(node.score or 0.0, node.metrics or {}, node.cases or {})

    @classmethod
    def medians(cls, readings: Sequence[Reading]) -> "Figures":
        metrics = columns([reading.get("metrics", {}) for reading in readings])
        cases = columns([reading.get("cases", {}) for reading in readings])
        return cls(
            statistics.median(reading["score"] or 0.0 for reading in readings),
            {name: statistics.median(values) for name, values in metrics.items()},
            {name: statistics.median(values) for name, values in cases.items()},
        )


def columns(rows: Sequence[dict[str, float]]) -> dict[str, list[float]]:
    """The values of each name that every row has."""
    shared = [name for name in rows[0] if all(name in row for row in rows)]
    return {name: [row[name] for row in rows] for name in shared}


@dataclass(frozen=True)
class Yardstick:
    units: dict[str, str] = field(default_factory=dict)
    cases: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)  # if the score is the cases' mean
    tests: int = 0

    @classmethod
    def of(cls, baseline: Sequence[Reading]) -> "Yardstick":
        """If the baseline's own cases come and go, nobody is held to them."""
        first = baseline[0]
        cases, tests = first.get("cases", {}), first.get("tests", 0)
        if any(reading.get("cases", {}).keys() != cases.keys() for reading in baseline):
            return cls(first.get("units", {}), tests=tests)
        return cls(first.get("units", {}), list(cases), first.get("labels", {}), tests)

    def applied(self, reading: Reading) -> Reading:
        """The reading in the baseline's units, or a failure if it is not of the same work."""
        if reading["error"]:
            return reading
        if objection := self._objection(reading):
            return failed(objection, reading["output"], reading["seconds"])
        if reading["score"] is None or "units" not in reading:
            return reading
        metrics = {n: self._converted(reading, n, v) for n, v in reading["metrics"].items()}
        cases = {n: self._converted(reading, SCORE, v) for n, v in reading["cases"].items()}
        return reading | {
            "score": self._converted(reading, SCORE, reading["score"]),
            "metrics": {name: value for name, value in metrics.items() if value is not None},
            "cases": {name: value for name, value in cases.items() if value is not None},
            "units": reading["units"] | self.units,
        }

    def _converted(self, reading: Reading, name: str, value: float) -> float | None:
        unit = reading["units"][name]
        return convert(Quantity(value, unit), self.units.get(name, unit))

    def _objection(self, reading: Reading) -> str | None:
        if (tests := reading.get("tests", self.tests)) < self.tests:
            passed = plural(tests, "test")
            return f"The check reports {passed} passed, and the baseline's {self.tests:,}."
        if reading["score"] is None or "units" not in reading:
            return None
        if self._converted(reading, SCORE, reading["score"]) is None:
            given, wanted = reading["units"][SCORE], self.units[SCORE]
            return (
                f"The score is in {given or 'no unit'}, which does not convert to the baseline's"
                f" {wanted or 'plain number'}."
            )
        if missing := [name for name in self.cases if name not in reading["cases"]]:
            return f"The output lacks a case that the baseline has: {self._name(missing, reading)}."
        if self.labels and (extra := [n for n in reading["cases"] if n not in self.labels]):
            return f"The score averages a case that the baseline lacks: {one_line(extra[0])}."
        return None

    def _name(self, missing: list[str], reading: Reading) -> str:
        """Numbered cases move up into a gap, so their lines tell which ones went."""
        if not self.labels or not all(map(str.isdecimal, self.cases)):
            return one_line(", ".join(missing), 200)
        gone = [n for n, label in self.labels.items() if label not in reading["labels"].values()]
        names = gone if len(gone) == len(missing) else missing
        return one_line(", ".join(f"{n} ({self.labels[n]}…)" for n in names), 200)


def unit_of(tree: Tree, name: str = SCORE) -> str:
    """As the baseline printed it."""
    return str(experiment(tree[0]).get("yardstick", {}).get("units", {}).get(name, ""))
