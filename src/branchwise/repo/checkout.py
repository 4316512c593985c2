"""One experiment's branch, and its worktree, which exists only while work needs it."""

from pathlib import Path

from branchwise.repo.git.worktrees import Dirt, Workspace, Worktree
from branchwise.repo.shell import Reading, Shell


class Checkout:
    """A replayed experiment only moves `head`, and so costs no checkout and no setup."""

    def __init__(self, workspace: Workspace, shell: Shell, head: str) -> None:
        self.workspace, self.shell, self.head = workspace, shell, head
        self.worktree: Worktree | None = None
        self.failure: Reading | None = None  # of its setup
        self._pristine = True

    async def open(self) -> Worktree:
        if self.worktree is None:
            self.worktree = await self.workspace.add(self.head)
            self.failure = await self.shell.prepare(self.worktree.path)
            self._pristine = not self.shell.links and "setup" not in self.shell.commands
        return self.worktree

    async def used(self) -> Path:
        """The worktree's path, for something that may leave files in it."""
        path, self._pristine = (await self.open()).path, False
        return path

    async def dirt(self) -> Dirt:
        worktree = await self.open()
        return {} if self._pristine else await worktree.dirt()

    def adopt(self, name: str) -> bool:
        """Take over the worktree in which an agent had finished when the run was killed."""
        self.worktree, self._pristine = self.workspace.left(name), False
        return self.worktree is not None

    async def close(self) -> None:
        worktree, self.worktree = self.worktree, None
        if worktree is not None:
            await self.workspace.discard(worktree)
