"""Start and stop the embedded model's server, a llama.cpp process that ends with this one."""

import asyncio
import contextlib
import functools
import importlib.util
import json
import os
import secrets
import subprocess
import tempfile
import threading
from collections.abc import AsyncIterator
from dataclasses import replace

from branchwise.engine.errors import InputError, Outage
from branchwise.models.embedded.slots import SLOTS, STATE_FILES, Slots
from branchwise.models.protocols.wire import Address
from branchwise.models.request import Request
from branchwise.process.pool import own_python


class Server:
    """Manage one server process, and keep its work apart from measurements."""

    def __init__(self, weights: str, context: int | None = None) -> None:
        self.weights, self._context = weights, context
        self._process: subprocess.Popen[bytes] | None = None
        self._address = Address()
        self._slots = Slots(self._address, ())
        self._holders: set[contextlib.ExitStack] = set()
        self._starting = asyncio.Lock()
        self._lock = threading.Lock()
        self._generating = self._exclusive = 0

    def hold(self, stack: contextlib.ExitStack) -> None:
        """Keep the server alive until this stack, and every other that holds it, has closed."""
        if stack not in self._holders:
            self._holders.add(stack)
            stack.callback(self._release, stack)

    def _release(self, stack: contextlib.ExitStack) -> None:
        self._holders.discard(stack)
        if not self._holders:
            self._stop()

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.wait()
            if process.stdin:
                process.stdin.close()

    async def start(self) -> Address:
        """Start or restart the server if necessary, and return its address."""
        async with self._starting:
            if self._process is None or self._process.poll() is not None:
                self._stop()
                try:
                    # The files have no names, so that not even a kill leaves them behind.
                    with contextlib.ExitStack() as stack:
                        files = (tempfile.TemporaryFile() for _ in range(STATE_FILES))  # noqa: SIM115
                        state_files = [stack.enter_context(file).fileno() for file in files]
                        self._address = await self._launch(state_files)
                    self._slots = Slots(self._address, state_files)
                except BaseException:
                    self._stop()
                    raise
            return self._address

    async def _launch(self, state_files: list[int]) -> Address:
        if importlib.util.find_spec("xllamacpp") is None:
            raise InputError(
                "The embedded model needs the extra `local`: install branchwise again with it, as "
                'in pip install ".[local]". Or name another model with --model.'
            )
        key = secrets.token_hex(16)  # loopback is open to the machine's other users
        process = self._process = subprocess.Popen(
            own_python("branchwise.models.embedded.serve", "main"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Long spin-waits make the threads much slower when another process is busy.
            env={"GOMP_SPINCOUNT": "3000"} | dict(os.environ),
            start_new_session=True,
            pass_fds=state_files,
            bufsize=0,
        )
        assert process.stdin and process.stdout
        options = {"weights": self.weights, "key": key, "slots": SLOTS, "context": self._context}
        process.stdin.write(json.dumps(options).encode() + b"\n")
        with process.stdout:
            status = json.loads(await asyncio.to_thread(process.stdout.readline) or "{}")
        if "url" in status:
            return Address(f"{status['url']}/v1", key)
        if "refused" in status:
            raise InputError(status["refused"])
        raise Outage(status.get("failed", f"The embedded model {self.weights} died as it started."))

    @contextlib.asynccontextmanager
    async def slot_for(self, request: Request) -> AsyncIterator[Address]:
        address = await self.start()
        async with self.generating(), self._slots.lease(request) as slot:
            yield replace(address, slot=slot)

    @contextlib.asynccontextmanager
    async def generating(self) -> AsyncIterator[None]:
        """Mark the block as generating text, after waiting for any `exclusive` block."""
        while True:
            with self._lock:
                if not self._exclusive:
                    self._generating += 1
                    break
            await asyncio.sleep(0.05)
        try:
            yield
        finally:
            with self._lock:
                self._generating -= 1

    @contextlib.asynccontextmanager
    async def exclusive(self) -> AsyncIterator[None]:
        """Keep all generation out of the block. It may be entered from any event loop."""
        with self._lock:
            self._exclusive += 1
        try:
            while self._generating:
                await asyncio.sleep(0.05)
            yield
        finally:
            with self._lock:
                self._exclusive -= 1


@functools.cache
def server_of(weights: str, context: int | None, pid: int) -> Server:
    """Return the shared server. `pid` gives a forked child a server of its own to manage."""
    return Server(weights, context)
