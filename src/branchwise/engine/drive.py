"""Run the search loop that every job and the library share.

The loop asks a policy for a step, has a `Problem` create the step's nodes, and stores them in the
run. Up to `Plan.workers` steps are open at once.

It never waits for a batch: a new step opens as soon as a worker is free.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Coroutine
from typing import Any, Protocol

from branchwise.engine.ask_tell import AskTell
from branchwise.engine.errors import Exhausted, Outage
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.steps import ROOT, Planner, Policy, Step, StepQueue
from branchwise.engine.tasks import cancel

_YIELD_SECONDS = 0.02  # how long inline steps may run before they yield to the event loop


class Problem(Protocol):
    """Create and evaluate the nodes of a search. A policy decides where, and a problem how.

    Its methods run in the run's own process. They must make every paid or slow call through the
    scope that they are given. A step that was open when a run stopped is performed again from its
    start, and the scope then returns the recorded results.

    A failed attempt is a node with an `error` and no score. Raise `Outage` when a model, the disk
    or a cluster fails: the run then stops, and the step stays open for a resume.
    """

    # Set by the problem to end the search, such as "goal".
    stop_reason: str | None

    async def create_root(self, step: Step, scope: Scope) -> None:
        """Append the root to `step.nodes`. This is step 0, before the policy starts."""

    async def expand(self, step: Step, scope: Scope) -> None:
        """Append the children of the node `step.choice.parent` to `step.nodes`.

        Append each child as soon as it is evaluated, so that an interrupted step keeps it. After a
        resume, `step.nodes` already holds those children. If there are no children, give the reason
        in `step.outcome`. Several calls may run concurrently.
        """


async def drive(run: Run, problem: Problem, policy: Policy, queue: StepQueue | None = None) -> str:
    """Search until the problem stops, a budget is spent or nothing is left to try.

    Return the stop reason: `problem.stop_reason`, "budget_" plus the limit's name, or "exhausted".
    """
    budget_stop: str | None
    try:
        async with in_time(run):
            await create_root(run, problem)
            budget_stop = await _Driver(run, problem, policy).loop(queue)
    except Exhausted as stop:
        budget_stop = stop.reason
    return problem.stop_reason or budget_stop or "exhausted"


async def create_root(run: Run, problem: Problem) -> None:
    """Create the tree's root, unless a resumed run already has one."""
    if not run.tree.nodes:
        await carry_out(run, problem, run.open.get(0) or run.begin(ROOT))


async def carry_out(run: Run, problem: Problem, step: Step) -> None:
    """Perform and finish a step of which no policy is to be told."""
    await perform(run, problem, step)
    run.finish(step)


async def perform(run: Run, problem: Problem, step: Step) -> None:
    """Have the problem create a step's nodes.

    If the step is interrupted, store the nodes that it finished and leave it open.
    """
    work = problem.expand if step.number else problem.create_root
    try:
        await work(step, Scope(run.state, step, str(step.number)))
    except (Exhausted, Outage, asyncio.CancelledError):
        if len(step.nodes) > step.stored:
            run.finish(step, cut=True)
        raise


class _Driver:
    """Keep the workers busy with queued steps, then the policy's steps, then planning."""

    def __init__(self, run: Run, problem: Problem, policy: Policy) -> None:
        self._run, self._problem, self._ask_tell = run, problem, AskTell(run, policy)
        self._planning = False
        self._budget_stop: str | None = None  # the budget that ran out

    async def loop(self, queue: StepQueue | None) -> str | None:
        workers, yield_at = self._run.plan.workers, time.monotonic() + _YIELD_SECONDS
        tasks: set[asyncio.Task[None]] = set()
        ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
        try:
            while not self._problem.stop_reason:
                work = None
                if len(tasks) < workers:
                    work = (queue and await self._next_queued(queue)) or self._next_chosen()
                if work:
                    if workers > 1:
                        tasks.add(task := asyncio.create_task(work))
                        task.add_done_callback(ended.put_nowait)
                        continue
                    await work  # a task would cost more than a cheap step does
                    if time.monotonic() > yield_at:
                        await asyncio.sleep(0)
                        yield_at = time.monotonic() + _YIELD_SECONDS
                elif tasks:
                    tasks.remove(task := await ended.get())
                    task.result()
                else:
                    break
        finally:
            await cancel(tasks)
        return self._budget_stop

    async def _next_queued(self, queue: StepQueue) -> Coroutine[Any, Any, None] | None:
        if self._ask_tell.unfinished:
            return None
        with contextlib.suppress(Exhausted):  # `_next_chosen` meets the same limit
            self._run.state.ledger.check()
            queued = await queue.next(can_pay=not self._budget_stop)
            if queued and not self._problem.stop_reason:
                return self._perform(self._run.begin(*queued))
        return None

    def _next_chosen(self) -> Coroutine[Any, Any, None] | None:
        if self._problem.stop_reason or (self._budget_stop and not self._ask_tell.unfinished):
            return None
        try:
            if step := self._ask_tell.ask():
                return self._perform(step)
        except Exhausted as stop:
            self._budget_stop = stop.reason
            return None
        if (planner := self._ask_tell.planner) and not self._planning and planner.due():
            self._planning = True
            return self._plan(planner)
        return None

    async def _perform(self, step: Step) -> None:
        try:
            await perform(self._run, self._problem, step)
        except Exhausted as stop:
            self._budget_stop = self._budget_stop or stop.reason
        else:
            self._ask_tell.tell(step)

    async def _plan(self, planner: Planner) -> None:
        try:
            await planner.plan()
        except Exhausted as stop:
            self._budget_stop = self._budget_stop or stop.reason
        self._planning = False


@contextlib.asynccontextmanager
async def in_time(run: Run) -> AsyncIterator[None]:
    """Cancel the block and raise `Exhausted` when the time budget runs out."""
    left = run.state.ledger.seconds_left()
    timeout = asyncio.timeout(None if left == math.inf else left)
    try:
        async with timeout:
            yield
    except TimeoutError:
        if timeout.expired():
            raise Exhausted("seconds") from None
        raise
