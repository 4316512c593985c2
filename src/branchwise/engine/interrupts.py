"""Deliver Ctrl-C safely to a search that runs in the user's own process.

Python raises `KeyboardInterrupt` between any two instructions. Inside asyncio, that can lose a
task's wake-up, so that the task never ends. Inside our own coroutines, it can fall between a
journal record and its effect while other steps keep writing. In those places the interrupt is
deferred to the event loop's next iteration. In a user's callback, which may block for a long time,
it is raised at once.
"""

import asyncio
import contextlib
import inspect
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_COROUTINE = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class _Handler:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._is_deferred = loop, False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        running = asyncio._get_running_loop()  # a plain callback sees none, unless it starts one
        if self._is_deferred or _is_in_a_callback(frame, is_inline=running is None):
            raise KeyboardInterrupt
        self._is_deferred = True  # a second press does not wait
        (running or self._loop).call_soon_threadsafe(signal.default_int_handler, number, None)


def _is_in_a_callback(frame: FrameType | None, is_inline: bool) -> bool:
    """Check whether the user's code is running, and is not calling into asyncio."""
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package == "asyncio":
            return False
        is_ours = package in ("branchwise", "contextlib")
        if frame.f_code.co_flags & _COROUTINE or (is_inline and not is_ours):
            return not is_ours
        frame = frame.f_back
    return False


@contextlib.contextmanager
def ctrl_c_where_safe(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Install the SIGINT handler while `loop` runs, unless the user has set one."""
    before, handler = signal.getsignal(signal.SIGINT), _Handler(loop)
    is_replaceable = before is signal.default_int_handler or isinstance(before, _Handler)
    try:
        if is_replaceable and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is handler:
            signal.signal(signal.SIGINT, before)
