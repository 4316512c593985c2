"""Keep agents from running during a measurement, since their load would distort its timing.

The lock covers only this run's agents on this machine, and not other runs or a cluster's workers.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from branchwise.engine.budget import Ledger
from branchwise.engine.errors import Exhausted, Outage

# Long enough for a run to end. After that, a Python program that drives the run may try again.
_OUTAGE_SECONDS = 10
_POLL_SECONDS = 0.02


class Worker:
    """An agent that holds the lock."""

    def __init__(self, lock: "BenchmarkLock") -> None:
        self._lock, self.deadline, self.is_paused = lock, asyncio.timeout(None), False

    @property
    def should_end(self) -> bool:
        """True if the run waits for its agents in order to end."""
        return self._lock.is_draining

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Let timings be taken in the block. The agent goes on when none waits any more."""
        self.is_paused = True
        try:
            yield
            while self._lock.is_wanted:
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self.is_paused = False


class BenchmarkLock:
    """Let many agents work at once, but none while an exclusive block waits or runs."""

    def __init__(self) -> None:
        self._workers: set[Worker] = set()
        self._waiting: list[float] = []  # the seconds that each exclusive block needs
        self._drains = 0
        self._outage, self._outage_ends = "", 0.0

    @property
    def is_wanted(self) -> bool:
        return bool(self._waiting)

    @property
    def is_draining(self) -> bool:
        return bool(self._drains)

    def outage(self, cause: str) -> Outage:
        """Return the error that ends the run, and raise it in agents that are about to start."""
        self._outage, self._outage_ends = cause, time.monotonic() + _OUTAGE_SECONDS
        return Outage(cause)

    @contextlib.asynccontextmanager
    async def working(self) -> AsyncIterator[Worker]:
        """Run an agent in the block. Raise `Exhausted` if it has to be stopped for lack of time."""
        while self.is_wanted or self.is_draining:
            await asyncio.sleep(_POLL_SECONDS)
        if time.monotonic() < self._outage_ends:
            raise Outage(self._outage)
        worker = Worker(self)
        try:
            async with worker.deadline:
                self._workers.add(worker)
                yield worker
        except TimeoutError:
            if worker.deadline.expired():
                raise Exhausted("seconds") from None
            raise
        finally:
            self._workers.discard(worker)

    @contextlib.asynccontextmanager
    async def exclusive(self, ledger: Ledger, seconds: float = 0.0) -> AsyncIterator[None]:
        """Wait until every agent has paused or ended, and let none work until the block ends.

        The agents are stopped if the time budget would otherwise leave less than `seconds`.
        """
        self._waiting.append(seconds)
        try:
            while working := [worker for worker in self._workers if not worker.is_paused]:
                await self._wait_for(working, ledger)
            yield
        finally:
            self._waiting.remove(seconds)

    async def drain(self, ledger: Ledger) -> None:
        """Wait until every agent has ended, paused ones too, and let no other start meanwhile."""
        self._drains += 1
        try:
            while self._workers:
                await self._wait_for(list(self._workers), ledger)
        finally:
            self._drains -= 1

    async def _wait_for(self, workers: list[Worker], ledger: Ledger) -> None:
        """Wait for a moment, and stop these agents if the time is short."""
        for worker in workers if ledger.seconds_left() < sum(self._waiting) else ():
            if worker.deadline.when() is None:
                worker.deadline.reschedule(asyncio.get_running_loop().time())
        await asyncio.sleep(_POLL_SECONDS)
