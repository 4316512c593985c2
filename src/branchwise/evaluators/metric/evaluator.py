"""Evaluate a commit by the user's build, check and metric, against the baseline's noise."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.tree import Tree
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace
from branchwise.evaluators.base import CodeEvaluation, Conclusion
from branchwise.evaluators.metric import conclusion, wins
from branchwise.evaluators.metric.baseline import MetricBaseline
from branchwise.evaluators.metric.confirm import Standards
from branchwise.evaluators.metric.constraints import Breach
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.noise import OWN_NOISE
from branchwise.evaluators.metric.paired import Compared, Paired
from branchwise.evaluators.metric.paired_meter import PairedMeter
from branchwise.evaluators.metric.profiler import Profiler
from branchwise.evaluators.metric.reading import Reading
from branchwise.evaluators.metric.rejected import RejectedChanges
from branchwise.evaluators.metric.rounds import Interleaver
from branchwise.evaluators.metric.schema import Figures
from branchwise.evaluators.metric.scores import SCORE
from branchwise.evaluators.metric.standings import scored
from branchwise.evaluators.metric.stopping import NO_CURVE
from branchwise.evaluators.metric.time_reserve import TimeReserve
from branchwise.evaluators.tests.check import Check, collected, inline_functions
from branchwise.repo import changed_data
from branchwise.runs.attempt import Attempt, attempt

log = logging.getLogger("branchwise")


class ScoreComparison:
    """Compare evaluations whose scores are measurements, in the direction of the run's tree."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def could_win(self, evaluation: CodeEvaluation) -> bool:
        root, merit = self._tree[0], self._tree.objective.merit
        if evaluation.score is None:
            return False
        is_unbeaten = root.score is not None and merit(evaluation.score) <= merit(root.score)
        return not (root.feasible and is_unbeaten)

    def is_no_worse(self, evaluation: CodeEvaluation, than: CodeEvaluation) -> bool:
        if evaluation.score is None or (than.feasible and not evaluation.feasible):
            return False
        return wins.is_no_worse(self._tree, _interval(evaluation), _interval(than))


