"""Compare scores and pick the best nodes, whether the search maximises or minimises."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from branchwise.engine.node import Node


@dataclass(frozen=True)
class Evaluation:
    """Hold a score, with the details that later proposals and reports can read.

    Feedback that JSON cannot hold is kept as its text. `cases` are in the score's direction, with
    True and False as 1 and 0. In a list they are named "0", "1" and so on.
    """

    score: float
    feedback: Any = ""  # any JSON value
    metrics: Mapping[str, float] | None = None  # named values, such as a cost or a length
    cases: Mapping[str, float] | Sequence[float] | None = None  # scores by name or by index
    feasible: bool = True  # if False, it can be expanded but is never the best or a goal


@dataclass(frozen=True, slots=True)
class Objective:
    """Define whether higher scores are better, and which score reaches the goal."""

    maximize: bool = True
    goal: float | None = None

    def merit(self, score: float | None) -> float:
        """Map a score to a value for which higher is better. No score ranks lowest."""
        if score is None:
            return -math.inf
        return score if self.maximize else -score

    def better(self, score: float | None, rival: Node | None) -> bool:
        return self.merit(score) > self.merit(rival.score if rival else None)

    def reached(self, score: float | None) -> bool:
        return self.goal is not None and self.merit(score) >= self.merit(self.goal)

    def feasible(self, node: Node) -> bool:
        """Check that a node has a score and meets its constraints."""
        return node.score is not None and node.feasible

    def best(self, nodes: Iterable[Node], so_far: Node | None = None) -> Node | None:
        """Return the best feasible node. The first one wins a tie."""
        sign = 1.0 if self.maximize else -1.0  # `merit` inlined, since this runs for every node
        top = self.merit(so_far.score) if so_far else -math.inf
        for node in nodes:
            if node.score is not None and sign * node.score > top and node.feasible:
                so_far, top = node, sign * node.score
        return so_far


def front(nodes: Iterable[Node], directions: Mapping[str, str]) -> list[Node]:
    """Return the Pareto front: the nodes that no other node dominates.

    `directions` maps a metric's name, or "score", to "max" or "min". The result is sorted by the
    first of them, best first.
    """
    objectives = {name: Objective(direction == "max") for name, direction in directions.items()}
    points = []
    for node in nodes:
        values = {"score": node.score, **(node.metrics or {})}
        if values.keys() >= objectives.keys():
            points.append(
                ([objective.merit(values[name]) for name, objective in objectives.items()], node)
            )
    # In this order, only an earlier point can beat a later one.
    points.sort(key=lambda point: point[0], reverse=True)
    undominated: dict[tuple[float, ...], list[Node]] = {}
    for merits, node in points:
        if tuple(merits) in undominated or not any(
            _dominates(other, merits) for other in undominated
        ):
            undominated.setdefault(tuple(merits), []).append(node)
    return [node for equals in undominated.values() for node in equals]


def _dominates(one: Sequence[float], other: Sequence[float]) -> bool:
    return all(a >= b for a, b in zip(one, other, strict=True))
