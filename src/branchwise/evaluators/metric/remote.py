"""Measurements for a worker that shares no disk with us: each carries its commit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from branchwise.env.shell import Reading, failed
from branchwise.env.workspace import Workspace
from branchwise.evaluators.metric.commands import Commands
from branchwise.evaluators.metric.comparison import Design, compare
from branchwise.evaluators.metric.workspace_pair import FreshWorktrees, take
from branchwise.repo.git.packs import GitPack, worker_repository


@dataclass(frozen=True)
class Measuring:
    commands: Commands
    parcel: GitPack
    names: Sequence[str]  # of the commands, which run until one fails
    fresh: bool

    async def __call__(self) -> Reading:
        async with worker_repository(self.parcel) as worker:
            if self.fresh:
                worker.worktrees.sweep()
            workspace = Workspace(worker.worktrees, self.commands, self.parcel.commit)
            reading = await take(self.commands, workspace, self.names)
            reading["rewritten"] = await (await workspace.open()).rewritten()
            await (workspace.close() if reading.get("tampered") else workspace.release())
            return reading

    def failed(self, cause: str) -> Reading:
        return failed(cause)


@dataclass(frozen=True)
class Comparing:
    """Both sides in one job, since machines differ. The files to keep come back as `archive`."""

    commands: Commands
    baseline: GitPack
    winner: GitPack
    design: Design
    keep: Sequence[str]

    async def __call__(self) -> dict[str, Any]:
        async with worker_repository(self.baseline, self.winner) as worker:
            worktrees, archive = worker.worktrees, worker.folder / "kept.zip"
            worktrees.sweep()  # the search is over
            commits = self.baseline.commit, self.winner.commit
            workspaces = FreshWorktrees(self.commands, worktrees, commits, self.keep, archive)
            facts = await compare(workspaces, self.design)
            return facts | ({"archive": archive.read_bytes()} if archive.exists() else {})

    def failed(self, cause: str) -> dict[str, Any]:
        return {"confirmed": False, "error": cause, "blame": "setup"}
