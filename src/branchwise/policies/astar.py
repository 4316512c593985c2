"""Search with A*: always expand the node with the lowest path cost plus estimate."""

import heapq
import math
from collections.abc import Callable
from random import Random

from branchwise.engine.budget import Usage
from branchwise.engine.errors import InputError, whole_number
from branchwise.engine.node import Node
from branchwise.engine.steps import Choice, Policy
from branchwise.engine.tree import Tree

Entry = tuple[float, int, Node]  # priority, id, node


class AStar(Policy):
    """Expand nodes best first. The estimate is the score, negated when maximising.

    `cost(parent, child)` prices one move and is never negative; without it, moves are free. `beam`
    limits how many nodes wait to be expanded. The rest are dropped permanently.

    Without `cost`, the first goal ends the search. With it, a state that is reached more cheaply is
    reopened, and a goal counts once nothing open could be cheaper. If the estimate is never too
    high and there is no beam, the path is then the cheapest, at any number of workers.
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
        self._frontier: list[Entry] = []
        self._expanded: set[int] = set()
        # Under a depth limit, a costlier but shallower path may be the only one to reach the goal.
        self._prunes = self.cost is not None and self.max_depth is None and tree.merge_equal
        self._cheapest: dict[str, float] = {}
        self._bound = math.inf  # no node at or past it can lead to a cheaper goal
        self._push(tree[0], -math.inf)

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        if self._frontier and self._frontier[0][0] < self._bound:
            return Choice(self._frontier[0][1])
        return None

    def opened(self, choice: Choice) -> None:
        if self._frontier and self._frontier[0][1] == choice.parent:
            heapq.heappop(self._frontier)
        else:  # a resumed run that expanded its nodes in a different order
            self._expanded.add(choice.parent)
        self._pop_stale()

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        for node in nodes:
            if node.score is not None:
                self._push(node, node.cost - self._sign * node.score)
        if self.beam is not None and len(self._frontier) > self.beam:
            ranked = sorted(entry for entry in self._frontier if not self._is_stale(entry[2]))
            self._frontier = ranked[: self.beam]
            self._drop(ranked[self.beam :])
        self._pop_stale()

    def _push(self, node: Node, priority: float) -> None:
        if node.goal and self._goal is not None:
            self._bound = min(self._bound, node.cost - self._sign * self._goal)
        elif self.max_depth is None or node.depth < self.max_depth:
            heapq.heappush(self._frontier, (priority, node.id, node))
            if self._prunes:
                self._cheapest[node.text] = min(node.cost, self._cheapest.get(node.text, math.inf))

    def _drop(self, entries: list[Entry]) -> None:
        """Handle the entries that fell out of the beam. A subclass may keep them."""

    def _is_stale(self, node: Node) -> bool:
        return node.id in self._expanded or self._cheapest.get(node.text, math.inf) < node.cost

    def _pop_stale(self) -> None:
        frontier = self._frontier
        while (self._cheapest or self._expanded) and frontier and self._is_stale(frontier[0][2]):
            heapq.heappop(frontier)
