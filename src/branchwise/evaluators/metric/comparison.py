"""Measure a winner against the baseline, and decide whether its gain is confirmed.

The readings are interleaved and come from fresh worktrees, so that neither drift nor a leftover
file favours one side.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple, Protocol

from branchwise.engine.objective import Objective
from branchwise.evaluators.metric import significance
from branchwise.evaluators.metric.constraints import Bound, Constraints
from branchwise.evaluators.metric.reading import Reading
from branchwise.evaluators.metric.schema import BaselineSchema, Figures, columns
from branchwise.evaluators.metric.scores import SCORE
from branchwise.evaluators.metric.significance import STEADY_REPEATS, WORKTREES, is_steady, judge
from branchwise.report.format import Scale


class WorkspacePair(Protocol):
    """Take readings of the baseline and the winner, each in numbered fresh worktrees."""

    async def read(self, name: str, is_winner: bool, worktree: int, first: bool = False) -> Reading:
        """Run the command `name`. `first` marks the winner's first reading of the metric."""

    async def remove(self, worktree: int) -> None: ...


@dataclass(frozen=True)
class Design:
    """Specify one comparison."""

    name: str  # of the command: metric or holdout
    constraints: Constraints
    repeats: int
    fixed: bool  # take all the repeats, even if the metric is steady
    seed: int
    level: float  # of significance
    must_gain: bool = True
    # The rest comes from the search:
    schema: BaselineSchema | None = None
    earlier: tuple[Sequence[float], Sequence[float]] = (), ()  # scores, only to judge steadiness
    broken: tuple[Bound, ...] = ()  # by the baseline, so that meeting one is a gain too
    by_worktree: bool = False  # the metric is known to vary from one worktree to the next


class _Claim(NamedTuple):
    """Hold the readings of a value in which a gain would make a winner."""

    old: list[float]
    new: list[float]
    objective: Objective
    is_steady: bool


class _Failed(Exception):
    def __init__(self, is_winner: bool, reading: Reading) -> None:
        self.is_winner, self.reading = is_winner, reading


async def compare(workspaces: WorkspacePair, design: Design) -> dict[str, Any]:
    """Run a comparison, and return its result as it is stored.

    If a command fails, the result has `error`, and `blame` is "baseline", "setup" or "winner".
    """
    try:
        return await _Comparison(workspaces, design).run()
    except _Failed as failure:
        side = "winner" if failure.is_winner else "baseline"
        error = f"The {side} failed when measured again. {failure.reading['error']}"
        is_setup = failure.is_winner and failure.reading.get("command") == "setup"
        return {"confirmed": False, "error": error, "blame": "setup" if is_setup else side}


