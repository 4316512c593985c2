"""Gather what the search's readings say of its nodes: the noise, and how sure each score is."""

import math
from collections import defaultdict
from functools import cached_property
from typing import cast

from branchwise.engine.node import Node
from branchwise.engine.tree import Tree
from branchwise.evaluators.metric.noise import Noise
from branchwise.evaluators.metric.paired import Paired
from branchwise.runs.attempt import attempt

_OF_THE_GAIN = 0.05  # a share of a node's whole gain that does not matter
_OF_THE_SCORE = 0.03  # and its limit, since after a large gain that is much of what remains


def paired(node: Node) -> Paired | None:
    return cast(Paired | None, attempt(node).get("paired"))


def scored(node: Node) -> Node:
    """Return the node, or else its nearest ancestor that has a score."""
    while node.score is None and node.parent:
        node = node.parent
    return node


def original(tree: Tree, node: Node) -> Node:
    """Return the node whose evaluation this one has. A duplicate may have been measured afresh."""
    if node.duplicate_of is None:
        return node
    first = tree[node.duplicate_of]
    return first if (first.score, paired(first)) == (node.score, paired(node)) else node


class Standings:
    """Judge the nodes of a tree as it is now, by all the noise that has been seen in it."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._errors: dict[Node, float] = {}

    @cached_property
    def readings(self) -> dict[int, list[float]]:
        """Map each node to its scores as they were read, also when it was the reference."""
        readings = defaultdict[int, list[float]](list)
        for node in self._tree:
            if original(self._tree, node) is node:
                readings[node.id] += attempt(node).get("samples", [])
                if (pairs := paired(node)) and "against" in pairs:
                    readings[pairs["against"]] += pairs.get("others", [])
        return readings

    @cached_property
    def noise(self) -> Noise:
        tree = self._tree
        return Noise.of(tree.objective, tree[0].score or 0.0, self.readings.values())

    def gain(self, node: Node, over: Node) -> float:
        return self.noise.gain([over.score or 0.0], [node.score or 0.0])

    def tolerance(self, node: Node, most: float = _OF_THE_SCORE) -> float:
        """Return the difference from a node that is too small a part of its gain to matter."""
        start, score = self._tree[0].score or 0.0, node.score or 0.0
        share = abs(self.noise.gain([score], [score + _OF_THE_GAIN * (start - score)]))
        return min(share, most)

    def error(self, one: Node, other: Node, is_wary: bool = False) -> float:
        """Return the standard error of the gain between two nodes.

        A score rests on the one that it was measured against, so the errors add up along the way.
        A wary error does not trust that a node's own pairs agree better than the run's.
        """
        between = sorted(self._chain(one) ^ self._chain(other), key=lambda node: node.id)
        errors = map(self._own_error, between)
        if is_wary:
            counts = (len(attempt(node).get("samples", ())) or 1 for node in between)
            usual = (self.noise.error(count, other.score or 0.0) for count in counts)
            errors = map(max, errors, usual)
        return math.hypot(*errors)

    def _chain(self, node: Node) -> set[Node]:
        chain = set()
        while (node := original(self._tree, node)).id:
            chain.add(node)
            node = self._tree[pairs.get("against", 0) if (pairs := paired(node)) else 0]
        return chain

    def _own_error(self, node: Node) -> float:
        if node not in self._errors:
            own, pairs = attempt(node).get("samples") or [node.score or 0.0], paired(node)
            others = pairs.get("others") if pairs else None
            old, new = (others, own) if others else (own[:1], own[:1])
            self._errors[node] = self.noise.estimate(old, new).error
        return self._errors[node]
