"""The thread on which all model I/O runs, so that plain callbacks can block on a call."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process, since no thread survives a fork


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    if (loop := _loops.get(os.getpid())) is None:
        fresh = asyncio.new_event_loop()
        loop = _loops.setdefault(os.getpid(), fresh)
        if loop is fresh:
            threading.Thread(target=loop.run_forever, name="branchwise-models", daemon=True).start()
        else:  # another thread was first
            fresh.close()
    return asyncio.run_coroutine_threadsafe(work, loop)


async def call(work: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(submit(work))


def from_here(work: Callable[[T], Awaitable[U]]) -> Callable[[T], Awaitable[U]]:
    """A function that runs on the caller's loop, from whichever loop it is awaited."""
    home = asyncio.get_running_loop()

    async def at_home(argument: T) -> U:
        return await work(argument)

    return lambda given: asyncio.wrap_future(asyncio.run_coroutine_threadsafe(at_home(given), home))
