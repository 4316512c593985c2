"""Choose the experiments that are measured again when the search ends, and their order."""

import itertools
from collections.abc import Iterable

from branchwise.engine.node import Node
from branchwise.engine.tree import Tree
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.significance import deviation, rounding
from branchwise.repo.git.repository import Repository
from branchwise.runs.attempt import attempt

MAX_TRIED = 3
_DEVIATIONS = 3  # standard deviations of one reading, within which two scores are tied


def _deviation(node: Node) -> float:
    return deviation(attempt(node).get("samples", []))


class Shortlist:
    """Rank the experiments that could win. Among tied ones, the smallest change goes first."""

    def __init__(
        self, tree: Tree, constraints: Constraints, unit: str, repository: Repository
    ) -> None:
        self._root, self._repository = tree[0], repository
        self._constraints, self._unit = constraints, unit

    async def among(self, nodes: Iterable[Node], standing: Node | None) -> list[Node]:
        """List the smallest change that ties with the leader, and then the others by score.

        `standing` is the winner so far, if there is one. Nodes that rank below it are left out.
        """
        merit = self._constraints.objective.merit
        rivals = [*filter(None, [standing]), *filter(self._could_win, nodes)]
        ranked = sorted(rivals, key=lambda node: -merit(node.score))
        tied = [node for node in ranked if node is ranked[0] or self._is_tied(node, ranked[0])]
        base, lines = self._root.state["commit"], self._repository.lines_changed
        sizes = {node: await lines(base, node.state["commit"]) for node in tied if len(tied) > 1}
        simplest = sorted(sizes, key=sizes.__getitem__)[:1]
        chosen: dict[str, Node] = {}  # by their files, so that no change is tried twice
        for node in itertools.takewhile(lambda n: n is not standing, [*simplest, *ranked]):
            chosen.setdefault(await self._repository.tree_of(node.state["commit"]), node)
            if len(chosen) == MAX_TRIED:
                break
        return list(chosen.values())

    def _gain(self, node: Node, over: Node) -> float:
        merit = self._constraints.objective.merit
        return merit(node.score) - merit(over.score)

    def _could_win(self, node: Node) -> bool:
        """Check whether a node may have gained enough, or meets a bound that the root breaks."""
        if not self._constraints.objective.feasible(node):
            return False
        gain, baseline = self._gain(node, self._root), self._root.score or 0.0
        upper_estimate = gain + _DEVIATIONS * _deviation(self._root)
        is_gain = gain > 0 and self._constraints.is_enough(upper_estimate, baseline, self._unit)
        return is_gain or not self._root.feasible

    def _is_tied(self, node: Node, leader: Node) -> bool:
        """Check whether a node is within noise of the leader, and still clearly a gain."""
        root, score, lead = self._root, node.score or 0.0, leader.score or 0.0
        # A faster program varies by less, so the baseline's noise is scaled to the leader's score.
        # Noise of another kind shows in the two nodes' own readings.
        shrunk = _deviation(root) * min(1.0, abs(lead / root.score) if root.score else 1.0)
        noise = _DEVIATIONS * max(shrunk, _deviation(leader), _deviation(node))
        if self._gain(leader, node) > max(noise, rounding(score, lead)):
            return False
        gain = self._gain(node, root)
        is_enough = self._constraints.is_enough(gain, root.score or 0.0, self._unit)
        return (is_enough and gain > noise) or not root.feasible
