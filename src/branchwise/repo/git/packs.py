"""Send commits as git packs to a worker that shares no disk with the coordinator."""

import re
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

from branchwise.repo import git
from branchwise.repo.disk import remove
from branchwise.repo.git.repository import Repository
from branchwise.repo.git.worktrees import Worktrees


@dataclass(frozen=True)
class GitPack:
    """The objects of one commit, without its history."""

    run: str  # the run's tag
    commit: str
    parts: tuple[tuple[str, str, bytes], ...]  # the project and its submodules: path, commit, pack

    @classmethod
    async def whole(cls, worktrees: Worktrees, commit: str) -> "GitPack":
        parts = []
        for path, pinned in [("", commit), *worktrees.submodules]:
            folder = worktrees.repository.top / path
            parts.append((path, pinned, await _packed(folder, await _objects(folder, pinned))))
        return cls(worktrees.tag, commit, tuple(parts))

    @classmethod
    async def of_change(cls, worktrees: Worktrees, base: str, commit: str) -> "GitPack":
        """Pack only what a worker lacks once it has the whole of `base`."""
        top = worktrees.repository.top
        known = set(await _objects(top, base))
        new = [name for name in await _objects(top, commit) if name not in known]
        return cls(worktrees.tag, commit, (("", commit, await _packed(top, new)),))


async def _objects(folder: Path, commit: str) -> list[bytes]:
    listed = await git.raw(folder, "rev-list", "--objects", "--no-walk", "--missing=print", commit)
    # What a partial clone lacks is marked with ?, and pack-objects fetches it all at once.
    return re.findall(rb"(?m)^\??([0-9a-f]{40,64})", listed)


async def _packed(folder: Path, objects: list[bytes]) -> bytes:
    names = b"".join(name + b"\n" for name in objects)
    return await git.raw(folder, "pack-objects", "-q", "--stdout", stdin=names)


class WorkerRepository:
    """A repository on the worker, in a folder that goes when this object or its process does."""

    def __init__(self, first: GitPack) -> None:
        self.run, self.folder = first.run, Path(tempfile.mkdtemp(prefix="branchwise-")).resolve()
        self.remove = weakref.finalize(self, remove, self.folder)
        top, inner = self.folder / "repository", [part[:2] for part in first.parts[1:]]
        repository, self._has = Repository(top, "", top / ".git", top / ".git"), set[str]()
        self.worktrees = Worktrees(repository, self.run, self.folder / "worktrees", inner)

    async def receive(self, received: GitPack) -> None:
        for path, commit, pack in (part for part in received.parts if part[1] not in self._has):
            top = self.worktrees.repository.top / path
            hashes = "sha1" if len(commit) == 40 else "sha256"
            await git.git(self.folder, "init", "-q", f"--object-format={hashes}", str(top))
            with (top / ".git" / "shallow").open("a") as shallow:
                shallow.write(f"{commit}\n")
            # A first pack stays whole. Of a later one, only the few new objects are stored.
            unpack = ["unpack-objects", "-q"] if self._has else ["index-pack", "--stdin"]
            await git.git(top, *unpack, stdin=pack)
            await git.git(top, "update-ref", "HEAD", commit)
        self._has.update(commit for _, commit, _ in received.parts)
