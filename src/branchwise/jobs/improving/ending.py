"""End a run of `improve`: finish the best change, confirm it, review it, and record the verdict.

A winner that its review rules out goes back to the agent, and the ending then begins again.
"""

from dataclasses import dataclass, field

from branchwise.agents.external.agent import ExternalAgent
from branchwise.code.agent_proposer import AgentProposer
from branchwise.code.finishing import Finishing
from branchwise.code.metric_context import MetricContext
from branchwise.code.problem import CodeProblem
from branchwise.code.review import Reviewer
from branchwise.engine import budget_notes
from branchwise.engine.journal.records import Facts
from branchwise.evaluators.base import CodeEvaluation
from branchwise.evaluators.behaviour.evaluator import SameBehaviour
from branchwise.jobs.improving import reviewers
from branchwise.jobs.improving.repairs import Repairs
from branchwise.jobs.improving.reviewing import Reviewing
from branchwise.models.clients import ModelSet
from branchwise.runs.attempt import is_withdrawn
from branchwise.runs.inbox import Inbox


@dataclass
class Ending:
    problem: CodeProblem
    judge: SameBehaviour
    finishing: Finishing
    context: MetricContext
    agent: AgentProposer
    models: ModelSet
    goal: str
    inbox: Inbox
    _reviewing: Reviewing = field(init=False)
    _repairs: Repairs = field(init=False)
    _to_keep: dict[str, float] = field(init=False, default_factory=dict)

    async def prepare(self) -> None:
        """Choose the reviewer, and hold back from the search what it will need. Call this first."""
        problem, run, agent = self.problem, self.problem.run, self.agent.agent
        await self.judge.enforce(problem.finalists())  # A kill may have interrupted that.
        self._repairs = Repairs(problem, self.goal)
        choice = await reviewers.chosen(run.scope, problem.project, agent, self.models)
        if isinstance(choice, str):
            self._reviewing = Reviewing(problem, self.judge, choice)
            return
        proposer = AgentProposer(choice.agent, problem.project.policy, problem.environment)
        reviewer = Reviewer(problem, self.judge, self.context, proposer, choice.name, self.goal)
        self._reviewing = Reviewing(problem, self.judge, reviewer)
        self._to_keep = reviewers.to_keep(run.plan.budget, choice.likely)
        # The first run of a maker's agent may take all that there is.
        is_makers = isinstance(agent, ExternalAgent) and agent.program.reports
        at_once = is_makers and reviewers.is_ample(run.plan.budget, choice.likely)
        run.watch(lambda _: self._keep_budget(at_once))
        self._keep_budget(at_once)

    def _keep_budget(self, at_once: bool) -> None:
        """Keep nothing until there is something to review, so that a small budget is all used."""
        run = self.problem.run
        if not self._to_keep or run.state.ledger.kept or self._repairs.is_under_way:
            return
        if at_once or any(
            is_withdrawn(node) or self.judge.could_win(CodeEvaluation.of(node))
            for node in run.tree.nodes[1:]
        ):
            run.state.ledger.keep(self._to_keep)
            run.state.learn(budget_notes.KEPT, self._to_keep)

    def _release_budget(self) -> None:
        self._to_keep = {}
        self.problem.run.state.ledger.keep({})

    async def carry_out(self, stop_reason: str) -> None:
        rejected = self.judge.metric.rejected
        await rejected.enforce()
        while True:
            if stop_reason != "stopped" and self._repairs.is_due():
                self._release_budget()
                await self._repairs.carry_out()
            await self.finishing.carry_out(stop_reason)
            self._release_budget()
            if (verdict := await self._conclude()) is None:
                continue
            self.inbox.drain()  # Advice that came late is for this end, and not for a resume.
            if not await rejected.enforce():
                return self.problem.run.end(verdict[0], stop_reason, **verdict[1])

    async def _conclude(self) -> tuple[str, Facts] | None:
        """Confirm and review a winner. Return the run's status and the fields of its end record.

        Return None if the review has ruled the winner out.
        """
        problem, ledger = self.problem, self.problem.run.state.ledger
        to_confirm = ledger.kept_seconds
        best, is_improved, warnings, facts = conclusion = await problem.conclude()
        assert best, "the baseline has a score"
        if is_improved:
            await problem.branches.repository.create_branch(
                best.state["branch"], best.state["commit"]
            )
            if await self._reviewing.finds_difference(best):
                self.judge.put_kept_files_away(conclusion)
                await self.judge.enforce(problem.finalists())
                ledger.kept_seconds = to_confirm
                return None
            facts |= await self.finishing.evidence(best)
        evidence = self._reviewing.evidence(best if is_improved else None, facts["evidence"])
        facts |= {"best": best.id, "warnings": warnings + evidence["doubts"], "evidence": evidence}
        return "improved" if is_improved else "unchanged", facts
