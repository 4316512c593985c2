"""Change many files of the user's checkout as one step.

All that needs disk space happens first, in a staging folder: the new files are written there, and
the old ones are copied. The checkout is then changed only by renames, so no file is ever half
written, and an error is undone by renaming the copies back.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

from branchwise.engine.errors import InputError
from branchwise.repo import git
from branchwise.repo.disk import stamp
from branchwise.repo.git import trees
from branchwise.repo.git.repository import SUBMODULE, File, Repository
from branchwise.repo.paths import folders_of


class Transaction:
    """Replace, add and delete files in the checkout, all or none.

    Create it before reading `paths`, so that it notices a later edit to one of them. Then call
    `prepare`, `commit` and `remove_empty_folders`.
    """

    def __init__(self, repository: Repository, folder: Path, paths: Iterable[str]) -> None:
        self._repository, self._top = repository, repository.top
        self._new, self._old = folder / "new", folder / "old"
        self._stamps = {path: stamp(self._top / path) for path in paths}
        self._written: list[str] = []
        self._deleted: set[str] = set()
        self._replaced: set[str] = set()

    async def prepare(self, old_tree: str, new_tree: str) -> None:
        """Write the new files and copy the old ones, and leave the checkout as it is."""
        changes = await self._repository.changes(old_tree, new_tree)
        changes = {p: pair for p, pair in changes.items() if SUBMODULE not in _modes(pair)}
        self._written = [path for path, (_, new) in changes.items() if new]
        present = {path for path, (old, _) in changes.items() if old and self._is_file(path)}
        self._replaced = present.intersection(self._written)
        self._deleted = present - self._replaced
        for path in changes:
            if obstacle := self._obstacle(path, is_written=changes[path][1] is not None):
                raise InputError(f"{obstacle} is in the way of {path}. Move it, and try again.")
        async with trees.index_of(self._repository, new_tree) as index:
            options = (f"--prefix={self._new}/", "-z", "--stdin")
            listed = git.listed(self._written)
            await git.git(self._top, "checkout-index", *options, stdin=listed, index=index)
        for path in present:
            (self._old / path).parent.mkdir(parents=True, exist_ok=True)
        for path in self._replaced:
            shutil.copy2(self._top / path, self._old / path, follow_symlinks=False)
            self._keep_permissions(path, is_mode_changed=len(_modes(changes[path])) > 1)
        for path in self._written:
            _sync(self._new / path)

    def commit(self, undo: contextlib.ExitStack) -> None:
        """Rename the files into place, and put the reverse of each step on `undo`."""
        for path in self._replaced | self._deleted | set(self._written):
            if stamp(self._top / path) != self._stamps[path]:
                raise InputError(f"{path} was changed just now. Try again.")
        # A file that was renamed must have one of its names at every instant, so deletions wait.
        # Only those go first where a file becomes a folder, or a folder becomes a file.
        new_folders, new_files = folders_of(self._written), {f"{p}/" for p in self._written}
        first = {p for p in self._deleted if f"{p}/" in new_folders or new_files & folders_of([p])}
        for path in sorted(first):
            self._delete(path, undo)
        for path in self._written:
            self._write(path, undo)
        for path in sorted(self._deleted - first):
            self._delete(path, undo)

    def remove_empty_folders(self) -> None:
        """Remove the folders that the deletions have emptied, but not the working folder."""
        for folder in sorted(folders_of(self._deleted), reverse=True):
            with contextlib.suppress(OSError):
                if not (self._top / folder).samefile("."):
                    (self._top / folder).rmdir()

    def _is_file(self, path: str) -> bool:
        return os.path.lexists(self._top / path) and not _is_folder(self._top / path)

    def _obstacle(self, path: str, is_written: bool) -> str | None:
        """Find a file of the user's that stands where a folder must be, or the reverse."""
        parents = (folder.rstrip("/") for folder in sorted(folders_of([path])))
        if blocking := next(filter(self._is_file, parents), None):
            return None if blocking in self._deleted else blocking
        if not (is_written and _is_folder(self._top / path)):
            return None
        inside = (str(inner.relative_to(self._top)) for inner in (self._top / path).rglob("*"))
        return next((p for p in inside if self._is_file(p) and p not in self._deleted), None)

    def _keep_permissions(self, path: str, is_mode_changed: bool) -> None:
        """Give the old file's owner to the new file and the copy, and its mode to the new file."""
        old, new = os.lstat(self._top / path), self._new / path
        for file in (new, self._old / path):
            with contextlib.suppress(PermissionError):  # only root may give a file away
                os.lchown(file, old.st_uid, old.st_gid)
        if stat.S_ISREG(old.st_mode) and not new.is_symlink():
            mode = stat.S_IMODE(old.st_mode)
            if is_mode_changed:
                is_executable = new.stat().st_mode & stat.S_IXUSR
                mode = mode | (mode & 0o444) >> 2 if is_executable else mode & ~0o111
            new.chmod(mode)

    def _delete(self, path: str, undo: contextlib.ExitStack) -> None:
        os.replace(self._top / path, self._old / path)
        undo.callback(os.replace, self._old / path, self._top / path)

    def _write(self, path: str, undo: contextlib.ExitStack) -> None:
        target = self._top / path
        for folder in (self._top / name for name in sorted(folders_of([path]))):
            if not folder.is_dir():
                folder.mkdir()
                undo.callback(folder.rmdir)
        if _is_folder(target):  # in which only folders are left
            for folder in sorted([target, *target.rglob("*")], reverse=True):
                folder.rmdir()
                undo.callback(folder.mkdir)
        os.replace(self._new / path, target)
        if path in self._replaced:
            undo.callback(os.replace, self._old / path, target)
        else:
            undo.callback(target.unlink)


def _modes(versions: Iterable[File | None]) -> set[str]:
    return {file.mode for file in versions if file}


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _sync(file: Path) -> None:
    if not file.is_symlink():
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
