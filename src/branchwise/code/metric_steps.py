"""Plan the steps of `improve`: an agent's experiment, a merge, or a commit of the user's own.

The step's input says which. For an agent it holds `idea`, `goal` and `tries`, and may hold `branch`
and `error`. For a merge it holds `also`, `base` and `account`, and an agent's keys too if there is
a conflict. For an existing commit, such as the user's, it holds `commit` and `account`. A
conversation's has an agent's keys and `is_opening`, and that of one of its experiments `candidate`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from branchwise.agents.base import PromptContext
from branchwise.code.agent_proposer import AgentProposer
from branchwise.code.conversations import experiments_of, handover
from branchwise.code.experiments import ConversationProposer
from branchwise.code.metric_context import MetricContext
from branchwise.code.proposer import (
    ExistingCommit,
    Proposed,
    StepPlan,
    candidate,
    commit_once,
)
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.evaluators.metric.standings import paired
from branchwise.repo import summaries
from branchwise.repo.git.branches import Branches
from branchwise.repo.git.merging import merge
from branchwise.runs.attempt import attempt, is_withdrawn, kept_patch

# Makes the input of a step whose policy is not a planner, and so gave none.
MakeInput = Callable[[MetricContext, Step, Scope], Awaitable[dict[str, Any]]]


class MetricSteps:
    def __init__(
        self,
        context: MetricContext,
        branches: Branches,
        agent: AgentProposer,
        make_input: MakeInput | None = None,
    ) -> None:
        self._context, self._branches, self._agent = context, branches, agent
        self._make_input, self._repository = make_input, branches.repository

    async def plan(self, step: Step, scope: Scope, parent: Node) -> StepPlan:
        given = step.input or {}
        parents = [parent, *([self._context.run.tree[given["also"]]] if "also" in given else [])]
        if given.keys().isdisjoint(["commit", "repairs"]) and any(map(is_withdrawn, parents)):
            # The step was chosen before its parent was ruled out. It fails, and pays for nothing.
            failed = candidate(None, error="It builds on a change that has been ruled out.")
            return StepPlan(Proposed(failed), PromptContext("", ""), summary="Not tried")
        if not given and self._make_input:
            given = await self._make_input(self._context, step, scope)
        if "candidate" in given:
            return StepPlan(
                Proposed(given["candidate"]), PromptContext("", ""), summary=given["account"],
                is_afresh=await self._may_end_otherwise(given["candidate"]["commit"]),
            )  # fmt: skip
        start = parent.state["commit"]
        if "also" in given:
            start = await self._merge(step, scope, start, given)
        if "idea" not in given:
            proposer = ExistingCommit(given.get("commit", start), is_users="commit" in given)
            return StepPlan(
                proposer, PromptContext("", ""), summary=given["account"], trims=False,
                is_afresh=given.get("extra") == "try",
            )  # fmt: skip
        context = await self._context.build(scope, parent, given["goal"], given["idea"])
        context = replace(context, error=given.get("error", ""), model=step.choice.action)
        self._agent.summaries[step] = context.plan
        summary = context.plan or given.get("account", "No change")
        return StepPlan(self._agent, context, start, given["tries"], summary)

    async def plan_conversation(
        self, proposer: ConversationProposer, step: Step, scope: Scope
    ) -> StepPlan:
        """Plan an agent's step, with what earlier conversations have left for it."""
        start, given = proposer.start_of(step), step.input or {}
        is_merged = "also" in given and not proposer.is_replayed  # so its prompt is out of date
        if (is_withdrawn(start) or is_merged) and experiments_of(self._context.run, step):
            ended = candidate(None) | {"is_recorded": True}
            return StepPlan(Proposed(ended), PromptContext("", ""))
        plan = await self.plan(step, scope, start)
        if not (measured := plan.context.measured):
            return plan

        async def news() -> list[Any]:
            notes = handover(self._context.run, start, with_diffs=given.get("is_opening") is False)
            return [plan.context.digest, measured.scores, notes]

        # A replay begins with the words that were sent, though the run has moved on since.
        request = start.id, 0 if proposer.is_replayed else len(self._context.run.tree)
        digest, scores, notes = await scope.once("briefing", request, news)
        context = replace(
            plan.context, digest=digest, measured=replace(measured, scores=scores), notes=notes
        )
        return replace(plan, proposer=proposer, context=context)

    async def annotate(self, node: Node, scope: Scope) -> None:
        """Keep the node's whole change, and its size."""
        data, commits = attempt(node), (self._branches.base, node.state["commit"])
        data["whole_diff"] = kept_patch(await self._repository.patch(*commits))
        data["size"] = await self._repository.size(*commits)

    async def _may_end_otherwise(self, commit: str | None) -> bool:
        """Say whether these files had an unclear result, or failed, as a flaky test can cause."""
        if not commit or await self._repository.lacking([commit]):
            return False
        files = await self._repository.tree_of(commit)
        alike = (node for node in self._context.run.tree if attempt(node).get("tree") == files)
        return any(map(_is_unsettled, alike))

    async def _merge(self, step: Step, scope: Scope, ours: str, given: dict[str, Any]) -> str:
        """Commit the merge, with both parents. Files that conflict stay as `ours` has them."""
        repository = self._repository
        theirs = self._context.run.tree[given["also"]].state["commit"]
        if theirs in self._branches.lost:
            return ours

        async def commit() -> dict[str, str]:
            tree, _ = await merge(repository, given["base"], ours, theirs)
            made = await repository.commit(
                tree, [ours, theirs], summaries.message(given["account"])
            )
            await self._agent.environment.worktrees.hold(step.number, made)
            return {"commit": made}

        return (await commit_once(scope, "merge", repository, commit))["commit"]


def _is_unsettled(node: Node) -> bool:
    if node.error:
        return not is_withdrawn(node)
    pairs = paired(node)
    return bool(pairs and pairs["verdict"] == "unclear")
