"""End a run of `improve`: finish the best change, confirm it, review it, and record the verdict."""

from dataclasses import dataclass

from branchwise.code import review
from branchwise.code.agent_proposer import AgentProposer
from branchwise.code.finishing import Finishing
from branchwise.code.metric_context import MetricContext
from branchwise.code.problem import CodeProblem
from branchwise.engine.journal.records import Facts
from branchwise.evaluators.behaviour.evaluator import SameBehaviour
from branchwise.models.clients import ModelSet
from branchwise.runs.inbox import Inbox


@dataclass(frozen=True)
class Ending:
    problem: CodeProblem
    judge: SameBehaviour
    finishing: Finishing
    context: MetricContext
    agent: AgentProposer
    models: ModelSet
    goal: str
    inbox: Inbox

    def keep_budget(self) -> None:
        """Hold back from the search what the review of a winner will need."""

    async def carry_out(self, stop_reason: str) -> None:
        rejected = self.judge.metric.rejected
        await rejected.enforce()
        while True:
            await self.finishing.carry_out(stop_reason)
            status, result = await self._conclude()
            self.inbox.drain()  # Advice that came late is for this end, and not for a resume.
            if not await rejected.enforce():
                return self.problem.run.end(status, stop_reason, **result)

    async def _conclude(self) -> tuple[str, Facts]:
        """Confirm and review a winner. Return the run's status and the fields of its end record."""
        problem = self.problem
        best, is_improved, warnings, evidence = await problem.conclude()
        assert best, "the baseline has a score"
        if is_improved:
            await problem.branches.repository.create_branch(
                best.state["branch"], best.state["commit"]
            )
            if self.models.names:
                reviewer = self.models(self.models.names[0])
                warnings += await review.doubts(self.context, reviewer, self.goal, best)
            evidence |= await self.finishing.evidence(best)
        status = "improved" if is_improved else "unchanged"
        return status, {"best": best.id, "warnings": warnings, **evidence}
