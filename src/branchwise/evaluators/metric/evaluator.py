"""Evaluate a commit by the user's build, check and metric, against the baseline's noise."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace

from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.tree import Tree
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace
from branchwise.evaluators.base import CodeEvaluation, Conclusion
from branchwise.evaluators.metric import conclusion, wins
from branchwise.evaluators.metric.baseline import MetricBaseline, median
from branchwise.evaluators.metric.confirm import Standards
from branchwise.evaluators.metric.constraints import Breach
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.paired import Paired
from branchwise.evaluators.metric.profiler import Profiler
from branchwise.evaluators.metric.reading import Reading
from branchwise.evaluators.metric.rejected import RejectedChanges
from branchwise.evaluators.metric.schema import Figures
from branchwise.evaluators.metric.scores import SCORE
from branchwise.evaluators.metric.significance import is_steady
from branchwise.evaluators.metric.time_reserve import TimeReserve
from branchwise.evaluators.metric.units import involves_time
from branchwise.evaluators.tests.check import Check, collected, inline_functions
from branchwise.runs.attempt import Attempt, attempt

_SECOND_LOOKS = 2  # at an apparent new best, so that one lucky reading does not lead the search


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
        return wins.is_no_worse(self._tree, evaluation.score, than.score or 0.0)


class MetricEvaluator(ScoreComparison):
    def __init__(
        self, meter: Meter, project: Project, standards: Standards, benchmark_lock: BenchmarkLock
    ) -> None:
        super().__init__(meter.run.tree)
        self.meter, self.standards, self._project = meter, standards, project
        self._constraints, self._benchmark_lock = standards.constraints, benchmark_lock
        self.rejected = RejectedChanges(meter.run, project)
        self.profiler = Profiler(meter, project)

    async def baseline(self, scope: Scope, workspace: Workspace) -> CodeEvaluation:
        baseline = MetricBaseline(self.meter, self._project, scope)
        reading, data = await baseline.measure(workspace, self._constraints)
        data["collected"] = await self._collected(workspace)
        await self.profiler.require(workspace.head)
        figures = Figures.medians([reading])
        breaches = self._constraints.breaches(figures, figures, data["yardstick"]["units"])
        return evaluation_of(reading, data, breaches)

    def plan_confirmation(self, fixed_repeats: int | None) -> None:
        """Choose the repeats, and keep the time for them. The baseline must have been measured."""
        repeats = TimeReserve(self.meter.run, self._project.shell, fixed_repeats).repeats
        is_fixed = fixed_repeats is not None
        self.standards = replace(self.standards, repeats=repeats, is_fixed=is_fixed)

    async def evaluate(
        self, scope: Scope, workspace: Workspace, parent: Node, test_command: str = ""
    ) -> CodeEvaluation:
        if objection := await self.rejected.objection(workspace.head):
            return CodeEvaluation(error=objection)
        tree, meter, root = self._tree, self.meter, attempt(self._tree[0])
        async with self._without_agents(root):
            readings = [await meter.read(scope, workspace, "metric", checked=True)]
            if self._is_noisy(root) and tree.objective.better(readings[0]["score"], tree.best):
                while len(readings) <= _SECOND_LOOKS and not readings[-1]["error"]:
                    readings.append(await meter.read(scope, workspace, "metric"))
        if readings[-1]["error"]:
            return evaluation_of(readings[-1])
        new, old, units = Figures.medians(readings), Figures.of(tree[0]), meter.schema.units
        breaches = self._constraints.breaches(new, old, units)
        noise = root.get("case_noise", {})
        breaches += self._constraints.regressions(new, old, units.get(SCORE, ""), noise)
        samples = [reading["score"] or 0.0 for reading in readings]
        return evaluation_of(median(readings), Attempt(samples=samples), breaches)

    async def confirm(self, finalists: list[Node]) -> Conclusion:
        return await conclusion.conclude(self.meter, self.standards, finalists)

    async def compare(self, scope: Scope, commit: str, reference: Node) -> Paired | None:
        """Measure a commit against a node until it is clear how they differ, if at all.

        The commit becomes no node. Return None if it fails its build, its check or the metric.
        """
        raise NotImplementedError

    async def leader(self, finalists: list[Node]) -> Node | None:
        """Return the experiment that `confirm` would test first."""
        raise NotImplementedError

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

    def _without_agents(self, root: Attempt) -> AbstractAsyncContextManager[None]:
        """Keep agents' commands away from a timing, which they could slow unevenly."""
        meter, unit = self.meter, self.meter.schema.units.get(SCORE, "")
        if not (meter.environment.is_local and (self._is_noisy(root) or involves_time(unit))):
            return nullcontext()
        readings = (1 + _SECOND_LOOKS) * root["seconds"]
        seconds = root["first_seconds"] + root.get("check_seconds", 0) + readings
        return self._benchmark_lock.exclusive(meter.run.state.ledger, 1.5 * seconds + 1)

    def _is_noisy(self, root: Attempt) -> bool:
        noise = root.get("metric_noise", {})
        is_bound_noisy = any(noise.get(bound.name) for bound in self._constraints.bounds)
        return is_bound_noisy or not is_steady(root["samples"])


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
