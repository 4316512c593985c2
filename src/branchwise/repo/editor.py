"""From an assignment to a commit: an agent works, and what the rules allow is committed."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import NotRequired, TypedDict

from branchwise.engine.scope import Scope
from branchwise.engine.text import without_secrets
from branchwise.repo import accounts
from branchwise.repo.agents.base import Agent, Assignment, Turn
from branchwise.repo.checkout import Checkout
from branchwise.repo.protection import Rules
from branchwise.repo.shell import Reading


class Work(TypedDict):
    commit: str | None
    error: str | None  # why it cannot count. With no commit either, nothing was changed.
    remark: str
    may_retry: bool
    linked: NotRequired[str]
    account: NotRequired[str]  # of what the commit changes


@dataclass(frozen=True)
class Editor:
    rules: Rules
    agent: Agent
    # Runs before an edit is paid for, and returns the failure that any edit there would meet.
    prepare: Callable[[Checkout], Awaitable[Reading | None]]

    async def edit(self, scope: Scope, checkout: Checkout, assignment: Assignment) -> Work:
        """A recorded edit counts only for as long as its commit exists."""
        once = partial(scope.once, "edit", None, partial(self._edit, scope, checkout, assignment))
        work = await once()
        while work["commit"] and await checkout.workspace.repository.lacking([work["commit"]]):
            work = await once()
        return work

    async def _edit(self, scope: Scope, checkout: Checkout, assignment: Assignment) -> Work:
        if failure := await self.prepare(checkout):
            cause = f"{failure['error']} That was before the edit, on the commit that it builds on."
            return Work(commit=None, error=cause, remark="", may_retry=False)
        turn = await self.agent.work(scope.child("agent"), checkout, assignment)
        # The agent has been paid for, so an interruption waits for the commit.
        committing = asyncio.ensure_future(self._commit(scope, checkout, turn, assignment))
        try:
            commit, words = await asyncio.shield(committing)
        except asyncio.CancelledError:
            commit, words = await committing
            if task := asyncio.current_task():
                task.uncancel()
                task.cancel()  # takes effect after the receipt has been written
        error, account = (None, words) if commit else (words or None, turn.account)
        may_retry = turn.may_retry or (bool(error) and not turn.void)
        return Work(
            commit=commit, error=error, may_retry=may_retry,
            remark=turn.remark, linked=turn.linked, account=account,
        )  # fmt: skip

    async def _commit(
        self, scope: Scope, checkout: Checkout, turn: Turn, assignment: Assignment
    ) -> tuple[str | None, str]:
        """The new commit and its account, or else why the work cannot count, if there is any."""
        worktree = await checkout.open()
        paths = await worktree.changes(checkout.head, turn.before, self.rules.is_litter)
        objections = [why for p in paths if (why := worktree.objection(p, self.rules.objection))]
        if turn.void or objections:
            await checkout.close()
            listed = "; ".join(objections[:5])
            undone = f"It changed what must not change, and was undone: {listed}."
            return None, turn.remark if turn.void else undone
        if not (tree := paths and await worktree.staged(checkout.head, paths)):
            return None, ""
        account = without_secrets(accounts.usable(turn.account) or assignment.plan)
        account = account or await accounts.of_diff(
            checkout.workspace.repository, checkout.head, tree
        )
        commit = await worktree.commit(checkout.head, tree, accounts.message(account))
        if scope.step:
            await checkout.workspace.hold(scope.step.number, commit)
        return commit, account
