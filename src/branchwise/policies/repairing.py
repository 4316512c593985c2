"""Extend the adaptive policy for `solve` with two cheap kinds of step: fixes and infills.

A fix corrects code without a model. An infill has a model rewrite a few lines. Without starting
code, the policy drafts as `Sample` does, and repairs and infills are rationed by an `_Allowance`.
The policy reads three keys of a node's data:

- `mendable`: the node can be fixed without a model.
- `shared`: the share of its prompt that a server has cached.
- `refill.answered`: the model returned infills for its parent.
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
# The cost of an output token and of a cached token, relative to an input token.
_OUTPUT_COST, _CACHED_COST = 3, 0.1
_BATCHED_OUTPUT_COST = 2  # the infills of one hole are decoded in one batch
_PRIOR = (2.0, 3.0)  # wins and losses of an infill of code that is nearly right
_MIN_NEARNESS = 0.15  # of a draft that passes no test
_NOT_BEST_WEIGHT = 0.3  # weight of code that scores less than the best
_SMALL_MODEL_WEIGHT = 0.3  # weight of a small model's repair, which mostly returns the same code
_MAX_TARGETS = 8
# The failed drafts that earn one revision. A small model's revisions seldom beat a new draft.
_DRAFTS_PER_REVISION, _SMALL_DRAFTS_PER_REVISION = 4, 12
_REVISIONS_PER_GAIN = 3


def actions(models: Sequence[str]) -> tuple[str, ...]:
    return (*models, FIX, *(INFILL + model for model in models))


@dataclass
class _Target:
    """Track a node whose code can be infilled."""

    score: float
    nearness: float  # the chance that a few lines are all that is wrong
    misses: int = 0


@dataclass
class _InfillArm:
    """Count the results of one model's infill steps."""

    steps: int = 0
    wins: int = 0
    losses: float = 0.0  # each weighted by its node's nearness
    cost: int = 0


class _Allowance:
    """Ration revisions, which are repairs and infills, by the evidence that they beat retrying.

    Only failed drafts, and revisions that beat every earlier attempt, earn further revisions. So
    revisions that never help take at most one step for every `price` failed drafts. A draft
    that only repeats a known program counts more, and more with each such draft in a row.
    """

    def __init__(self, price: int) -> None:
        self._price, self._credit, self._best = price, 0, 0.0
        self._repeats = 0
        self.was_earned = False

    @property
    def has_revision(self) -> bool:
        return self._credit >= self._price

    def opened(self, choice: Choice) -> None:
        if _is_revision(choice):
            self._credit -= self._price

    def closed(self, choice: Choice, nodes: list[Node]) -> None:
        score = max((node.score or 0.0 for node in nodes), default=0.0)
        if choice.parent == 0:
            is_repeat = any(node.duplicate_of is not None for node in nodes)
            self._repeats = self._repeats + 1 if is_repeat else 0
            self._credit += 0 if score == 1 else 1 + self._repeats
        elif _is_revision(choice) and score > self._best:
            self._credit += _REVISIONS_PER_GAIN * self._price
        self._best = max(self._best, score)
        self.was_earned |= self.has_revision


def _is_revision(choice: Choice) -> bool:
    return choice.parent != 0 and choice.action != FIX


