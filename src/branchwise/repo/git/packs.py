"""Commits for a worker that shares no disk with us."""

import contextlib
import re
import tempfile
import threading
import weakref
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from branchwise.repo import git
from branchwise.repo.git.repository import Repository
from branchwise.repo.git.worktrees import Worktrees, remove


@dataclass(frozen=True)
class GitPack:
    """One commit and its submodules, without their history."""

    run: str  # its tag
    commit: str
    parts: tuple[tuple[str, str, bytes], ...]  # each with its path, commit and pack

    @classmethod
    async def of(cls, worktrees: Worktrees, commit: str) -> "GitPack":
        parts = []
        for path, pinned in [("", commit), *worktrees.submodules]:
            folder = worktrees.repository.top / path
            listing = ("--objects", "--no-walk", "--missing=print", pinned)
            listed = await git.raw(folder, "rev-list", *listing)
            # What a partial clone lacks is marked with ?, and pack-objects fetches it all at once.
            objects = re.sub(rb"(?m)^\?", b"", listed)
            pack = await git.raw(folder, "pack-objects", "-q", "--stdout", stdin=objects)
            parts.append((path, pinned, pack))
        return cls(worktrees.tag, commit, tuple(parts))


class WorkerRepository:
    """A repository on the worker, in a folder that goes when this object or its process does."""

    def __init__(self, first: GitPack) -> None:
        self.run, self.folder = first.run, Path(tempfile.mkdtemp(prefix="branchwise-")).resolve()
        self.remove = weakref.finalize(self, remove, self.folder)
        top, inner = self.folder / "repository", [part[:2] for part in first.parts[1:]]
        repository, self._has = Repository(top, "", top / ".git", top / ".git"), set[str]()
        self.worktrees = Worktrees(repository, self.run, self.folder / "worktrees", inner)

    async def receive(self, parcel: GitPack) -> None:
        for path, commit, pack in (part for part in parcel.parts if part[1] not in self._has):
            top = self.worktrees.repository.top / path
            hashes = "sha1" if len(commit) == 40 else "sha256"
            await git.git(self.folder, "init", "-q", f"--object-format={hashes}", str(top))
            with (top / ".git" / "shallow").open("a") as shallow:
                shallow.write(f"{commit}\n")
            # A first pack stays whole. Of a later one, only the few new objects are stored.
            unpack = ["unpack-objects", "-q"] if self._has else ["index-pack", "--stdin"]
            await git.git(top, *unpack, stdin=pack)
            await git.git(top, "update-ref", "HEAD", commit)
        self._has.update(commit for _, commit, _ in parcel.parts)


_warm = threading.local()  # each thread of a worker keeps the station of its last build


@contextlib.asynccontextmanager
async def worker_repository(*parcels: GitPack) -> AsyncIterator[WorkerRepository]:
    worker: WorkerRepository | None = vars(_warm).pop("worker", None)
    if worker is None or worker.run != parcels[0].run:
        worker = WorkerRepository(parcels[0])
    try:
        for parcel in parcels:
            await worker.receive(parcel)
        yield worker
    finally:
        if worker.worktrees.warm:
            _warm.worker = worker
        else:
            worker.remove()
