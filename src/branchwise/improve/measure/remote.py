"""Measurements for a worker that shares no disk with us: each carries its commit."""

import contextlib
import re
import tempfile
import threading
import weakref
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from branchwise.improve.measure.commands import Commands
from branchwise.improve.measure.comparison import Design, compare
from branchwise.improve.measure.rig import FreshWorktrees, take
from branchwise.repo import git
from branchwise.repo.checkout import Checkout
from branchwise.repo.git.repository import Repository
from branchwise.repo.git.worktrees import Workspace, remove
from branchwise.repo.shell import Reading, failed


@dataclass(frozen=True)
class Snapshot:
    """One commit and its submodules, without their history."""

    run: str  # its tag
    commit: str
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
        return cls(workspace.tag, commit, tuple(parts))


class _Station:
    """A repository on the worker, in a folder that goes when this object or its process does."""

    def __init__(self, first: Snapshot) -> None:
        self.run, self.folder = first.run, Path(tempfile.mkdtemp(prefix="branchwise-")).resolve()
        self.remove = weakref.finalize(self, remove, self.folder)
        top, inner = self.folder / "repository", [part[:2] for part in first.parts[1:]]
        repository, self._has = Repository(top, "", top / ".git"), set[str]()
        self.workspace = Workspace(repository, self.run, self.folder / "worktrees", inner)

    async def receive(self, snapshot: Snapshot) -> None:
        for path, commit, pack in (part for part in snapshot.parts if part[1] not in self._has):
            top = self.workspace.repository.top / path
            hashes = "sha1" if len(commit) == 40 else "sha256"
            await git.git(self.folder, "init", "-q", f"--object-format={hashes}", str(top))
            with (top / ".git" / "shallow").open("a") as shallow:
                shallow.write(f"{commit}\n")
            # A first pack stays whole. Of a later one, only the few new objects are stored.
            unpack = ["unpack-objects", "-q"] if self._has else ["index-pack", "--stdin"]
            await git.git(top, *unpack, stdin=pack)
            await git.git(top, "update-ref", "HEAD", commit)
        self._has.update(commit for _, commit, _ in snapshot.parts)


_warm = threading.local()  # each thread of a worker keeps the station of its last build


@contextlib.asynccontextmanager
async def _station(*snapshots: Snapshot) -> AsyncIterator[_Station]:
    station: _Station | None = vars(_warm).pop("station", None)
    if station is None or station.run != snapshots[0].run:
        station = _Station(snapshots[0])
    try:
        for snapshot in snapshots:
            await station.receive(snapshot)
        yield station
    finally:
        if station.workspace.warm:
            _warm.station = station
        else:
            station.remove()


@dataclass(frozen=True)
class Measuring:
    commands: Commands
    snapshot: Snapshot
    names: Sequence[str]  # of the commands, which run until one fails
    fresh: bool

    async def __call__(self) -> Reading:
        async with _station(self.snapshot) as station:
            if self.fresh:
                station.workspace.sweep()
            checkout = Checkout(station.workspace, self.commands, self.snapshot.commit)
            reading = await take(self.commands, checkout, self.names)
            await (checkout.close() if reading.get("tampered") else checkout.release())
            return reading

    def failed(self, cause: str) -> Reading:
        return failed(cause)


@dataclass(frozen=True)
class Comparing:
    """Both sides in one job, since machines differ. The files to keep come back as `archive`."""

    commands: Commands
    baseline: Snapshot
    winner: Snapshot
    design: Design
    keep: Sequence[str]

    async def __call__(self) -> dict[str, Any]:
        async with _station(self.baseline, self.winner) as station:
            workspace, archive = station.workspace, station.folder / "kept.zip"
            workspace.sweep()  # the search is over
            commits = self.baseline.commit, self.winner.commit
            rig = FreshWorktrees(self.commands, workspace, commits, self.keep, archive)
            facts = await compare(rig, self.design)
            return facts | ({"archive": archive.read_bytes()} if archive.exists() else {})

    def failed(self, cause: str) -> dict[str, Any]:
        return {"confirmed": False, "error": cause, "blame": "setup"}
