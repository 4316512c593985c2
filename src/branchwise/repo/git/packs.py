"""Pack commits for a worker that shares no disk, git settings or git filters with us."""

import asyncio
import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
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
    digest: str  # of the bytes that a checkout writes


class Part(NamedTuple):
    """One commit of the project or of a submodule. Earlier commits come without their files."""

    path: str  # "" for the project
    commit: str
    names: bytes  # of its objects, one on each line
    shallow: Sequence[bytes]  # the commits whose parents are left out
    tags: Mapping[bytes, bytes]  # from each ref to its object
    converted: Sequence[Converted]


class Wanted(NamedTuple):
    """What a worker lacks of a starting commit."""

    names: tuple[bytes, ...]  # for each part
    digests: tuple[str, ...]


class Objects(NamedTuple):
    packs: Sequence[bytes]
    contents: Mapping[str, bytes]  # of converted files, by their digest

    @property
    def size(self) -> int:
        return sum(map(len, [*self.packs, *self.contents.values()]))


class Packer:
    """Pack one starting commit and the commits that build on it, for any number of runs."""

    def __init__(self, repository: Repository, base: str, contents: dict[str, bytes]) -> None:
        """`contents` collects converted files, and may be shared with other starting commits."""
        self._repository, self._base, self._contents = repository, base, contents
        self._parts: list[Part] = []
        self._listing = asyncio.Lock()

    async def parts(self, worktrees: Worktrees, kept: Collection[str]) -> list[Part]:
        """List the whole of the starting commit. `kept` paths stay in a worktree between uses."""
        async with self._listing:
            if not self._parts:
                worktree = await worktrees.add(self._base, kept)
                pinned = [("", self._base), *worktrees.submodules]
                self._parts = [await self._whole(worktree.path, *each) for each in pinned]
                worktrees.spare.append(worktree)
        return self._parts

    async def _whole(self, worktree: Path, path: str, commit: str) -> Part:
        owner = await self._owner(path)
        history, shallow = await _history(owner, commit, _MAX_HISTORY)
        if path and shallow:  # git cannot clone a shallow one whose commits lack their files.
            history, shallow = await _history(owner, commit, 1)
        tags = await _tags(owner, history)
        names = _lines([*await _objects(owner, commit), *history, *tags.values()])
        converted = await self._converted(worktree, path, await owner.files(commit))
        return Part(path, commit, names, shallow, tags, converted)

    async def objects(self, wanted: Wanted) -> Objects:
        """Pack what a worker lacks of the starting commit."""
        pairs = zip(self._parts, wanted.names, strict=True)
        packs = [await _packed(await self._owner(p.path), names) for p, names in pairs if names]
        return Objects(packs, {digest: self._contents[digest] for digest in wanted.digests})

    async def added_by(
        self, commit: str, worktrees: Worktrees, kept: Collection[str]
    ) -> tuple[Part, Objects]:
        """Pack what a commit adds to the starting commit."""
        owner, sent = self._repository, {*(await self.parts(worktrees, kept))[0].names.split()}
        history, shallow = await _history(owner, commit, _MAX_HISTORY, sent)
        new = _lines([n for n in (*await _objects(owner, commit), *history) if n not in sent])
        changes = await owner.changes(self._base, commit)
        changed = {path: file for path, (_, file) in changes.items() if file}
        worktree = await worktrees.add(commit, kept)
        converted = await self._converted(worktree.path, "", changed)
        worktrees.spare.append(worktree)
        contents = {file.digest: self._contents[file.digest] for file in converted}
        part = Part("", commit, new, shallow, {}, converted)
        return part, Objects([await _packed(owner, new)], contents)

    async def _owner(self, path: str) -> Repository:
        return await Repository.find(self._repository.top / path) if path else self._repository

    async def _converted(
        self, worktree: Path, folder: str, files: Mapping[str, File]
    ) -> list[Converted]:
        """Find the files whose bytes in a real worktree are not their blob's, for any cause."""

        def compare() -> list[Converted]:
            found = []
            for name, file in files.items():
                if file.is_regular and (place := worktree / folder / name).is_file():
                    content = place.read_bytes()
                    as_blob = b"blob %d\0%b" % (len(content), content)
                    digest = hashlib.new(hash_function(file.blob), as_blob).hexdigest()
                    if digest != file.blob:
                        self._contents[digest] = content
                        found.append(Converted(str(Path(folder, name)), file.blob, digest))
            return found

        return await asyncio.to_thread(compare)


def _lines(names: Sequence[bytes]) -> bytes:
    return b"".join(name + b"\n" for name in dict.fromkeys(names))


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


async def _packed(owner: Repository, names: bytes) -> bytes:
    return await git.raw(owner.top, "pack-objects", "-q", "--stdout", stdin=names)


def hash_function(object_id: str) -> str:
    return "sha1" if len(object_id) == 40 else "sha256"
