"""Have a coding agent edit a workspace, and commit what the edit policy allows."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from branchwise.agents import named_command
from branchwise.agents.base import Agent, PromptContext, Turn
from branchwise.code.proposer import Candidate, commit_once
from branchwise.engine.masking import without_secrets
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.env.base import Environment
from branchwise.env.leaks import Leaks
from branchwise.env.workspace import Workspace
from branchwise.repo import runners, summaries
from branchwise.repo.mentions import mentioned
from branchwise.repo.policy import EditPolicy
from branchwise.runs.attempt import Attempt, FileNotes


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
        candidate = await commit_once(scope, "edit", workspace.repository, edit)
        if candidate["commit"] and scope.step:
            self.summaries[scope.step] = candidate.get("account", "")
        return candidate

    async def _edit(self, scope: Scope, workspace: Workspace, context: PromptContext) -> Candidate:
        await self.environment.set_up(workspace)
        turn = await self.agent.work(scope.child("agent"), workspace, context)
        # The agent has been paid for, so an interruption waits for the commit.
        committing = asyncio.ensure_future(self._end(scope, workspace, turn, context))
        try:
            return await asyncio.shield(committing)
        except asyncio.CancelledError:
            candidate = await committing
            if task := asyncio.current_task():
                task.uncancel()
                task.cancel()  # takes effect after the receipt has been written
            return candidate

    async def _end(
        self, scope: Scope, workspace: Workspace, turn: Turn, context: PromptContext
    ) -> Candidate:
        candidate = await self.commit(scope, workspace, turn, context)
        if candidate["error"] is not None:
            await workspace.close()
        return candidate

    async def commit(
        self, scope: Scope, workspace: Workspace, turn: Turn, context: PromptContext
    ) -> Candidate:
        """Commit what the agent has changed. After an error, its files are still to be undone."""
        candidate = Candidate(
            commit=None, error=None, may_retry=turn.may_retry,
            remark=turn.remark, linked=turn.linked, account=turn.summary,
        )  # fmt: skip
        worktree, head = await workspace.open(), workspace.head
        if data := await _data(workspace, turn):
            candidate["data"] = data
        paths, notes, objections = await self._sort_changes(workspace, turn, context)
        if turn.is_unusable:
            return candidate | {"error": turn.remark}
        if objections:
            listed = "; ".join(objections[:5])
            undone = f"It changed what must not change, and was undone: {listed}."
            return candidate | {"error": undone, "may_retry": not context.side_task}
        if not (tree := paths and await worktree.staged(head, paths)):
            return candidate
        summary = summaries.usable(turn.summary) or context.plan
        summary = without_secrets(
            summary or await summaries.of_diff(workspace.repository, head, tree)
        )
        commit = await worktree.commit(head, tree, summaries.message(summary))
        if scope.step:
            await self.environment.worktrees.hold(scope.step.number, commit)
        return candidate | {"commit": commit, "account": summary, "files": notes}

    async def _sort_changes(
        self, workspace: Workspace, turn: Turn, context: PromptContext
    ) -> tuple[list[str], FileNotes, list[str]]:
        """Sort the changed files into those to commit, those to leave out, and objections."""
        policy, worktree, head = context.policy(self.policy), await workspace.open(), workspace.head
        changed = await worktree.changes(turn.before, runners.is_cache)
        artifacts = {p for p in changed if p not in policy.existing and policy.is_artifact(p)}
        paths = [path for path in changed if path not in artifacts]
        new = policy.new_folders([path for path in paths if path not in policy.existing])
        wanted = mentioned(f"{turn.summary}\n{turn.test_command}", new, {*policy.existing, *new})
        leaks = await Leaks.among(workspace, paths)
        found = {p: worktree.objection(p, policy.objection) or leaks.objection(p) for p in paths}
        objections = {path: why for path, why in found.items() if why}

        def is_incidental(path: str) -> bool:
            """Say whether a file that may not change can just be left out.

            That holds for what the user's commands wrote, and for a new scratch file that the
            summary does not name. Any other such file makes the whole attempt fail.
            """
            if path not in new:
                is_by_product = policy.is_product(path) or path in turn.before
                return is_by_product and bool(policy.objection(path))
            is_in_old_folder = not new[path]
            judges = policy.is_always_protected(path) or (
                policy.is_protected(path) and is_in_old_folder
            )
            is_scratch = policy.objection(path) and not judges and path not in wanted
            return path in leaks.secrets or bool(is_scratch)

        allowed = [path for path in paths if path not in objections]
        incidental = list(filter(is_incidental, objections)) if allowed else []
        await worktree.restore(incidental, head)
        left_out = policy.outermost_new([*artifacts, *incidental])
        return (
            allowed,
            FileNotes(wanted=sorted(wanted), left_out=left_out),
            [why for path, why in objections.items() if path not in incidental],
        )


async def _data(workspace: Workspace, turn: Turn) -> Attempt:
    """Return what the node keeps of a turn, besides its change."""
    data = Attempt()
    if turn.test_command:
        roots = {await workspace.seen_root(), (await workspace.open()).path}
        command = named_command.portable(turn.test_command, roots, workspace.shell.folder)
        data["test_command"] = without_secrets(command, workspace.shell.key_values())
    if turn.conversation:
        data["conversation"] = turn.conversation
    return data
