"""The one search loop."""

import asyncio
import contextlib
import contextvars
import math
import threading
import time
from collections.abc import AsyncIterator, Coroutine, Iterable
from concurrent.futures import Future
from random import Random
from typing import Any, TypeVar

from branchwise.engine.errors import Exhausted, InputError
from branchwise.engine.run import Run
from branchwise.engine.steps import Choice, Policy, Step

T = TypeVar("T")
_BREATH = 0.02  # seconds for which inline steps may keep the event loop to themselves


class _StepRandom(Random):
    """Seeded from the run's seed and the step's number, and only if it is used: that takes 8 µs."""

    pending: tuple[int, int] | None = None

    def _catch_up(self) -> None:
        if self.pending is not None:
            self.seed(str(self.pending))
            self.pending = None

    def random(self) -> float:
        self._catch_up()
        return super().random()

    def getrandbits(self, bits: int, /) -> int:
        self._catch_up()
        return super().getrandbits(bits)


class _Driver:
    def __init__(self, run: Run, policy: Policy) -> None:
        self.run, self.policy = run, policy
        self.rng = _StepRandom()
        self.spent: str | None = None  # the budget that ran out
        self.tasks: set[asyncio.Task[None]] = set()

    def catch_up(self) -> None:
        self.policy.start(self.run.tree)
        for step, closed in self.run.past:
            if step.number and closed:
                self.policy.closed(step.choice, step.nodes, step.cost)
            elif step.number:
                self.policy.opened(step.choice)
        self.run.past = []

    def next_step(self) -> Step | None:
        run = self.run
        if run.problem.stop_reason:
            return None
        if run.unfinished:
            return run.unfinished.pop(next(iter(run.unfinished)))
        if self.spent:
            return None
        self.rng.pending, self.rng.gauss_next = (run.plan.seed, run.steps), None  # type: ignore[attr-defined]
        choice = self.policy.choose(run.tree, self.rng)
        if choice is None:
            return None
        if not isinstance(choice, Choice) or choice.parent not in range(len(run.tree.nodes)):
            raise InputError(f"A policy must return None or Choice(a node's id), not {choice!r}.")
        try:
            run.ledger.check()
            step = run.begin(choice)
        except Exhausted as stop:
            self.spent = stop.reason
            return None
        self.policy.opened(choice)
        return step

    async def perform(self, step: Step) -> None:
        try:
            await self.run.perform(step)
        except Exhausted as stop:
            self.spent = self.spent or stop.reason
        else:
            self.policy.closed(step.choice, step.nodes, step.cost)

    async def loop(self) -> None:
        workers = self.run.plan.workers
        ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
        breath = time.monotonic() + _BREATH
        while not self.run.problem.stop_reason:
            if len(self.tasks) < workers and (step := self.next_step()):
                if workers > 1:
                    self.tasks.add(task := asyncio.create_task(self.perform(step)))
                    task.add_done_callback(ended.put_nowait)
                    continue
                await self.perform(step)  # a task would cost more than a cheap step does
                if time.monotonic() > breath:
                    await asyncio.sleep(0)
                    breath = time.monotonic() + _BREATH
            elif self.tasks:
                self.tasks.remove(task := await ended.get())
                task.result()
            else:
                return


async def drive(run: Run, policy: Policy) -> str:
    """Search until the problem is done, a budget is spent or nothing is left. Returns which."""
    driver = _Driver(run, policy)
    try:
        async with in_time(run):
            await run.plant()
            driver.catch_up()
            await driver.loop()
    except Exhausted as stop:
        driver.spent = stop.reason
    finally:
        await cancel(driver.tasks)
    return run.problem.stop_reason or driver.spent or "exhausted"


@contextlib.asynccontextmanager
async def in_time(run: Run) -> AsyncIterator[None]:
    """Cancel the block, and raise `Exhausted`, when the budget of time is spent."""
    left = run.ledger.seconds_left()
    timeout = asyncio.timeout(None if left == math.inf else left)
    try:
        async with timeout:
            yield
    except TimeoutError:
        if timeout.expired():
            raise Exhausted("seconds") from None
        raise


async def cancel(tasks: Iterable["asyncio.Future[Any]"]) -> None:
    """Cancel tasks, and wait until they have cleaned up."""
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run side by side. An error cancels the rest; a spent budget lets them finish first."""
    tasks = [asyncio.create_task(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    except Exhausted:
        await asyncio.wait(tasks)
        raise
    finally:
        if not all(task.done() and not task.cancelled() and not task.exception() for task in tasks):
            await cancel(tasks)


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end from plain code, also inside a running loop, as in Jupyter."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    task = runner.get_loop().create_task(work, context=contextvars.copy_context())

    def finish() -> T:
        # Not `runner.run`, whose handler would keep Ctrl-C from a callback that blocks.
        try:
            return runner.get_loop().run_until_complete(task)
        finally:
            if not task.done():
                runner.get_loop().run_until_complete(cancel([task]))
            elif not task.cancelled():
                task.exception()  # it is being raised, so asyncio need not log it
            runner.close()

    if asyncio._get_running_loop() is None:
        return finish()
    outcome: Future[T] = Future()

    def aside() -> None:
        try:
            outcome.set_result(finish())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=aside, name="branchwise", daemon=True).start()
    try:
        return outcome.result()
    except KeyboardInterrupt:
        if not outcome.done():
            task.get_loop().call_soon_threadsafe(task.cancel)
            outcome.exception()
        raise
