"""Agents work side by side, but not while something is timed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from branchwise.engine.budget import Ledger
from branchwise.engine.errors import Exhausted


class Lull:
    def __init__(self) -> None:
        self._working: set[asyncio.Timeout] = set()
        self._waiting: list[float] = []  # for each who wants quiet, the seconds of it

    @contextlib.asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        while self._waiting:
            await asyncio.sleep(0.02)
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
    async def hushed(self, ledger: Ledger, seconds: float = 0.0) -> AsyncIterator[None]:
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
