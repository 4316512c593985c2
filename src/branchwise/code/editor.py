"""From an assignment to a commit: an agent works, and what the rules allow is committed."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NotRequired, TypedDict, TypeVar

from branchwise.agents.base import Agent, PromptContext, Turn
from branchwise.engine.masking import without_secrets
from branchwise.engine.scope import Scope
from branchwise.env.leaks import Leaks
from branchwise.env.shell import Reading
from branchwise.env.workspace import Workspace
from branchwise.repo import summaries
from branchwise.repo.file_notes import FileNotes
from branchwise.repo.git.repository import Repository
from branchwise.repo.mentions import mentioned
from branchwise.repo.policy import EditPolicy, is_cache

Made = TypeVar("Made", bound=Mapping[str, Any])


class Work(TypedDict):
    commit: str | None
    error: str | None  # why it cannot count. With no commit either, nothing was changed.
    remark: str
    may_retry: bool
    linked: NotRequired[str]
    account: NotRequired[str]  # of what the commit changes
    files: NotRequired[FileNotes]


async def once_while_it_exists(
    scope: Scope, what: str, repository: Repository, work: Callable[[], Awaitable[Made]]
) -> Made:
    """As `Scope.once`, but the receipt counts only for as long as git has its `commit`."""
    while True:
        made = await scope.once(what, None, work)
        if not made["commit"] or not await repository.lacking([made["commit"]]):
            return made


@dataclass(frozen=True)
class Editor:
    policy: EditPolicy
    agent: Agent
    # Runs before an edit is paid for, and returns the failure that any edit there would meet.
    prepare: Callable[[Workspace], Awaitable[Reading | None]]

    async def edit(self, scope: Scope, workspace: Workspace, context: PromptContext) -> Work:
        work = partial(self._edit, scope, workspace, context)
        return await once_while_it_exists(scope, "edit", workspace.worktrees.repository, work)

    async def _edit(self, scope: Scope, workspace: Workspace, context: PromptContext) -> Work:
        if failure := await self.prepare(workspace):
            cause = f"{failure['error']} That was before the edit, on the commit that it builds on."
            return Work(commit=None, error=cause, remark="", may_retry=False)
        turn = await self.agent.work(scope.child("agent"), workspace, context)
        # The agent has been paid for, so an interruption waits for the commit.
        committing = asyncio.ensure_future(self._commit(scope, workspace, turn, context))
        try:
            return await asyncio.shield(committing)
        except asyncio.CancelledError:
            work = await committing
            if task := asyncio.current_task():
                task.uncancel()
                task.cancel()  # takes effect after the receipt has been written
            return work

    async def _commit(
        self, scope: Scope, workspace: Workspace, turn: Turn, context: PromptContext
    ) -> Work:
        work = Work(
            commit=None, error=None, may_retry=turn.may_retry,
            remark=turn.remark, linked=turn.linked, account=turn.summary,
        )  # fmt: skip
        worktree, head = await workspace.open(), workspace.head
        paths, notes, objections = await self._sorted(workspace, turn)
        if turn.void or objections:
            await workspace.close()
            if turn.void:
                return work | {"error": turn.remark}
            undone = (
                f"It changed what must not change, and was undone: {'; '.join(objections[:5])}."
            )
            return work | {"error": undone, "may_retry": True}
        if not (tree := paths and await worktree.staged(head, paths)):
            return work
        work["files"] = notes
        said = summaries.usable(turn.summary) or context.plan
        summary = said or await summaries.of_diff(workspace.worktrees.repository, head, tree)
        commit = await worktree.commit(head, tree, summaries.message(without_secrets(summary)))
        if scope.step:
            await workspace.worktrees.hold(scope.step.number, commit)
        return work | {"commit": commit, "account": without_secrets(summary)}

    async def _sorted(
        self, workspace: Workspace, turn: Turn
    ) -> tuple[list[str], FileNotes, list[str]]:
        """Sort the changed files into those to commit, those to leave out, and objections."""
        policy, worktree, head = self.policy, await workspace.open(), workspace.head
        changed = await worktree.changes(head, turn.before, is_cache)
        artifacts = {
            path for path in changed if path not in policy.existing and policy.is_artifact(path)
        }
        paths = [path for path in changed if path not in artifacts]
        new = policy.new_folders([path for path in paths if path not in policy.existing])
        wanted = mentioned(turn.summary, new, {*policy.existing, *new})
        leaks = await Leaks.among(workspace, paths)
        found = {p: worktree.objection(p, policy.objection) or leaks.objection(p) for p in paths}
        objections = {path: why for path, why in found.items() if why}

        def is_incidental(path: str) -> bool:
            """Say whether it is a scratch file or a by-product, and so no fault of the change."""
            if path not in new:
                is_by_product = policy.is_product(path) or path in turn.before
                return is_by_product and bool(policy.objection(path))
            is_judge = policy.is_withheld(path) or (policy.is_protected(path) and not new[path])
            is_scratch = policy.objection(path) and not is_judge
            return path in leaks.secrets or bool(is_scratch and path not in wanted)

        allowed = [path for path in paths if path not in objections]
        incidental = list(filter(is_incidental, objections)) if allowed else []
        await worktree.restore(incidental, head)
        left_out = policy.products_among([*artifacts, *incidental])
        return (
            allowed,
            FileNotes(wanted=sorted(wanted), left_out=left_out),
            [why for path, why in objections.items() if path not in incidental],
        )