class MetricEvaluator(ScoreComparison):
    def __init__(
        self, meter: Meter, project: Project, standards: Standards, benchmark_lock: BenchmarkLock
    ) -> None:
        super().__init__(meter.run.tree)
        self.meter, self.standards, self._project = meter, standards, project
        self._constraints, self._benchmark_lock = standards.constraints, benchmark_lock
        self.rejected = RejectedChanges(meter.run, project)
        interleaver = Interleaver(meter)
        self._pairs = PairedMeter(meter, interleaver, standards.constraints)
        self._finals = conclusion.Finals(meter, interleaver)
        self._timing = asyncio.Lock()
        self._trials: dict[tuple[str, int], Compared] = {}  # by `compare`'s files and reference
        meter.stops_early = standards.stops_early
        self.profiler = Profiler(meter, project)

    async def baseline(self, scope: Scope, workspace: Workspace) -> CodeEvaluation:
        baseline = MetricBaseline(self.meter, self._project, scope)
        reading, data = await baseline.measure(workspace, self._constraints)
        data["collected"] = await self._collected(workspace)
        await self.profiler.require(workspace.head)
        self.meter.remember_curve(reading)
        if self.standards.stops_early and "curve" not in reading:
            log.warning(NO_CURVE)
        figures = Figures.medians([reading])
        breaches = self._constraints.breaches(figures, figures, data["yardstick"]["units"])
        return evaluation_of(reading, data, breaches)

    def plan_confirmation(self, fixed_repeats: int | None) -> None:
        """Choose the repeats, and keep the time for them. The baseline must have been measured."""
        repeats = TimeReserve(self.meter.run, self._project.shell, fixed_repeats).repeats
        is_fixed = fixed_repeats is not None
        self.standards = replace(self.standards, repeats=repeats, is_fixed=is_fixed)
        schema = self.meter.schema
        self.meter.turns.allow(side_by_side=not schema.is_timing, fits_one_gpu=schema.fits_one_gpu)

    async def evaluate(
        self, scope: Scope, workspace: Workspace, parent: Node, test_command: str = ""
    ) -> CodeEvaluation:
        if objection := await self.rejected.objection(workspace.head):
            return CodeEvaluation(error=objection)
        reference, files = scored(parent), await self._project.repository.tree_of(workspace.head)
        if (compared := self._trials.pop((files, reference.id), None)) is None:
            async with self._undisturbed():
                compared = await self._pairs.compare(scope, workspace, reference)
        reading = compared["reading"]
        if reading["error"]:
            return evaluation_of(reading)
        self.meter.remember_curve(reading)
        data = Attempt(samples=compared["samples"])
        if "paired" in compared:
            data["paired"] = compared["paired"]
        return evaluation_of(reading, data, self._breaches(compared))

    async def confirm(self, finalists: list[Node]) -> Conclusion:
        result = await conclusion.conclude(self.meter, self.standards, self._finals, finalists)
        if result.is_confirmed and result.best:
            project, commit = self._project, result.best.state["commit"]
            result.warnings.extend(
                await changed_data.warnings(
                    project.repository, project.policy, project.base, commit
                )
            )
        return result

    async def compare(self, scope: Scope, commit: str, reference: Node) -> Paired | None:
        """Measure a commit against a node until it is clear how they differ, if at all.

        The commit becomes no node. Return None if it fails its build, its check or the metric.
        If the same files are evaluated next as that node's child, these readings serve again.
        """
        workspace = self.meter.environment.open(commit)
        async with self._undisturbed():
            compared = await self._pairs.compare(scope, workspace, reference, is_trial=True)
        await (workspace.close() if compared["reading"]["error"] else workspace.release())
        if compared["reading"]["error"]:
            return None
        self._trials[await self._project.repository.tree_of(commit), reference.id] = compared
        score = compared["reading"]["score"] or 0.0
        verdict = wins.exact_verdict(self._tree, score, reference.score or 0.0)
        exact = Paired(verdict=verdict, score=score, low=score, high=score, pairs=0)
        return compared.get("paired", exact)

    async def leader(self, finalists: list[Node]) -> Node | None:
        """Return the experiment that `confirm` would test first."""
        shortlist, _ = await self._finals.shortlist(self.standards, finalists)
        return next(iter(shortlist), None)

    def _breaches(self, compared: Compared) -> list[Breach]:
        """List the limits that a candidate breaks. A case must be worse beyond the noise."""
        root, units = self._tree[0], self.meter.schema.units
        new, old = Figures.medians([compared["reading"]]), Figures.of(root)
        paired, noise = compared.get("paired"), attempt(root).get("case_noise", {})
        if paired and new.score:
            share = (paired["high"] - paired["low"]) / 2 / abs(new.score)
            noise = {name: max(each, share * abs(old.cases[name])) for name, each in noise.items()}
        regressions = self._constraints.regressions(new, old, units.get(SCORE, ""), noise)
        return self._constraints.breaches(new, old, units) + regressions

    async def _collected(self, workspace: Workspace) -> list[str] | None:
        """Ask pytest which functions in editable files are tests. None if it cannot say."""
        commands = self.meter.commands
        if "final-check" in commands or not (
            "check" in commands and self._project.shell.runs_pytest
        ):
            return None
        if not (functions := await inline_functions(self._project)):
            return []
        return collected(functions, await self.meter.environment.run(Check(None), workspace))

    @asynccontextmanager
    async def _undisturbed(self) -> AsyncIterator[None]:
        """Keep agents' commands and other comparisons away from a timing and its pairs."""
        meter, root = self.meter, attempt(self._tree[0])
        if not (meter.environment.is_local and meter.schema.is_timing):
            yield
            return
        readings = 2 * OWN_NOISE * root["seconds"]
        seconds = root["first_seconds"] + root.get("check_seconds", 0) + readings
        async with (
            self._benchmark_lock.exclusive(meter.run.state.ledger, 1.5 * seconds + 1),
            self._timing,
        ):
            yield


def _interval(evaluation: CodeEvaluation) -> tuple[float, float]:
    paired, score = evaluation.data.get("paired"), evaluation.score or 0.0
    return (paired["low"], paired["high"]) if paired else (score, score)


def evaluation_of(
    reading: Reading, data: Attempt | None = None, breaches: Sequence[Breach] = ()
) -> CodeEvaluation:
    kept = (data or Attempt()) | {"output": reading["output"], "seconds": reading["seconds"]}
    kept["scores"] = reading.get("scores", 1)
    if breaches:
        kept["breach"] = " ".join(breach.cause for breach in breaches[:5])
        kept["shortfall"] = sum(breach.share for breach in breaches)
    return CodeEvaluation(
        reading["score"], reading["error"], kept.get("breach", ""), feasible=not breaches,
        metrics=reading.get("metrics") or None, cases=reading.get("cases") or None, data=kept,
        is_reusable=not reading.get("exceeded"),
    )  # fmt: skip
