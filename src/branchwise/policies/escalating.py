"""Spend on the cheapest model first, and on each more expensive one only after a failure."""

from collections import Counter
from collections.abc import Sequence
from random import Random

from branchwise.engine.budget import Usage
from branchwise.engine.node import Node
from branchwise.engine.steps import Choice, Policy
from branchwise.engine.tree import Tree


class Escalating(Policy):
    """Choose the model for another policy's steps, until the most expensive one has had a turn."""

    def __init__(self, policy: Policy, models: Sequence[str], enough: int = 1) -> None:
        """`models` are the policy's actions that name a model, cheapest first.

        `enough` attempts that pass should end the search. If it goes on, their model has failed.
        """
        self._policy, self._models, self._enough = policy, list(models), enough

    def start(self, tree: Tree) -> None:
        self._policy.start(tree)
        self._failed = 0  # how many of the models, from the cheapest up, have failed
        self._passes = Counter[str]()

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        choice = self._policy.choose(tree, rng)
        if choice and choice.action in self._models and self._failed < len(self._models):
            return choice._replace(action=self._models[self._failed])
        return choice

    def opened(self, choice: Choice) -> None:
        self._policy.opened(choice)

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        self._policy.closed(choice, nodes, usage)
        has_passed = any(node.score == 1 for node in nodes)
        self._passes[choice.action] += has_passed
        has_failed = not has_passed or self._passes[choice.action] >= self._enough
        if has_failed and choice.action in self._models:
            self._failed = max(self._failed, self._models.index(choice.action) + 1)
