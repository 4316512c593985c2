"""Choose a worker for each workspace, and remember what each worker has been sent.

One pool serves all the runs that share a connection to a cluster, as those of a queue do.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import Any, Protocol

from branchwise.engine.tasks import Measurement
from branchwise.env import worker
from branchwise.env.worker import Request, Session, SessionCall, WorkerLost
from branchwise.process.command import MIB
from branchwise.repo.git.packs import Objects, Packer, Part, Wanted
from branchwise.repo.git.repository import Repository

_MAX_LARGE_TRANSFERS = 4  # at once, since each is held in the scheduler's memory


class Workers(Protocol):
    """What a pool needs of a cluster."""

    @property
    def max_losses(self) -> int:
        """How many workers a task may lose before it has failed."""

    async def workers(self) -> Mapping[str, int]:
        """Map each worker's address to its threads. Wait for one, or raise `Outage`."""

    async def run_on(self, address: str | None, measurement: Measurement) -> Any:
        """Run a measurement. Raise `ConnectionResetError` if the chosen worker is lost."""

    def at_end(self, address: str, clean_up: Callable[[], Awaitable[None]]) -> None:
        """Have a worker call this when we disconnect, or die."""


@dataclass(eq=False)
class Worker:
    """One worker, as the coordinator knows it."""

    address: str
    threads: int
    session: str = field(default_factory=lambda: token_hex(8))
    is_in_use: bool = False
    has_answered: bool = False
    is_lost: bool = False
    workspaces: int = 0  # that live there
    requests: int = 0  # that it has yet to answer
    starts: set[str] = field(default_factory=set)  # the starting commits that it has
    notices: list[SessionCall] = field(default_factory=list)  # which go with its next request
    receiving: asyncio.Lock = field(default_factory=asyncio.Lock)


class WorkerPool:
    """The `Place` of a cluster."""

    def __init__(self, cluster: Workers) -> None:
        self._cluster, self.max_losses = cluster, cluster.max_losses
        self._workers: dict[str, Worker] = {}
        self._packers: dict[tuple[Path, str], Packer] = {}
        self._contents: dict[str, bytes] = {}
        self._latest: tuple[Wanted, Objects] | None = None  # which other workers will want too
        self._packing, self._large = asyncio.Lock(), asyncio.Semaphore(_MAX_LARGE_TRANSFERS)

    def __call__(self, measurement: Measurement) -> Awaitable[Any]:
        """Run a measurement that needs no workspace, on any worker."""
        return self._cluster.run_on(None, measurement)

    async def threads(self) -> int:
        return sum((await self._cluster.workers()).values())

    def packer(self, repository: Repository, base: str) -> Packer:
        new = Packer(repository, base, self._contents)
        return self._packers.setdefault((repository.top, base), new)

    async def refresh(self) -> None:
        """Take in the workers that have joined, and forget those that have left."""
        present = await self._cluster.workers()
        for address in self._workers.keys() - present.keys():
            self._workers.pop(address).is_lost = True
        for address in present.keys() - self._workers.keys():
            self._workers[address] = Worker(address, present[address])

    def choose(self, base: str, beside: Worker | None) -> Worker:
        """Choose the worker of a new workspace. Call `refresh` first.

        An attempt waits for its own checks, so they go `beside` it if a thread is free there.
        """
        if beside and not beside.is_lost and beside.requests < beside.threads:
            return beside

        def load(each: Worker) -> tuple[float, float, bool]:
            shares = each.workspaces / each.threads, each.requests / each.threads
            return *shares, base not in each.starts

        return min(self._workers.values(), key=load)

    async def ask(self, chosen: Worker, call: SessionCall) -> Any:
        """Make a call on a worker, after its notices. Raise `WorkerLost` if it has gone."""
        if chosen.is_lost:
            raise WorkerLost
        if not chosen.is_in_use:
            chosen.is_in_use = True
            self._cluster.at_end(chosen.address, partial(worker.end, chosen.session))
        notices = list(chosen.notices)
        request = Request(chosen.session, not chosen.has_answered, [*notices, call])
        chosen.requests += 1
        try:
            result = await self._cluster.run_on(chosen.address, request)
        except (WorkerLost, ConnectionResetError):
            if not chosen.is_lost:
                self._workers.pop(chosen.address).is_lost = True
            raise WorkerLost from None
        finally:
            chosen.requests -= 1
        chosen.has_answered = True
        chosen.notices = [notice for notice in chosen.notices if notice not in notices]
        return result

    async def send_start(self, chosen: Worker, packer: Packer, parts: Sequence[Part]) -> None:
        """Send a worker what it lacks of a starting commit."""
        async with chosen.receiving:
            if (base := parts[0].commit) in chosen.starts:
                return
            wanted = await self.ask(chosen, partial(Session.lacking, parts=parts))
            if any(wanted.names) or wanted.digests:
                objects = await self._packed(packer, wanted)
                async with self._large if objects.size > MIB else contextlib.nullcontext():
                    await self.ask(chosen, partial(Session.receive, base=base, objects=objects))
            chosen.starts.add(base)

    async def _packed(self, packer: Packer, wanted: Wanted) -> Objects:
        async with self._packing:
            if self._latest is None or self._latest[0] != wanted:
                self._latest = wanted, await packer.objects(wanted)
            return self._latest[1]
