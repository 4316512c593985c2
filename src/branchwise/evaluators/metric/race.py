"""Rank the finalists by measuring them in rounds, and dropping those that fall behind.

A search favours lucky readings, and errors add up along a chain of parents. So the experiment with
the best stored score need not be the best one.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import TypedDict

from branchwise.engine.node import Node
from branchwise.engine.tree import Tree
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.noise import Estimate, Noise
from branchwise.evaluators.metric.paired import Rounds
from branchwise.evaluators.metric.reading import Reading
from branchwise.evaluators.metric.significance import is_steady
from branchwise.evaluators.metric.standings import Standings

_ERRORS = 2.5  # standard errors, within which an experiment could be the best
_AGREEING = 10  # rounds, before which their agreement may be luck
_WORTH_A_RACE = 0.075  # a lead that a rival may have at the very most, however large the gain is
_MAX_CONTENDERS = 8
_READINGS_A_REPEAT = 4  # so a race takes at most twice as many readings as the last test


class Ranking(TypedDict):
    order: list[int]  # the best first
    tied: list[int]  # those that are as good as the best, for all that the race shows


@dataclass(frozen=True)
class Race:
    """Measure `size` commits, which are numbered in the order of their scores in the search."""

    noise: Noise
    size: int
    tolerance: float  # the lead over the winner that would not matter
    readings: int  # at most, in all
    seed: str

    async def __call__(self, rounds: Rounds) -> Ranking:
        rng, left = Random(self.seed), self.readings
        scores: dict[int, list[float]] = {side: [] for side in range(self.size)}
        dropped: list[int] = []  # the best first
        failed: list[int] = []
        running = list(scores)
        while len(running) > 1 and left >= len(running):
            left -= len(order := rng.sample(running, len(running)))
            for side, reading in zip(order, await rounds.read(order), strict=True):
                if reading["error"]:
                    running.remove(side)
                    failed.append(side)
                else:
                    scores[side].append(reading["score"] or 0.0)
            running = self._ranked(running, scores)
            leads = {side: self._lead(scores, side, running[0]) for side in running[1:]}
            behind = [side for side in leads if self._is_behind(leads[side], len(scores[side]))]
            running = [side for side in running if side not in behind]
            dropped[:0] = behind
        order = [*running, *dropped]
        tied = [s for s in order[1:] if scores[s] and self._is_tie(self._lead(scores, s, order[0]))]
        return Ranking(order=[*order, *failed], tied=tied)

    def failed(self, reading: Reading) -> Ranking:
        return Ranking(order=list(range(self.size)), tied=[])

    def _lead(self, scores: Mapping[int, list[float]], side: int, over: int) -> Estimate:
        shared = min(len(scores[side]), len(scores[over]))
        return self.noise.estimate(scores[over][:shared], scores[side][:shared])

    def _is_behind(self, lead: Estimate, rounds: int) -> bool:
        if rounds == 1:  # Load may have jumped within it, so it settles only what hardly differs.
            return 2 * lead.error - lead.gain < self.tolerance
        usual = self.noise.error(rounds, self.noise.baseline)
        if rounds < _AGREEING and lead.gain + _ERRORS * usual > self.tolerance:
            return False
        return lead.high < 0 or lead.gain + _ERRORS * lead.error < self.tolerance

    def _is_tie(self, lead: Estimate) -> bool:
        return lead.high >= 0 and -lead.gain <= self.tolerance

    def _ranked(self, sides: Sequence[int], scores: Mapping[int, list[float]]) -> list[int]:
        """Order the sides by their median gains over each of the others, round by round."""
        leads = dict.fromkeys(sides, 0.0)
        for one, other in itertools.combinations(sides, 2):
            leads[one] += (gain := self.noise.gain(scores[other], scores[one]))
            leads[other] -= gain
        return sorted(sides, key=lambda side: -leads[side])


@dataclass(frozen=True)
class Field:
    """Decide from the search's readings who could win, and who has to race for that."""

    tree: Tree
    standings: Standings
    constraints: Constraints
    unit: str

    def hopefuls(self, nodes: Sequence[Node], standing: Node | None = None) -> list[Node]:
        """List by score those that may have gained enough, or meet a bound that the root breaks."""
        chosen = (node for node in nodes if node is standing or self._could_win(node))
        return sorted(chosen, key=lambda node: -self.tree.objective.merit(node.score))

    def contenders(self, ranked: Sequence[Node], repeats: int) -> list[Node]:
        """List the leader, and those that could be better by enough to matter."""
        leader = ranked[0]
        at_stake = max(self._tolerance(leader), self.standings.tolerance(leader, _WORTH_A_RACE))
        rivals = [node for node in ranked[1:] if self._reach(node, leader) > at_stake]
        return [leader, *rivals][: max(2, min(_MAX_CONTENDERS, repeats // 2))]

    def race(
        self, contenders: Sequence[Node], repeats: int, affordable: float, seed: str
    ) -> Race | None:
        """Plan the race, if there is one to run within the readings that are `affordable`."""
        size, noise = len(contenders), self.standings.noise
        readings = int(max(0, min(_READINGS_A_REPEAT * repeats, affordable)))
        if not 1 < size <= readings:
            return None
        return Race(noise, size, self._tolerance(contenders[0]), readings, seed)

    def after(
        self, ranking: Ranking | None, contenders: Sequence[Node], ranked: Sequence[Node]
    ) -> tuple[list[Node], list[Node]]:
        """Return the hopefuls in their final order, and those among them that tie for the lead."""
        raced = [contenders[side] for side in ranking["order"]] if ranking else []
        order = list(dict.fromkeys([*raced, *ranked]))
        tied = [contenders[side] for side in ranking["tied"]] if ranking else []
        tied += [node for node in order[1:] if node not in raced and self._is_tie(node, order[0])]
        return order, [order[0], *filter(self._is_a_gain, tied)]

    def _reach(self, node: Node, over: Node) -> float:
        return self.standings.gain(node, over) + _ERRORS * self.standings.error(
            node, over, is_wary=True
        )

    def _tolerance(self, leader: Node) -> float:
        return max(self.standings.tolerance(leader), self.standings.noise.small(leader.score or 0))

    def _is_tie(self, node: Node, leader: Node) -> bool:
        if is_steady([node.score or 0.0, leader.score or 0.0]):
            return True
        is_close = self.standings.gain(leader, node) <= self.standings.tolerance(leader)
        return is_close and self._reach(node, leader) >= 0

    def _is_enough(self, node: Node, errors: float) -> bool:
        """Check whether a node's gain, moved by so many standard errors, reaches --min-gain."""
        root, score = self.tree[0], node.score or 0.0
        moved = self.standings.noise.moved(
            score, errors * self.standings.error(node, root), [score]
        )
        start = root.score or 0.0
        return self.constraints.is_enough(
            self.tree.objective.merit(moved - start), start, self.unit
        )

    def _is_a_gain(self, node: Node) -> bool:
        return not self.tree[0].feasible or self._is_enough(node, -_ERRORS)

    def _could_win(self, node: Node) -> bool:
        root = self.tree[0]
        may_hide_a_gain = self._reach(node, root) >= self.standings.noise.large(root.score or 0.0)
        is_ahead = self.tree.objective.better(node.score, root) or may_hide_a_gain
        return not root.feasible or (is_ahead and self._is_enough(node, _ERRORS))
