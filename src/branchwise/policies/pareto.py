"""Expand the nodes that are best on some test case, so that a specialist survives a poor mean.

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

_MAX_STALLS = 8  # steps in a row with no new node, before their parent is given up


@dataclass(eq=False)
class _Candidate:
    node: int
    rank: tuple[bool, float, int]  # by feasibility, then by score; of equals, the newer is higher
    cases: dict[str | None, float]  # higher is better. Without cases, its score is the one case.
    stalls: int = 0

    def __lt__(self, other: "_Candidate") -> bool:
        return self.rank > other.rank


class Pareto(Policy):
    """Choose among the nodes that lead on some case, in proportion to the cases that they lead.

    Half of all steps are set aside for the leader with the best score.

    An infeasible node leads only while none is feasible. Where the mean is a good guide, `Adaptive`
    gets further.
    """

    def start(self, tree: Tree) -> None:
        self._objective = tree.objective
        self._candidates: dict[int, _Candidate] = {}
        self._leaders: dict[_Candidate, int] = {}  # each with the number of cases that it leads
        self._reserve: list[_Candidate] = []  # for when every leader has been given up
        self._update_leaders([] if tree[0].goal else [self._add(tree[0])])

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        if not self._leaders:
            return None
        shares = dict(self._leaders)
        shares[min(shares)] += sum(shares.values())  # the score is what is wanted in the end
        weights = [share / 2**candidate.stalls for candidate, share in shares.items()]
        return Choice(rng.choices(list(shares), weights)[0].node)

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        fresh = [self._add(node) for node in nodes if node.score is not None and not node.goal]
        parent = self._candidates[choice.parent]
        parent.stalls = 0 if fresh else parent.stalls + 1
        self._update_leaders(
            [candidate for candidate in self._leaders if candidate.stalls < _MAX_STALLS] + fresh
        )

    def _add(self, node: Node) -> _Candidate:
        merit = self._objective.merit
        cases: dict[str | None, float] = {k: merit(v) for k, v in (node.cases or {}).items()}
        if not cases and node.score is not None:
            cases = {None: merit(node.score)}
        rank = (self._objective.feasible(node), merit(node.score), node.id)
        self._candidates[node.id] = _Candidate(node.id, rank, cases)
        return self._candidates[node.id]

    def _update_leaders(self, contenders: list[_Candidate]) -> None:
        while not contenders and self._reserve:
            if (candidate := heapq.heappop(self._reserve)).stalls < _MAX_STALLS:
                contenders = [candidate]
        feasible = [candidate for candidate in contenders if candidate.rank[0]]
        self._leaders = _leaders(feasible or contenders) or dict.fromkeys(contenders, 1)
        for candidate in contenders:
            if candidate not in self._leaders:
                heapq.heappush(self._reserve, candidate)


def _leaders(contenders: list[_Candidate]) -> dict[_Candidate, int]:
    """Find a small set of nodes that together lead every case, and count the cases of each."""
    best_values: dict[str | None, float] = {}
    for candidate in contenders:
        for case, value in candidate.cases.items():
            best_values[case] = max(value, best_values.get(case, -math.inf))
    led = {
        candidate: [case for case, v in candidate.cases.items() if v == best_values[case]]
        for candidate in contenders
    }
    sharing = Counter(case for cases in led.values() for case in cases)
    for candidate in sorted(contenders, reverse=True):  # the worst first
        if all(sharing[case] > 1 for case in led[candidate]):
            sharing.subtract(led.pop(candidate))
    return {candidate: len(cases) for candidate, cases in led.items()}
