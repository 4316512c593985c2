"""Taking readings in worktrees on this machine, be it the user's or a worker's."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path

from branchwise.env.shell import Reading
from branchwise.env.workspace import Workspace
from branchwise.evaluators.metric import kept
from branchwise.evaluators.metric.commands import Commands
from branchwise.repo.git.worktrees import Worktrees

Gate = Callable[[], AbstractAsyncContextManager[object]]


async def take(
    commands: Commands,
    workspace: Workspace,
    names: Sequence[str],
    gate: Gate = contextlib.nullcontext,
) -> Reading:
    """Set up and build, where that is still to do, and run commands until one fails."""
    root, check = await workspace.used(), None
    async with gate():
        if failure := await workspace.built():
            return failure
        for name in names[:-1]:
            if (check := await commands.read(name, root))["error"]:
                return check
        return after(check, await commands.read(names[-1], root))


def after(check: Reading | None, reading: Reading) -> Reading:
    """A reading, with what the check before it has shown."""
    if check is None:
        return reading
    return reading | {"tests": check.get("tests", 0), "check_seconds": check["seconds"]}


@dataclass
class FreshWorktrees:
    """A `Rig`. The winner's first worktree must pass the check, and gives the files to keep."""

    commands: Commands
    worktrees: Worktrees
    commits: tuple[str, str]  # the baseline's and the winner's
    keep: Sequence[str]
    archive: Path
    gate: Gate = contextlib.nullcontext
    _open: dict[tuple[bool, int], Workspace] = field(default_factory=dict)

    def workspace(self, is_winner: bool, worktree: int) -> Workspace:
        fresh = Workspace(self.worktrees, self.commands, self.commits[is_winner], fresh=True)
        return self._open.setdefault((is_winner, worktree), fresh)

    async def read(self, name: str, is_winner: bool, worktree: int, first: bool = False) -> Reading:
        workspace = self.workspace(is_winner, worktree)
        names = ["check", name] if first and "check" in self.commands.commands else [name]
        if not (first and self.keep):
            return await take(self.commands, workspace, names, self.gate)
        matching = await workspace.used(), self.commands.folder, self.keep
        before = await asyncio.to_thread(kept.stamps, *matching)
        reading = await take(self.commands, workspace, names, self.gate)
        await asyncio.to_thread(kept.pack, *matching, before, self.archive)
        return reading

    async def remove(self, worktree: int) -> None:
        for is_winner in (False, True):
            if workspace := self._open.pop((is_winner, worktree), None):
                await workspace.close()

    async def close(self) -> None:
        for _, worktree in list(self._open):
            await self.remove(worktree)
