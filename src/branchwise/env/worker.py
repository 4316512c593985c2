"""Hold the workspaces that live on one worker of a cluster, for one connected coordinator.

A coordinator sends each call of a `Session` as a `Request`. All calls are carried out on one event
loop, so the worker's threads share workspaces and caches just as the tasks of one machine do.
"""

import asyncio
import os
import sys
import tempfile
import weakref
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from branchwise.engine.tasks import cancel
from branchwise.env.base import Environment
from branchwise.env.setup_cache import SetupCache
from branchwise.env.shell import Shell
from branchwise.env.workspace import Workspace, WorkspaceTask
from branchwise.models import loop
from branchwise.repo.disk import remove
from branchwise.repo.git.packs import Objects, Part, Wanted
from branchwise.repo.git.returning import WorkerCommit
from branchwise.repo.git.worker import Store, WorkerRepository

SessionCall = Callable[["Session"], Awaitable[Any]]


class WorkerLost(Exception):
    """Report that a worker has gone, or has restarted and forgotten what it was sent."""


class Job(NamedTuple):
    """A task, with what its worker still lacks for it."""

    task: WorkspaceTask[Any]
    run: str
    workspace: str
    head: str
    fresh: bool
    is_reusable: bool
    shell: Shell | None  # with the first jobs of a run
    commits: Sequence[tuple[Part, Objects]]


class Done(NamedTuple):
    result: Any
    commits: Sequence[WorkerCommit]  # that the task has made


class _Environment(Environment):
    """The environment of one run on this worker."""

    def __init__(self, repository: WorkerRepository, shell: Shell, private: Path) -> None:
        super().__init__(repository.worktrees, shell)
        self.repository, self.private = repository, private
        self.workspaces: dict[str, Workspace] = {}
        self.running: dict[str, asyncio.Task[Any]] = {}  # by workspace
        self.made: dict[Workspace, list[WorkerCommit]] = {}  # by the task that is running

    async def on_commit(self, workspace: Workspace, commit: str, message: str) -> None:
        root, parent = (await workspace.open()).path, workspace.head
        made = await WorkerCommit.of(workspace.repository, root, parent, commit, message)
        self.made[workspace].append(made)

    async def carry_out(self, job: Job) -> Done:
        if (workspace := self.workspaces.get(job.workspace)) is None:
            workspace = self.workspaces[job.workspace] = self.open(job.head, fresh=job.fresh)
            workspace.is_reusable = job.is_reusable
        await self.stop(job.workspace)
        await workspace.follow(job.head)
        self.made[workspace] = []
        self.running[job.workspace] = task = asyncio.ensure_future(job.task(workspace))
        try:
            return Done(await task, self.made[workspace])
        finally:
            del self.running[job.workspace], self.made[workspace]

    async def stop(self, name: str) -> None:
        """End a task that the coordinator has stopped waiting for."""
        if task := self.running.get(name):
            await cancel([task])


class Session:
    def __init__(self, parent: str | None) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="branchwise-", dir=parent)).resolve()
        self._remove = weakref.finalize(self, remove, self._folder)
        self._store = Store(self._folder / "store")
        self._starts: dict[str, Sequence[Part]] = {}  # by commit
        self._setups: dict[str, SetupCache] = {}
        self._runs: dict[str, _Environment] = {}
        self._changing = asyncio.Lock()  # the store, or a run's repository

    async def lacking(self, parts: Sequence[Part]) -> Wanted:
        """Learn of a starting commit, and say what has to be sent of it."""
        async with self._changing:
            self._starts[parts[0].commit] = parts
            return await self._store.lacking(parts)

    async def receive(self, base: str, objects: Objects) -> None:
        async with self._changing:
            await self._store.add(self._starts[base], objects)

    async def carry_out(self, job: Job) -> Done:
        async with self._changing:
            if job.shell and job.run not in self._runs:
                self._runs[job.run] = await self._new_run(job.run, job.shell)
            run = self._runs[job.run]
            for commit in job.commits:
                await run.repository.receive(*commit)
        return await run.carry_out(job)

    async def _new_run(self, name: str, shell: Shell) -> _Environment:
        shell = replace(shell, is_sealed=False)  # Every run's repository here is.
        if not os.path.isdir(shell.checkout):
            # A sandbox mounts each worktree here, so what the setup has made works in any of them.
            (checkout := self._folder / "checkout").mkdir(exist_ok=True)
            shell = replace(shell, checkout=str(checkout))
        repository = WorkerRepository(self._folder / name, self._store, self._starts[shell.base])
        await repository.create()
        run = _Environment(repository, shell, self._folder)
        if "setup" in shell.commands:
            cache = SetupCache(self._folder / f"setup-{len(self._setups)}", shell)
            run.setup_cache = self._setups.setdefault(_what_setup_sees(shell), cache)
        return run

    async def close_workspace(self, run: str, name: str, keeps_build: bool) -> None:
        if (environment := self._runs.get(run)) and name in environment.workspaces:
            workspace = environment.workspaces.pop(name)
            is_interrupted = name in environment.running
            await environment.stop(name)
            await (workspace.release() if keeps_build and not is_interrupted else workspace.close())

    async def cool(self, run: str) -> None:
        if environment := self._runs.get(run):
            environment.cool()

    async def close_run(self, run: str) -> None:
        if environment := self._runs.pop(run, None):
            await cancel(environment.running.values())
            await asyncio.to_thread(remove, environment.repository.folder)

    async def close(self) -> None:
        async with self._changing:
            for run in list(self._runs):
                await self.close_run(run)
            await asyncio.to_thread(self._remove)


def _what_setup_sees(shell: Shell) -> str:
    confinement = shell.sandbox, shell.confine, shell.permissions, shell.trusts_base
    files = shell.base, shell.checkout, shell.folder, shell.shares
    benchmark = shell.benchmark and shell.benchmark.folder
    return repr([shell.commands["setup"], confinement, files, benchmark])


_sessions: dict[str, Session] = {}


@dataclass(frozen=True)
class Request:
    """Calls of one session's methods. Its result is that of the last."""

    session: str
    is_first: bool
    calls: Sequence[SessionCall] = field(repr=False)

    async def __call__(self) -> Any:
        return await loop.call(self._carry_out(_local_directory()))

    async def _carry_out(self, folder: str | None) -> Any:
        if self.session not in _sessions:
            if not self.is_first:
                raise WorkerLost
            _sessions[self.session] = Session(folder)
        session = _sessions[self.session]
        return [await call(session) for call in self.calls][-1]

    def failed(self, cause: str) -> None:
        raise WorkerLost


async def end(session: str) -> None:
    """Stop a session's commands, and delete its files. Any event loop may call this."""
    if found := _sessions.pop(session, None):
        await loop.call(found.close())


def _local_directory() -> str | None:
    """Return the folder of this thread's Dask worker. Dask deletes that of one which was killed."""
    try:
        return str(sys.modules["distributed"].get_worker().local_directory)
    except (KeyError, ValueError):
        return None
