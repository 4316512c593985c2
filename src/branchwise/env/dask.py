"""Keep a project's workspaces on the workers of a Dask cluster, which share no disk with us.

A workspace gets its worker with its first task, and stays there until it is closed. It holds a
thread only while a task runs. If the worker is lost, the task is repeated on another, in a new
worktree of the workspace's commit.
"""

import asyncio
import logging
from collections import defaultdict
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from secrets import token_hex
from typing import TypeVar, cast

from branchwise.edits import Rejected
from branchwise.env.base import Environment
from branchwise.env.leaks import Leaks
from branchwise.env.shell import Shell
from branchwise.env.worker import Done, Job, Session, WorkerLost
from branchwise.env.worker_pool import Worker, WorkerPool
from branchwise.env.workspace import Workspace, WorkspaceTask
from branchwise.repo.git.packs import Objects, Part
from branchwise.repo.git.returning import Importer, WorkerCommit
from branchwise.repo.git.worktrees import Worktrees

log = logging.getLogger("branchwise")
T = TypeVar("T")


@dataclass
class _Placement:
    """Where one workspace lives."""

    worker: Worker
    name: str = field(default_factory=lambda: token_hex(8))
    is_open: bool = True


# Those of the present attempt's workspaces, the outermost first.
_own: ContextVar[tuple[_Placement, ...]] = ContextVar("own workspaces", default=())


class DaskEnvironment(Environment):
    """Carry out tasks on workers. Each confines commands with the sandbox that it has.

    An outside agent's worktree is still made here, since the agent needs the user's keys.
    """

    is_local = False

    def __init__(self, worktrees: Worktrees, shell: Shell, pool: WorkerPool) -> None:
        super().__init__(worktrees, shell)
        self._pool, self._run = pool, token_hex(8)
        self._kept = [share.path for share in shell.shares]
        self._packer = pool.packer(worktrees.repository, shell.base)
        self._importer = Importer(worktrees, self._kept)
        self._placements: dict[Workspace, _Placement] = {}
        # The commits that each worker has for this run. Without the starting one, it has no run.
        self._has: defaultdict[Worker, set[str]] = defaultdict(set)
        self._packed: dict[str, tuple[Part, Objects]] = {}
        self._packing = asyncio.Lock()
        self._made: dict[str, tuple[WorkerCommit, Workspace, Worker]] = {}  # and not yet imported

    async def run(self, task: WorkspaceTask[T], workspace: Workspace) -> T:
        for _ in range(self._pool.max_losses):
            placement = await self._placement(workspace)
            try:
                return cast(T, await self._run_at(placement, task, workspace))
            except WorkerLost:
                log.info("The worker %s was lost. Its work moves on.", placement.worker.address)
        return task.failed(f"It killed {self._pool.max_losses} workers in a row.")

    async def _placement(self, workspace: Workspace) -> _Placement:
        await self._pool.refresh()
        if (placement := self._placements.get(workspace)) and not placement.worker.is_lost:
            return placement
        self.on_close(workspace, keeps_build=False)
        own = [each for each in _own.get() if each.is_open]
        worker = self._pool.choose(self.shell.base, own[0].worker if own else None)
        worker.workspaces += 1
        placement = self._placements[workspace] = _Placement(worker)
        _own.set((*own, placement))
        return placement

    async def _run_at(
        self, placement: _Placement, task: WorkspaceTask[T], workspace: Workspace
    ) -> object:
        worker, base = placement.worker, self.shell.base
        has = self._has[worker]
        if base not in worker.starts:
            await self._pool.send_start(worker, self._packer, await self._parts())
        # A task that needs other commits than its workspace's names them.
        lacking = {*getattr(task, "commits", ()), workspace.head} - has - {base}
        job = Job(
            task, self._run, placement.name, workspace.head, workspace.fresh, workspace.is_reusable,
            None if base in has else self.shell, [await self._pack(each) for each in lacking],
        )  # fmt: skip
        done: Done = await self._pool.ask(worker, partial(Session.carry_out, job=job))
        has |= {base, *lacking}
        self._made |= {made.commit: (made, workspace, worker) for made in done.commits}
        return done.result

    async def _parts(self) -> list[Part]:
        return await self._packer.parts(self.worktrees, self._kept)

    async def _pack(self, commit: str) -> tuple[Part, Objects]:
        async with self._packing:
            if commit not in self._packed:
                packed = await self._packer.added_by(commit, self.worktrees, self._kept)
                self._packed[commit] = packed
        return self._packed[commit]

    async def imported(self, commit: str) -> str:
        if commit not in self._made:
            return commit
        made, workspace, worker = self._made.pop(commit)
        # The worker has looked for its own secrets, and does not know ours.
        leaks = await Leaks.in_contents(workspace, made.contents.items())
        if leaks.secrets:
            await workspace.close()
            raise Rejected(leaks.objection(leaks.secrets[0]))
        stored = await self._importer.imported(made, bool((await self._parts())[0].converted))
        if stored == commit:
            self._has[worker].add(commit)
        return stored

    def on_close(self, workspace: Workspace, keeps_build: bool) -> None:
        if placement := self._placements.pop(workspace, None):
            placement.is_open = False
            placement.worker.workspaces -= 1
            notice = partial(
                Session.close_workspace, run=self._run, name=placement.name, keeps_build=keeps_build
            )
            placement.worker.notices.append(notice)

    def cool(self) -> None:
        for worker in self._has:
            worker.notices.append(partial(Session.cool, run=self._run))

    def close(self) -> None:
        for workspace in list(self._placements):
            self.on_close(workspace, keeps_build=False)
        for worker in self._has:
            worker.notices.append(partial(Session.close_run, run=self._run))
        self._has.clear()
        self._run = token_hex(8)
        super().close()
