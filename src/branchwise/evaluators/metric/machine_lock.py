"""One measurement at a time on a machine, and none while the embedded model generates."""

import asyncio
import contextlib
import fcntl
import logging
import os
import socket
from collections.abc import AsyncIterator, Sequence

import platformdirs

from branchwise.engine.journal.file import try_lock
from branchwise.engine.values import digest
from branchwise.env.shell import NESTED
from branchwise.models.clients import ModelSet
from branchwise.models.embedded.server import Server

log = logging.getLogger("branchwise")


class MachineLock:
    def __init__(self, servers: Sequence[Server] = ()) -> None:
        self._servers, self._turn, self._has_waited = servers, asyncio.Lock(), False

    @classmethod
    def beside(cls, models: ModelSet) -> "MachineLock":
        return cls(list({client.server for client in models.made.values() if client.server}))

    @contextlib.asynccontextmanager
    async def __call__(self) -> AsyncIterator[None]:
        async with self._turn, contextlib.AsyncExitStack() as stack:
            if NESTED not in os.environ:  # or else the run that started this one has the turn
                # Whoever waits holds the door, so a run cannot take turn after turn.
                async with self._locked("door"):
                    await stack.enter_async_context(self._locked("turn"))
            for server in self._servers:
                await stack.enter_async_context(server.exclusive())
            yield

    @contextlib.asynccontextmanager
    async def _locked(self, name: str) -> AsyncIterator[None]:
        """Among all of this user's runs on this machine, whose home may be shared with others."""
        folder = platformdirs.user_cache_path("branchwise", ensure_exists=True)
        with (folder / f"{digest(socket.gethostname())}.{name}").open("a") as file:
            while not try_lock(file.fileno()):
                if not self._has_waited:
                    log.info("Another run is measuring on this machine, so we take turns.")
                self._has_waited = True
                await asyncio.sleep(0.02)
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # a forked child may have the file open too
