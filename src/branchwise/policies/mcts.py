"""Search with Monte Carlo tree search: select by UCT, and propagate the best reward upwards."""

import math
from collections import deque
from random import Random

from branchwise.engine.budget import Usage
from branchwise.engine.errors import InputError, whole_number
from branchwise.engine.node import Node
from branchwise.engine.steps import Choice, Policy
from branchwise.engine.tree import Tree
from branchwise.engine.values import as_score


class _Arm:
    """Hold the UCT statistics of one node."""

    __slots__ = ("best", "children", "node", "parent", "steps", "unexpanded", "visits")

    def __init__(self, node: int, parent: "_Arm | None", best: float) -> None:
        self.node, self.parent, self.best = node, parent, best
        self.children: list[_Arm] = []
        self.visits = 1  # open steps count, which spreads workers over the tree
        self.unexpanded = 1  # leaves at or below it that have not been expanded yet
        self.steps = 0


class MCTS(Policy):
    """Expand each node once, chosen by UCT. Scores of any range are scaled to the range seen.

    The best score is propagated upwards, and open steps count as visits.
    """

    _expansion_steps = 1  # steps that make up one expansion

    def __init__(self, exploration: float = 1.41, max_depth: int | None = None) -> None:
        if as_score(exploration) is None or exploration < 0:
            raise InputError(f"exploration must be a number of at least 0, not {exploration!r}.")
        if max_depth is not None:
            whole_number("max_depth", max_depth)
        self.exploration, self.max_depth = exploration, max_depth

    def _reward(self, node: Node) -> float | None:
        """Return a node's reward, where higher is better, or None to leave the node out."""
        return None if node.score is None else self._sign * node.score

    def start(self, tree: Tree) -> None:
        self._sign = tree.sign
        self._root = _Arm(0, None, -math.inf)
        self._arms = {0: self._root}
        self._expanding: deque[_Arm] = deque()  # expansions with steps still to open
        self._low, self._high = math.inf, -math.inf

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        if self._expanding:
            return Choice(self._expanding[0].node)
        arm = self._root
        if not arm.unexpanded:
            return None
        # Stretching the bonus over the rewards' range equals scaling the rewards to 0..1.
        spread = self.exploration * (self._high - self._low if self._high > self._low else 1.0)
        while arm.steps:
            bonus, top = spread * math.sqrt(math.log(arm.visits)), None
            for child in arm.children:
                if child.unexpanded:
                    bound = child.best + bonus / math.sqrt(child.visits)
                    if top is None or bound > top:
                        top, arm = bound, child
        return Choice(arm.node)

    def opened(self, choice: Choice) -> None:
        leaf = self._arms[choice.parent]
        leaf.steps += 1
        if leaf.steps == 1 < self._expansion_steps:
            self._expanding.append(leaf)
        elif leaf.steps == self._expansion_steps > 1:
            self._expanding.remove(leaf)
        arm: _Arm | None = leaf
        taken = int(leaf.steps == 1)
        while arm is not None:
            arm.visits += 1
            arm.unexpanded -= taken
            arm = arm.parent

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        leaf = self._arms[choice.parent]
        best, fresh = -math.inf, []
        for node in nodes:
            if (reward := self._reward(node)) is None:
                continue
            best, self._low = max(best, reward), min(self._low, reward)
            if not node.goal and (self.max_depth is None or node.depth < self.max_depth):
                fresh.append(_Arm(node.id, leaf, reward))
        self._high = max(self._high, best)
        if len(fresh) == 1 == self._expansion_steps == leaf.steps and leaf is not self._root:
            # An only child takes its parent's place, so a long chain costs nothing to descend.
            leaf.node, leaf.steps = fresh[0].node, 0
            self._arms[leaf.node] = leaf
        else:
            leaf.children += fresh
            for child in fresh:
                self._arms[child.node] = child
        arm: _Arm | None = leaf
        while arm is not None:
            arm.unexpanded += len(fresh)
            if best > arm.best:
                arm.best = best
            arm = arm.parent


class LATS(MCTS):
    """Run MCTS over a model's attempts. Each expansion takes `expansion` steps of one attempt."""

    def __init__(self, exploration: float = 1.41, expansion: int = 2) -> None:
        super().__init__(exploration)
        self._expansion_steps = expansion

    def _reward(self, node: Node) -> float | None:
        reward = super()._reward(node)
        if reward is None or node.duplicate_of is not None:
            return None
        return reward + float((node.data or {}).get("tiebreak", 0.0))

    def choose(self, tree: Tree, rng: Random) -> Choice:
        # With nothing to build on yet, or any more, a worker is better spent on a draft.
        return super().choose(tree, rng) or Choice(0)
