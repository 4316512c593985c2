"""Evaluate a commit by the `run` of a user's `ProblemHandler`, for a program's own strategy."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.node import Node
from branchwise.engine.scope import CURRENT, Scope
from branchwise.engine.tree import Tree
from branchwise.engine.values import as_score
from branchwise.env.shell import shortened
from branchwise.env.workspace import Workspace
from branchwise.evaluators.base import CodeEvaluation, Conclusion
from branchwise.evaluators.metric.evaluator import ScoreComparison, evaluation_of
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.evaluators.metric.reading import Reading, failed


class HandlerEvaluator(ScoreComparison):
    def __init__(self, tree: Tree, run: Callable[[str], Any], machine_lock: MachineLock) -> None:
        super().__init__(tree)
        self._run, self._machine_lock = run, machine_lock

    async def baseline(self, scope: Scope, workspace: Workspace) -> CodeEvaluation:
        """The baseline may fail, since there may be no program yet."""
        evaluation = await self._evaluated(scope, workspace)
        evaluation.data["products"] = list(await workspace.dirty_files())
        return evaluation

    async def evaluate(
        self, scope: Scope, workspace: Workspace, parent: Node, test_command: str = ""
    ) -> CodeEvaluation:
        return await self._evaluated(scope, workspace)

    async def confirm(self, finalists: list[Node]) -> Conclusion:
        """Name the best experiment. Nothing is measured again, so it is never confirmed."""
        best = self._tree.objective.best(node for node in finalists if node.id)
        return Conclusion(best, False, [], {})

    async def _evaluated(self, scope: Scope, workspace: Workspace) -> CodeEvaluation:
        work = partial(self._measure, scope, workspace)
        return evaluation_of(await scope.once("metric", workspace.head, work))

    async def _measure(self, scope: Scope, workspace: Workspace) -> Reading:
        path, started = await workspace.root() / workspace.shell.folder, time.monotonic()
        CURRENT.set(scope.child("handler"))
        try:
            async with self._machine_lock():
                result = await asyncio.to_thread(self._run, str(path))
            score = as_score(result.score)
            output = shortened(str(result.output or ""), result.run_had_error or score is None)
        except (InputError, Outage):
            raise
        except Exception as error:
            return failed(f"The handler raised {error!r}.")
        if result.run_had_error:
            return failed(str(result.error_message or "The handler reported an error."), output)
        if score is None:
            return failed(f"The handler's score is {result.score!r}, not a finite number.", output)
        return Reading(score=score, error=None, output=output, seconds=time.monotonic() - started)
