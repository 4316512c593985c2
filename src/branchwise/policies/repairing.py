"""`adaptive` for `solve`: drafts and repairs, and before them mends and refills.

It reads three facts in a node's data. `mendable`: a mend needs no model. `shared`: the part of its
prompt that a server has cached. `refill.answered`: the model had fillings for its parent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from branchwise.engine.budget import Usage
from branchwise.engine.node import Node
from branchwise.engine.steps import Choice
from branchwise.engine.tree import Tree
from branchwise.policies.adaptive import Endless

FIX, INFILL = "mend", "refill by "
# What a token costs, beside one that is read: to a small model in time, and to a vendor in money.
_WRITTEN, _SHARED = 3, 0.1
_WRITTEN_TOGETHER = 2  # a hole's fillings are decoded at once
_PRIOR = (2.0, 3.0)  # wins and losses of a refill of code that is nearly right
_LEAST_NEARNESS = 0.15  # of a draft that passes no test
_BEHIND = 0.3  # for code that scores less than the best
_SMALL_REPAIR = 0.3  # for a repair by a small model, which mostly hands the code back
_MOST_LOCATIONS = 8


def actions(models: Sequence[str]) -> tuple[str, ...]:
    return (*models, FIX, *(INFILL + model for model in models))


@dataclass
class _Lead:
    """Code that can be refilled."""

    score: float
    nearness: float  # the chance that a few lines are all that is wrong
    misses: int = 0


@dataclass
class _Filler:
    steps: int = 0
    wins: int = 0
    losses: float = 0.0  # each weighs as much as its code was near
    cost: int = 0


class Repairing(Endless):
    def __init__(
        self, models: Sequence[str] = ("",), fillers: Sequence[str] = (), are_small: bool = False
    ) -> None:
        """`fillers` are those of the models that can fill in the middle."""
        self._models, self._filler_names = tuple(models), tuple(fillers)
        self._repair_weight = _SMALL_REPAIR if are_small else 1.0

    def start(self, tree: Tree) -> None:
        super().start(Tree(tree.maximize, actions=self._models))
        self._fillers = {INFILL + name: _Filler() for name in self._filler_names}
        self._near: dict[int, _Lead] = {}
        self._fixable: list[int] = []
        self._infilling, self._has_start = False, tree[0].score is not None
        self._consider(tree[0], nearness=1.0)  # people bring code that nearly works

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        if self._fixable:
            return Choice(self._fixable[0], FIX)
        if not (self._fillers and self._near):
            return super().choose(tree, rng)
        best = max(lead.score for lead in self._near.values())
        parent = max(self._near, key=lambda node: _promise(self._near[node], best))
        draws = {action: self._draw_infill(f, rng) for action, f in self._fillers.items()}
        action, lead = max(draws, key=draws.__getitem__), self._near[parent]
        is_untried = lead.nearness == 1 and not lead.misses
        if is_untried or draws[action] * _promise(lead, best) > self._draw_others(rng):
            # Each refill goes on from what the last has found.
            return None if self._infilling else Choice(parent, action)
        return super().choose(tree, rng)

    def _draw_infill(self, filler: _Filler, rng: Random) -> float:
        chance = rng.betavariate(_PRIOR[0] + filler.wins, _PRIOR[1] + filler.losses)
        return chance * (filler.steps + 1) / (filler.cost + self._cost(False, None))

    def _cost(self, repair: bool, action: str | None) -> float:
        """Until a draft or a repair has ended, they are taken to cost what a refill does."""
        if self._arms[False, None].steps or self._arms[True, None].steps:
            return super()._cost(repair, action)
        return max([1.0, *(f.cost / f.steps for f in self._fillers.values() if f.steps)])

    def _draws(self, rng: Random) -> tuple[float, float]:
        draft, repair = super()._draws(rng)
        if self._has_start:  # whatever is asked of the root is a repair too
            draft *= self._repair_weight
        return draft, repair * self._repair_weight

    def _draw_others(self, rng: Random) -> float:
        draft, repair = self._draws(rng)
        return max(draft, repair) if self._shortlist else draft

    def opened(self, choice: Choice) -> None:
        if choice.action == FIX:
            self._fixable.remove(choice.parent)
        elif choice.action.startswith(INFILL):
            self._infilling = True
        else:
            super().opened(choice)

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        lead = self._near.get(choice.parent)
        if choice.action == FIX:
            self._near.pop(choice.parent, None)
            self._adopt(nodes)
        elif choice.action.startswith(INFILL):
            self._infilled(choice, nodes, _cost(usage, nodes, _WRITTEN_TOGETHER))
            self._adopt(nodes)
        else:
            cost = _cost(usage, nodes, _WRITTEN)
            super().closed(choice, nodes, replace(usage, input_tokens=cost, output_tokens=0))
        is_kept = lead and choice.action.startswith((FIX, INFILL))
        for node in nodes:
            self._consider(node, lead.nearness if lead and is_kept else _LEAST_NEARNESS)

    def _infilled(self, choice: Choice, nodes: list[Node], cost: int) -> None:
        self._infilling, filler = False, self._fillers.get(choice.action, _Filler())
        filler.steps, filler.cost = filler.steps + 1, filler.cost + cost
        if (lead := self._near.get(choice.parent)) is None:
            return
        if any((node.score or 0) > lead.score and node.duplicate_of is None for node in nodes):
            filler.wins += 1
        else:
            filler.losses += lead.nearness
        lead.misses += 1
        if not any(_fact(node, "refill", {}).get("answered") for node in nodes):
            del self._near[choice.parent]

    def _consider(self, node: Node, nearness: float) -> None:
        if node.score is None or node.duplicate_of is not None or node.goal:
            return
        if _fact(node, "mendable", False):
            self._fixable.append(node.id)
        self._near[node.id] = _Lead(node.score, max(nearness, node.score**2))
        if len(self._near) > _MOST_LOCATIONS:
            best = max(lead.score for lead in self._near.values())
            del self._near[min(self._near, key=lambda each: _promise(self._near[each], best))]


def _promise(lead: _Lead, best: float) -> float:
    return lead.nearness * (1 if lead.score == best else _BEHIND) / (1 + lead.misses / 10)


def _fact(node: Node, name: str, default: Any) -> Any:
    return (node.data or {}).get(name, default)


def _cost(usage: Usage, nodes: list[Node], written: int) -> int:
    """The server's own count of cached tokens would differ after a resume, so it is not used."""
    shared = max((_fact(node, "shared", 0.0) for node in nodes), default=0.0)
    read = usage.input_tokens * (1 - shared + shared * _SHARED)
    return round(read + written * usage.output_tokens)
