"""`search` and `asearch`: durable tree search over any proposer and evaluator."""

import contextlib
import copy
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from random import Random
from typing import Any

from branchwise.engine.budget import Budget, Usage
from branchwise.engine.drive import drive
from branchwise.engine.errors import InputError, whole_number
from branchwise.engine.objective import Objective
from branchwise.engine.run import Plan, Run
from branchwise.engine.scope import CURRENT
from branchwise.engine.steps import Choice, Policy
from branchwise.engine.tasks import Place, block_on, here
from branchwise.engine.tree import Node, Tree
from branchwise.engine.values import as_score, canonical
from branchwise.execution import cluster
from branchwise.library.callbacks import Callback
from branchwise.library.problem import Callbacks, Space
from branchwise.library.result import Result
from branchwise.policies.adaptive import Adaptive
from branchwise.policies.astar import AStar
from branchwise.policies.mcts import MCTS
from branchwise.report.progress import when_slow

_PATIENCE = 1000  # steps in a row without a scored node, after which a user's policy is stopped


def search(
    start: Any,
    propose: Callback | Mapping[str, Callback],
    evaluate: Callback,
    policy: Policy | None = None,
    budget: Budget | None = None,
    goal: float | None = None,
    run_dir: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    executor: Any = None,
    *,
    maximize: bool = True,
    seed: int = 0,
) -> Result:
    """Search from `start`, with A* unless `policy` says otherwise.

    `propose(node)` returns states, and `evaluate(node)` a number or an `Evaluation`. Either may
    be plain or async. The same call with the same `run_dir` resumes. `workers` is 1 by default,
    or the size of `executor`.
    """
    given = (start, propose, evaluate, policy, budget, goal, run_dir, workers, executor)
    return block_on(asearch(*given, maximize=maximize, seed=seed))


async def asearch(
    start: Any,
    propose: Callback | Mapping[str, Callback],
    evaluate: Callback,
    policy: Policy | None = None,
    budget: Budget | None = None,
    goal: float | None = None,
    run_dir: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    executor: Any = None,
    *,
    maximize: bool = True,
    seed: int = 0,
) -> Result:
    """`search`, for async code."""
    proposers = dict(propose) if isinstance(propose, Mapping) else {"": propose}
    _check(proposers, evaluate, budget, goal)
    whole_number("seed", seed, least=0)
    goal, text = as_score(goal), canonical(start)
    chosen = AStar() if policy is None else policy
    identity: dict[str, Any] = {"start": text, "goal": goal, "policy": _described(chosen)}
    identity["proposers"] = list(proposers)
    instructions = [getattr(f, "instruction", None) for f in (*proposers.values(), evaluate)]
    identity["instructions"] = [each for each in instructions if isinstance(each, str)]
    identity["judged_by_model"] = isinstance(instructions[-1], str)
    place, size = (here, 1) if executor is None else cluster.for_library(executor)
    folder = None if run_dir is None else Path(run_dir).expanduser().absolute()
    workers = (size or 1) if workers is None else workers
    plan = Plan(
        "search", identity, budget or Budget(), {}, folder, workers, int(seed),
        Objective(bool(maximize), goal), tuple(proposers), counts_steps=False,
    )  # fmt: skip
    cost = chosen.cost if isinstance(chosen, AStar) else None
    limited = isinstance(chosen, AStar | MCTS) and chosen.max_depth is not None
    space = Space(text, proposers, evaluate, cost and _summed(cost), limited, cost is None)
    if isinstance(chosen, AStar | MCTS | Adaptive):
        chosen = copy.copy(chosen)  # so that one object can serve several searches at once
    if type(chosen) not in (AStar, MCTS, Adaptive):
        chosen = _Guarded(chosen)
    return await carry_out(plan, space, chosen, place)


async def carry_out(plan: Plan, space: Space, policy: Policy, place: Place = here) -> Result:
    with Run(plan, place) as run, when_slow(run), contextlib.ExitStack() as stack:
        stack.callback(CURRENT.reset, CURRENT.set(None))
        problem = Callbacks(run, space)
        stop_reason = await drive(run, problem, policy)
        if stop_reason == "exhausted":
            own = getattr(policy, "stop_reason", None)
            stop_reason = "goal" if problem.goals else own or _why_exhausted(run)
        solved, best = stop_reason == "goal", run.tree.best
        if problem.goals:
            best = min(problem.goals, key=lambda node: node.cost)
        elif best is not None and space.path_cost:
            best = min((n for n in run.tree if n.text == best.text), key=lambda node: node.cost)
        run.end("solved" if solved else "unsolved", stop_reason, best=best and best.id)
        usage, error = run.account.ledger.spent, run.account.learned.get("traceback")
        return Result(solved, stop_reason, best, run.tree, usage, error, plan.folder)


def _check(proposers: Mapping[Any, Any], evaluate: object, budget: object, goal: object) -> None:
    if not proposers or not all(isinstance(n, str) and callable(f) for n, f in proposers.items()):
        raise InputError("propose must be a function of a node, or a dict of such by name.")
    if not callable(evaluate):
        raise InputError("evaluate must be a function of a node.")
    if budget is not None and not isinstance(budget, Budget):
        raise InputError(f"budget must be a Budget, such as Budget(nodes=1000), not {budget!r}.")
    if goal is not None and as_score(goal) is None:
        raise InputError(f"goal must be the score to reach, a finite number, not {goal!r}.")


def _described(policy: Policy) -> dict[str, Any]:
    if isinstance(policy, type) or not hasattr(policy, "choose"):
        raise InputError(f"policy must be an object such as AStar() or MCTS(), not {policy!r}.")
    facts: dict[str, Any] = {"name": type(policy).__name__}
    if isinstance(policy, AStar):
        facts |= {"cost": bool(policy.cost), "beam": policy.beam, "max_depth": policy.max_depth}
    elif isinstance(policy, MCTS):
        facts |= {"exploration": policy.exploration, "max_depth": policy.max_depth}
    return facts


def _summed(cost: Callable[[Node, Node], float]) -> Callable[[Node, Node], float]:
    def path_cost(parent: Node, child: Node) -> float:
        given = cost(parent, child)
        if (move := as_score(given)) is None or move < 0:
            raise InputError(f"cost must return a finite number of at least 0, not {given!r}.")
        return parent.cost + move

    return path_cost


def _why_exhausted(run: Run) -> str:
    nodes, outcomes = run.tree.nodes, run.outcomes - {""}
    if len(nodes) > 1 and all(node.score is None for node in nodes[1:]):
        return "evaluator_failed"
    if len(outcomes) == 1 and (len(nodes) == 1 or outcomes != {"no_proposals"}):
        return outcomes.pop()
    return "exhausted"


class _Guarded(Policy):
    """A user's policy: only `choose` is required, and one that gets nowhere is stopped."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._fruitless = policy, 0

    def _tell(self, method: str, *arguments: object) -> None:
        if hasattr(self._policy, method):
            getattr(self._policy, method)(*arguments)

    def start(self, tree: Tree) -> None:
        self._tell("start", tree)

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        return self._policy.choose(tree, rng) if self._fruitless < _PATIENCE else None

    def opened(self, choice: Choice) -> None:
        self._tell("opened", choice)

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        self._fruitless = 0 if any(n.score is not None for n in nodes) else self._fruitless + 1
        self._tell("closed", choice, list(nodes), usage)
