"""Validate the arguments that `search` and `Search` share, and turn them into the engine's plan."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from branchwise.engine.budget import Budget, Usage
from branchwise.engine.errors import InputError, whole_number
from branchwise.engine.node import Node
from branchwise.engine.objective import Objective
from branchwise.engine.run import Plan
from branchwise.engine.steps import Choice, Policy
from branchwise.engine.tree import Tree
from branchwise.engine.values import as_score
from branchwise.library.duplicates import PathCost
from branchwise.library.problem import Space
from branchwise.library.typed import codec
from branchwise.policies.adaptive import Adaptive
from branchwise.policies.astar import AStar
from branchwise.policies.mcts import MCTS
from branchwise.policies.pareto import Pareto

Folder = str | os.PathLike[str]
_BUILT_IN = (AStar, MCTS, Adaptive, Pareto)
_MAX_STALLS = 1000  # steps in a row without a scored node, before a user's policy is stopped


@dataclass(frozen=True)
class SearchSpec:
    plan: Plan
    space: Space
    policy: Policy


def build_spec(
    start: Any,
    policy: Policy | None,
    budget: Budget | None,
    goal: float | None,
    run_dir: Folder | None,
    maximize: bool,
    seed: int,
    state_type: Any,
    merge_equal: bool,
) -> SearchSpec:
    if budget is not None and not isinstance(budget, Budget):
        raise InputError(f"budget must be a Budget, such as Budget(nodes=1000), not {budget!r}.")
    if goal is not None and as_score(goal) is None:
        raise InputError(f"goal must be the score to reach, a finite number, not {goal!r}.")
    whole_number("seed", seed, least=0)
    write, read = codec(start, state_type)
    goal, text = as_score(goal), "null" if start is None else write(start)
    chosen = AStar() if policy is None else policy
    identity = {"start": text, "goal": goal, "policy": _described(chosen)}
    identity["merge_equal_off"] = not merge_equal
    plan = Plan(
        "search", identity, budget or Budget(),
        folder=None if run_dir is None else Path(run_dir).expanduser().absolute(),
        seed=int(seed), objective=Objective(bool(maximize), goal), counts_steps=False,
        reader=read, merge_equal=bool(merge_equal),
    )  # fmt: skip
    cost = chosen.cost if isinstance(chosen, AStar) else None
    limited = isinstance(chosen, AStar | MCTS) and chosen.max_depth is not None
    space = Space(text, cost and _summed(cost), limited, cost is None, write=write)
    if isinstance(chosen, _BUILT_IN):
        chosen = copy.copy(chosen)  # so that one object can serve several searches at once
    return SearchSpec(plan, space, chosen if type(chosen) in _BUILT_IN else _UserPolicy(chosen))


def _described(policy: Policy) -> dict[str, Any]:
    """Describe a policy for the run's identity, so that a resume can check it."""
    if isinstance(policy, type) or not hasattr(policy, "choose"):
        raise InputError(f"policy must be an object such as AStar() or MCTS(), not {policy!r}.")
    settings: dict[str, Any] = {"name": type(policy).__name__}
    if isinstance(policy, AStar):
        settings |= {"cost": bool(policy.cost), "beam": policy.beam, "max_depth": policy.max_depth}
    elif isinstance(policy, MCTS):
        settings |= {"exploration": policy.exploration, "max_depth": policy.max_depth}
    return settings


def _summed(cost: Callable[[Node, Node], float]) -> PathCost:
    def path_cost(parent: Node, child: Node) -> float:
        given = cost(parent, child)
        if (move := as_score(given)) is None or move < 0:
            raise InputError(f"cost must return a finite number of at least 0, not {given!r}.")
        return parent.cost + move

    return path_cost


class _UserPolicy(Policy):
    """Wrap a user's policy: make all but `choose` optional, and stop it if it stalls."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._stalls = policy, 0

    def _forward(self, method: str, *arguments: object) -> None:
        if hasattr(self._policy, method):
            getattr(self._policy, method)(*arguments)

    def start(self, tree: Tree) -> None:
        self._forward("start", tree)

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        return self._policy.choose(tree, rng) if self._stalls < _MAX_STALLS else None

    def opened(self, choice: Choice) -> None:
        self._forward("opened", choice)

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        self._stalls = 0 if any(n.score is not None for n in nodes) else self._stalls + 1
        self._forward("closed", choice, list(nodes), usage)
