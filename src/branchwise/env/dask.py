"""Run a project's evaluations on the workers of a Dask cluster, which share no disk with us.

Each task travels with git packs of its commit and of the starting commit. The worker unpacks them,
and runs the task in an environment of its own. Agents still work on the coordinator.
"""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from branchwise.engine.tasks import Place
from branchwise.env.base import Environment, WorkspaceTask
from branchwise.env.shell import Shell
from branchwise.env.workspace import Workspace
from branchwise.repo.git.packs import GitPack, Packer
from branchwise.repo.git.worker import WorkerRepository
from branchwise.repo.git.worktrees import Worktrees

T = TypeVar("T")
# The repository and environment of a worker's thread, while they hold a build.
_kept = threading.local()


class DaskEnvironment(Environment):
    """Send tasks to `place`. Each machine confines commands with the sandbox that it has."""

    is_local = False

    def __init__(self, worktrees: Worktrees, shell: Shell, place: Place) -> None:
        super().__init__(worktrees, shell)
        self._place = place
        self._packer = Packer(worktrees, shell.base, [share.path for share in shell.shares])
        self._used: weakref.WeakSet[Workspace] = weakref.WeakSet()

    async def run(self, task: WorkspaceTask[T], workspace: Workspace) -> T:
        is_fresh = workspace.fresh and workspace not in self._used
        self._used.add(workspace)
        # A task that compares commits names them, so that they travel too.
        commits = [*getattr(task, "commits", ()), workspace.head]
        packs = [pack for each in dict.fromkeys(commits) for pack in await self._packer.packs(each)]
        sent = _Sent(task, self.shell, packs, workspace.head, is_fresh, workspace.is_reusable)
        return cast(T, await self._place(sent))

    async def set_up(self, workspace: Workspace) -> None:
        """Let the setup fail here, since only the workers need the project's toolchain."""


@dataclass(frozen=True)
class _Sent:
    """A task, with all that a worker needs for it."""

    task: WorkspaceTask[Any]
    shell: Shell
    packs: Sequence[GitPack]
    commit: str  # of the task's workspace
    is_fresh: bool
    is_reusable: bool

    async def __call__(self) -> Any:
        worker, environment = vars(_kept).pop("run", (None, None))
        if worker is None or worker.run != self.packs[0].run:
            worker = WorkerRepository(self.packs[0])
            environment = Environment(worker.worktrees, self.shell)
        try:
            for pack in self.packs:
                await worker.receive(pack)
            return await self._run(environment)
        finally:
            if worker.worktrees.warm:
                _kept.run = worker, environment
            else:
                worker.remove()

    async def _run(self, environment: Environment) -> Any:
        if self.is_fresh:
            environment.close()
        workspace = environment.open(self.commit)
        workspace.is_reusable = self.is_reusable
        result = await self.task(workspace)
        await workspace.release()
        return result

    def failed(self, cause: str) -> Any:
        return self.task.failed(cause)
