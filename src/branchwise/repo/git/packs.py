"""Pack commits for a worker that shares no disk, git settings or git filters with us."""

import asyncio
import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from branchwise.repo import git
from branchwise.repo.git.repository import File, Repository
from branchwise.repo.git.worktrees import Worktrees

_MAX_HISTORY = 10_000  # commits


class Converted(NamedTuple):
    """A file that a checkout does not write as git stores it, as with Git LFS or `autocrlf`."""

    path: str  # from the top of the project
    blob: str
    content: bytes


class Part(NamedTuple):
    """One commit of the project or of a submodule. Earlier commits come without their files."""

    path: str  # "" for the project
    commit: str
    objects: bytes  # a git pack
    shallow: Sequence[bytes]  # the commits whose parents are left out
    tags: Mapping[bytes, bytes]  # from each ref to its object
    converted: Sequence[Converted]


@dataclass(frozen=True)
class GitPack:
    run: str  # the run's tag
    commit: str
    parts: Sequence[Part]


class Packer:
    """Pack the commits of one run. `kept` are the paths that stay in a worktree between uses."""

    def __init__(self, worktrees: Worktrees, base: str, kept: Collection[str]) -> None:
        self._worktrees, self._base, self._kept = worktrees, base, kept
        self._start: GitPack | None = None
        self._sent: set[bytes] = set()  # the project's objects in that
        self._packing = asyncio.Lock()

    async def packs(self, commit: str) -> list[GitPack]:
        """Return the whole of the starting commit, and then what this commit adds to that."""
        async with self._packing:
            self._start = self._start or await self._whole()
            return [self._start] if commit == self._base else [self._start, await self._of(commit)]

    async def _whole(self) -> GitPack:
        parts, worktrees = [], self._worktrees
        worktree = await worktrees.add(self._base, self._kept)
        for path, commit in [("", self._base), *worktrees.submodules]:
            owner = await Repository.find(worktrees.repository.top / path)
            history, shallow = await _history(owner, commit, _MAX_HISTORY)
            if path and shallow:  # git cannot clone a shallow one whose commits lack their files.
                history, shallow = await _history(owner, commit, 1)
            objects = [*await _objects(owner, commit), *history]
            self._sent = self._sent or set(objects)
            converted = await _converted(worktree.path, path, await owner.files(commit))
            packed, tags = await _packed(owner, objects), await _tags(owner, history)
            parts.append(Part(path, commit, packed, shallow, tags, converted))
        worktrees.spare.append(worktree)
        return GitPack(worktrees.tag, self._base, parts)

    async def _of(self, commit: str) -> GitPack:
        worktrees, owner = self._worktrees, self._worktrees.repository
        history, shallow = await _history(owner, commit, _MAX_HISTORY, self._sent)
        new = [
            name for name in (*await _objects(owner, commit), *history) if name not in self._sent
        ]
        changes = await owner.changes(self._base, commit)
        changed = {path: file for path, (_, file) in changes.items() if file}
        worktree = await worktrees.add(commit, self._kept)
        converted = await _converted(worktree.path, "", changed)
        worktrees.spare.append(worktree)
        part = Part("", commit, await _packed(owner, new), shallow, {}, converted)
        return GitPack(worktrees.tag, commit, [part])


async def _objects(owner: Repository, commit: str) -> list[bytes]:
    asked = ("rev-list", "--objects", "--no-walk", "--missing=print", commit)
    # What a partial clone lacks is marked with ?, and pack-objects fetches it all at once.
    return re.findall(rb"(?m)^\??([0-9a-f]{40,64})", await git.raw(owner.top, *asked))


async def _history(
    owner: Repository, commit: str, most: int, sent: Collection[bytes] = ()
) -> tuple[Collection[bytes], list[bytes]]:
    """List the latest commits up to this one, and those among them whose parents are missing."""
    asked = ("--no-replace-objects", "rev-list", "--parents", f"--max-count={most}", commit)
    lines = map(bytes.split, (await git.raw(owner.top, *asked)).splitlines())
    parents = {name: its_parents for name, *its_parents in lines if name not in sent}
    file = owner.common / "shallow"
    cut = set(file.read_bytes().split() if file.exists() else ())
    return parents.keys(), [
        name
        for name in parents
        if name in cut or not all(each in parents or each in sent for each in parents[name])
    ]


async def _tags(owner: Repository, commits: Collection[bytes]) -> dict[bytes, bytes]:
    shape = "--format=%(refname) %(objectname) %(*objectname)"
    lines = (await git.raw(owner.top, "for-each-ref", shape, "refs/tags")).splitlines()
    return {ref: ids[0] for ref, *ids in map(bytes.split, lines) if ids[-1] in commits}


async def _packed(owner: Repository, objects: Sequence[bytes]) -> bytes:
    names = b"".join(name + b"\n" for name in objects)
    return await git.raw(owner.top, "pack-objects", "-q", "--stdout", "--include-tag", stdin=names)


async def _converted(worktree: Path, folder: str, files: Mapping[str, File]) -> list[Converted]:
    """Find the files whose bytes in a real worktree are not their blob's, whatever the cause."""

    def compare() -> list[Converted]:
        found = []
        for name, file in files.items():
            if file.is_regular and (place := worktree / folder / name).is_file():
                content = place.read_bytes()
                as_blob = b"blob %d\0%b" % (len(content), content)
                if hashlib.new(hash_function(file.blob), as_blob).hexdigest() != file.blob:
                    found.append(Converted(str(Path(folder, name)), file.blob, content))
        return found

    return await asyncio.to_thread(compare)


def hash_function(object_id: str) -> str:
    return "sha1" if len(object_id) == 40 else "sha256"
