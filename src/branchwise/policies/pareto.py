"""Builds on the nodes that are best at some case, so that a specialist outlives a poor mean.

Choosing parents by the cases that they lead is the idea of GEPA (arXiv 2507.19457).
"""

import heapq
import math
from collections import Counter
from dataclasses import dataclass
from random import Random

from branchwise.engine.budget import Usage
from branchwise.engine.node import Node
from branchwise.engine.steps import Choice, Policy
from branchwise.engine.tree import Tree

_BARREN_ASKS = 8  # in a row that bring nothing new, before a node is given up


@dataclass(eq=False)
class _Lead:
    node: int
    rank: tuple[bool, float, int]  # by feasibility, then by score; of equals, the newer is higher
    cases: dict[str | None, float]  # higher is better. Without cases, its score is the one case.
    barren: int = 0

    def __lt__(self, other: "_Lead") -> bool:
        return self.rank > other.rank


class Pareto(Policy):
    """Half of its asks go to leaders by the cases that they lead, and half to the best of them."""

    def start(self, tree: Tree) -> None:
        self._objective = tree.objective
        self._leads: dict[int, _Lead] = {}
        self._leaders: dict[_Lead, int] = {}  # each with the number of cases that it leads
        self._reserve: list[_Lead] = []  # for when every leader has been given up
        self._elect([] if tree[0].goal else [self._lead(tree[0])])

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        if not self._leaders:
            return None
        shares = dict(self._leaders)
        shares[min(shares)] += sum(shares.values())  # the score is what is wanted in the end
        weights = [share / 2**lead.barren for lead, share in shares.items()]
        return Choice(rng.choices(list(shares), weights)[0].node)

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        fresh = [self._lead(node) for node in nodes if node.score is not None and not node.goal]
        parent = self._leads[choice.parent]
        parent.barren = 0 if fresh else parent.barren + 1
        self._elect([lead for lead in self._leaders if lead.barren < _BARREN_ASKS] + fresh)

    def _lead(self, node: Node) -> _Lead:
        merit = self._objective.merit
        cases: dict[str | None, float] = {k: merit(v) for k, v in (node.cases or {}).items()}
        if not cases and node.score is not None:
            cases = {None: merit(node.score)}
        rank = (self._objective.feasible(node), merit(node.score), node.id)
        self._leads[node.id] = _Lead(node.id, rank, cases)
        return self._leads[node.id]

    def _elect(self, rivals: list[_Lead]) -> None:
        while not rivals and self._reserve:
            if (lead := heapq.heappop(self._reserve)).barren < _BARREN_ASKS:
                rivals = [lead]
        feasible = [lead for lead in rivals if lead.rank[0]]
        self._leaders = _leaders(feasible or rivals) or dict.fromkeys(rivals, 1)
        for lead in rivals:
            if lead not in self._leaders:
                heapq.heappush(self._reserve, lead)


def _leaders(rivals: list[_Lead]) -> dict[_Lead, int]:
    """Few that are, between them, best at every case. Each with the number that it is best at."""
    records: dict[str | None, float] = {}
    for lead in rivals:
        for case, value in lead.cases.items():
            records[case] = max(value, records.get(case, -math.inf))
    led = {lead: [case for case, v in lead.cases.items() if v == records[case]] for lead in rivals}
    sharing = Counter(case for cases in led.values() for case in cases)
    for lead in sorted(rivals, reverse=True):  # the worst first
        if all(sharing[case] > 1 for case in led[lead]):
            sharing.subtract(led.pop(lead))
    return {lead: len(cases) for lead, cases in led.items()}
