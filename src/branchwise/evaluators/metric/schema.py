"""What makes a reading comparable with the baseline's: its units, its cases and its tests."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from branchwise.engine.node import Node
from branchwise.engine.text import one_line, plural
from branchwise.engine.tree import Tree
from branchwise.env.shell import Reading, failed
from branchwise.evaluators.metric.cases import positions
from branchwise.evaluators.metric.scores import SCORE
from branchwise.evaluators.metric.units import Quantity, convert, mismatch
from branchwise.runs.experiment import experiment


class Figures(NamedTuple):
    score: float
    metrics: dict[str, float]
    cases: dict[str, float]
    unread: Mapping[str, str] = {}  # why a named value is missing from `metrics`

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
            {n: why for each in readings for n, why in each.get("unread", {}).items()},
        )


def columns(rows: Sequence[dict[str, float]]) -> dict[str, list[float]]:
    """The values of each name that every row has."""
    shared = [name for name in rows[0] if all(name in row for row in rows)]
    return {name: [row[name] for row in rows] for name in shared}


@dataclass(frozen=True)
class BaselineSchema:
    units: dict[str, str] = field(default_factory=dict)
    cases: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)  # if the score is the cases' mean
    tests: int = 0
    suffixes: dict[str, str] = field(default_factory=dict)  # the word after each case's number
    by_position: bool = False  # the text around its matches varies, so it names none of them

    @classmethod
    def of(cls, baseline: Sequence[Reading]) -> "BaselineSchema":
        """If the baseline's own cases come and go, nobody is held to them."""
        first, every = baseline[0], [reading.get("cases", {}) for reading in baseline]
        without_cases = cls(first.get("units", {}), tests=first.get("tests", 0))
        by_position = any(cases.keys() != every[0].keys() for cases in every)
        if by_position:
            if len(set(map(len, every))) > 1 or not first.get("names_inferred"):
                return without_cases
            first = renamed(first, positions(len(every[0])))
        return replace(
            without_cases,
            cases=list(first.get("cases", {})),
            labels=first.get("labels", {}),
            suffixes=first.get("suffixes", {}),
            by_position=by_position,
        )

    def applied(self, reading: Reading) -> Reading:
        """The reading in the baseline's units, or a failure if it is not of the same work."""
        if reading["error"]:
            return reading
        if self.by_position and "cases" in reading:
            reading = renamed(reading, positions(len(reading["cases"])))
        if objection := self._objection(reading):
            return failed(objection, reading["output"], reading["seconds"])
        if reading["score"] is None or "units" not in reading:
            return reading
        metrics = {n: self._converted(reading, n, v) for n, v in reading["metrics"].items()}
        cases = {n: self._converted(reading, SCORE, v) for n, v in reading["cases"].items()}
        unlike = {n: f"it {self._mismatch(reading, n)}" for n, v in metrics.items() if v is None}
        return reading | {
            "score": self._converted(reading, SCORE, reading["score"]),
            "metrics": {name: value for name, value in metrics.items() if value is not None},
            "cases": {name: value for name, value in cases.items() if value is not None},
            "units": reading["units"] | self.units,
            "unread": reading.get("unread", {}) | unlike,
        }

    def _converted(self, reading: Reading, name: str, value: float) -> float | None:
        unit = reading["units"][name]
        return convert(Quantity(value, unit), self.units.get(name, unit))

    def _mismatch(self, reading: Reading, name: str) -> str:
        return mismatch(reading["units"][name], self.units[name])

    def _objection(self, reading: Reading) -> str | None:
        if (tests := reading.get("tests", self.tests)) < self.tests:
            passed = plural(tests, "test")
            return f"The check reports {passed} passed, and the baseline's {self.tests:,}."
        if reading["score"] is None or "units" not in reading:
            return None
        if self._converted(reading, SCORE, reading["score"]) is None:
            return f"The score {self._mismatch(reading, SCORE)}."
        if missing := [name for name in self.cases if name not in reading["cases"]]:
            return f"The output lacks a case that the baseline has: {self._name(missing, reading)}."
        if self.labels and (extra := [n for n in reading["cases"] if n not in self.labels]):
            return f"The score averages a case that the baseline lacks: {one_line(extra[0])}."
        for name in self.labels:
            given, wanted = (s.get(name, "") for s in (reading["suffixes"], self.suffixes))
            if convert(Quantity(1, given), wanted) != 1:
                return f"A match of --metric-regex {mismatch(given, wanted)}."
        return None

    def _name(self, missing: list[str], reading: Reading) -> str:
        """Name the cases that went. Others may have new names, but their lines begin as before."""
        printed = reading.get("labels", {}).values()
        gone = [name for name in missing if self.labels.get(name) not in printed]
        return one_line(", ".join(gone or missing), 200)


def renamed(reading: Reading, names: Sequence[str]) -> Reading:
    """Give the reading's cases these names, in their order."""
    new = dict(zip(reading["cases"], names, strict=True))
    return reading | {
        "cases": {new[name]: value for name, value in reading["cases"].items()},
        "labels": {new[name]: label for name, label in reading["labels"].items()},
        "suffixes": {new[name]: word for name, word in reading["suffixes"].items()},
    }


def unit_of(tree: Tree, name: str = SCORE) -> str:
    """As the baseline printed it."""
    return str(experiment(tree[0]).get("yardstick", {}).get("units", {}).get(name, ""))
