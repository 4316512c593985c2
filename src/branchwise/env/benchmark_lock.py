"""Keep agents from running during a measurement, since their load would distort its timing."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from branchwise.engine.budget import Ledger
from branchwise.engine.errors import Exhausted, Outage

# Long enough for a run to end. After that, a Python program that drives the run may try again.
_OUTAGE_SECONDS = 10


class BenchmarkLock:
    """Let many agents work at once, but none while an exclusive block waits or runs."""

    def __init__(self) -> None:
        self._working: set[asyncio.Timeout] = set()
        self._waiting: list[float] = []  # the seconds that each exclusive block needs
        self._outage, self._outage_ends = "", 0.0

    def outage(self, cause: str) -> Outage:
        """Return the error that ends the run, and raise it in agents that are about to start."""
        self._outage, self._outage_ends = cause, time.monotonic() + _OUTAGE_SECONDS
        return Outage(cause)

    @contextlib.asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Run an agent in the block. Raise `Exhausted` if `exclusive` has to stop it."""
        while self._waiting:
            await asyncio.sleep(0.02)
        if time.monotonic() < self._outage_ends:
            raise Outage(self._outage)
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._working.add(deadline)
                yield
        except TimeoutError:
            if deadline.expired():
                raise Exhausted("seconds") from None
            raise
        finally:
            self._working.discard(deadline)

    @contextlib.asynccontextmanager
    async def exclusive(self, ledger: Ledger, seconds: float = 0.0) -> AsyncIterator[None]:
        """Wait for the working agents, and let no other start until the block ends.

        The agents are stopped if the time budget would otherwise leave less than `seconds`.
        """
        self._waiting.append(seconds)
        try:
            while self._working:
                if ledger.seconds_left() < sum(self._waiting):
                    self._stop_all()
                await asyncio.sleep(0.02)
            yield
        finally:
            self._waiting.remove(seconds)

    def _stop_all(self) -> None:
        for deadline in self._working:
            if deadline.when() is None:
                deadline.reschedule(asyncio.get_running_loop().time())
