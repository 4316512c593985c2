"""Have a coding agent edit a workspace, and commit what the edit policy allows."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from branchwise.agents.base import Agent, PromptContext, Turn
from branchwise.agents.working_copy import WorkingCopy
from branchwise.code.committing import Commit
from branchwise.code.proposer import Candidate, candidate, commit_once
from branchwise.edits import Rejected
from branchwise.engine.masking import without_secrets
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.env.base import Environment
from branchwise.env.workspace import Workspace
from branchwise.repo.policy import EditPolicy
from branchwise.runs.attempt import Attempt


@dataclass(frozen=True)
class AgentProposer:
    agent: Agent
    policy: EditPolicy
    environment: Environment
    # The latest summary of each step's change, from which other agents learn what is under way.
    summaries: dict[Step | None, str] = field(default_factory=dict)

    async def propose(
        self, scope: Scope, parent: Node, workspace: Workspace, context: PromptContext
    ) -> Candidate:
        edit = partial(self._edit, scope, workspace, context)
        made = await commit_once(scope, "edit", workspace.repository, edit)
        if made["commit"] and scope.step:
            self.summaries[scope.step] = made.get("account", "")
        return made

    async def _edit(self, scope: Scope, workspace: Workspace, context: PromptContext) -> Candidate:
        await self.environment.set_up(workspace)
        turn = await self.agent.work(scope.child("agent"), workspace, context)
        if turn.working_copy and not turn.working_copy.is_here:  # Receipts hold all of its work.
            return await self._end(scope, workspace, turn, context)
        # The agent has been paid for, so an interruption waits for the commit.
        committing = asyncio.ensure_future(self._end(scope, workspace, turn, context))
        try:
            return await asyncio.shield(committing)
        except asyncio.CancelledError:
            made = await committing
            if task := asyncio.current_task():
                task.uncancel()
                task.cancel()  # takes effect after the receipt has been written
            return made

    async def _end(
        self, scope: Scope, workspace: Workspace, turn: Turn, context: PromptContext
    ) -> Candidate:
        made = await self.commit(scope, workspace, turn, context)
        if made["error"] is not None:
            await workspace.close()
        return made

    async def commit(
        self, scope: Scope, workspace: Workspace, turn: Turn, context: PromptContext
    ) -> Candidate:
        """Commit what the agent has changed. After an error, its files are still to be undone."""
        working_copy = self.working_copy(scope, workspace, turn, context)
        secrets = workspace.shell.key_values()
        summary, plan, command = (
            without_secrets(text, secrets)
            for text in (turn.summary, context.plan, turn.test_command)
        )
        try:
            made = await working_copy.do(Commit(summary, plan, command, turn.is_unusable))
            made["commit"] = made["commit"] and await self.environment.imported(made["commit"])
        except Rejected as why:
            made = candidate(None, summary, error=str(why))
        made |= {"may_retry": turn.may_retry, "remark": turn.remark, "linked": turn.linked}
        if turn.conversation:
            made.setdefault("data", Attempt())["conversation"] = turn.conversation
        if turn.is_unusable:
            return made | {"error": turn.remark}
        if made["error"]:
            undone = f"It changed what must not change, and was undone: {made['error']}."
            return made | {"error": undone, "may_retry": not context.side_task}
        if made["commit"] and scope.step:
            await self.environment.worktrees.hold(scope.step.number, made["commit"])
        return made

    def working_copy(
        self, scope: Scope, workspace: Workspace, turn: Turn, context: PromptContext
    ) -> WorkingCopy:
        """Return the files that an agent has left."""
        policy = context.policy(self.policy)
        return turn.working_copy or WorkingCopy.of_outside_agent(
            scope, workspace, policy, turn.before
        )
