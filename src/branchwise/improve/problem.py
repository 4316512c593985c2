"""Experiments as nodes: an idea, an agent's commit, and its measurement."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from branchwise.engine.errors import Exhausted
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.engine.text import clip, without_secrets
from branchwise.engine.tree import Node, Tree
from branchwise.engine.values import canonical
from branchwise.improve.data import Experiment, experiment, last_linked
from branchwise.improve.measure.evaluators import Evaluator
from branchwise.improve.measure.preflight import Preflight
from branchwise.improve.measure.scores import SCORE
from branchwise.repo.agents.base import OWN_IDEA, Agent, Assignment
from branchwise.repo.checkout import Checkout
from branchwise.repo.editor import Editor
from branchwise.repo.git.branches import Branches
from branchwise.repo.git.worktrees import Workspace
from branchwise.repo.shell import Reading, failed

# For a policy that is no planner, and whose steps so begin without a brief.
Briefer = Callable[[Step, Scope], Awaitable[dict[str, Any]]]


class Improve:
    """A step's brief holds `idea`, `goal` and `tries`, and may hold `branch` and `error`."""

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
        self._evaluator = evaluator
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
        left = await checkout.dirt() if checkout.worktree else {}
        facts["products"] = self.project.rules.products_among(left)
        facts["took"] = scope.account.ledger.seconds
        await checkout.release()
        step.nodes.append(_node(None, "The baseline", base, base, reading, facts))

    async def expand(self, step: Step, scope: Scope) -> None:
        parent, branches = self.run.tree[step.choice.parent], self.branches
        start, repository = parent.state["commit"], self.project.repository
        if start in branches.lost:
            gone = failed("The commit that it builds on is gone from the repository.")
            step.nodes.append(_node(parent, "Not tried", parent.state["branch"], start, gone, {}))
            return
        brief = step.brief or (await self._briefer(step, scope) if self._briefer else {})
        checkout = self.checkout(parent)
        reading, facts = await self._attempt(step, scope, checkout, brief)
        idea, head = brief["idea"], checkout.head
        # Failure after failure may come from what earlier builds have left in the worktree.
        is_suspect = reading["error"] and head != start and self.run.tree[-1].error
        await (checkout.close() if is_suspect else checkout.release())
        if idea.startswith(OWN_IDEA):
            idea = f"The agent's own: {await repository.size(start, head) or 'no change'}"
        facts["diff"] = without_secrets(await repository.diff(start, head))
        facts["size"] = await repository.size(branches.base, head)
        wanted = brief.get("branch") or f"{branches.prefix}/{step.number}"
        branch = await branches.create(wanted, head, self.run.tree)
        await self.workspace.let_go(step.number)
        step.nodes.append(_node(parent, idea, branch, head, reading, facts))

    async def _attempt(
        self, step: Step, scope: Scope, checkout: Checkout, brief: dict[str, Any]
    ) -> tuple[Reading, Experiment]:
        """Edit and measure, and again for as long as that fails and may be mended."""
        tree, error = self.run.tree, brief.get("error", "")
        assignment = Assignment(
            brief["goal"], brief["idea"], error, step.choice.action,
            maximize=tree.maximize, scores=_scores(tree, tree[step.choice.parent]),
        )  # fmt: skip
        reading, facts, tries = None, Experiment(), 0
        while reading is None or (reading["error"] and tries <= brief["tries"]):
            inner, tries = scope.child(f"try-{tries}"), tries + 1
            try:
                edit = await self._editor.edit(inner, checkout, assignment)
            except Exhausted:
                if reading is None:
                    raise
                break  # the failure stands, though the budget cannot pay for mending it
            checkout.head = edit["commit"] or checkout.head
            if edit["commit"]:
                reading, facts = await self._evaluator.measure(inner, checkout)
                if reading.get("tampered"):  # the next try needs the script back
                    await checkout.close()
            elif reading is None or edit["error"]:
                idle = f"The agent changed nothing.\n{edit['remark']}".strip()
                reading = failed(edit["error"] or idle)
            mend = f"{reading['error']}\n{clip(reading['output'], 3000)}".strip()
            unheard = edit["remark"] if not edit["commit"] and edit["remark"] not in mend else ""
            assignment = replace(assignment, error=f"{mend}\n{unheard}".strip())
            if edit.get("linked"):
                facts = Experiment(linked=edit["linked"])
            if not edit["commit"] and not edit["may_retry"]:
                break
        return reading, facts | {"tries": tries}


def _scores(tree: Tree, parent: Node) -> dict[str, str]:
    """As an agent is told them. A node that failed has none."""
    unit = experiment(tree[0]).get("yardstick", {}).get("units", {}).get(SCORE, "")
    nodes = {"baseline": tree[0], "parent": parent, "best": tree.best}
    scores = {name: node.score for name, node in nodes.items() if node}
    return {name: f"{s:.10g} {unit}".strip() for name, s in scores.items() if s is not None}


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
