"""Experiments as nodes: an idea, an agent's commit, and its measurement."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from branchwise.engine.errors import Exhausted
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.engine.text import clip, one_line, without_secrets
from branchwise.engine.tree import Node
from branchwise.engine.values import canonical
from branchwise.improve.measure.evaluators import Judge
from branchwise.repo.agents.builtin import OWN_IDEA, Agent, Assignment, Project, Work
from branchwise.repo.checkout import Session
from branchwise.repo.git.worktrees import Workspace
from branchwise.repo.shell import TAMPERED, Reading, Site, failed

# For steps that a policy chose, and which so come without a brief.
Briefer = Callable[[Step, Scope], Awaitable[dict[str, Any]]]


class Improve:
    """A step's brief holds `idea`, `goal` and `tries`, and may hold `branch` and `error`."""

    counts_steps = True

    def __init__(
        self,
        project: Project,
        workspace: Workspace,
        site: Site,
        judge: Judge,
        agent: Agent,
        base: str,
        prefix: str,
        sign: float,
    ) -> None:
        self.project, self.workspace, self.site = project, workspace, site
        self.judge, self.agent = judge, agent
        self.base, self.prefix, self._sign = base, prefix, sign
        self.target: float | None = None
        self.patience: int | None = None
        self.briefer: Briefer | None = None
        self.on_best: Callable[[Node], None] | None = None
        self.stop_reason: str | None = None
        self.best: Node | None = None  # of the experiments
        self._record, self._since_record = float("-inf"), 0

    def added(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._since_record += 1
            if not node.id:
                self.project.rules.products = set((node.data or {})["products"])
            if node.score is not None:
                if node.id and (
                    self.best is None or (node.score - (self.best.score or 0)) * self._sign > 0
                ):
                    self.best = node
                if node.score * self._sign > self._record:
                    self._record, self._since_record = node.score * self._sign, 0
                    if self.on_best:
                        self.on_best(node)
            if self.target is not None and self._record >= self.target * self._sign:
                self.stop_reason = "target"
            elif self.patience is not None and self._since_record >= self.patience:
                self.stop_reason = "patience"

    def session(self, commit: str) -> Session:
        return Session(self.workspace, self.site, commit)

    async def plant(self, step: Step, scope: Scope) -> None:
        session = self.session(self.base)
        started = scope.run.ledger.seconds
        reading, facts = await self.judge.baseline(scope, session)
        # What a new worktree costs beyond its measurements: checkout, setup, check, first build.
        measuring = reading["seconds"] * len(facts.get("samples", ()))
        facts["first_seconds"] = max(0.0, scope.run.ledger.seconds - started - measuring)
        left = await session.dirt() if session.worktree else {}
        facts["products"] = self.project.rules.products_among(left)
        await session.close()
        step.nodes.append(_node(None, "The baseline", self.base, self.base, reading, facts))

    async def expand(self, step: Step, scope: Scope) -> None:
        parent = scope.run.tree[step.choice.parent]
        brief = step.brief or (await self.briefer(step, scope) if self.briefer else {})
        branch, start = (
            brief.get("branch") or f"{self.prefix}/{step.number}",
            parent.state["commit"],
        )
        assignment = Assignment(
            brief["goal"], brief["idea"], brief.get("error", ""), step.choice.action
        )
        session, reading, tries = self.session(start), None, 0
        while reading is None or (reading["error"] and tries <= brief["tries"]):
            inner, tries = scope.child(f"try-{tries}"), tries + 1
            try:
                edit = await inner.once(
                    "edit", None, partial(self._edit, inner, session, assignment, branch)
                )
            except Exhausted:
                if reading is None:
                    raise
                break  # the failure stands, though the budget cannot pay for mending it
            session.head = edit["commit"] or session.head
            if edit["commit"]:
                reading = await self.judge.experiment(inner, session)
                if TAMPERED in (reading["error"] or ""):  # the next try needs the script back
                    await session.close()
            elif reading is None or edit["error"]:
                reading = failed(
                    edit["error"] or f"The agent changed nothing.\n{edit['remark']}".strip()
                )
            mend = f"{reading['error']}\n{clip(reading['output'], 3000)}".strip()
            unheard = edit["remark"] if not edit["commit"] and edit["remark"] not in mend else ""
            assignment = replace(assignment, error=f"{mend}\n{unheard}".strip())
            if not edit["commit"] and not edit["may_retry"]:
                break
        await session.close()
        repository, idea = self.project.repository, brief["idea"]
        facts = {
            "tries": tries,
            "diff": without_secrets(await repository.diff(start, session.head)),
        }
        facts["size"] = await repository.size(self.base, session.head)
        if idea.startswith(OWN_IDEA):
            idea = f"The agent's own: {await repository.size(start, session.head) or 'no change'}"
        await repository.set_branch(branch, session.head)
        step.nodes.append(_node(parent, idea, branch, session.head, reading, facts))

    async def _edit(
        self, scope: Scope, session: Session, assignment: Assignment, branch: str
    ) -> dict[str, Any]:
        work = await self.agent.work(scope.child("agent"), session, assignment)
        # The agent has been paid for, so an interruption waits for the commit.
        committing = asyncio.ensure_future(self._commit(session, work, assignment, branch))
        try:
            commit, error = await asyncio.shield(committing)
        except asyncio.CancelledError:
            commit, error = await committing
            if task := asyncio.current_task():
                task.uncancel()
                task.cancel()  # takes effect after the receipt has been written
        return {
            "commit": commit,
            "error": error,
            "remark": work.remark,
            "may_retry": work.may_retry or (bool(error) and not work.void),
        }

    async def _commit(
        self, session: Session, work: Work, assignment: Assignment, branch: str
    ) -> tuple[str | None, str | None]:
        """The new commit, or why the agent's work cannot count. Neither, if it changed nothing."""
        rules, worktree = self.project.rules, await session.open()
        paths = await worktree.changes(session.head, work.before, rules.is_litter)
        submodules = {path for path, _ in self.workspace.submodules}
        objections = [
            f"{p} is a submodule" if p in submodules else rules.objection(p) for p in paths
        ]
        objections += [
            f"{p} is a repository of its own"
            for p in paths
            if p not in submodules and (worktree.path / p / ".git").exists()
        ]
        if work.void or any(objections):
            await session.close()
            listed = "; ".join(list(filter(None, objections))[:5])
            return (
                None,
                work.remark
                if work.void
                else f"It changed what must not change, and was undone: {listed}.",
            )
        subject = "Mend the experiment" if assignment.error else one_line(assignment.idea, 72)
        message = f"{subject}\n\n{assignment.idea}\n"
        commit = await worktree.commit(session.head, paths, message) if paths else None
        if commit:
            await self.project.repository.set_branch(branch, commit)
        return commit, None


def _node(
    parent: Node | None,
    idea: str,
    branch: str,
    commit: str,
    reading: Reading,
    facts: dict[str, Any],
) -> Node:
    """The baseline has no branch of its own: its commit's id stands for one."""
    node = Node(parent, canonical({"idea": idea, "branch": branch, "commit": commit}))
    node.score, node.error = reading["score"], reading["error"]
    node.data = facts | {"output": reading["output"], "seconds": reading["seconds"]}
    return node
