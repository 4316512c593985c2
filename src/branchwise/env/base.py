"""Define `Environment`: where a project's commands run, in whichever sandbox that machine has.

A cluster is a subclass. `tests/env/test_contract.py` runs on each environment and each sandbox.
"""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NoReturn, TypeVar

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.excerpts import with_errors
from branchwise.env.confinement import Confinement
from branchwise.env.setup_cache import SetupCache
from branchwise.env.shared_files import SharedFiles
from branchwise.env.shell import KEPT_OUTPUT, Shell
from branchwise.env.with_benchmark import WorkspaceWithBenchmark
from branchwise.env.workspace import Workspace, WorkspaceTask
from branchwise.repo import git
from branchwise.repo.git.worktrees import Worktrees

T = TypeVar("T")


def keeps_killing(cause: str) -> NoReturn:
    raise Outage(f"A task could not finish on the cluster. {cause} Check them, then resume.")


@dataclass(frozen=True)
class Call(Generic[T]):
    """A task that is only a picklable function, and for which a lost worker is always an outage."""

    function: Callable[[Workspace], Awaitable[T]]

    async def __call__(self, workspace: Workspace) -> T:
        return await self.function(workspace)

    def failed(self, cause: str) -> T:
        keeps_killing(cause)


class Environment:
    """Open workspaces on this machine for one run, and carry out tasks in them."""

    # Tasks run in this process: they can write receipts, and they share the cores with agents.
    is_local = True

    def __init__(self, worktrees: Worktrees, shell: Shell) -> None:
        self.worktrees, self.shell = worktrees, shell
        worktrees.sealed_at = shell.base if shell.is_sealed else None
        self.shared: dict[Path, SharedFiles] = {}  # by the path of their worktree
        self.private = worktrees.root  # of which a command sees only its own part
        self.setup_cache: SetupCache | None = None
        self._confinement: Confinement | None = None

    def open(self, commit: str, *, fresh: bool = False) -> Workspace:
        """Return a workspace with a commit's files. A `fresh` one holds nothing of earlier work."""
        kind = WorkspaceWithBenchmark if self.shell.benchmark else Workspace
        return kind(self, commit, fresh)

    async def run(self, task: WorkspaceTask[T], workspace: Workspace) -> T:
        """Carry out a task on the machine where the workspace lives."""
        return await task(workspace)

    async def run_fresh(self, task: WorkspaceTask[T], commit: str) -> T:
        """Carry out a task in a fresh workspace of a commit, and give that workspace up."""
        workspace = self.open(commit, fresh=True)
        result = await self.run(task, workspace)
        await workspace.close()
        return result

    async def set_up(self, workspace: Workspace) -> None:
        """Make a workspace ready for an agent, or raise `Outage` before the agent is paid.

        The setup sees only the starting commit, so its failure is never an attempt's fault.
        """
        if await self.run(Call(Workspace.set_up), workspace):
            await workspace.close()
            if failure := await self.run(Call(Workspace.set_up), workspace):
                raise Outage(
                    f"The setup worked before, and now {failure.ending}.\n"
                    f"{with_errors(failure.text, KEPT_OUTPUT)}\n"
                    "No attempt is at fault. Fix what has changed on this machine, then resume."
                )

    async def imported(self, commit: str) -> str:
        """Return the user's repository's version of a commit that a task has made.

        Raise `Rejected`, and close its workspace, if it holds one of this machine's secrets.
        """
        return commit

    async def on_commit(self, workspace: Workspace, commit: str, message: str) -> None:
        """Hear that a workspace's files have been committed."""

    def on_close(self, workspace: Workspace, keeps_build: bool) -> None:
        """Hear that a workspace has been given up."""

    def cool(self) -> None:
        """Give up the builds that released workspaces have left."""
        self.worktrees.cool()

    async def confinement(self) -> Confinement:
        if self._confinement is None:
            self._confinement = await Confinement.of(self.shell, self.worktrees.root, self.private)
        return self._confinement

    def close(self) -> None:
        """Remove every workspace. The environment can open new ones afterwards."""
        self.shared.clear()
        self.worktrees.sweep()


async def require(shell: Shell) -> None:
    """Raise `InputError` unless this machine, or a cluster's worker, can run the commands."""
    await git.require()
    for share in shell.shares:
        if share.is_named and not os.path.exists(path := os.path.join(shell.checkout, share.path)):
            raise InputError(f"The linked path {path} does not exist. Put it there.")
    await shell.chosen_sandbox()
