"""Measurements for a worker that shares no disk with us: each carries its commit."""

import contextlib
import re
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from branchwise.improve.measure.commands import Commands
from branchwise.improve.measure.significance import compare
from branchwise.repo import git
from branchwise.repo.git.worktrees import Workspace, remove
from branchwise.repo.shell import Reading, failed


@dataclass(frozen=True)
class Snapshot:
    """One commit and its submodules, without their history."""

    parts: tuple[tuple[str, str, bytes], ...]  # each with its path, commit and pack

    @classmethod
    async def of(cls, workspace: Workspace, commit: str) -> "Snapshot":
        parts = []
        for path, pinned in [("", commit), *workspace.submodules]:
            folder = workspace.repository.top / path
            listing = ("--objects", "--no-walk", "--missing=print", pinned)
            listed = await git.raw(folder, "rev-list", *listing)
            # What a partial clone lacks is marked with ?, and pack-objects fetches it all at once.
            objects = re.sub(rb"(?m)^\?", b"", listed)
            pack = await git.raw(folder, "pack-objects", "-q", "--stdout", stdin=objects)
            parts.append((path, pinned, pack))
        return cls(tuple(parts))

    @contextlib.asynccontextmanager
    async def unpacked(self) -> AsyncIterator[Path]:
        root = Path(tempfile.mkdtemp(prefix="branchwise-")).resolve()
        try:
            for path, commit, pack in self.parts:
                hashes = "sha1" if len(commit) == 40 else "sha256"
                await git.git(root, "init", "-q", f"--object-format={hashes}", str(root / path))
                (root / path / ".git" / "shallow").write_text(f"{commit}\n")
                await git.git(root / path, "index-pack", "--stdin", stdin=pack)
                await git.git(root / path, "checkout", "-q", "--detach", commit)
            yield root
        finally:
            remove(root)


@dataclass(frozen=True)
class Measuring:
    commands: Commands
    snapshot: Snapshot
    name: str  # of the command to read
    checked: bool

    async def __call__(self) -> Reading:
        async with self.snapshot.unpacked() as root:
            failure = await self.commands.prepare(root)
            if self.checked:
                failure = failure or await self.commands.passes("check", root)
            return failure or await self.commands.read(self.name, root)

    def failed(self, cause: str) -> Reading:
        return failed(cause)


@dataclass(frozen=True)
class Comparison:
    """Both sides in one job, since machines differ."""

    commands: Commands
    baseline: Snapshot
    winner: Snapshot
    name: str
    rules: dict[str, Any]  # the rest of `compare`'s arguments

    async def __call__(self) -> dict[str, Any]:
        commands = self.commands
        async with self.baseline.unpacked() as old, self.winner.unpacked() as new:
            failures = {False: await commands.prepare(old)}
            failures[True] = await commands.prepare(new) or await commands.passes("check", new)

            async def measure(winner: bool) -> Reading:
                return failures[winner] or await commands.read(self.name, new if winner else old)

            return await compare(measure, **self.rules)

    def failed(self, cause: str) -> dict[str, Any]:
        return {"confirmed": False, "error": cause}
