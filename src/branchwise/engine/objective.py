"""What a score is worth. Nothing else knows whether higher or lower is better."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from branchwise.engine.node import Node


@dataclass(frozen=True)
class Evaluation:
    """A score, and what else is kept on the node for later proposals and for reports."""

    score: float
    feedback: Any = ""  # any JSON value
    metrics: Mapping[str, float] | None = None  # named values, such as a cost or a length
    cases: Mapping[str, float] | Sequence[float] | None = None  # a score for each; a list counts up
    feasible: bool = True  # or else it can be built on, but is never the best or a goal


@dataclass(frozen=True, slots=True)
class Objective:
    maximize: bool = True
    goal: float | None = None

    def merit(self, score: float | None) -> float:
        """Higher is always better, and any score is better than none."""
        if score is None:
            return -math.inf
        return score if self.maximize else -score

    def better(self, score: float | None, rival: Node | None) -> bool:
        return self.merit(score) > self.merit(rival.score if rival else None)

    def reached(self, score: float | None) -> bool:
        return self.goal is not None and self.merit(score) >= self.merit(self.goal)

    def feasible(self, node: Node) -> bool:
        """Whether a node could be the best."""
        return node.score is not None and node.feasible

    def best(self, nodes: Iterable[Node], so_far: Node | None = None) -> Node | None:
        """Of equals, the first."""
        sign = 1.0 if self.maximize else -1.0  # `merit` spelt out, for this runs on every node
        record = self.merit(so_far.score) if so_far else -math.inf
        for node in nodes:
            if node.score is not None and sign * node.score > record and node.feasible:
                so_far, record = node, sign * node.score
        return so_far


def front(nodes: Iterable[Node], directions: Mapping[str, str]) -> list[Node]:
    """Those that no other equals in every measure and beats in one, best in the first one first.

    A measure is a metric, or else "score". Its direction is "max" or "min".
    """
    aims = {name: Objective(way == "max") for name, way in directions.items()}
    points = []
    for node in nodes:
        values = {"score": node.score, **(node.metrics or {})}
        if values.keys() >= aims.keys():
            points.append(([aim.merit(values[name]) for name, aim in aims.items()], node))
    # In this order, only an earlier point can beat a later one.
    points.sort(key=lambda point: point[0], reverse=True)
    unbeaten: dict[tuple[float, ...], list[Node]] = {}
    for merits, node in points:
        if tuple(merits) in unbeaten or not any(_covers(other, merits) for other in unbeaten):
            unbeaten.setdefault(tuple(merits), []).append(node)
    return [node for equals in unbeaten.values() for node in equals]


def _covers(one: Sequence[float], other: Sequence[float]) -> bool:
    return all(a >= b for a, b in zip(one, other, strict=True))
