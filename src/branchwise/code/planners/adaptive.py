"""Plan `adaptive`: the policy picks a node and a model, and the agent finds its own idea."""

from collections.abc import Collection
from random import Random
from typing import Any

from branchwise.agents.base import OWN_IDEA, planned
from branchwise.code.metric_context import MetricContext
from branchwise.code.planners.ideas import Adviser
from branchwise.config.strategies import LinearParams
from branchwise.engine.budget import Usage
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Choice, Learner, Step
from branchwise.engine.tree import Tree
from branchwise.models.clients import ModelSet
from branchwise.policies.adaptive import Endless
from branchwise.runs.attempt import attempt, is_withdrawn

# Work that starts from the baseline again has to find each gain anew, or conflicts with it.
_REPAIR_PRIOR_AFTER_GAIN = (3.0, 1.0)


class CommitPolicy(Endless, Learner):
    """Apply the adaptive policy to commits, skipping any node whose commit is lost."""

    def __init__(self, lost: Collection[str]) -> None:
        self._lost = lost

    def start(self, tree: Tree) -> None:
        super().start(tree)
        self._baseline = tree[0]

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        """Choose a parent, and use the best node instead if that already contains it."""
        choice, best = super().choose(tree, rng), tree.best
        if choice and is_withdrawn(tree[choice.parent]):  # It was turned down during the search.
            choice = choice._replace(parent=0)
        if choice and choice.parent and best and best.state["commit"] not in self._lost:
            is_superseded = tree[choice.parent] in tree.lineage(best)
            return choice._replace(parent=best.id) if is_superseded else choice
        return choice

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        super().closed(choice, self._observe(nodes), usage)

    def learn(self, nodes: list[Node]) -> None:
        self._adopt(self._observe(nodes))

    def _observe(self, nodes: list[Node]) -> list[Node]:
        """Drop nodes whose commit is lost, and raise the repair prior if one beats the baseline."""
        present = [node for node in nodes if node.state["commit"] not in self._lost]
        if any(self._objective.better(node.score, self._baseline) for node in present):
            self._repair_prior = _REPAIR_PRIOR_AFTER_GAIN
        return present


async def step_input(
    models: ModelSet,
    goal: str,
    params: LinearParams,
    metric_context: MetricContext,
    step: Step,
    scope: Scope,
) -> dict[str, Any]:
    tree, ideas = metric_context.run.tree, []
    if name := next(iter(params.models()), None):
        known = planned(attempt(node).get("asked", "") for node in tree)
        parent = tree[step.choice.parent]
        ideas = await Adviser(metric_context, goal).propose(scope, models(name), parent, known, 1)
    return {"idea": ideas[0] if ideas else OWN_IDEA, "goal": goal, "tries": params.code_debug_tries}
