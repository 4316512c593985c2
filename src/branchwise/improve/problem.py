"""Experiments as nodes: an idea, an agent's commit, and its measurement."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, cast

from branchwise.engine.errors import Exhausted
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.engine.text import clip
from branchwise.engine.tree import Node
from branchwise.engine.values import canonical
from branchwise.improve.briefing import Briefing
from branchwise.improve.data import Experiment, experiment, last_linked
from branchwise.improve.measure.evaluators import Evaluator
from branchwise.improve.measure.measurements import OF_THE_FILES, Measurements
from branchwise.improve.preflight import Preflight
from branchwise.improve.wins import is_no_worse
from branchwise.repo import accounts, file_notes, trimming
from branchwise.repo.agents.base import Agent
from branchwise.repo.checkout import Checkout
from branchwise.repo.editor import Editor, Work, once_while_it_exists
from branchwise.repo.git.branches import Branches
from branchwise.repo.git.merging import merge
from branchwise.repo.git.repository import SUBMODULE
from branchwise.repo.git.worktrees import Workspace
from branchwise.repo.shell import Reading, failed

# For a policy that is no planner, and whose steps so begin without a brief.
Briefer = Callable[[Briefing, Step, Scope], Awaitable[dict[str, Any]]]


class Improve:
    """An agent's brief holds `idea`, `goal` and `tries`, and may hold `branch` and `error`.

    That of a merge holds `also`, `base` and `account`, and an agent's too if there is a conflict.
    That of the user's own commit holds `commit` and `account`.
    """

    def __init__(
        self,
        run: Run,
        found: Preflight,
        branches: Branches,
        workspace: Workspace,
        evaluator: Evaluator,
        agent: Agent,
        patience: int | None = None,
        briefer: Briefer | None = None,
    ) -> None:
        self.run, self.project, self.commands = run, found.project, found.commands
        self.branches, self.workspace = branches, workspace
        self._evaluator, self.briefing = evaluator, Briefing(run, found, evaluator)
        self.measurements = Measurements(run, evaluator)
        self._editor = Editor(found.project.rules, agent, evaluator.prepare)
        self._patience, self._briefer = patience, briefer
        self.stop_reason: str | None = None
        self.spoilt = ""  # a linked file that an agent has changed since this process began
        self._added(run.tree.nodes[:1])
        run.watch(self._added)
        run.account.cleanup.callback(self.workspace.sweep)

    def _added(self, nodes: list[Node]) -> None:
        tree, best = self.run.tree, self.run.tree.best
        if nodes and not nodes[0].id:
            self.project.rules.disregard(experiment(nodes[0])["products"])
        self.spoilt = self.spoilt or last_linked(nodes)
        if self.spoilt:
            self.stop_reason = "linked"
        elif best is not None and tree.objective.reached(best.score):
            self.stop_reason = "target"
        elif self._patience and len(tree) - 1 - (best.id if best else 0) >= self._patience:
            self.stop_reason = "patience"

    def checkout(self, node: Node) -> Checkout:
        return Checkout(self.workspace, self.commands, node.state["commit"])

    async def plant(self, step: Step, scope: Scope) -> None:
        base = self.branches.base
        checkout = Checkout(self.workspace, self.commands, base)
        reading, facts = await self._evaluator.baseline(scope, checkout)
        left = await checkout.dirt() if checkout.worktree else reading.get("rewritten", [])
        facts["products"] = self.project.rules.products_among(left)
        facts["took"] = scope.account.ledger.seconds
        facts["tree"] = await self.project.repository.tree_of(base)
        await checkout.release()
        step.nodes.append(_node(None, "The baseline", base, base, reading, facts))

    async def expand(self, step: Step, scope: Scope) -> None:
        parent, branches = self.run.tree[step.choice.parent], self.branches
        start, repository = parent.state["commit"], self.project.repository
        if start in branches.lost:
            gone = failed("The commit that it builds on is gone from the repository.")
            step.nodes.append(_node(parent, "Not tried", parent.state["branch"], start, gone, {}))
            return
        brief = step.brief or {}
        if not brief and self._briefer:
            brief = await self._briefer(self.briefing, step, scope)
        checkout = self.checkout(parent)
        if "also" in brief:
            checkout.head = await self._merged(step, scope, brief)
        first = checkout.head
        if "idea" in brief:
            reading, facts = await self._attempt(step, scope, checkout, brief)
        else:
            reading, facts = await self._as_it_is(scope, checkout, brief)
        also = self.run.tree[brief["also"]] if "also" in brief else None
        facts["files"] = file_notes.combined(file_notes.of(parent, also), facts.get("files"))
        head = checkout.head
        if "idea" in brief and self._beats_the_baseline(reading):
            head, reading, facts = await self._trimmed(scope, checkout, first, reading, facts)
        # Failure after failure may come from what earlier builds have left in the worktree.
        is_suspect = reading["error"] and head != start and self.run.tree[-1].error
        await (checkout.close() if is_suspect else checkout.release())
        facts["diff"] = await repository.diff(start, head)
        if parent.id:
            facts["whole_diff"] = await repository.diff(branches.base, head)
        facts["size"] = await repository.size(branches.base, head)
        wanted = brief.get("branch") or f"{branches.prefix}/{step.number}"
        branch = await branches.create(wanted, head, self.run.tree)
        await self.workspace.let_go(step.number)
        # A user's strategy finds its own words again.
        idea = brief["idea"] if "branch" in brief else facts["account"]
        node = _node(parent, idea, branch, head, reading, facts)
        twin = self.measurements.first.get(facts.get("tree", ""))
        node.also, node.twin = brief.get("also"), twin.id if twin else None
        step.nodes.append(node)

    def _beats_the_baseline(self, reading: Reading) -> bool:
        """No other experiment can win, so none is worth measuring again without some files."""
        root, merit = self.run.tree[0], self.run.tree.objective.merit
        if reading["score"] is None:
            return False
        return (
            root.score is None or not root.feasible or merit(reading["score"]) > merit(root.score)
        )

    async def _trimmed(
        self, scope: Scope, checkout: Checkout, parent: str, reading: Reading, facts: Experiment
    ) -> tuple[str, Reading, Experiment]:
        """Return the experiment's commit without scratch files, and that commit's measurement."""
        tree, measured = self.run.tree, dict[str, tuple[Reading, Experiment]]()

        async def is_as_good(scope: Scope, smaller: Checkout) -> bool:
            again, its = measured[smaller.head] = await self.measurements.of(scope, smaller)
            if again["score"] is None or ("breach" in its and "breach" not in facts):
                return False
            return is_no_worse(tree, again["score"], reading["score"] or 0.0)

        trimmer = trimming.Trimmer(self.project.rules, self.branches.base, scope, checkout)
        commit, facts["account"], facts["files"] = await trimmer.trim(
            parent, facts["account"], facts["files"], is_as_good
        )
        if commit in measured:
            reading, its = measured[commit]
            facts = (
                cast(Experiment, {n: v for n, v in facts.items() if n not in OF_THE_FILES}) | its
            )
        return commit, reading, facts

    async def _merged(self, step: Step, scope: Scope, brief: dict[str, Any]) -> str:
        """The commit with both parents."""
        repository, nodes = self.project.repository, (step.choice.parent, brief["also"])
        ours, theirs = (self.run.tree[number].state["commit"] for number in nodes)
        if theirs in self.branches.lost:
            return str(ours)

        async def commit() -> dict[str, str]:
            tree, _ = await merge(repository, brief["base"], ours, theirs)
            made = await repository.commit(tree, [ours, theirs], accounts.message(brief["account"]))
            await self.workspace.hold(step.number, made)
            return {"commit": made}

        return (await once_while_it_exists(scope, "merge", repository, commit))["commit"]

    async def _as_it_is(
        self, scope: Scope, checkout: Checkout, brief: dict[str, Any]
    ) -> tuple[Reading, Experiment]:
        """A clean merge, or the user's own commit. No agent works on it."""
        said, commit = Experiment(account=brief["account"]), brief.get("commit", checkout.head)
        if await self.project.repository.lacking([commit]):
            return failed("The commit is gone from the repository."), said
        checkout.head = commit
        if "commit" in brief:  # the user knows why each of their files is there
            theirs = await self.project.repository.paths_changed(self.branches.base, commit)
            said["files"] = file_notes.FileNotes(wanted=theirs, left_out=[])
        if objections := "; ".join((await self._objections(commit))[:5]):
            return failed(f"It changes what must not change: {objections}."), said
        reading, facts = await self.measurements.of(scope, checkout)
        return reading, facts | said

    async def _objections(self, commit: str) -> list[str]:
        repository, base = self.project.repository, self.branches.base
        files = await repository.files(base) | await repository.files(commit)
        paths = await repository.paths_changed(base, commit)
        moved = (f"{path} is a submodule" for path in paths if files[path].mode == SUBMODULE)
        return [*moved, *filter(None, map(self.project.rules.objection, paths))]

    async def _attempt(
        self, step: Step, scope: Scope, checkout: Checkout, brief: dict[str, Any]
    ) -> tuple[Reading, Experiment]:
        """Edit and measure, and again for as long as that fails and may be mended."""
        parent, start = self.run.tree[step.choice.parent], checkout.head
        assignment = await self.briefing.assignment(scope, parent, brief["goal"], brief["idea"])
        assignment = replace(assignment, error=brief.get("error", ""), model=step.choice.action)
        said = Experiment(asked=brief["idea"]) if assignment.plan else Experiment()
        said["account"] = assignment.plan or brief.get("account", "No change")
        self.briefing.trying[step] = assignment.plan
        reading, facts, tries = None, Experiment(), 0
        while reading is None or (reading["error"] and tries <= brief["tries"]):
            inner, tries = scope.child(f"try-{tries}"), tries + 1
            try:
                edit = await self._editor.edit(inner, checkout, assignment)
            except Exhausted:
                if reading is None:
                    raise
                break  # the failure stands, though the budget cannot pay for mending it
            if edit["commit"]:
                checkout.head = edit["commit"]
                said["account"] = edit.get("account") or said["account"]
                said["files"] = file_notes.combined(said.get("files"), edit.get("files"))
                self.briefing.trying[step] = said["account"]
                reading, facts = await self.measurements.of(inner, checkout)
                if reading.get("tampered"):  # the next try needs the script back
                    await checkout.close()
            elif reading is None or edit["error"]:
                idle = f"The agent changed nothing.\n{edit['remark']}".strip()
                reading, facts = failed(edit["error"] or idle), Experiment()
            if edit.get("linked"):
                facts = Experiment(linked=edit["linked"])
            if not reading["error"] or not (edit["commit"] or edit["may_retry"]):
                break
            so_far = await self.project.repository.diff(start, checkout.head)
            assignment = replace(assignment, error=_to_mend(reading, edit), so_far=so_far)
        del self.briefing.trying[step]
        return reading, facts | said | {"tries": tries}


def _to_mend(reading: Reading, edit: Work) -> str:
    mend = f"{reading['error']}\n{clip(reading['output'], 3000)}".strip()
    unheard = edit["remark"] if not edit["commit"] and edit["remark"] not in mend else ""
    return f"{mend}\n{unheard}".strip()


def _node(
    parent: Node | None, idea: str, branch: str, commit: str, reading: Reading, facts: Experiment
) -> Node:
    """The baseline has no branch of its own: its commit's id stands for one."""
    node = Node(parent, canonical({"idea": idea, "branch": branch, "commit": commit}))
    node.score, node.error = reading["score"], reading["error"]
    node.metrics, node.cases = reading.get("metrics") or None, reading.get("cases") or None
    node.feedback, node.feasible = facts.get("breach", ""), "breach" not in facts
    node.data = {**facts, "output": reading["output"], "seconds": reading["seconds"]}
    node.data["scores"] = reading.get("scores", 1)
    return node
