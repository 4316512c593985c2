"""Finish a search of `improve`: merge the wins that are left, and drop what gains nothing."""

from dataclasses import dataclass

from branchwise.code.problem import CodeProblem
from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.evaluators.base import Evaluator
from branchwise.evaluators.metric.evaluator import MetricEvaluator


@dataclass(frozen=True)
class Finishing:
    problem: CodeProblem
    metric: MetricEvaluator
    judge: Evaluator  # that also holds a change to the baseline's behaviour

    async def carry_out(self, stop_reason: str) -> None:
        """Add the nodes of the finishing pass. A repeated call does only what is new."""

    async def evidence(self, winner: Node) -> Facts:
        """Return more fields of the end record for a confirmed winner."""
        return {}
