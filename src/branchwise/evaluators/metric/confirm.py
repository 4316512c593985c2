"""The final measurement of one would-be winner. Only its own failure is a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from branchwise.engine.errors import Outage
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.env.shell import CANNOT_RUN, Reading
from branchwise.evaluators.metric import kept, upgrade
from branchwise.evaluators.metric.comparison import Design, compare
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.meter import Meter, cause_and_output
from branchwise.evaluators.metric.remote import Comparing
from branchwise.evaluators.metric.schema import Figures
from branchwise.evaluators.metric.significance import LEAST_REPEATS
from branchwise.evaluators.metric.workspace_pair import FreshWorktrees
from branchwise.repo.git.packs import GitPack
from branchwise.runs.experiment import experiment

# How the stored comparisons that name no `blame` word what is not the winner's fault.
_NO_VERDICT = (
    "The baseline failed",
    "The winner failed when measured again. The setup",
    "It killed",
)


@dataclass(frozen=True)
class Standards:
    """For every candidate of a run alike."""

    constraints: Constraints
    repeats: int
    fixed: bool
    keep: Sequence[str]


class Confirmation:
    def __init__(self, meter: Meter, standards: Standards, winner: Node) -> None:
        self._meter, self._standards, self._winner, self._run = meter, standards, winner, meter.run
        commits = meter.run.tree[0].state["commit"], winner.state["commit"]
        archive = kept.archive_of(meter.run.plan.folder or Path(), winner.id)
        self._workspaces = FreshWorktrees(
            meter.commands, meter.worktrees, commits, standards.keep, archive, meter.machine_lock
        )
        # Keyed by the winner alone, so that a resume cannot roll the dice a second time.
        self._scope = meter.run.scope.child(f"confirm-{winner.id}")

    async def verdict(self, level: float, by_worktree: bool) -> dict[str, Any]:
        facts: dict[str, Any] = {"confirmed": False}
        try:
            result = await self._compared(design := self._design(level, by_worktree))
            if "error" not in result:
                facts["metric"] = result
            if result["confirmed"] and "holdout" in self._meter.commands.commands:
                result = await self._compared(self._for_holdout(design, result))
                if "error" not in result:
                    facts["holdout"] = result
            if not result["confirmed"]:
                doubt = result.get("error") or result.get("doubt")
                return facts | {"doubt": doubt or "The gain does not stand out from the noise."}
            if "final-check" in self._meter.commands.commands:
                if doubt := await self._scope.once("final-check", None, self._final_check):
                    return facts | {"doubt": doubt}
                facts["final_check"] = True
            return facts | {"confirmed": True}
        finally:
            await self._workspaces.close()

    def _design(self, level: float, by_worktree: bool) -> Design:
        given, root, meter = self._standards, self._run.tree[0], self._meter
        baseline, own = Figures.of(root), experiment(self._winner).get("samples")
        breaches = given.constraints.breaches(baseline, baseline, meter.units())
        return Design(
            "metric", given.constraints, given.repeats, given.fixed, self._run.plan.seed, level,
            earlier=(experiment(root)["samples"], own or [self._winner.score or 0.0]),
            broken=tuple(breach.bound for breach in breaches if breach.bound),
            by_worktree=by_worktree,
        )  # fmt: skip

    def _for_holdout(self, design: Design, metric: dict[str, Any]) -> Design:
        enough = design.repeats >= LEAST_REPEATS  # fewer do only for what is known to be steady
        return Design(
            "holdout", replace(design.constraints, bounds=()), max(design.repeats, LEAST_REPEATS),
            design.fixed and enough, design.seed, design.level,
            must_gain=design.constraints.max_regression is None and not metric.get("mended"),
        )  # fmt: skip

    async def _compared(self, design: Design) -> dict[str, Any]:
        """Keyed alike here and on a cluster, so that a verdict stands wherever the run resumes."""
        result = await self._scope.once("comparison", design.name, lambda: self._compare(design))
        if "blame" in result or not result.get("error", "").startswith(_NO_VERDICT):
            return result
        self._scope = self._scope.child("again")
        return await self._compared(design)

    async def _compare(self, design: Design) -> dict[str, Any]:
        if design.name == "metric":
            if self._meter.is_outdated:
                await self._meter.require_baseline()
            design = replace(design, schema=self._meter.schema)
        if self._run.workers.remote:
            worktrees, workspaces = self._meter.worktrees, self._workspaces
            old, new = [await GitPack.of(worktrees, commit) for commit in workspaces.commits]
            job = Comparing(workspaces.commands, old, new, design, workspaces.keep)
            result = dict(await self._run.workers.place(job))
            if "archive" in result:
                workspaces.archive.write_bytes(result.pop("archive"))
        else:
            result = await compare(_Recorded(self._workspaces, self._scope), design)
        if "error" in result:
            await self._require_own_fault(result["error"], result["blame"], design.name)
        return result

    async def _require_own_fault(self, error: str, blame: str, name: str) -> None:
        """A setup is the winner's own fault only if it fails for it again after a resume."""
        state, winner = self._run.state, self._winner.id
        is_first = not any(n["topic"] == "setup" and n["node"] == winner for n in state.notes)
        if blame == "baseline" or (blame == "setup" and is_first):
            if blame == "setup":
                state.note("setup", node=winner)
            raise Outage(f"{error} That is no verdict. Mend the cause, then resume.")
        await self._meter.require_baseline(name, fresh=True)

    async def _final_check(self) -> str | None:
        """Why the winner fails it. The baseline need not pass."""
        meter, workspaces = self._meter, self._workspaces
        reading = await meter.take(workspaces.workspace(True, 0), "final-check")
        if not reading["error"]:
            return None
        if reading.get("status") in CANNOT_RUN and reading.get("command") == "final-check":
            other = await meter.take(workspaces.workspace(False, 0), "final-check")
            if other.get("status") in CANNOT_RUN:
                raise Outage(f"{cause_and_output(reading)}\nIt cannot run. Mend that, then resume.")
        blame = "setup" if reading.get("command") == "setup" else "winner"
        await self._require_own_fault(reading["error"], blame, "metric")
        return cause_and_output(reading | {"output": reading["output"][-600:]})


class _Unrecorded(Exception):
    def __init__(self, reading: Reading) -> None:
        self.reading = reading


@dataclass(frozen=True)
class _Recorded:
    """A `Rig` whose readings have receipts. A failure gets none, for it may be an outage."""

    workspaces: FreshWorktrees
    scope: Scope

    async def read(self, name: str, is_winner: bool, worktree: int, first: bool = False) -> Reading:
        async def work() -> Reading:
            if (reading := await self.workspaces.read(name, is_winner, worktree, first))["error"]:
                raise _Unrecorded(reading)
            return reading

        try:
            return await upgrade.once(self.scope, f"fresh {name}", is_winner, work)
        except _Unrecorded as failure:
            return failure.reading

    async def remove(self, worktree: int) -> None:
        await self.workspaces.remove(worktree)
