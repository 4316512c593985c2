"""Choose between drafts and repairs, and between actions, by Thompson sampling on score per token.

A draft expands the root, and a repair expands one of the best nodes. Weighing these two is the idea
of AB-MCTS (arXiv 2503.04412). Here the evidence is pooled over the tree, which keeps a step's cost
constant, and each arm's draw is divided by its cost.
"""

import heapq
import math
from collections import Counter
from dataclasses import dataclass, field
from random import Random

from branchwise.engine.budget import Usage
from branchwise.engine.node import Node
from branchwise.engine.steps import Choice, Policy
from branchwise.engine.tree import Tree

_SHORTLIST = 8  # nodes that are considered for a repair
_RANK_DISCOUNT = 0.15  # for each better score on the shortlist
_DUPLICATE_PENALTY = 3  # extra losses charged to a repair that returns a known node
_MAX_STALLS = 8  # steps in a row with no new node, before their parent is given up
# The chance that a draft makes progress, when drafts score the worst and the best seen.
_DRAFT_CHANCE = (0.12, 0.22)


@dataclass
class _Arm:
    """Count the results of one kind of step: drafts or repairs, with one action or with any."""

    steps: int = 0
    tokens: int = 0
    scored: int = 0
    total: float = 0.0  # of the scores
    wins: int = 0  # steps that beat their parent
    duplicates: int = 0  # steps that returned only known nodes


@dataclass(eq=False)
class _Candidate:
    """Track a node that can be expanded."""

    node: int
    score: float
    misses: int = 0  # steps from it that are open, or did not beat it
    stalls: Counter[str] = field(default_factory=Counter)  # steps in a row with no new node
    tier: int = 0  # rises while every action stalls; lower tiers go first

    def __lt__(self, other: "_Candidate") -> bool:
        return (self.tier, -self.score, -self.node) < (other.tier, -other.score, -other.node)


