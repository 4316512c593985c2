"""Run work concurrently on a run's workers, and run coroutines from synchronous code."""

import asyncio
import contextvars
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from branchwise.engine.errors import Exhausted
from branchwise.engine.interrupts import ctrl_c_where_safe

T = TypeVar("T")
_our_loops: "weakref.WeakSet[asyncio.AbstractEventLoop]" = weakref.WeakSet()


class Measurement(Protocol):
    """Describe an evaluation that can run on another machine.

    It must be small, picklable and self-contained, and return plain JSON values.
    """

    async def __call__(self) -> Any: ...

    def failed(self, cause: str) -> Any:
        """Return the result to record if the measurement keeps killing its workers."""


Place = Callable[[Measurement], Awaitable[Any]]  # runs a measurement, here or on a cluster


def here(measurement: Measurement) -> Awaitable[Any]:
    """Run a measurement in this process. This is the default `Place`."""
    return measurement()


class Workers:
    """Limit how many measurements run at once, and send each to where it runs."""

    def __init__(self, count: int, place: Place) -> None:
        self.free, self.place, self.remote = asyncio.Semaphore(count), place, place is not here

    async def measure(self, measurement: Measurement) -> Any:
        async with self.free:
            return await self.place(measurement)


async def cancel(tasks: Iterable["asyncio.Future[Any]"]) -> None:
    """Cancel tasks, and wait until they have cleaned up."""
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run coroutines concurrently, and return their results in order.

    An error cancels the others, except that `Exhausted` lets them finish first.
    """
    tasks = [asyncio.create_task(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    except Exhausted:
        await asyncio.wait(tasks)
        raise
    finally:
        if not all(task.done() and not task.cancelled() and not task.exception() for task in tasks):
            await cancel(tasks)


def _in_a_loop() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


def is_ours(loop: asyncio.AbstractEventLoop) -> bool:
    """Check whether `block_on` created this loop. Such a loop is not its thread's default."""
    return loop in _our_loops


def _cancel_and_wait(task: "asyncio.Task[Any]", error: BaseException) -> None:
    """Let a task clean up after `error` stopped its loop."""
    task.cancel()
    while not task.done():
        try:
            task.get_loop().run_until_complete(asyncio.wait([task]))
        except BaseException as again:
            if again is not error:  # Ctrl-C stops the loop anew in each task that it passes
                raise
    if not task.cancelled():
        task.exception()  # so that asyncio does not log it


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine from synchronous code, even inside a running loop, as in Jupyter."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    _our_loops.add(runner.get_loop())
    task = runner.get_loop().create_task(work, context=contextvars.copy_context())

    def finish() -> T:
        # Not `runner.run`, whose handler would keep Ctrl-C from a callback that blocks.
        try:
            with ctrl_c_where_safe(runner.get_loop()):
                return runner.get_loop().run_until_complete(task)
        except BaseException as error:
            _cancel_and_wait(task, error)
            raise
        finally:
            runner.close()

    if not _in_a_loop():
        return finish()
    outcome: Future[T] = Future()

    def finish_on_thread() -> None:
        try:
            outcome.set_result(finish())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=finish_on_thread, name="branchwise", daemon=True).start()
    try:
        return outcome.result()
    except KeyboardInterrupt:
        if not outcome.done():
            task.get_loop().call_soon_threadsafe(task.cancel)
            outcome.exception()
        raise
