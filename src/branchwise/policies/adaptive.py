"""Thompson sampling between drafts and repairs, and between actions, on scores per token.

Widening against deepening is the idea of AB-MCTS (arXiv 2503.04412). Here the evidence is pooled
over the tree, which keeps a step's cost constant, and each arm's draw is divided by its cost.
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

_SHORTLIST = 8  # nodes in the running for a repair
_RANK_DISCOUNT = 0.15  # for each better score on the shortlist
_ECHO_WEIGHT = 3  # further losses charged to a repair that brings a known node
_BARREN_ASKS = 8  # in a row that bring nothing new, before a node is given up
# The chance that a draft makes progress, when drafts score the worst and the best seen.
_DRAFT_WORTH = (0.12, 0.22)


@dataclass
class _Arm:
    """What one kind of step has produced."""

    steps: int = 0
    tokens: int = 0
    scored: int = 0
    total: float = 0.0  # of the scores
    wins: int = 0  # steps that beat their parent
    echoes: int = 0  # steps that only brought a known node again


@dataclass(eq=False)
class _Lead:
    """A node that can be asked for more."""

    node: int
    score: float
    misses: int = 0  # asks that are open, or did not beat it
    barren: Counter[str] = field(default_factory=Counter)
    tier: int = 0  # rises as every action keeps bringing nothing new

    def __lt__(self, other: "_Lead") -> bool:
        return (self.tier, -self.score, -self.node) < (other.tier, -other.score, -other.node)


class Adaptive(Policy):
    """Learns whether to ask the root or the best nodes for more, and with which proposer."""

    _endless = False
    _hope = (0.5, 2.0)  # the wins and losses that repairs are credited with beforehand

    def start(self, tree: Tree) -> None:
        self._objective, self._actions = tree.objective, tree.actions
        self._root = _Lead(0, -math.inf)
        self._leads = {0: self._root}
        self._shortlist: list[_Lead] = []
        self._reserve: list[_Lead] = []
        self._arms = {(r, a): _Arm() for r in (False, True) for a in (None, *self._actions)}
        self._low, self._high = math.inf, -math.inf

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        can_draft = self._endless or self._root.tier < _BARREN_ASKS // 2
        if not self._shortlist and not can_draft:
            return None
        repair = bool(self._shortlist) and (not can_draft or self._prefers_repair(rng))
        lead = self._pick_lead(rng) if repair else self._root
        # An action that keeps repeating itself here waits until the others do too.
        least = min(lead.barren[action] for action in self._actions) // 2
        actions = [a for a in self._actions if self._endless or lead.barren[a] // 2 == least]
        action = max(actions, key=lambda action: self._draw_action(repair, action, rng))
        return Choice(lead.node, action, tuple(range(max(1, len(tree) - 3), len(tree))))

    def _merit(self, repair: bool, action: str | None) -> float:
        """Successes out of the arm's steps: wins, or drafts' scores within the range seen."""
        arm = self._arms[repair, action]
        if repair:
            return arm.wins
        if self._high <= self._low:
            return arm.scored / 2
        merit = (arm.total - arm.scored * self._low) / (self._high - self._low)
        return min(arm.scored, max(0.0, merit))

    def _cost(self, repair: bool, action: str | None) -> float:
        """Tokens a step, drawn towards the run's mean while the arm is new."""
        pooled = self._arms[False, None], self._arms[True, None]
        mean = (sum(a.tokens for a in pooled) + 1) / max(1, sum(a.steps for a in pooled))
        arm = self._arms[repair, action]
        return (arm.tokens + mean) / (arm.steps + 1) if mean > 1 else 1.0

    def _prefers_repair(self, rng: Random) -> bool:
        draft, repair = self._draws(rng)
        return repair > draft

    def _draws(self, rng: Random) -> tuple[float, float]:
        """The progress for each token that a draft may bring, and a repair."""
        drafts, repairs = self._arms[False, None], self._arms[True, None]
        least, most = _DRAFT_WORTH
        worth = least * drafts.steps + (most - least) * self._merit(False, None)
        draft = rng.betavariate(2 + worth, 5 + drafts.steps - worth)
        # A model that hands the same program back is not about to repair it.
        losses = repairs.steps - repairs.wins + _ECHO_WEIGHT * repairs.echoes
        repair = rng.betavariate(self._hope[0] + repairs.wins, self._hope[1] + losses)
        return draft / self._cost(False, None), repair / self._cost(True, None)

    def _draw_action(self, repair: bool, action: str, rng: Random) -> float:
        merit = self._merit(repair, action) + self._merit(not repair, action) / 2
        steps = self._arms[repair, action].steps + self._arms[not repair, action].steps / 2
        return rng.betavariate(0.5 + merit, 0.5 + steps - merit) / self._cost(repair, action)

    def _pick_lead(self, rng: Random) -> _Lead:
        weight, draws = 1.0, []
        for lead, previous in zip(self._shortlist, [None, *self._shortlist], strict=False):
            if previous and (lead.tier, lead.score) != (previous.tier, previous.score):
                weight *= _RANK_DISCOUNT
            draws.append(weight * rng.betavariate(2, 1 + lead.misses))
        return self._shortlist[draws.index(max(draws))]

    def opened(self, choice: Choice) -> None:
        if lead := self._leads.get(choice.parent):
            lead.misses += 1

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        lead = self._leads.get(choice.parent) or _Lead(choice.parent, math.inf)
        scored = [(n, self._objective.merit(n.score)) for n in nodes if n.score is not None]
        fresh = [_Lead(n.id, score) for n, score in scored if n.duplicate_of is None and not n.goal]
        best = max((score for node, score in scored if node.duplicate_of is None), default=None)
        for action in (None, choice.action):
            arm = self._arms.setdefault((choice.parent != 0, action), _Arm())
            arm.steps += 1
            arm.tokens += usage.tokens
            arm.echoes += bool(scored) and best is None
            if best is not None:
                arm.scored, arm.total = arm.scored + 1, arm.total + best
                arm.wins += best > lead.score
        if best is not None:
            self._low, self._high = min(self._low, best), max(self._high, best)
            lead.misses -= best > lead.score
        lead.barren[choice.action] = 0 if fresh else lead.barren[choice.action] + 1
        if lead is self._root or lead in self._shortlist:  # the reserve's order must not change
            lead.tier = min(lead.barren[action] for action in self._actions) // 2
        self._enlist(fresh)

    def _adopt(self, nodes: list[Node]) -> None:
        """Let those be built on that are new, and have a score but not the goal."""
        new = (node for node in nodes if node.duplicate_of is None and not node.goal)
        self._enlist(
            [_Lead(n.id, self._objective.merit(n.score)) for n in new if n.score is not None]
        )

    def _enlist(self, fresh: list[_Lead]) -> None:
        self._leads |= {lead.node: lead for lead in fresh}
        for lead in self._shortlist + fresh:
            if lead.tier < _BARREN_ASKS // 2:
                heapq.heappush(self._reserve, lead)
        count = min(_SHORTLIST, len(self._reserve))
        self._shortlist = [heapq.heappop(self._reserve) for _ in range(count)]


class Endless(Adaptive):
    """Never gives the root up, for a proposer that can always try again."""

    _endless = True
