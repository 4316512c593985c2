"""Define `Environment`: where a project's commands run, in whichever sandbox that machine has.

A cluster is a subclass. `tests/env/test_contract.py` runs on each environment and each sandbox.
"""

import os
from pathlib import Path
from typing import Protocol, TypeVar

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.text import clip
from branchwise.env.confinement import Confinement
from branchwise.env.shared_files import SharedFiles
from branchwise.env.shell import KEPT_OUTPUT, Shell
from branchwise.env.with_benchmark import WorkspaceWithBenchmark
from branchwise.env.workspace import Workspace
from branchwise.repo import git
from branchwise.repo.git.worktrees import Worktrees

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class WorkspaceTask(Protocol[T_co]):
    """Work on a workspace, such as one run of the check. It is picklable, and so is its result."""

    async def __call__(self, workspace: Workspace, /) -> T_co: ...

    def failed(self, cause: str, /) -> T_co:
        """Return the result to record if the task keeps killing the workers that run it."""


class Environment:
    """Open workspaces on this machine for one run, and carry out tasks in them."""

    # Tasks run in this process: they can write receipts, and they share the cores with agents.
    is_local = True

    def __init__(self, worktrees: Worktrees, shell: Shell) -> None:
        self.worktrees, self.shell = worktrees, shell
        worktrees.sealed_at = shell.base if shell.is_sealed else None
        self.shared: dict[Path, SharedFiles] = {}  # by the path of their worktree
        self._confinement: Confinement | None = None

    def open(self, commit: str, *, fresh: bool = False) -> Workspace:
        """Return a workspace with a commit's files. A `fresh` one holds nothing of earlier work."""
        kind = WorkspaceWithBenchmark if self.shell.benchmark else Workspace
        return kind(self, commit, fresh)

    async def run(self, task: WorkspaceTask[T], workspace: Workspace) -> T:
        """Carry out a task on the machine where evaluations belong, with the workspace's commit."""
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
        if await workspace.set_up():
            await workspace.close()
            if failure := await workspace.set_up():
                raise Outage(
                    f"The setup worked before, and now {failure.ending}.\n"
                    f"{clip(failure.text, KEPT_OUTPUT)}\n"
                    "No attempt is at fault. Fix what has changed on this machine, then resume."
                )

    async def confinement(self) -> Confinement:
        if self._confinement is None:
            self._confinement = await Confinement.of(self.shell, self.worktrees.root)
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
