"""The embedded model, seen from a run: a llama.cpp server in a process that ends with ours."""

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
from branchwise.models.embedded.slots import SHELVES, SLOTS, Slots
from branchwise.models.protocols.wire import Address
from branchwise.models.request import Request
from branchwise.process.pool import own_python


class Server:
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
        """The server stops when the last stack that holds it closes."""
        if stack not in self._holders:
            self._holders.add(stack)
            stack.callback(self._let_go, stack)

    def _let_go(self, stack: contextlib.ExitStack) -> None:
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
        """Its address, after starting it, or starting it again, if need be."""
        async with self._starting:
            if self._process is None or self._process.poll() is not None:
                self._stop()
                try:
                    # The shelves have no names, so that not even a kill leaves them behind.
                    with contextlib.ExitStack() as stack:
                        files = (tempfile.TemporaryFile() for _ in range(SHELVES))  # noqa: SIM115
                        shelves = [stack.enter_context(file).fileno() for file in files]
                        self._address = await self._launch(shelves)
                    self._slots = Slots(self._address, shelves)
                except BaseException:
                    self._stop()
                    raise
            return self._address

    async def _launch(self, shelves: list[int]) -> Address:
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
            # Threads that spin for long lose most of their speed beside any busy process.
            env={"GOMP_SPINCOUNT": "3000"} | dict(os.environ),
            start_new_session=True,
            pass_fds=shelves,
            bufsize=0,
        )
        assert process.stdin and process.stdout
        orders = {"weights": self.weights, "key": key, "slots": SLOTS, "context": self._context}
        process.stdin.write(json.dumps(orders).encode() + b"\n")
        with process.stdout:
            said = json.loads(await asyncio.to_thread(process.stdout.readline) or "{}")
        if "url" in said:
            return Address(f"{said['url']}/v1", key)
        if "refused" in said:
            raise InputError(said["refused"])
        raise Outage(said.get("failed", f"The embedded model {self.weights} died as it started."))

    @contextlib.asynccontextmanager
    async def slot_for(self, request: Request) -> AsyncIterator[Address]:
        address = await self.start()
        async with self.generating(), self._slots.lease(request) as slot:
            yield replace(address, slot=slot)

    @contextlib.asynccontextmanager
    async def generating(self) -> AsyncIterator[None]:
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
        """No generation runs during the block. It may be entered from any event loop."""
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
    """A forked child can neither watch nor stop its parent's."""
    return Server(weights, context)
