"""A winner beside the baseline: fresh worktrees, interleaved readings, and what they show."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, Protocol

from branchwise.engine.objective import Objective
from branchwise.env.shell import Reading
from branchwise.evaluators.metric import significance
from branchwise.evaluators.metric.constraints import Bound, Constraints
from branchwise.evaluators.metric.schema import BaselineSchema, Figures, columns
from branchwise.evaluators.metric.scores import SCORE
from branchwise.evaluators.metric.significance import STEADY_REPEATS, WORKTREES, is_steady, judge
from branchwise.report.format import Scale


class WorkspacePair(Protocol):
    """Each side's fresh worktrees, by number."""

    async def read(self, name: str, is_winner: bool, worktree: int, first: bool = False) -> Reading:
        """`first` marks the winner's first reading of the metric."""

    async def remove(self, worktree: int) -> None: ...


@dataclass(frozen=True)
class Design:
    name: str  # of the command: metric or holdout
    constraints: Constraints
    repeats: int
    fixed: bool  # or else a steady metric ends it early
    seed: int
    level: float
    must_gain: bool = True
    # The rest comes from the search:
    schema: BaselineSchema | None = None
    earlier: tuple[Sequence[float], Sequence[float]] = (), ()  # count only in judging steadiness
    broken: tuple[Bound, ...] = ()  # by the baseline, so that meeting one is a gain too
    by_worktree: bool = False  # its noise is known to be drawn for each worktree


class _Failed(Exception):
    def __init__(self, is_winner: bool, reading: Reading) -> None:
        self.is_winner, self.reading = is_winner, reading


async def compare(workspaces: WorkspacePair, design: Design) -> dict[str, Any]:
    """With `error`, a command failed, and `blame` is the baseline, the setup or the winner."""
    try:
        return await _Comparison(workspaces, design).carry_out()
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

    async def carry_out(self) -> dict[str, Any]:
        design, first = self._design, min(WORKTREES, self._design.repeats)
        for number in range(first if design.by_worktree else design.repeats):
            await self._pair(number % WORKTREES)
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
                await self._pair(worktree)
                await self._workspaces.remove(worktree)
        return self._findings() | {"worktrees": len(self._new) if by_worktree else first}

    async def _pair(self, worktree: int) -> None:
        name, readings = self._design.name, {}
        for is_winner in self._rng.sample([False, True], 2):  # so that going first favours neither
            first = is_winner and name == "metric" and not self._new
            readings[is_winner] = await self._workspaces.read(name, is_winner, worktree, first)
            if readings[is_winner]["error"]:
                raise _Failed(is_winner, readings[is_winner])
        self._old.append(readings[False])
        self._new.append(readings[True])
        if self._design.schema:
            self._hold_to(self._design.schema, since=-1)
        elif len(self._old) > 1:  # one reading cannot show what varies in the baseline
            self._hold_to(BaselineSchema.of(self._old), since=0)

    def _hold_to(self, schema: BaselineSchema, since: int) -> None:
        for is_winner, side in ((False, self._old), (True, self._new)):
            side[since:] = map(schema.applied, side[since:])
            if unlike := next((reading for reading in side[since:] if reading["error"]), None):
                raise _Failed(is_winner, unlike)

    def _series(self, name: str) -> tuple[list[float], list[float]]:
        """The baseline's and the winner's values of a name. Empty where one reading lacks it."""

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

    def _claims(self) -> list[tuple[list[float], list[float], Objective, bool]]:
        """The values of which a gain would make a winner, each with whether it is steady."""
        aims = [(bound.name, bound.objective) for bound in self._design.broken]
        if self._design.must_gain:
            aims.append((SCORE, self._constraints.objective))
        series = ((*self._series(name), aim, self._is_steady(name)) for name, aim in aims)
        return [each for each in series if each[0] and each[1]]

    def _is_hopeless(self) -> bool:
        allowed = max(0, significance.tolerated(self._design.repeats, self._design.level))
        upsets = [significance.upsets(old, new, aim) for old, new, aim, _ in self._claims()]
        return bool(upsets) and min(upsets) > allowed

    def _gains(self, name: str, objective: Objective) -> dict[str, Any]:
        return judge(*self._series(name), objective, self._is_steady(name), self._design.level)

    def _findings(self) -> dict[str, Any]:
        constraints, old, new = (
            self._constraints,
            Figures.medians(self._old),
            Figures.medians(self._new),
        )
        units = self._old[0].get("units", {})
        unit, facts = units.get(SCORE, ""), self._gains(SCORE, constraints.objective)
        breaches = constraints.regressions(new, old, unit, {})
        if self._design.name == "metric":
            breaches += constraints.breaches(new, old, units)
        else:
            breaches += constraints.regression("The holdout", new.score, old.score, unit)
        fixed = [
            breach.bound.text
            for breach in constraints.breaches(old, old, units)
            if breach.bound and breach.bound in self._design.broken and not breaches
            and all(self._series(breach.bound.name))
            and self._gains(breach.bound.name, breach.bound.objective)["confirmed"]
        ]  # fmt: skip
        doubt = breaches[0].cause if breaches else "" if fixed else self._doubt(facts, unit)
        return facts | {
            "confirmed": not doubt,
            "doubt": doubt,
            "mended": fixed,
            "metrics": {
                name: {"baseline": old.metrics.get(name), "best": value}
                for name, value in new.metrics.items()
            },
            "cases": self._case_findings(),
            "scores": max(reading.get("scores", 1) for reading in self._new),
        }

    def _doubt(self, facts: dict[str, Any], unit: str) -> str:
        if not self._design.must_gain:
            return ""
        if not facts["confirmed"]:
            is_holdout = self._design.name == "holdout"
            failure = "hold on the holdout" if is_holdout else "stand out from the noise"
            return f"The gain does not {failure}.{self._despite_interval(facts)}"
        old, gain = facts["baseline"], facts["gain"]
        if self._design.name == "holdout" or self._constraints.is_enough(gain, old, unit):
            return ""
        least = self._constraints.least_gain(old, unit)
        return f"The gain is smaller than --min-gain, which asks for {Scale(least, gain)(least)}."

    def _despite_interval(self, facts: dict[str, Any]) -> str:
        """Explain a failed test beside an interval that lies above zero."""
        if facts["interval"][0] <= significance.rounding(facts["baseline"], facts["best"]):
            return ""
        if significance.tolerated(facts["repeats"], self._design.level) < 0:
            return " There are too few readings to confirm any gain."
        if self._design.level == significance.LEVEL:
            return " Too many readings differ only by a rounding error."
        confidence = f"{100 * (1 - self._design.level):g}%"
        return f" As one of several candidates, it needed a confidence of {confidence}."

    def _case_findings(self) -> dict[str, dict[str, Any]]:
        cases, findings = self._cases(), {}
        for name, (old, new) in cases.items():
            # The cases share the level, as far as so few readings allow.
            level = significance.LEVEL / len(cases)
            if significance.tolerated(len(new), level) < 0:
                level = significance.LEVEL
            loss = judge(new, old, self._constraints.objective, is_steady(old, new), level)
            medians = {"baseline": loss["best"], "best": loss["baseline"]}
            findings[name] = medians | {"worse": loss["confirmed"]}
        return findings
