"""Make a reading comparable with the baseline's, or fail it.

The baseline schema records the units, the cases and the count of tests that the baseline had. A
later score counts only if it measures the same work, and is then converted to those units.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from branchwise.engine.node import Node
from branchwise.engine.text import one_line, plural, some
from branchwise.engine.tree import Tree
from branchwise.evaluators.metric.cases import positions
from branchwise.evaluators.metric.reading import Reading, failed, scores_of
from branchwise.evaluators.metric.scores import SCORE
from branchwise.evaluators.metric.significance import relative_to
from branchwise.evaluators.metric.units import Quantity, convert, mismatch
from branchwise.evaluators.tests.check import TestRun
from branchwise.runs.attempt import attempt


class Figures(NamedTuple):
    """Hold the numbers that constraints apply to: a score, its named values and its cases."""

    score: float
    metrics: dict[str, float]
    cases: dict[str, float]
    unread: Mapping[str, str] = {}  # why a named value is missing from `metrics`

    @classmethod
    def of(cls, node: Node) -> "Figures":
        return cls(node.score or 0.0, node.metrics or {}, node.cases or {})

    @classmethod
    def medians(cls, readings: Sequence[Reading]) -> "Figures":
        """Take the median of each number that every reading has."""
        metrics = columns([reading.get("metrics", {}) for reading in readings])
        cases = columns([reading.get("cases", {}) for reading in readings])
        return cls(
            statistics.median(reading["score"] or 0.0 for reading in readings),
            {name: statistics.median(values) for name, values in metrics.items()},
            {name: statistics.median(values) for name, values in cases.items()},
            {n: why for each in readings for n, why in each.get("unread", {}).items()},
        )

    def moved(self, old: Sequence[Reading], new: Sequence[Reading]) -> "Figures":
        """Move these figures by as much as `new` differs from `old`, pair by pair."""

        def each(known: dict[str, float], field: Literal["metrics", "cases"]) -> dict[str, float]:
            before, after = (columns([r.get(field, {}) for r in side]) for side in (old, new))
            return {
                name: relative_to(known[name], before[name], values)
                if name in known and name in before
                else statistics.median(values)
                for name, values in after.items()
            }

        score = relative_to(self.score, scores_of(old), scores_of(new))
        metrics, cases = each(self.metrics, "metrics"), each(self.cases, "cases")
        return Figures(score, metrics, cases, Figures.medians(new).unread)


def median(readings: Sequence[Reading]) -> Reading:
    score, metrics, cases, _ = Figures.medians(readings)
    seconds = statistics.median(reading["seconds"] for reading in readings)
    return readings[-1] | {"score": score, "metrics": metrics, "cases": cases, "seconds": seconds}


def columns(rows: Sequence[dict[str, float]]) -> dict[str, list[float]]:
    """Collect the values of each name that every row has."""
    shared = [name for name in rows[0] if all(name in row for row in rows)]
    return {name: [row[name] for row in rows] for name in shared}


@dataclass(frozen=True)
class BaselineSchema:
    """Describe the baseline's readings. The fields are stored in the journal."""

    units: dict[str, str] = field(default_factory=dict)
    cases: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)  # only if the score is the cases' mean
    tests: int = 0  # how many passed
    suffixes: dict[str, str] = field(default_factory=dict)  # the word after each case's number
    by_position: bool = False  # the text around the matches varies, so it cannot name them
    altered: list[str] = field(default_factory=list)  # the shared data that its commands rewrite
    test_run: TestRun | None = None  # of its check
    is_timing: bool = True  # as far as anyone can tell, so its measurements take turns
    fits_one_gpu: bool = False  # it scores the same on one of several

    @classmethod
    def of(cls, baseline: Sequence[Reading]) -> "BaselineSchema":
        """Build the schema.

        If cases come and go in the baseline itself, it requires those that every reading has. Names
        that were inferred may shift when a case goes, so then it can require none.
        """
        first = baseline[0]
        units, tests = first.get("units", {}), first.get("tests", 0)
        altered = sorted({path for reading in baseline for path in reading.get("altered", ())})
        names = [reading.get("cases", {}).keys() for reading in baseline]
        names_vary = any(each != names[0] for each in names)
        if names_vary:
            counts_vary = any(len(each) != len(names[0]) for each in names)
            if counts_vary or not first.get("names_inferred"):
                always = columns([reading.get("cases", {}) for reading in baseline])
                cases = [] if first.get("names_inferred") else list(always)
                test_run = first.get("test_run")
                return cls(units, cases, tests=tests, altered=altered, test_run=test_run)
            first = renamed(first, positions(len(names[0])))
        return cls(
            units,
            cases=list(first.get("cases", {})),
            labels=first.get("labels", {}),
            tests=tests,
            suffixes=first.get("suffixes", {}),
            by_position=names_vary,
            altered=altered,
            test_run=first.get("test_run"),
        )

    def applied(self, reading: Reading) -> Reading:
        """Return the reading in the baseline's units, or a failure if it measures other work."""
        if reading["error"]:
            return reading
        if self.by_position and "cases" in reading:
            reading = renamed(reading, positions(len(reading["cases"])))
        if error := self._tests_error(reading) or self.data_error(reading):
            return failed(error, reading["output"], reading["seconds"])
        if reading["score"] is None or "units" not in reading:  # it is not of a metric
            return reading
        if (score := self._convert(reading, SCORE, reading["score"])) is None:
            error = f"The score {self._mismatch(reading, SCORE)}."
        if error := error or self._cases_error(reading):
            return failed(error, reading["output"], reading["seconds"])
        return self._convert_values(reading) | {"score": score}

    def _convert_values(self, reading: Reading) -> Reading:
        """Convert the cases and named values. A value that does not convert becomes unread."""
        cases = {n: self._convert(reading, SCORE, v) for n, v in reading["cases"].items()}
        metrics, unread = {}, dict(reading.get("unread", {}))
        for name, value in reading["metrics"].items():
            if (converted := self._convert(reading, name, value)) is None:
                unread[name] = f"it {self._mismatch(reading, name)}"
            else:
                metrics[name] = converted
        return reading | {
            "metrics": metrics,
            "cases": {name: value for name, value in cases.items() if value is not None},
            "units": reading["units"] | self.units,
            "unread": unread,
        }

    def _convert(self, reading: Reading, name: str, value: float) -> float | None:
        unit = reading["units"][name]
        return convert(Quantity(value, unit), self.units.get(name, unit))

    def _mismatch(self, reading: Reading, name: str) -> str:
        return mismatch(reading["units"][name], self.units[name])

    def _tests_error(self, reading: Reading) -> str | None:
        if (tests := reading.get("tests", self.tests)) >= self.tests:
            return reading.get("objection")
        passed, more = plural(tests, "test"), reading.get("objection", "")
        return (
            f"The check reports {passed} passed, and the baseline's {self.tests:,}.\n{more}".strip()
        )

    def data_error(self, reading: Reading) -> str | None:
        paths = [path for path in reading.get("altered", ()) if path not in self.altered]
        return f"It changed or deleted the project's data: {some(paths)}." if paths else None

    def _cases_error(self, reading: Reading) -> str | None:
        if missing := [name for name in self.cases if name not in reading["cases"]]:
            # When a case goes, the others may get new names, but they keep their labels.
            labels = reading.get("labels", {}).values()
            gone = [name for name in missing if self.labels.get(name) not in labels]
            shown = one_line(", ".join(gone or missing), 200)
            return f"The output lacks a case that the baseline has: {shown}."
        if self.labels and (extra := [n for n in reading["cases"] if n not in self.labels]):
            return f"The score averages a case that the baseline lacks: {one_line(extra[0])}."
        for name in self.labels:
            given, wanted = reading["suffixes"].get(name, ""), self.suffixes.get(name, "")
            if convert(Quantity(1, given), wanted) != 1:
                return f"A match of --metric-regex {mismatch(given, wanted)}."
        return None


def renamed(reading: Reading, names: Sequence[str]) -> Reading:
    """Give the reading's cases these names, in their order."""
    new = dict(zip(reading["cases"], names, strict=True))
    return reading | {
        "cases": {new[name]: value for name, value in reading["cases"].items()},
        "labels": {new[name]: label for name, label in reading["labels"].items()},
        "suffixes": {new[name]: word for name, word in reading["suffixes"].items()},
    }


def with_names(reading: Reading, names: Mapping[str, str]) -> Reading:
    """Rename the cases of a reading, if the run stores them under other names."""
    if names and "cases" in reading:
        return renamed(reading, [names[case] for case in reading["cases"]])
    return reading


def unit_of(tree: Tree, name: str = SCORE) -> str:
    """Return the unit in which the baseline printed the score, or a named value."""
    return str(attempt(tree[0]).get("yardstick", {}).get("units", {}).get(name, ""))
