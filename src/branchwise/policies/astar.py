"""A*: always expand the node with the least path cost plus estimate."""

import heapq
import math
from collections.abc import Callable
from random import Random

from branchwise.engine.budget import Usage
from branchwise.engine.errors import InputError, whole_number
from branchwise.engine.node import Node
from branchwise.engine.steps import Choice, Policy
from branchwise.engine.tree import Tree

Entry = tuple[float, int, Node]


class AStar(Policy):
    """The estimate is the score when minimising, and its negative otherwise.

    `cost(parent, child)` prices one move and is never negative; without it, moves are free.
    `beam` is the most nodes that wait to be expanded: the rest are dropped for good.
    """

    def __init__(
        self,
        cost: Callable[[Node, Node], float] | None = None,
        beam: int | None = None,
        max_depth: int | None = None,
    ) -> None:
        if cost is not None and not callable(cost):
            raise InputError(f"cost must be a function of (parent, child), not {cost!r}.")
        for name, value in (("beam", beam), ("max_depth", max_depth)):
            if value is not None:
                whole_number(name, value)
        self.cost, self.beam, self.max_depth = cost, beam, max_depth

    def start(self, tree: Tree) -> None:
        self._sign, self._goal = tree.sign, tree.objective.goal
        self._waiting: list[Entry] = []
        self._taken: set[int] = set()
        # Under a depth limit, a dearer but shallower path may be the only one that arrives.
        self._prunes = self.cost is not None and self.max_depth is None and tree.merge_equal
        self._cheapest: dict[str, float] = {}
        self._bound = math.inf  # no node at or past it can lead to a cheaper goal
        self._offer(tree[0], -math.inf)

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        if self._waiting and self._waiting[0][0] < self._bound:
            return Choice(self._waiting[0][1])
        return None

    def opened(self, choice: Choice) -> None:
        if self._waiting and self._waiting[0][1] == choice.parent:
            heapq.heappop(self._waiting)
        else:  # a stored run whose order was another
            self._taken.add(choice.parent)
        self._tidy()

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        for node in nodes:
            if node.score is not None:
                self._offer(node, node.cost - self._sign * node.score)
        if self.beam is not None and len(self._waiting) > self.beam:
            ranked = sorted(entry for entry in self._waiting if not self._stale(entry[2]))
            self._waiting = ranked[: self.beam]
            self._drop(ranked[self.beam :])
        self._tidy()

    def _offer(self, node: Node, priority: float) -> None:
        if node.goal and self._goal is not None:
            self._bound = min(self._bound, node.cost - self._sign * self._goal)
        elif self.max_depth is None or node.depth < self.max_depth:
            heapq.heappush(self._waiting, (priority, node.id, node))
            if self._prunes:
                self._cheapest[node.text] = min(node.cost, self._cheapest.get(node.text, math.inf))

    def _drop(self, entries: list[Entry]) -> None:
        """These fell out of the beam."""

    def _stale(self, node: Node) -> bool:
        return node.id in self._taken or self._cheapest.get(node.text, math.inf) < node.cost

    def _tidy(self) -> None:
        waiting = self._waiting
        while (self._cheapest or self._taken) and waiting and self._stale(waiting[0][2]):
            heapq.heappop(waiting)
