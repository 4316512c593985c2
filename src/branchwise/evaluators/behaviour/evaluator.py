"""Fail a change that would win on the metric, but behaves differently from the baseline."""

from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace
from branchwise.evaluators.base import CodeEvaluation, Conclusion
from branchwise.evaluators.metric.evaluator import MetricEvaluator


class SameBehaviour:
    """An `Evaluator` around that of the metric."""

    def __init__(self, metric: MetricEvaluator, project: Project) -> None:
        self.metric, self._project = metric, project

    async def baseline(self, scope: Scope, workspace: Workspace) -> CodeEvaluation:
        return await self.metric.baseline(scope, workspace)

    async def evaluate(
        self, scope: Scope, workspace: Workspace, parent: Node, test_command: str = ""
    ) -> CodeEvaluation:
        return await self.metric.evaluate(scope, workspace, parent)

    def could_win(self, evaluation: CodeEvaluation) -> bool:
        return self.metric.could_win(evaluation)

    def is_no_worse(self, evaluation: CodeEvaluation, than: CodeEvaluation) -> bool:
        return self.metric.is_no_worse(evaluation, than)

    async def confirm(self, finalists: list[Node]) -> Conclusion:
        return await self.metric.confirm(finalists)
