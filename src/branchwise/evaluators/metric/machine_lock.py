"""Allow one measurement at a time on a machine, and none while the embedded model generates."""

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
    """Serialize measurements across tasks and processes. Use it as `async with lock():`."""

    def __init__(self, servers: Sequence[Server] = ()) -> None:
        self._servers, self._task_lock, self._has_waited = servers, asyncio.Lock(), False
        self._shared = contextlib.AsyncExitStack()  # holds the lock for those who share it
        self._sharing, self._joining = 0, asyncio.Lock()

    @classmethod
    def beside(cls, models: ModelSet) -> "MachineLock":
        """Return a lock that also pauses the embedded servers of these models."""
        return cls(list({client.server for client in models.made.values() if client.server}))

    @contextlib.asynccontextmanager
    async def __call__(self) -> AsyncIterator[None]:
        # While this waits, nobody joins those who share the lock, so that they let go of it.
        async with self._joining, self._held():
            yield

    @contextlib.asynccontextmanager
    async def shared(self) -> AsyncIterator[None]:
        """Hold the lock together with this run's other measurements that are no timings."""
        async with self._joining:
            if not self._sharing:
                stack = contextlib.AsyncExitStack()
                await stack.enter_async_context(self._held())
                self._shared = stack
            self._sharing += 1
        try:
            yield
        finally:
            self._sharing -= 1
            if not self._sharing:
                await self._shared.aclose()

    @contextlib.asynccontextmanager
    async def _held(self) -> AsyncIterator[None]:
        async with self._task_lock, contextlib.AsyncExitStack() as stack:
            if NESTED not in os.environ:  # a nested run's parent already holds the lock
                # The next run in line holds "door", so that one run cannot keep retaking "turn".
                async with self._file_lock("door"):
                    await stack.enter_async_context(self._file_lock("turn"))
            for server in self._servers:
                await stack.enter_async_context(server.exclusive())
            yield

    @contextlib.asynccontextmanager
    async def _file_lock(self, name: str) -> AsyncIterator[None]:
        """Lock a file among this user's runs. Its name has the host, since homes can be shared."""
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
