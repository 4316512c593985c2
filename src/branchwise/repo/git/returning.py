"""Bring a commit that was made on a cluster's worker into the user's repository.

A worker has none of the user's git filters, so it commits each edited file as it is. Where the
user's git would store other bytes, as with `autocrlf` or git-crypt, the commit is made again here.
"""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from branchwise.repo import git
from branchwise.repo.disk import make_folder, remove
from branchwise.repo.git.repository import SYMLINK, Repository
from branchwise.repo.git.worktrees import Worktrees

_CONVERTING = ("filter", "ident", "working-tree-encoding", "eol")
_HARMLESS = (b"unspecified", b"unset", b"lf")


@dataclass(frozen=True)
class WorkerCommit:
    commit: str
    parent: str
    message: str
    pack: bytes  # of the objects that the parent lacks
    # The mode and the bytes of each changed file, as it is in the worktree. None: it is deleted.
    files: Mapping[str, tuple[str, bytes] | None]

    @classmethod
    async def of(
        cls, repository: Repository, root: Path, parent: str, commit: str, message: str
    ) -> "WorkerCommit":
        """Describe a commit that has just been made of the files in `root`."""
        asked = ("pack-objects", "-q", "--revs", "--stdout")
        pack = await git.raw(repository.top, *asked, stdin=f"{commit}\n^{parent}\n".encode())
        changes = (await repository.changes(parent, commit)).items()
        files = {path: new and (new.mode, _read(root / path)) for path, (_, new) in changes}
        return cls(commit, parent, message, pack, files)

    @property
    def contents(self) -> dict[str, bytes]:
        return {path: file[1] for path, file in self.files.items() if file}


class Importer:
    """Take in the commits of one run. `kept` are the paths that stay in a worktree between uses."""

    def __init__(self, worktrees: Worktrees, kept: Collection[str]) -> None:
        self._worktrees, self._kept, self._top = worktrees, kept, worktrees.repository.top
        self._plain: set[str] = set()  # paths for which no attribute asks for a conversion

    async def imported(self, made: WorkerCommit, converts: bool) -> str:
        """Return the commit as it is stored here. `converts` says that some starting file does."""
        has_returns = any(b"\r" in content for content in made.contents.values())
        if not (converts or has_returns or await self._has_attributes(made.files)):
            await git.git(self._top, "unpack-objects", "-q", stdin=made.pack)
            return made.commit
        return await self._made_again(made)

    async def _has_attributes(self, paths: Collection[str]) -> bool:
        if any(path.endswith(".gitattributes") for path in paths):
            return True
        if unknown := {*paths} - self._plain:
            asked = ("check-attr", "-z", "--stdin", *_CONVERTING)
            found = await git.raw(self._top, *asked, stdin=git.listed(unknown))
            if any(value not in _HARMLESS for value in found.split(b"\0")[2::3]):
                return True
            self._plain |= unknown
        return False

    async def _made_again(self, made: WorkerCommit) -> str:
        repository = self._worktrees.repository
        worktree = await self._worktrees.add(made.parent, self._kept)
        for path, file in sorted(made.files.items(), key=lambda pair: pair[1] is not None):
            remove(place := make_folder(worktree.path, Path(path).parent) / Path(path).name)
            if file:
                _write(place, *file)
        tree = await worktree.staged(made.parent, list(made.files))
        self._worktrees.spare.append(worktree)
        tree = tree or await repository.tree_of(made.parent)
        return await repository.commit(tree, [made.parent], made.message)


def _read(file: Path) -> bytes:
    return os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()


def _write(file: Path, mode: str, content: bytes) -> None:
    if mode == SYMLINK:
        file.symlink_to(os.fsdecode(content))
    else:
        file.write_bytes(content)
        file.chmod(int(mode[-3:], 8))
