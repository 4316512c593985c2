"""Give each measurement its turn: alone for a timing, and otherwise one for each worker or GPU.

A metric that does not score the same on one GPU, or a machine that has only one, takes turns too,
so that no measurement fails for lack of memory. A holdout always runs alone.
"""

import asyncio
import contextlib
import os
import re
import shutil
from collections.abc import AsyncIterator

from branchwise.engine.errors import Outage
from branchwise.env.shell import Shell
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.process import pool
from branchwise.process.command import Command, Limits

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_ASK_SECONDS = 30


class Turns:
    """Let measurements run. They take turns until `allow` says that they need not."""

    def __init__(self, lock: MachineLock | None, shell: Shell, workers: int) -> None:
        """There is no `lock` on a cluster, whose workers bring their own places."""
        self._lock, self._shell, self._workers = lock, shell, workers
        self._is_shared = self._fits_one_gpu = False
        self._gpus: list[str] | None = None
        self._free: asyncio.Queue[dict[str, str]] | None = None
        self._looking = asyncio.Lock()

    def allow(self, *, side_by_side: bool, fits_one_gpu: bool) -> None:
        self._is_shared, self._fits_one_gpu, self._free = side_by_side, fits_one_gpu, None

    async def could_split_gpus(self) -> bool:
        return bool(self._lock) and self._workers > 1 and len(await self._visible_gpus()) > 1

    async def width(self) -> int:
        """Return how many measurements can run at once."""
        return max(1, len(await self._places()))

    @contextlib.asynccontextmanager
    async def __call__(self, name: str) -> AsyncIterator[dict[str, str]]:
        """Wait until the command of this name may run, and yield the variables that it gets."""
        if self._lock is None:
            yield {}
        elif name not in ("check", "metric") or not (places := await self._places()):
            async with self._lock():
                yield {}
        else:
            if self._free is None:
                self._free = asyncio.Queue()
                for place in places:
                    self._free.put_nowait(place)
            free = self._free
            place = await free.get()
            try:
                async with self._lock.shared():
                    yield place
            finally:
                free.put_nowait(place)

    async def _places(self) -> list[dict[str, str]]:
        """List the variables of each measurement that may run at once. None: they take turns."""
        if not (self._lock and self._is_shared and self._workers > 1):
            return []
        if not (gpus := await self._visible_gpus()):
            return [{}] * self._workers
        # Two on one GPU could each fail for lack of the memory that the other holds.
        return [{_VISIBLE: gpu} for gpu in gpus[: self._workers]] if self._fits_one_gpu else []

    async def _visible_gpus(self) -> list[str]:
        async with self._looking:
            if self._gpus is None:
                given = {**os.environ, **self._shell.permissions.given_variables()}.get(_VISIBLE)
                self._gpus = await _installed_gpus() if given is None else _listed(given)
        return self._gpus


def _listed(given: str) -> list[str]:
    """Read the user's list as CUDA does, up to the first entry that names no device."""
    gpus = []
    for name in map(str.strip, given.split(",")):
        if not re.fullmatch(r"\d+|(GPU|MIG)-\S+", name):
            break
        gpus.append(name)
    return list(dict.fromkeys(gpus))


async def _installed_gpus() -> list[str]:
    if not (program := shutil.which("nvidia-smi")):
        return []
    asked = [program, "--query-gpu=index", "--format=csv,noheader"]
    try:
        outcome = await pool.run(Command(asked, dict(os.environ), "/", limits=Limits(_ASK_SECONDS)))
    except Outage:
        return []
    return re.findall(r"(?m)^(?:GPU )?(\d+)", outcome.stdout_text) if outcome.ok else []
