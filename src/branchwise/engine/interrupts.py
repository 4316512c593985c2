"""Ctrl-C for a search that runs in the user's own process.

Python raises it between any two instructions. Inside asyncio that can lose a task's wake-up, so
that the task never ends. Inside our own coroutines it can part a record from its effect, while
other steps go on writing. There it waits for the loop's next turn; in a callback, which may block
for long, it is raised at once.
"""

import asyncio
import contextlib
import inspect
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def ctrl_c_where_safe() -> Iterator[None]:
    """Around a running loop. A handler of the user's own is left as it is."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    try:
        signal.signal(signal.SIGINT, _interrupt)
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is _interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _interrupt(number: int, frame: FrameType | None) -> None:
    loop = asyncio._get_running_loop()  # None while a plain callback runs inline
    if loop is None or _is_in_a_callback(frame):
        raise KeyboardInterrupt
    signal.signal(number, signal.default_int_handler)  # a second one does not wait
    loop.call_soon_threadsafe(signal.default_int_handler, number, None)


def _is_in_a_callback(frame: FrameType | None) -> bool:
    """Whether the innermost coroutine is the user's, and is not calling into asyncio."""
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package == "asyncio":
            return False
        if frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            return package not in ("branchwise", "contextlib")
        frame = frame.f_back
    return False
