"""Judge the pairs of the last test as they come: whether to go on, and what they show."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from branchwise.engine.objective import Objective
from branchwise.evaluators.metric import significance
from branchwise.evaluators.metric.constraints import Bound, Constraints
from branchwise.evaluators.metric.noise import OWN_NOISE, Noise
from branchwise.evaluators.metric.reading import Reading
from branchwise.evaluators.metric.schema import BaselineSchema, Figures, columns
from branchwise.evaluators.metric.scores import SCORE
from branchwise.evaluators.metric.significance import (
    STEADY_REPEATS,
    USUAL_REPEATS,
    WORKTREES,
    is_steady,
    judge,
)
from branchwise.report.format import Scale

# A plain gain needs three pairs and this many readings of the baseline in the run, or five pairs.
_PLAIN_BASELINE, _PLAIN_ALONE = 7, 5
_AHEAD = 0.35  # A winner whose readings lose a smaller share of their comparisons is not given up.


@dataclass(frozen=True)
class Design:
    """Specify one comparison."""

    name: str  # of the command: metric or holdout
    constraints: Constraints
    repeats: int  # at most
    fixed: bool  # take all the repeats, and test once
    seed: int
    level: float  # of significance
    must_gain: bool = True
    # The rest comes from the search:
    schema: BaselineSchema | None = None
    earlier: tuple[Sequence[float], Sequence[float]] = (), ()  # scores, only to judge the noise
    broken: tuple[Bound, ...] = ()  # by the baseline, so that meeting one is a gain too
    by_worktree: bool = False  # the metric is known to vary from one worktree to the next
    noise: Noise | None = None
    width: int = 1  # how many readings can be taken at once


class _Claim(NamedTuple):
    """Hold the readings of a value in which a gain would make a winner."""

    old: list[float]
    new: list[float]
    objective: Objective
    is_steady: bool
    is_plain: bool


class Findings:
    """Hold the readings of the baseline and of the winner, in pairs."""

    def __init__(self, design: Design) -> None:
        self._design, self._constraints = design, design.constraints
        self.old: list[Reading] = []
        self.new: list[Reading] = []
        self.looks = [design.repeats] if design.fixed else significance.looks(design.repeats)
        self._level = design.level / len(self.looks)
        self.by_worktree = design.by_worktree

    def needs_more_worktrees(self) -> bool:
        count = len(self.new)
        if self.by_worktree or count not in self.looks:
            return False
        # A gain that takes many readings to show is smaller than three worktrees can vouch for.
        return self._may_vary_by_worktree() if self.is_over() else count >= USUAL_REPEATS

    def is_over(self) -> bool:
        design, count, claims = self._design, len(self.new), self._claims()
        if count >= design.repeats:
            return True
        if design.fixed or count < STEADY_REPEATS:
            return False
        if self._all_steady() and not self.by_worktree:
            return True
        if not claims:
            return count >= USUAL_REPEATS
        if count in self.looks and any(self._test(claim)["confirmed"] for claim in claims):
            return count >= USUAL_REPEATS or self.by_worktree or not self._may_vary_by_worktree()
        if any(claim.is_plain for claim in claims):
            return self._is_plainly_within_limits()
        return all(map(self._is_out_of_reach, claims))

    def _may_vary_by_worktree(self) -> bool:
        noisy, level = (
            (claim for claim in self._claims() if not claim.is_steady),
            self._design.level,
        )
        return any(
            significance.needs_more_worktrees(
                c.old, c.new, c.objective, level, self._test(c)["confirmed"]
            )
            for c in noisy
        )

    def _series(self, name: str) -> tuple[list[float], list[float]]:
        """Return the baseline's and the winner's values. A side is empty if a reading lacks one."""

        def of(side: list[Reading]) -> list[float]:
            rows = [each.get("metrics", {}) | {SCORE: each["score"] or 0.0} for each in side]
            return columns(rows).get(name, [])

        return of(self.old), of(self.new)

    def _cases(self) -> dict[str, tuple[list[float], list[float]]]:
        old, new = (columns([r.get("cases", {}) for r in side]) for side in (self.old, self.new))
        return {name: (old[name], new[name]) for name in old if name in new}

    def _with_earlier(self, name: str) -> list[list[float]]:
        earlier = self._design.earlier if name == SCORE else ((), ())
        return [[*a, *b] for a, b in zip(earlier, self._series(name), strict=True) if b]

    def _is_steady(self, name: str) -> bool:
        return is_steady(*self._with_earlier(name))

    def _all_steady(self) -> bool:
        names = [SCORE, *(bound.name for bound in self._constraints.bounds)]
        cases = (is_steady(*sides) for sides in self._cases().values())
        return all(map(self._is_steady, names)) and all(cases)

    def _claims(self) -> list[_Claim]:
        goals = [(bound.name, bound.objective) for bound in self._design.broken]
        if self._design.must_gain:
            goals.append((SCORE, self._constraints.objective))
        return [self._claim(name, goal) for name, goal in goals if all(self._series(name))]

    def _claim(self, name: str, objective: Objective) -> _Claim:
        (old, new), count = self._with_earlier(name), len(self.new)
        is_enough = count >= _PLAIN_ALONE or (count >= WORKTREES and len(old) >= _PLAIN_BASELINE)
        # Noise that is known to come with the worktree must have shown, or it is underrated.
        is_enough &= not (self._design.fixed or (self.by_worktree and is_steady(old)))
        is_plain = is_enough and significance.is_plain(old, new, objective)
        return _Claim(*self._series(name), objective, self._is_steady(name), is_plain)

    def _test(self, claim: _Claim) -> dict[str, Any]:
        old, new, objective, steady, plain = claim
        test = judge(old, new, objective, steady, self._level, plain)
        is_due = steady or plain or len(new) in self.looks
        return test | {"confirmed": test["confirmed"] and is_due}

    def _is_plainly_within_limits(self) -> bool:
        """Check that no reading breaks a bound and no case looks worse. Either takes more pairs."""
        old, units = Figures.medians(self.old), self.old[0].get("units", {})
        new, merit = old.moved(self.old, self.new), self._constraints.objective.merit
        each = (Figures.medians([reading]) for reading in self.new)
        return not (
            any(self._constraints.breaches(figures, old, units) for figures in each)
            or any(merit(new.cases[name] - old.cases[name]) < 0 for name in self._cases())
            or self.result()["doubt"]
        )

    def _is_out_of_reach(self, claim: _Claim) -> bool:
        """Check whether more readings are unlikely to confirm a gain."""
        count, score = len(claim.new), statistics.median(claim.old)
        if OWN_NOISE <= count < self.looks[0]:  # So few pairs can agree by chance.
            return False
        if significance.u_statistic(claim.old, claim.new, claim.objective) < _AHEAD * count**2:
            return False
        noise = self._design.noise
        if noise is None or self._design.broken:
            noise = Noise(claim.objective, score)
        estimate = noise.estimate(claim.old, claim.new)
        is_level = estimate.gain <= (estimate.error if count >= self.looks[0] else 0.0)
        if is_level and estimate.high < noise.large(score):
            return True
        needed = 3 * estimate.error * math.sqrt(count / self._design.repeats)
        return count > USUAL_REPEATS and count in self.looks and estimate.reach < needed

    def result(self) -> dict[str, Any]:
        old = Figures.medians(self.old)
        new = old.moved(self.old, self.new)
        constraints, units = self._constraints, self.old[0].get("units", {})
        unit, test = units.get(SCORE, ""), self._test(self._claim(SCORE, constraints.objective))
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
            "scores": max(reading.get("scores", 1) for reading in self.new),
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
            and self._test(self._claim(bound.name, bound.objective))["confirmed"]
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
        if significance.tolerated(test["repeats"], self._level) < 0:
            return " There are too few readings to confirm any gain."
        if self._level == significance.LEVEL:
            return " Too many readings differ only by a rounding error."
        confidence = f"{100 * (1 - self._level):.4g}%"
        return f" As one of several tests, it needed a confidence of {confidence}."

    def _case_results(self) -> dict[str, dict[str, Any]]:
        cases, results = self._cases(), {}
        for name, (old, new) in cases.items():
            # The level is split among the cases, unless the readings are too few for that.
            level = significance.LEVEL / len(cases)
            if significance.tolerated(len(new), level) < 0:
                level = significance.LEVEL
            objective, steady = self._constraints.objective, is_steady(old, new)
            usual, is_worse = statistics.median(old), judge(new, old, objective, steady, level)
            figures = {"baseline": usual, "best": significance.relative_to(usual, old, new)}
            results[name] = figures | {"worse": is_worse["confirmed"]}
        return results
