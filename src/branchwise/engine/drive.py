"""The one search loop."""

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

_BREATH = 0.02  # seconds for which inline steps may keep the event loop to themselves


class Problem(Protocol):
    """Proposes and evaluates. It runs on the coordinator, and spends only through a scope."""

    # Set by the problem to end the search, such as "goal".
    stop_reason: str | None

    async def create_root(self, step: Step, scope: Scope) -> None:
        """Append the root to `step.nodes`."""

    async def expand(self, step: Step, scope: Scope) -> None:
        """Append the children of the chosen node to `step.nodes`, each as soon as it is whole."""


async def drive(run: Run, problem: Problem, policy: Policy, queue: StepQueue | None = None) -> str:
    """Search until the problem is done, a budget is spent or nothing is left. Returns which."""
    spent: str | None
    try:
        async with in_time(run):
            await create_root(run, problem)
            spent = await _Driver(run, problem, policy).loop(queue)
    except Exhausted as stop:
        spent = stop.reason
    return problem.stop_reason or spent or "exhausted"


async def create_root(run: Run, problem: Problem) -> None:
    """Give the tree its root, if it has none."""
    if not run.tree.nodes:
        step = run.open.get(0) or run.begin(ROOT)
        await perform(run, problem, step)
        run.finish(step)


async def perform(run: Run, problem: Problem, step: Step) -> None:
    """Fill a step with its nodes. One that is cut short keeps the whole ones, and stays open."""
    work = problem.expand if step.number else problem.create_root
    try:
        await work(step, Scope(run.state, step, str(step.number)))
    except (Exhausted, Outage, asyncio.CancelledError):
        if len(step.nodes) > step.stored:
            run.finish(step, cut=True)
        raise


class _Driver:
    def __init__(self, run: Run, problem: Problem, policy: Policy) -> None:
        self._run, self._problem, self._search = run, problem, AskTell(run, policy)
        self._planning = False
        self._spent: str | None = None  # the budget that ran out

    async def loop(self, queue: StepQueue | None) -> str | None:
        workers, breath = self._run.plan.workers, time.monotonic() + _BREATH
        tasks: set[asyncio.Task[None]] = set()
        ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
        try:
            while not self._problem.stop_reason:
                work = None
                if len(tasks) < workers:
                    work = (queue and await self._extra(queue)) or self._next()
                if work:
                    if workers > 1:
                        tasks.add(task := asyncio.create_task(work))
                        task.add_done_callback(ended.put_nowait)
                        continue
                    await work  # a task would cost more than a cheap step does
                    if time.monotonic() > breath:
                        await asyncio.sleep(0)
                        breath = time.monotonic() + _BREATH
                elif tasks:
                    tasks.remove(task := await ended.get())
                    task.result()
                else:
                    break
        finally:
            await cancel(tasks)
        return self._spent

    async def _extra(self, queue: StepQueue) -> Coroutine[Any, Any, None] | None:
        if self._search.unfinished:
            return None
        with contextlib.suppress(Exhausted):  # the policy's step will meet that too
            self._run.state.ledger.check()
            found = await queue.next(can_pay=not self._spent)
            if found and not self._problem.stop_reason:
                return self._perform(self._run.begin(*found))
        return None

    def _next(self) -> Coroutine[Any, Any, None] | None:
        if self._problem.stop_reason or (self._spent and not self._search.unfinished):
            return None
        try:
            if step := self._search.ask():
                return self._perform(step)
        except Exhausted as stop:
            self._spent = stop.reason
            return None
        if (planner := self._search.planner) and not self._planning and planner.due():
            self._planning = True
            return self._plan(planner)
        return None

    async def _perform(self, step: Step) -> None:
        try:
            await perform(self._run, self._problem, step)
        except Exhausted as stop:
            self._spent = self._spent or stop.reason
        else:
            self._search.tell(step)

    async def _plan(self, planner: Planner) -> None:
        try:
            await planner.plan()
        except Exhausted as stop:
            self._spent = self._spent or stop.reason
        self._planning = False


@contextlib.asynccontextmanager
async def in_time(run: Run) -> AsyncIterator[None]:
    """Cancel the block, and raise `Exhausted`, when the budget of time is spent."""
    left = run.state.ledger.seconds_left()
    timeout = asyncio.timeout(None if left == math.inf else left)
    try:
        async with timeout:
            yield
    except TimeoutError:
        if timeout.expired():
            raise Exhausted("seconds") from None
        raise
