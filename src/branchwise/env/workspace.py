"""One experiment's branch, and its worktree, which exists only while work needs it."""

from pathlib import Path

from branchwise.env.shell import Reading, Shell
from branchwise.repo.git.worktrees import DirtyFiles, Worktree, Worktrees


class Workspace:
    """A replayed experiment only moves `head`, and so costs no checkout and no setup."""

    def __init__(self, worktrees: Worktrees, shell: Shell, head: str, fresh: bool = False) -> None:
        self.worktrees, self.shell, self.head = worktrees, shell, head
        self.fresh = fresh  # it takes no warm worktree
        self.worktree: Worktree | None = None
        self._failure: Reading | None = None  # of its setup
        self._built: str | None = None  # the commit that its worktree was last built at
        self._pristine = True

    async def open(self) -> Worktree:
        if self.worktree is None and not self.fresh:
            self.worktree = await self.worktrees.reuse(self.head)
            self._failure, self._pristine = None, False
        if self.worktree is None:
            start = self.shell.set_up_at or self.head
            self.worktree = await self.worktrees.add(start)
            self._failure = await self.shell.prepare(self.worktree.path)
            if start != self.head:
                await self.worktree.move_to(self.head)
            self._pristine = not self.shell.links and "setup" not in self.shell.commands
        return self.worktree

    async def set_up(self) -> Reading | None:
        """Returns the failure of the setup, if it has failed."""
        await self.open()
        return self._failure

    async def built(self) -> Reading | None:
        """Build `head`, unless that is done. Returns the failure of the setup or the build."""
        root = await self.used()
        if self._failure or self._built == self.head:
            return self._failure
        failure = await self.shell.passes("build", root)
        self._built = None if failure else self.head
        return failure

    async def used(self) -> Path:
        """The worktree's path, for something that may leave files in it."""
        path, self._pristine = (await self.open()).path, False
        return path

    async def dirty_files(self) -> DirtyFiles:
        worktree = await self.open()
        return {} if self._pristine else await worktree.dirty_files()

    def adopt(self, name: str) -> bool:
        """Take over the worktree in which an agent had finished when the run was killed."""
        self.worktree, self._pristine = self.worktrees.left(name), False
        return self.worktree is not None

    async def release(self) -> None:
        """Close it, but with a build, leave its worktree warm for another commit."""
        if self.worktree and "build" in self.shell.commands and not self._failure:
            self.worktrees.warm.append(self.worktree)
            self.worktree = None
        await self.close()

    async def close(self) -> None:
        worktree, self.worktree, self._built = self.worktree, None, None
        if worktree is not None:
            await self.worktrees.discard(worktree)
