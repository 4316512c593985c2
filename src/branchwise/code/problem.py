"""Experiments as nodes: an idea, an agent's commit, and its measurement."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, cast

from branchwise.agents.base import Agent
from branchwise.code import trimming
from branchwise.code.editor import Editor, Work, once_while_it_exists
from branchwise.code.metric_context import MetricContext
from branchwise.engine.errors import Exhausted
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.engine.text import clip
from branchwise.engine.values import canonical
from branchwise.env.shell import Reading, failed
from branchwise.env.workspace import Workspace
from branchwise.evaluators.metric.evaluator import Evaluator
from branchwise.evaluators.metric.measurements import OF_THE_FILES, Measurements
from branchwise.evaluators.metric.wins import is_no_worse
from branchwise.jobs.improving.preflight import Preflight
from branchwise.repo import file_notes, summaries
from branchwise.repo.git.branches import Branches
from branchwise.repo.git.merging import merge
from branchwise.repo.git.repository import SUBMODULE
from branchwise.repo.git.worktrees import Worktrees
from branchwise.runs.experiment import Experiment, experiment, last_linked

# For a policy that is no planner, and whose steps so begin without a brief.
Briefer = Callable[[MetricContext, Step, Scope], Awaitable[dict[str, Any]]]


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
        worktrees: Worktrees,
        evaluator: Evaluator,
        agent: Agent,
        patience: int | None = None,
        briefer: Briefer | None = None,
    ) -> None:
        self.run, self.project, self.commands = run, found.project, found.commands
        self.branches, self.worktrees = branches, worktrees
        self._evaluator, self.metric_context = evaluator, MetricContext(run, found, evaluator)
        self.measurements = Measurements(run, evaluator)
        self._editor = Editor(found.project.policy, agent, evaluator.prepare)
        self._patience, self._briefer = patience, briefer
        self.stop_reason: str | None = None
        self.spoilt = ""  # a linked file that an agent has changed since this process began
        self._added(run.tree.nodes[:1])
        run.watch(self._added)
        run.state.cleanup.callback(self.worktrees.sweep)

    def _added(self, nodes: list[Node]) -> None:
        tree, best = self.run.tree, self.run.tree.best
        if nodes and not nodes[0].id:
            self.project.policy.disregard(experiment(nodes[0])["products"])
        self.spoilt = self.spoilt or last_linked(nodes)
        if self.spoilt:
            self.stop_reason = "linked"
        elif best is not None and tree.objective.reached(best.score):
            self.stop_reason = "target"
        elif self._patience and len(tree) - 1 - (best.id if best else 0) >= self._patience:
            self.stop_reason = "patience"

    def workspace(self, node: Node) -> Workspace:
        return Workspace(self.worktrees, self.commands, node.state["commit"])

    async def create_root(self, step: Step, scope: Scope) -> None:
        base = self.branches.base
        workspace = Workspace(self.worktrees, self.commands, base)
        reading, facts = await self._evaluator.baseline(scope, workspace)
        left = await workspace.dirty_files() if workspace.worktree else reading.get("rewritten", [])
        facts["products"] = self.project.policy.products_among(left)
        facts["took"] = scope.state.ledger.seconds
        facts["tree"] = await self.project.repository.tree_of(base)
        await workspace.release()
        step.nodes.append(_node(None, "The baseline", base, base, reading, facts))

    async def expand(self, step: Step, scope: Scope) -> None:
        parent, branches = self.run.tree[step.choice.parent], self.branches
        start, repository = parent.state["commit"], self.project.repository
        if start in branches.lost:
            gone = failed("The commit that it builds on is gone from the repository.")
            step.nodes.append(_node(parent, "Not tried", parent.state["branch"], start, gone, {}))
            return
        step_input = step.input or {}
        if not step_input and self._briefer:
            step_input = await self._briefer(self.metric_context, step, scope)
        workspace = self.workspace(parent)
        if "also" in step_input:
            workspace.head = await self._merged(step, scope, step_input)
        first = workspace.head
        if "idea" in step_input:
            reading, facts = await self._attempt(step, scope, workspace, step_input)
        else:
            reading, facts = await self._as_it_is(scope, workspace, step_input)
        also = self.run.tree[step_input["also"]] if "also" in step_input else None
        facts["files"] = file_notes.combined(file_notes.of(parent, also), facts.get("files"))
        head = workspace.head
        if "idea" in step_input and self._beats_the_baseline(reading):
            head, reading, facts = await self._trimmed(scope, workspace, first, reading, facts)
        # Failure after failure may come from what earlier builds have left in the worktree.
        is_suspect = reading["error"] and head != start and self.run.tree[-1].error
        await (workspace.close() if is_suspect else workspace.release())
        facts["diff"] = await repository.diff(start, head)
        if parent.id:
            facts["whole_diff"] = await repository.diff(branches.base, head)
        facts["size"] = await repository.size(branches.base, head)
        wanted = step_input.get("branch") or f"{branches.prefix}/{step.number}"
        branch = await branches.create(wanted, head, self.run.tree)
        await self.worktrees.let_go(step.number)
        # A user's strategy finds its own words again.
        idea = step_input["idea"] if "branch" in step_input else facts["account"]
        node = _node(parent, idea, branch, head, reading, facts)
        duplicate_of = self.measurements.first.get(facts.get("tree", ""))
        node.also, node.duplicate_of = (
            step_input.get("also"),
            duplicate_of.id if duplicate_of else None,
        )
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
        self, scope: Scope, workspace: Workspace, parent: str, reading: Reading, facts: Experiment
    ) -> tuple[str, Reading, Experiment]:
        """Return the experiment's commit without scratch files, and that commit's measurement."""
        tree, measured = self.run.tree, dict[str, tuple[Reading, Experiment]]()

        async def is_as_good(scope: Scope, smaller: Workspace) -> bool:
            again, its = measured[smaller.head] = await self.measurements.of(scope, smaller)
            if again["score"] is None or ("breach" in its and "breach" not in facts):
                return False
            return is_no_worse(tree, again["score"], reading["score"] or 0.0)

        trimmer = trimming.Trimmer(self.project.policy, self.branches.base, scope, workspace)
        commit, facts["account"], facts["files"] = await trimmer.trim(
            parent, facts["account"], facts["files"], is_as_good
        )
        if commit in measured:
            reading, its = measured[commit]
            facts = (
                cast(Experiment, {n: v for n, v in facts.items() if n not in OF_THE_FILES}) | its
            )
        return commit, reading, facts

    async def _merged(self, step: Step, scope: Scope, step_input: dict[str, Any]) -> str:
        """The commit with both parents."""
        repository, nodes = self.project.repository, (step.choice.parent, step_input["also"])
        ours, theirs = (self.run.tree[number].state["commit"] for number in nodes)
        if theirs in self.branches.lost:
            return str(ours)

        async def commit() -> dict[str, str]:
            tree, _ = await merge(repository, step_input["base"], ours, theirs)
            made = await repository.commit(
                tree, [ours, theirs], summaries.message(step_input["account"])
            )
            await self.worktrees.hold(step.number, made)
            return {"commit": made}

        return (await once_while_it_exists(scope, "merge", repository, commit))["commit"]

    async def _as_it_is(
        self, scope: Scope, workspace: Workspace, step_input: dict[str, Any]
    ) -> tuple[Reading, Experiment]:
        """A clean merge, or the user's own commit. No agent works on it."""
        said, commit = (
            Experiment(account=step_input["account"]),
            step_input.get("commit", workspace.head),
        )
        if await self.project.repository.lacking([commit]):
            return failed("The commit is gone from the repository."), said
        workspace.head = commit
        if "commit" in step_input:  # the user knows why each of their files is there
            theirs = await self.project.repository.paths_changed(self.branches.base, commit)
            said["files"] = file_notes.FileNotes(wanted=theirs, left_out=[])
        if objections := "; ".join((await self._objections(commit))[:5]):
            return failed(f"It changes what must not change: {objections}."), said
        reading, facts = await self.measurements.of(scope, workspace)
        return reading, facts | said

    async def _objections(self, commit: str) -> list[str]:
        repository, base = self.project.repository, self.branches.base
        files = await repository.files(base) | await repository.files(commit)
        paths = await repository.paths_changed(base, commit)
        moved = (f"{path} is a submodule" for path in paths if files[path].mode == SUBMODULE)
        return [*moved, *filter(None, map(self.project.policy.objection, paths))]

    async def _attempt(
        self, step: Step, scope: Scope, workspace: Workspace, step_input: dict[str, Any]
    ) -> tuple[Reading, Experiment]:
        """Edit and measure, and again for as long as that fails and may be mended."""
        parent, start = self.run.tree[step.choice.parent], workspace.head
        context = await self.metric_context.context(
            scope, parent, step_input["goal"], step_input["idea"]
        )
        context = replace(context, error=step_input.get("error", ""), model=step.choice.action)
        said = Experiment(asked=step_input["idea"]) if context.plan else Experiment()
        said["account"] = context.plan or step_input.get("account", "No change")
        self.metric_context.trying[step] = context.plan
        reading, facts, tries = None, Experiment(), 0
        while reading is None or (reading["error"] and tries <= step_input["tries"]):
            inner, tries = scope.child(f"try-{tries}"), tries + 1
            try:
                edit = await self._editor.edit(inner, workspace, context)
            except Exhausted:
                if reading is None:
                    raise
                break  # the failure stands, though the budget cannot pay for mending it
            if edit["commit"]:
                workspace.head = edit["commit"]
                said["account"] = edit.get("account") or said["account"]
                said["files"] = file_notes.combined(said.get("files"), edit.get("files"))
                self.metric_context.trying[step] = said["account"]
                reading, facts = await self.measurements.of(inner, workspace)
                if reading.get("tampered"):  # the next try needs the script back
                    await workspace.close()
            elif reading is None or edit["error"]:
                idle = f"The agent changed nothing.\n{edit['remark']}".strip()
                reading, facts = failed(edit["error"] or idle), Experiment()
            if edit.get("linked"):
                facts = Experiment(linked=edit["linked"])
            if not reading["error"] or not (edit["commit"] or edit["may_retry"]):
                break
            so_far = await self.project.repository.diff(start, workspace.head)
            context = replace(context, error=_to_fix(reading, edit), so_far=so_far)
        del self.metric_context.trying[step]
        return reading, facts | said | {"tries": tries}


def _to_fix(reading: Reading, edit: Work) -> str:
    fix = f"{reading['error']}\n{clip(reading['output'], 3000)}".strip()
    unheard = edit["remark"] if not edit["commit"] and edit["remark"] not in fix else ""
    return f"{fix}\n{unheard}".strip()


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
