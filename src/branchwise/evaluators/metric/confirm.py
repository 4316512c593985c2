"""Measure one would-be winner again. Only the winner's own failure counts against it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from branchwise.engine.errors import Outage
from branchwise.engine.excerpts import of_output
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.env.shell import CANNOT_RUN
from branchwise.evaluators.metric import kept
from branchwise.evaluators.metric.comparison import compare
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.findings import Design
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.reading import Reading, cause_and_output
from branchwise.evaluators.metric.schema import Figures
from branchwise.evaluators.metric.significance import MIN_REPEATS, USUAL_REPEATS
from branchwise.evaluators.metric.standings import Standings
from branchwise.evaluators.metric.workspace_pair import Compare, FreshWorkspaces


@dataclass(frozen=True)
class Standards:
    """What a run asks of any winner."""

    constraints: Constraints
    keep: Sequence[str] = ()
    repeats: int = USUAL_REPEATS  # measurements of each side, at most
    is_fixed: bool = False  # the user has given that number
    stops_early: bool = False


class Confirmation:
    def __init__(self, meter: Meter, standards: Standards, winner: Node) -> None:
        self._meter, self._standards, self._winner, self._run = meter, standards, winner, meter.run
        archive = kept.archive_of(meter.run.plan.folder or Path(), winner.id)
        self._pair = FreshWorkspaces(
            meter.environment, meter.reader, winner.state["commit"], standards.keep, archive,
            meter.turns,
        )  # fmt: skip
        # Keyed by the winner alone, so that a resume does not give it a second chance.
        self._scope = meter.run.scope.child(f"confirm-{winner.id}")

    async def verdict(self, level: float, by_worktree: bool) -> dict[str, Any]:
        """Compare on the metric and the holdout, and run the final check, until one fails."""
        verdict: dict[str, Any] = {"confirmed": False}
        try:
            result = await self._compared(design := await self._design(level, by_worktree))
            if "error" not in result:
                verdict["metric"] = result
            if result["confirmed"] and "holdout" in self._meter.commands:
                result = await self._compared(self._for_holdout(design, result))
                if "error" not in result:
                    verdict["holdout"] = result
            if not result["confirmed"]:
                doubt = result.get("error") or result.get("doubt")
                return verdict | {"doubt": doubt or "The gain does not stand out from the noise."}
            if "final-check" in self._meter.commands:
                if doubt := await self._scope.once("final-check", None, self._final_check):
                    return verdict | {"doubt": doubt}
                verdict["final_check"] = True
            return verdict | {"confirmed": True}
        finally:
            await self._pair.close()

    async def _design(self, level: float, by_worktree: bool) -> Design:
        standards, root, schema = self._standards, self._run.tree[0], self._meter.schema
        baseline, standings = Figures.of(root), Standings(self._run.tree)
        own = standings.readings[self._winner.id] or [self._winner.score or 0.0]
        breaches = standards.constraints.breaches(baseline, baseline, schema.units)
        return Design(
            "metric", standards.constraints, standards.repeats, standards.is_fixed,
            self._run.plan.seed, level, schema=schema,
            earlier=(standings.readings[0], own),
            broken=tuple(breach.bound for breach in breaches if breach.bound),
            by_worktree=by_worktree, noise=standings.noise, width=await self._meter.turns.width(),
        )  # fmt: skip

    def _for_holdout(self, design: Design, metric: dict[str, Any]) -> Design:
        enough = design.repeats >= MIN_REPEATS  # fewer do only for what is known to be steady
        return Design(
            "holdout", replace(design.constraints, bounds=()), max(design.repeats, MIN_REPEATS),
            design.fixed and enough, design.seed, design.level,
            must_gain=design.constraints.max_regression is None and not metric.get("mended"),
        )  # fmt: skip

    async def _compared(self, design: Design) -> dict[str, Any]:
        """Compare once. The key is the same on a cluster, so a verdict stands on any resume."""
        return await self._scope.once("comparison", design.name, lambda: self._compare(design))

    async def _compare(self, design: Design) -> dict[str, Any]:
        environment, pair = self._meter.environment, self._pair
        if environment.is_local:
            result = await compare(_Recorded(pair, self._scope), design)
        else:
            task = Compare(pair.reader, design, pair.keep)
            result = await environment.run_fresh(task, pair.winner)
            if "archive" in result:
                pair.archive.write_bytes(result.pop("archive"))
        if "error" in result:
            await self._require_own_fault(result["error"], result["blame"], design.name)
        return result

    async def _require_own_fault(self, error: str, blame: str, name: str) -> None:
        """Raise `Outage` unless the winner is to blame. Killed workers count the second time."""
        state, winner = self._run.state, self._winner.id
        if blame == "worker":
            is_repeated = any(n["topic"] == "killed" and n["node"] == winner for n in state.notes)
            state.note("killed", node=winner)
            blame = "winner" if is_repeated else blame
        if blame != "winner":
            raise Outage(
                f"{error} The measurement could not finish. Fix that error, then run"
                " `branchwise resume`."
            )
        await self._meter.require_baseline(name, fresh=True)

    async def _final_check(self) -> str | None:
        """Say why the winner fails the final check. The baseline need not pass it."""
        meter, pair = self._meter, self._pair
        reading = await meter.take(pair.workspace(True, 0), "final-check")
        if not reading["error"]:
            return None
        if reading.get("status") in CANNOT_RUN and reading.get("command") == "final-check":
            other = await meter.take(pair.workspace(False, 0), "final-check")
            if other.get("status") in CANNOT_RUN:
                raise Outage(f"{cause_and_output(reading)}\nIt cannot run. Fix that, then resume.")
        blame = "setup" if reading.get("command") == "setup" else "winner"
        await self._require_own_fault(reading["error"], blame, "metric")
        return cause_and_output(reading | {"output": of_output(reading["output"], 600)})


class _Unrecorded(Exception):
    def __init__(self, reading: Reading) -> None:
        self.reading = reading


@dataclass(frozen=True)
class _Recorded:
    """A `WorkspacePair` whose readings have receipts. A failure may be an outage, and gets none."""

    pair: FreshWorkspaces
    scope: Scope

    async def read(self, name: str, is_winner: bool, worktree: int, first: bool = False) -> Reading:
        async def work() -> Reading:
            if (reading := await self.pair.read(name, is_winner, worktree, first))["error"]:
                raise _Unrecorded(reading)
            return reading

        try:
            return await self.scope.once(f"fresh {name}", is_winner, work)
        except _Unrecorded as failure:
            return failure.reading

    async def remove(self, worktree: int) -> None:
        await self.pair.remove(worktree)
