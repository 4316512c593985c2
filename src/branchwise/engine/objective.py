"""What a score is worth. Nothing else knows whether higher or lower is better."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from branchwise.engine.tree import Node


@dataclass(frozen=True)
class Evaluation:
    """A score, with feedback that is kept on the node for later proposals to read."""

    score: float
    feedback: str = ""


@dataclass(frozen=True, slots=True)
class Objective:
    maximize: bool = True
    goal: float | None = None

    def merit(self, score: float | None) -> float:
        """Higher is always better, and any score is better than none."""
        if score is None:
            return -math.inf
        return score if self.maximize else -score

    def better(self, score: float | None, rival: "Node | None") -> bool:
        return self.merit(score) > self.merit(rival.score if rival else None)

    def reached(self, score: float | None) -> bool:
        return self.goal is not None and self.merit(score) >= self.merit(self.goal)

    def feasible(self, node: "Node") -> bool:
        """Whether a node could be the best."""
        return node.score is not None and node.feasible

    def best(self, nodes: Iterable["Node"], so_far: "Node | None" = None) -> "Node | None":
        """Of equals, the first."""
        sign = 1.0 if self.maximize else -1.0  # `merit` spelt out, for this runs on every node
        record = self.merit(so_far.score) if so_far else -math.inf
        for node in nodes:
            if node.score is not None and sign * node.score > record and node.feasible:
                so_far, record = node, sign * node.score
        return so_far
