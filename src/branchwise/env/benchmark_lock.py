"""Agents work side by side, but not while something is timed."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from branchwise.engine.budget import Ledger
from branchwise.engine.errors import Exhausted, Outage

_OUTAGE_LASTS = 10  # seconds, in which a run ends. A program that drives one may then try again.


class BenchmarkLock:
    def __init__(self) -> None:
        self._working: set[asyncio.Timeout] = set()
        self._waiting: list[float] = []  # for each who wants quiet, the seconds of it
        self._outage, self._outage_ends = "", 0.0

    def outage(self, cause: str) -> Outage:
        """Give the error that ends the run, also to agents that would start just before it does."""
        self._outage, self._outage_ends = cause, time.monotonic() + _OUTAGE_LASTS
        return Outage(cause)

    @contextlib.asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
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
        """Wait for the agents at work, and let no other start until the block ends.

        They are stopped if the budget of time would otherwise leave the block under `seconds`.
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