class _Comparison:
    def __init__(self, workspaces: WorkspacePair, design: Design) -> None:
        self._workspaces, self._design, self._constraints = workspaces, design, design.constraints
        self._rng = Random(design.seed)
        self._old: list[Reading] = []
        self._new: list[Reading] = []

    async def run(self) -> dict[str, Any]:
        design, first = self._design, min(WORKTREES, self._design.repeats)
        for number in range(first if design.by_worktree else design.repeats):
            await self._read_pair(number % WORKTREES)
            if number + 1 == STEADY_REPEATS and not design.fixed and self._all_steady():
                break
        by_worktree = design.by_worktree or any(
            not steady and significance.needs_more_worktrees(old, new, objective, design.level)
            for old, new, objective, steady in self._claims()
        )
        if by_worktree:  # then each worktree gives one reading
            del self._old[first:], self._new[first:]
            for worktree in range(first, design.repeats):
                if self._is_hopeless():
                    break
                await self._read_pair(worktree)
                await self._workspaces.remove(worktree)
        return self._result() | {"worktrees": len(self._new) if by_worktree else first}

    async def _read_pair(self, worktree: int) -> None:
        name, readings = self._design.name, {}
        for is_winner in self._rng.sample([False, True], 2):  # so that going first favours neither
            first = is_winner and name == "metric" and not self._new
            readings[is_winner] = await self._workspaces.read(name, is_winner, worktree, first)
            if readings[is_winner]["error"]:
                raise _Failed(is_winner, readings[is_winner])
        self._old.append(readings[False])
        self._new.append(readings[True])
        if self._design.schema:
            self._apply_schema(self._design.schema, since=-1)
        elif len(self._old) > 1:  # one reading cannot show what varies in the baseline
            self._apply_schema(BaselineSchema.of(self._old), since=0)

    def _apply_schema(self, schema: BaselineSchema, since: int) -> None:
        """Convert the readings from index `since` on, and fail if one does not fit the schema."""
        for is_winner, side in ((False, self._old), (True, self._new)):
            side[since:] = map(schema.applied, side[since:])
            if failure := next((reading for reading in side[since:] if reading["error"]), None):
                raise _Failed(is_winner, failure)

    def _series(self, name: str) -> tuple[list[float], list[float]]:
        """Return the baseline's and the winner's values. A side is empty if a reading lacks one."""

        def of(side: list[Reading]) -> list[float]:
            rows = [each.get("metrics", {}) | {SCORE: each["score"] or 0.0} for each in side]
            return columns(rows).get(name, [])

        return of(self._old), of(self._new)

    def _cases(self) -> dict[str, tuple[list[float], list[float]]]:
        old, new = (columns([r.get("cases", {}) for r in side]) for side in (self._old, self._new))
        return {name: (old[name], new[name]) for name in old if name in new}

    def _is_steady(self, name: str) -> bool:
        sides = self._series(name)
        earlier = self._design.earlier if name == SCORE else ((), ())
        return is_steady(*([*a, *b] for a, b in zip(earlier, sides, strict=True) if b))

    def _all_steady(self) -> bool:
        names = [SCORE, *(bound.name for bound in self._constraints.bounds)]
        cases = (is_steady(*sides) for sides in self._cases().values())
        return all(map(self._is_steady, names)) and all(cases)

    def _claims(self) -> list[_Claim]:
        goals = [(bound.name, bound.objective) for bound in self._design.broken]
        if self._design.must_gain:
            goals.append((SCORE, self._constraints.objective))
        claims = (_Claim(*self._series(name), goal, self._is_steady(name)) for name, goal in goals)
        return [claim for claim in claims if claim.old and claim.new]

    def _is_hopeless(self) -> bool:
        """Check whether every claim would fail its test, whatever the remaining readings are."""
        allowed = max(0, significance.tolerated(self._design.repeats, self._design.level))
        losses = [significance.u_statistic(c.old, c.new, c.objective) for c in self._claims()]
        return bool(losses) and min(losses) > allowed

    def _test_gain(self, name: str, objective: Objective) -> dict[str, Any]:
        return judge(*self._series(name), objective, self._is_steady(name), self._design.level)

    def _result(self) -> dict[str, Any]:
        old, new = Figures.medians(self._old), Figures.medians(self._new)
        constraints, units = self._constraints, self._old[0].get("units", {})
        unit, test = units.get(SCORE, ""), self._test_gain(SCORE, constraints.objective)
        breaches = constraints.regressions(new, old, unit, {})
        if self._design.name == "metric":
            breaches += constraints.breaches(new, old, units)
        else:
            breaches += constraints.regression("The holdout", new.score, old.score, unit)
        fixed = [] if breaches else self._fixed_bounds(old, units)
        doubt = breaches[0].cause if breaches else "" if fixed else self._doubt(test, unit)
        return test | {
            "confirmed": not doubt,
            "doubt": doubt,
            "mended": fixed,
            "metrics": {
                name: {"baseline": old.metrics.get(name), "best": value}
                for name, value in new.metrics.items()
            },
            "cases": self._case_results(),
            "scores": max(reading.get("scores", 1) for reading in self._new),
        }

    def _fixed_bounds(self, baseline: Figures, units: dict[str, str]) -> list[str]:
        """List the bounds that the baseline breaks again, and where the winner's gain is real."""
        breaches = self._constraints.breaches(baseline, baseline, units)
        bounds = (breach.bound for breach in breaches if breach.bound)
        return [
            bound.text
            for bound in bounds
            if bound in self._design.broken
            and all(self._series(bound.name))
            and self._test_gain(bound.name, bound.objective)["confirmed"]
        ]

    def _doubt(self, test: dict[str, Any], unit: str) -> str:
        """Explain why the gain does not count, or return an empty string if it does."""
        if not self._design.must_gain:
            return ""
        if not test["confirmed"]:
            is_holdout = self._design.name == "holdout"
            failure = "hold on the holdout" if is_holdout else "stand out from the noise"
            return f"The gain does not {failure}.{self._despite_interval(test)}"
        old, gain = test["baseline"], test["gain"]
        if self._design.name == "holdout" or self._constraints.is_enough(gain, old, unit):
            return ""
        minimum = self._constraints.required_gain(old, unit)
        return (
            f"The gain is smaller than --min-gain, which asks for {Scale(minimum, gain)(minimum)}."
        )

    def _despite_interval(self, test: dict[str, Any]) -> str:
        """Explain a failed test beside an interval that lies above zero."""
        if test["interval"][0] <= significance.rounding(test["baseline"], test["best"]):
            return ""
        if significance.tolerated(test["repeats"], self._design.level) < 0:
            return " There are too few readings to confirm any gain."
        if self._design.level == significance.LEVEL:
            return " Too many readings differ only by a rounding error."
        confidence = f"{100 * (1 - self._design.level):g}%"
        return f" As one of several candidates, it needed a confidence of {confidence}."

    def _case_results(self) -> dict[str, dict[str, Any]]:
        cases, results = self._cases(), {}
        for name, (old, new) in cases.items():
            # The level is split among the cases, unless the readings are too few for that.
            level = significance.LEVEL / len(cases)
            if significance.tolerated(len(new), level) < 0:
                level = significance.LEVEL
            loss = judge(new, old, self._constraints.objective, is_steady(old, new), level)
            medians = {"baseline": loss["best"], "best": loss["baseline"]}
            results[name] = medians | {"worse": loss["confirmed"]}
        return results