class Adaptive(Policy):
    """Learn whether to expand the root or the best nodes, and with which proposer.

    It may expand a node again, and gives it up after eight steps in a row bring nothing new.
    """

    _endless = False
    _repair_prior = (0.5, 2.0)  # the prior wins and losses of repairs

    def start(self, tree: Tree) -> None:
        self._objective, self._actions = tree.objective, tree.actions
        self._root = _Candidate(0, -math.inf)
        self._candidates = {0: self._root}
        self._shortlist: list[_Candidate] = []
        self._reserve: list[_Candidate] = []
        self._arms = {(r, a): _Arm() for r in (False, True) for a in (None, *self._actions)}
        self._low, self._high = math.inf, -math.inf

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        can_draft = self._endless or self._root.tier < _MAX_STALLS // 2
        if not self._shortlist and not can_draft:
            return None
        repair = bool(self._shortlist) and (not can_draft or self._prefers_repair(rng))
        candidate = self._pick_candidate(rng) if repair else self._root
        # An action that keeps repeating itself here waits until the others do too.
        least = min(candidate.stalls[action] for action in self._actions) // 2
        actions = [a for a in self._actions if self._endless or candidate.stalls[a] // 2 == least]
        action = max(actions, key=lambda action: self._draw_action(repair, action, rng))
        return Choice(candidate.node, action, tuple(range(max(1, len(tree) - 3), len(tree))))

    def _successes(self, repair: bool, action: str | None) -> float:
        """Count an arm's successes: a repair's wins, or drafts' scores scaled to 0..1."""
        arm = self._arms[repair, action]
        if repair:
            return arm.wins
        if self._high <= self._low:
            return arm.scored / 2
        merit = (arm.total - arm.scored * self._low) / (self._high - self._low)
        return min(arm.scored, max(0.0, merit))

    def _cost(self, repair: bool, action: str | None) -> float:
        """Estimate an arm's tokens per step, shrunk towards the run's mean while it is new."""
        pooled = self._arms[False, None], self._arms[True, None]
        mean = (sum(a.tokens for a in pooled) + 1) / max(1, sum(a.steps for a in pooled))
        arm = self._arms[repair, action]
        return (arm.tokens + mean) / (arm.steps + 1) if mean > 1 else 1.0

    def _prefers_repair(self, rng: Random) -> bool:
        draft, repair = self._draws(rng)
        return repair > draft

    def _draws(self, rng: Random) -> tuple[float, float]:
        """Sample the progress per token of a draft, and of a repair."""
        drafts, repairs = self._arms[False, None], self._arms[True, None]
        least, most = _DRAFT_CHANCE
        expected_wins = least * drafts.steps + (most - least) * self._successes(False, None)
        draft = rng.betavariate(2 + expected_wins, 5 + drafts.steps - expected_wins)
        # A model that returns the same program is unlikely to repair it.
        losses = repairs.steps - repairs.wins + _DUPLICATE_PENALTY * repairs.duplicates
        repair = rng.betavariate(
            self._repair_prior[0] + repairs.wins, self._repair_prior[1] + losses
        )
        return draft / self._cost(False, None), repair / self._cost(True, None)

    def _draw_action(self, repair: bool, action: str, rng: Random) -> float:
        merit = self._successes(repair, action) + self._successes(not repair, action) / 2
        steps = self._arms[repair, action].steps + self._arms[not repair, action].steps / 2
        return rng.betavariate(0.5 + merit, 0.5 + steps - merit) / self._cost(repair, action)

    def _pick_candidate(self, rng: Random) -> _Candidate:
        weight, draws = 1.0, []
        for candidate, previous in zip(self._shortlist, [None, *self._shortlist], strict=False):
            if previous and (candidate.tier, candidate.score) != (previous.tier, previous.score):
                weight *= _RANK_DISCOUNT
            draws.append(weight * rng.betavariate(2, 1 + candidate.misses))
        return self._shortlist[draws.index(max(draws))]

    def opened(self, choice: Choice) -> None:
        if candidate := self._candidates.get(choice.parent):
            candidate.misses += 1

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        candidate = self._candidates.get(choice.parent) or _Candidate(choice.parent, math.inf)
        scored = [(n, self._objective.merit(n.score)) for n in nodes if n.score is not None]
        fresh = [
            _Candidate(n.id, score) for n, score in scored if n.duplicate_of is None and not n.goal
        ]
        best = max((score for node, score in scored if node.duplicate_of is None), default=None)
        for action in (None, choice.action):
            arm = self._arms.setdefault((choice.parent != 0, action), _Arm())
            arm.steps += 1
            arm.tokens += usage.tokens
            arm.duplicates += bool(scored) and best is None
            if best is not None:
                arm.scored, arm.total = arm.scored + 1, arm.total + best
                arm.wins += best > candidate.score
        if best is not None:
            self._low, self._high = min(self._low, best), max(self._high, best)
            candidate.misses -= best > candidate.score
        candidate.stalls[choice.action] = 0 if fresh else candidate.stalls[choice.action] + 1
        if (
            candidate is self._root or candidate in self._shortlist
        ):  # the reserve's order must not change
            candidate.tier = min(candidate.stalls[action] for action in self._actions) // 2
        self._update_shortlist(fresh)

    def _adopt(self, nodes: list[Node]) -> None:
        """Make nodes available for repair if they are new, scored and short of the goal."""
        new = (node for node in nodes if node.duplicate_of is None and not node.goal)
        self._update_shortlist(
            [_Candidate(n.id, self._objective.merit(n.score)) for n in new if n.score is not None]
        )

    def _update_shortlist(self, fresh: list[_Candidate]) -> None:
        self._candidates |= {candidate.node: candidate for candidate in fresh}
        for candidate in self._shortlist + fresh:
            if candidate.tier < _MAX_STALLS // 2:
                heapq.heappush(self._reserve, candidate)
        count = min(_SHORTLIST, len(self._reserve))
        self._shortlist = [heapq.heappop(self._reserve) for _ in range(count)]


class Endless(Adaptive):
    """Never give up on the root. This suits a proposer that can always try again."""

    _endless = True
