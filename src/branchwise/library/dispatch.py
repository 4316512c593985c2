"""Call a user's callbacks, sync or async, from the search's event loop.

A sync callback must not see that loop running, or it could not start its own with `asyncio.run`.
One worker calls it inline with the loop hidden, and several call it on threads.
"""

import asyncio
import contextlib
import contextvars
import inspect
import re
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from branchwise.engine.tasks import is_ours

_NO_LOOP = re.compile("no running event loop|no current event loop")
# The sync callbacks, by id, that turned out to need the search's loop, such as one that returns
# `asyncio.gather(…)`.
_need_the_loop: dict[int, object] = {}
_searches: Counter[asyncio.AbstractEventLoop] = Counter()  # running searches, by user's loop
_TASK_IS_PER_THREAD = sys.version_info >= (3, 14)  # before that, each loop had its own


def is_async(callback: object) -> bool:
    return any(map(inspect.iscoroutinefunction, (callback, type(callback).__call__)))


class Dispatcher(ABC):
    """Call callbacks. Use `call` inside a `with`, and await there only through `wait`."""

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        return None

    @abstractmethod
    def call(self, callback: Callable[[Any], Any], argument: Any) -> Any:
        """Call the callback, and return its value or an awaitable to pass to `wait`."""

    async def wait(self, value: Any) -> Any:
        while inspect.isawaitable(value):
            value = await value
        return value

    async def result(self, callback: Callable[[Any], Any], argument: Any) -> Any:
        with self:
            return await self.wait(self.call(callback, argument))


def dispatcher_for(workers: int, cleanup: contextlib.ExitStack) -> Dispatcher:
    if workers == 1:
        if not is_ours(loop := asyncio.get_running_loop()):
            cleanup.enter_context(_not_the_default(loop))
        return InlineDispatcher()
    # Open steps can be proposing while as many evaluations run.
    pool = ThreadPoolExecutor(2 * workers, "branchwise-callback")
    cleanup.callback(pool.shutdown, wait=False, cancel_futures=True)
    return ThreadDispatcher(pool)


@contextlib.contextmanager
def _not_the_default(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Unset the thread's default loop, so that a callback cannot get the running one."""
    _searches[loop] += 1
    asyncio.set_event_loop(None)
    try:
        yield
    finally:
        _searches[loop] -= 1
        if not _searches[loop]:
            del _searches[loop]
            asyncio.set_event_loop(loop)


class InlineDispatcher(Dispatcher):
    """Call callbacks on the loop's thread, where signals and thread-bound objects work.

    The running loop is hidden meanwhile. That costs a tenth of a cheap node, so one `with` serves a
    whole step.
    """

    _loop: Any = None
    _task: Any = None

    def __enter__(self) -> None:
        # asyncio exports these functions, despite their names, for code that nests loops.
        self._loop = asyncio._get_running_loop()
        if _TASK_IS_PER_THREAD and self._loop:
            self._task = asyncio.current_task()
            asyncio._leave_task(self._loop, self._task)
        asyncio._set_running_loop(None)

    def __exit__(self, *_: object) -> None:
        asyncio._set_running_loop(self._loop)
        if _TASK_IS_PER_THREAD and self._loop:
            asyncio._enter_task(self._loop, self._task)

    def call(self, callback: Callable[[Any], Any], argument: Any) -> Any:
        if _need_the_loop and id(callback) in _need_the_loop:
            return _on_the_loop(callback, argument)
        try:
            value = callback(argument)
        except RuntimeError as error:
            if not _NO_LOOP.search(str(error)):
                raise
        else:
            if not isinstance(value, asyncio.Future) or not _is_stranded(value):
                return value
            value.cancel()
            value.get_loop().run_until_complete(asyncio.gather(value, return_exceptions=True))
        _need_the_loop[id(callback)] = callback
        return _on_the_loop(callback, argument)

    async def wait(self, value: Any) -> Any:
        self.__exit__()
        try:
            return await super().wait(value)
        finally:
            self.__enter__()


def _is_stranded(future: "asyncio.Future[Any]") -> bool:
    """Check whether a future waits on a loop that is not running."""
    return not future.done() and not future.get_loop().is_running()


async def _on_the_loop(callback: Callable[[Any], Any], argument: Any) -> Any:
    return callback(argument)


class ThreadDispatcher(Dispatcher):
    """Call sync callbacks in a thread pool, and async ones on the loop."""

    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self._pool = pool

    def call(self, callback: Callable[[Any], Any], argument: Any) -> Any:
        def guarded() -> Any:
            try:
                return callback(argument)
            except StopIteration as error:  # a future cannot carry it, and would never resolve
                raise RuntimeError("the callback raised StopIteration") from error

        if is_async(callback):
            return callback(argument)
        context = contextvars.copy_context()
        return asyncio.get_running_loop().run_in_executor(self._pool, context.run, guarded)
