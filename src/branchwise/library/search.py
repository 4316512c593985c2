"""Provide `search` and `asearch`: durable tree search over any proposer and evaluator."""

import contextlib
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from types import UnionType
from typing import Any, SupportsFloat

from branchwise.engine.budget import Budget
from branchwise.engine.drive import drive
from branchwise.engine.errors import InputError
from branchwise.engine.node import Node
from branchwise.engine.objective import Evaluation
from branchwise.engine.run import Run
from branchwise.engine.scope import CURRENT
from branchwise.engine.scope_check import search_running
from branchwise.engine.steps import Policy
from branchwise.engine.tasks import Place, block_on, here
from branchwise.engine.values import State
from branchwise.env import cluster
from branchwise.library import diagnostics
from branchwise.library.arguments import Folder, SearchSpec, build_spec
from branchwise.library.problem import CallbackProblem, Callbacks
from branchwise.library.result import Result, conclude, result_of
from branchwise.library.retry import OldFailures
from branchwise.report.progress import when_slow

Score = SupportsFloat | Evaluation | None
Proposal = Iterable[State] | AsyncIterable[State] | Awaitable[Iterable[State] | None] | None
Proposer = Callable[[Node[State]], Proposal[State]]
Evaluator = Callable[[Node[State]], Score | Awaitable[Score]]


def search(
    start: State | None,
    propose: Proposer[State] | Mapping[str, Proposer[State]],
    evaluate: Evaluator[State],
    policy: Policy | None = None,
    budget: Budget | None = None,
    goal: float | None = None,
    run_dir: Folder | None = None,
    workers: int | None = None,
    executor: Any = None,
    *,
    maximize: bool = True,
    seed: int = 0,
    state_type: type[State] | UnionType | None = None,
    merge_equal: bool = True,
    retry_failed: bool = False,
) -> Result[State]:
    """Search from `start`, and return the best node, the tree and what was spent.

    The callbacks may be plain or async, and a plain one may call `asyncio.run`. Each gets a fresh
    copy of the state, decoded from JSON, so without a `state_type` tuples arrive as lists and keys
    as text.

    Args:
        start: The root's state: a JSON value, a dataclass or a pydantic model. None is not
            evaluated.
        propose: Returns the states that follow a node. Of a dict of named functions, `Adaptive`
            learns which to call, and the other policies call them all.
        evaluate: Returns a finite number or an `Evaluation`. Anything else, or an exception, makes
            a failed node, which is not expanded. `InputError` and `Outage` end the search.
        policy: Chooses the node to expand. The default is `AStar()`.
        budget: There is no limit by default. Its `nodes` counts distinct evaluated states, without
            the root.
        goal: The score that ends the search.
        run_dir: Stores the run. The same call with the same folder resumes, and cannot tell whether
            a callback has changed.
        workers: How many evaluations run at once: 1 by default, or the size of `executor`, or twice
            that for Dask. With more than one, plain callbacks run on threads.
        executor: A `concurrent.futures.Executor` or a Dask `Client`, which runs only `evaluate`.
        maximize: Whether a higher score is better.
        seed: Seeds the policy and the models' sampling.
        state_type: Any type that pydantic can store as JSON and read back, such as `list[Route]` or
            `Walk | Ride`. It defaults to the class of a typed `start`. A proposal may also be a
            dict of its fields.
        merge_equal: Makes equal states one node. Without it, only a node's own equal children are
            merged, and a cycle needs a budget to end.
        retry_failed: Has a resume first repeat the failed evaluations and proposals, at no charge
            to the budget of nodes. Their recorded calls are replayed, so a failure that lies in a
            model's reply stays until that request changes.
    """
    searching = asearch(
        start, propose, evaluate, policy, budget, goal, run_dir, workers, executor,
        maximize=maximize, seed=seed, state_type=state_type, merge_equal=merge_equal,
        retry_failed=retry_failed,
    )  # fmt: skip
    return block_on(searching)


async def asearch(
    start: State | None,
    propose: Proposer[State] | Mapping[str, Proposer[State]],
    evaluate: Evaluator[State],
    policy: Policy | None = None,
    budget: Budget | None = None,
    goal: float | None = None,
    run_dir: Folder | None = None,
    workers: int | None = None,
    executor: Any = None,
    *,
    maximize: bool = True,
    seed: int = 0,
    state_type: type[State] | UnionType | None = None,
    merge_equal: bool = True,
    retry_failed: bool = False,
) -> Result[State]:
    """Run `search` from async code."""
    proposers = dict(propose) if isinstance(propose, Mapping) else {"": propose}
    if not proposers or not all(isinstance(n, str) and callable(f) for n, f in proposers.items()):
        raise InputError("propose must be a function of a node, or a dict of such functions.")
    if not callable(evaluate):
        raise InputError("evaluate must be a function of a node.")
    spec = build_spec(start, policy, budget, goal, run_dir, maximize, seed, state_type, merge_equal)
    instructions = [getattr(f, "instruction", None) for f in (*proposers.values(), evaluate)]
    identity = spec.plan.identity | {
        "proposers": list(proposers),
        "instructions": [each for each in instructions if isinstance(each, str)],
        "judged_by_model": isinstance(instructions[-1], str),
    }
    place, size = (here, 1) if executor is None else cluster.for_library(executor)
    workers = (size or 1) if workers is None else workers
    plan = replace(spec.plan, identity=identity, workers=workers, actions=tuple(proposers))
    callbacks = Callbacks(proposers, evaluate, retry_failed)
    return await run_search(replace(spec, plan=plan), callbacks, place)


async def run_search(spec: SearchSpec, callbacks: Callbacks, place: Place = here) -> Result:
    """Open the run, search until it stops, and record the result."""
    with Run(spec.plan, place) as run, when_slow(run), contextlib.ExitStack() as stack:
        stack.enter_context(search_running(run.state))
        stack.callback(CURRENT.reset, CURRENT.set(None))
        diagnostics.watch_idle_budgets(run)
        problem, failures = CallbackProblem(run, spec.space, callbacks), OldFailures(run)
        budget_stop = None
        if callbacks.retry_failed and not problem.stop_reason:
            budget_stop = await failures.retry(problem)
        else:
            failures.skip()
        reason = problem.stop_reason or budget_stop or await drive(run, problem, spec.policy)
        result = result_of(run, spec, reason)
        conclude(run, result)
        if not (result.solved or callbacks.retry_failed):
            failures.warn()
        return result
