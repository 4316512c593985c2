"""Start each attempt fresh, as `sample` does, and go on from one only if it came close."""

from collections import Counter
from random import Random

from branchwise.engine.budget import Usage
from branchwise.engine.node import Node
from branchwise.engine.steps import Choice, Policy
from branchwise.engine.tree import Tree

_TRIES = 2  # to go on from one attempt
_LOSSES_PER_WIN = 2  # Going on stops once it has failed more often than this.
_SHOWN = 2  # failed attempts that a step is told of


class Continuing(Policy):
    """Suit an agent whose attempts are few and expensive.

    An attempt is close if it scores more than its parent, and at least `close`.
    """

    def __init__(self, action: str = "", close: float = 0.0) -> None:
        self._action, self._least = action, close

    def start(self, tree: Tree) -> None:
        self._close: list[Node] = []
        self._failed: list[int] = []
        self._tries = Counter[int]()
        self._wins = self._losses = 0

    def choose(self, tree: Tree, rng: Random) -> Choice:
        may_go_on = self._losses < _LOSSES_PER_WIN * (1 + self._wins)
        close = (node for node in self._close if may_go_on and self._tries[node.id] < _TRIES)
        parent = max(close, key=lambda node: (node.score, node.id), default=tree[0])
        return Choice(parent.id, self._action, tuple(self._failed[-_SHOWN:]))

    def opened(self, choice: Choice) -> None:
        self._tries[choice.parent] += 1

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        gains = [node for node in nodes if _is_gain(node)]
        if choice.parent:
            self._wins, self._losses = self._wins + bool(gains), self._losses + (not gains)
        if any(node.goal for node in nodes):  # The attempts that follow are compared with it.
            self._close.clear()
        self._close += [n for n in gains if not n.goal and (n.score or 0) >= self._least]
        self._failed += [n.id for n in nodes if n.score != 1 and n.duplicate_of is None]


def _is_gain(node: Node) -> bool:
    before = node.parent.score if node.parent else None
    return node.duplicate_of is None and (node.score or 0) > (before or 0)