class Repairing(Endless):
    """Apply fixes first, then choose between infills, drafts and repairs by gain per token."""

    def __init__(
        self, models: Sequence[str] = ("",), fillers: Sequence[str] = (), are_small: bool = False
    ) -> None:
        """Take the names of all models, and as `fillers` those that can fill in the middle."""
        self._models, self._filler_names = tuple(models), tuple(fillers)
        self._repair_weight = _SMALL_MODEL_WEIGHT if are_small else 1.0
        self._revision_price = _SMALL_DRAFTS_PER_REVISION if are_small else _DRAFTS_PER_REVISION

    def start(self, tree: Tree) -> None:
        super().start(Tree(tree.maximize, actions=self._models))
        self._fillers = {INFILL + name: _InfillArm() for name in self._filler_names}
        self._targets: dict[int, _Target] = {}
        self._fixable: list[int] = []
        self._infilling, self._has_start = False, tree[0].score is not None
        self._allowance, self._steps = _Allowance(self._revision_price), 0
        self._add_target(tree[0], nearness=1.0)  # people bring code that nearly works

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        if self._fixable:
            return Choice(self._fixable[0], FIX)
        if not self._has_start and not self._allowance.was_earned:
            return Choice(0, self._models[self._steps % len(self._models)])
        if not self._has_start and not self._allowance.has_revision:
            return Choice(0, max(self._models, key=lambda m: self._draw_action(False, m, rng)))
        if not (self._fillers and self._targets):
            return super().choose(tree, rng)
        best = max(target.score for target in self._targets.values())
        parent = max(self._targets, key=lambda node: _infill_chance(self._targets[node], best))
        draws = {action: self._draw_infill(f, rng) for action, f in self._fillers.items()}
        action, target = max(draws, key=draws.__getitem__), self._targets[parent]
        is_untried = target.nearness == 1 and not target.misses
        if is_untried or draws[action] * _infill_chance(target, best) > self._draw_others(rng):
            # Infills run one at a time, since each builds on the results of the last.
            return None if self._infilling else Choice(parent, action)
        return super().choose(tree, rng)

    def _draw_infill(self, filler: _InfillArm, rng: Random) -> float:
        chance = rng.betavariate(_PRIOR[0] + filler.wins, _PRIOR[1] + filler.losses)
        return chance * (filler.steps + 1) / (filler.cost + self._cost(False, None))

    def _cost(self, repair: bool, action: str | None) -> float:
        """Assume that drafts and repairs cost as much as an infill, until one has ended."""
        if self._arms[False, None].steps or self._arms[True, None].steps:
            return super()._cost(repair, action)
        return max([1.0, *(f.cost / f.steps for f in self._fillers.values() if f.steps)])

    def _draws(self, rng: Random) -> tuple[float, float]:
        draft, repair = super()._draws(rng)
        if self._has_start:  # the root holds code, so a draft is a repair too
            draft *= self._repair_weight
        return draft, repair * self._repair_weight

    def _draw_others(self, rng: Random) -> float:
        draft, repair = self._draws(rng)
        return max(draft, repair) if self._shortlist else draft

    def opened(self, choice: Choice) -> None:
        self._steps += 1
        self._allowance.opened(choice)
        if choice.action == FIX:
            self._fixable.remove(choice.parent)
        elif choice.action.startswith(INFILL):
            self._infilling = True
        else:
            super().opened(choice)

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        self._allowance.closed(choice, nodes)
        target = self._targets.get(choice.parent)
        if choice.action == FIX:
            self._targets.pop(choice.parent, None)
            self._adopt(nodes)
        elif choice.action.startswith(INFILL):
            self._close_infill(choice, nodes, _cost(usage, nodes, _BATCHED_OUTPUT_COST))
            self._adopt(nodes)
        else:
            cost = _cost(usage, nodes, _OUTPUT_COST)
            super().closed(choice, nodes, replace(usage, input_tokens=cost, output_tokens=0))
        is_kept = target and choice.action.startswith((FIX, INFILL))
        for node in nodes:
            self._add_target(node, target.nearness if target and is_kept else _MIN_NEARNESS)

    def _close_infill(self, choice: Choice, nodes: list[Node], cost: int) -> None:
        self._infilling, filler = False, self._fillers.get(choice.action, _InfillArm())
        filler.steps, filler.cost = filler.steps + 1, filler.cost + cost
        if (target := self._targets.get(choice.parent)) is None:
            return
        if any((node.score or 0) > target.score and node.duplicate_of is None for node in nodes):
            filler.wins += 1
        else:
            filler.losses += target.nearness
        target.misses += 1
        if not any(_data(node, "refill", {}).get("answered") for node in nodes):
            del self._targets[choice.parent]

    def _add_target(self, node: Node, nearness: float) -> None:
        if node.score is None or node.duplicate_of is not None or node.goal:
            return
        if _data(node, "mendable", False):
            self._fixable.append(node.id)
        self._targets[node.id] = _Target(node.score, max(nearness, node.score**2))
        if len(self._targets) > _MAX_TARGETS:
            best = max(target.score for target in self._targets.values())
            del self._targets[
                min(self._targets, key=lambda each: _infill_chance(self._targets[each], best))
            ]


def _infill_chance(target: _Target, best: float) -> float:
    """Rate how likely an infill of this node is to help, from 0 to 1."""
    return (
        target.nearness
        * (1 if target.score == best else _NOT_BEST_WEIGHT)
        / (1 + target.misses / 10)
    )


def _data(node: Node, name: str, default: Any) -> Any:
    return (node.data or {}).get(name, default)


def _cost(usage: Usage, nodes: list[Node], output_cost: int) -> int:
    """Weigh a step's tokens by their cost.

    The server's count of cached tokens would differ after a resume, so it is not used.
    """
    shared = max((_data(node, "shared", 0.0) for node in nodes), default=0.0)
    read = usage.input_tokens * (1 - shared + shared * _CACHED_COST)
    return round(read + output_cost * usage.output_tokens)
