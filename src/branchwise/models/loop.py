"""Run all model I/O on one background event loop, the model loop.

A synchronous callback can then block on a model call without stopping any other call.
"""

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
    """Schedule a coroutine on the model loop, which starts on first use."""
    if (loop := _loops.get(os.getpid())) is None:
        fresh = asyncio.new_event_loop()
        loop = _loops.setdefault(os.getpid(), fresh)
        if loop is fresh:
            threading.Thread(target=loop.run_forever, name="branchwise-models", daemon=True).start()
        else:  # another thread was first
            fresh.close()
    return asyncio.run_coroutine_threadsafe(work, loop)


async def call(work: Coroutine[Any, Any, T]) -> T:
    """Await a coroutine on the model loop from any other loop."""
    return await asyncio.wrap_future(submit(work))


def on_current_loop(work: Callable[[T], Awaitable[U]]) -> Callable[[T], Awaitable[U]]:
    """Wrap an async function so that it runs on the current loop, wherever it is awaited."""
    current = asyncio.get_running_loop()

    async def run(argument: T) -> U:
        return await work(argument)

    return lambda value: asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(value), current))
