"""Run a project's evaluations on the workers of a Dask cluster, which share no disk with us.

Each task travels with git packs of its commit and of the starting commit. The worker unpacks them,
and runs the task in an environment of its own. Agents still work on the coordinator.
"""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from branchwise.engine.tasks import Place
from branchwise.env.base import Environment, WorkspaceTask
from branchwise.env.shell import Shell
from branchwise.env.workspace import Workspace
from branchwise.process.command import Command
from branchwise.repo.git.packs import GitPack, WorkerRepository

T = TypeVar("T")
_kept = threading.local()  # the repository of a worker's thread, while it has a reusable worktree


class DaskEnvironment(Environment):
    """Send tasks to `place`. Each machine confines commands as `local` does."""

    is_local = False

    def __init__(self, local: Environment, place: Place) -> None:
        super().__init__(local.worktrees, local.shell)
        self._local, self._place = local, place
        self._start: GitPack | None = None
        self._used: weakref.WeakSet[Workspace] = weakref.WeakSet()

    async def run(self, task: WorkspaceTask[T], workspace: Workspace) -> T:
        is_fresh = workspace.fresh and workspace not in self._used
        self._used.add(workspace)
        base = self.shell.base
        self._start = self._start or await GitPack.whole(self.worktrees, base)
        packs = [self._start, await GitPack.of_change(self.worktrees, base, workspace.head)]
        sent = _Sent(task, type(self._local), self.shell, packs, is_fresh, workspace.is_reusable)
        return cast(T, await self._place(sent))

    async def set_up(self, workspace: Workspace) -> None:
        """Let the setup fail here, since only the workers need the project's toolchain."""

    async def confine(self, command: Command, root: Path, hidden: Sequence[str]) -> Command:
        return await self._local.confine(command, root, hidden)


@dataclass(frozen=True)
class _Sent:
    """A task, with all that a worker needs for it."""

    task: WorkspaceTask[Any]
    kind: type[Environment]
    shell: Shell
    packs: Sequence[GitPack]  # the last is the task's commit
    is_fresh: bool
    is_reusable: bool

    async def __call__(self) -> Any:
        worker: WorkerRepository | None = vars(_kept).pop("repository", None)
        if worker is None or worker.run != self.packs[0].run:
            worker = WorkerRepository(self.packs[0])
        try:
            for pack in self.packs:
                await worker.receive(pack)
            return await self._run(self.kind(worker.worktrees, self.shell))
        finally:
            if worker.worktrees.warm:
                _kept.repository = worker
            else:
                worker.remove()

    async def _run(self, environment: Environment) -> Any:
        if self.is_fresh:
            environment.close()
        workspace = environment.open(self.packs[-1].commit)
        workspace.is_reusable = self.is_reusable
        result = await self.task(workspace)
        await workspace.release()
        return result

    def failed(self, cause: str) -> Any:
        return self.task.failed(cause)
