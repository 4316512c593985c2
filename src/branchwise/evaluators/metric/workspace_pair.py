"""Provide fresh workspaces of the baseline and of a would-be winner, to compare the two."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from branchwise.env.workspace import Workspace, WorkspaceHost
from branchwise.evaluators.metric import kept
from branchwise.evaluators.metric.comparison import compare
from branchwise.evaluators.metric.findings import Design
from branchwise.evaluators.metric.measure import Measure
from branchwise.evaluators.metric.reading import Reading
from branchwise.evaluators.metric.scores import Reader
from branchwise.evaluators.metric.turns import Turns


@dataclass
class FreshWorkspaces:
    """A `WorkspacePair`. The winner's first workspace must pass the check, and yields --keep."""

    environment: WorkspaceHost
    reader: Reader
    winner: str  # its commit
    keep: Sequence[str]
    archive: Path
    turns: Turns | None = None  # of this machine, if it is no cluster's worker
    _open: dict[tuple[bool, int], Workspace] = field(default_factory=dict)

    def workspace(self, is_winner: bool, worktree: int) -> Workspace:
        commit = self.winner if is_winner else self.environment.shell.base
        fresh = self.environment.open(commit, fresh=True)
        return self._open.setdefault((is_winner, worktree), fresh)

    async def read(self, name: str, is_winner: bool, worktree: int, first: bool = False) -> Reading:
        workspace, shell = self.workspace(is_winner, worktree), self.environment.shell
        names = ["check", name] if first and "check" in shell.commands else [name]
        matching, keeps = (await workspace.root(), shell.folder, self.keep), first and self.keep
        before = await asyncio.to_thread(kept.stamps, *matching) if keeps else {}
        async with (self.turns or Turns(None, shell, 1))(name) as variables:
            reading = await Measure(self.reader, names, variables=variables)(workspace)
        if keeps:
            await asyncio.to_thread(kept.pack, *matching, before, self.archive)
        return reading

    async def remove(self, worktree: int) -> None:
        for is_winner in (False, True):
            if workspace := self._open.pop((is_winner, worktree), None):
                await workspace.close()

    async def close(self) -> None:
        for _, worktree in list(self._open):
            await self.remove(worktree)


@dataclass(frozen=True)
class Compare:
    """The task of a whole comparison, for a cluster: both sides must run on one machine.

    It is given the winner's workspace. The files to keep come back as `archive`.
    """

    reader: Reader
    design: Design
    keep: Sequence[str]

    async def __call__(self, workspace: Workspace) -> dict[str, Any]:
        environment = workspace.environment
        archive = environment.worktrees.root / f"kept-{workspace.opening}.zip"
        pair = FreshWorkspaces(environment, self.reader, workspace.head, self.keep, archive)
        result = await compare(pair, self.design)
        await pair.close()
        return result | ({"archive": archive.read_bytes()} if archive.exists() else {})

    def failed(self, cause: str) -> dict[str, Any]:
        return {"confirmed": False, "error": cause, "blame": "worker"}
