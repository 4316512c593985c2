"""Delete and inspect files in folders that a model's code has written to. No link is followed."""

import contextlib
import os
import shutil
from collections.abc import Collection
from pathlib import Path

from branchwise.repo.paths import folders_of


def remove(folder: Path) -> None:
    """Delete a folder, or the file or link that has its name."""
    if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # some tools leave folders that are not writable
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent), *(Path(parent, name) for name in names)):
                with contextlib.suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def stamp(file: Path) -> list[int]:
    """Return a file's time and size, or nothing if it is not there."""
    try:
        facts = os.lstat(file)
    except OSError:
        return []
    return [facts.st_mtime_ns, facts.st_size]


def make_folder(root: Path, path: str | Path) -> Path:
    """Make a folder within `root`, and delete any link or file that is in its way."""
    for part in Path(path).parts:
        root /= part
        if root.is_symlink() or (root.exists() and not root.is_dir()):
            root.unlink()
        root.mkdir(exist_ok=True)
    return root


def prune(root: Path, kept: Collection[str]) -> None:
    """Delete all in `root` but these paths, what they hold, and the folders that lead to them."""
    folders, pending = folders_of(kept), [""]
    while pending:
        with os.scandir(root / (folder := pending.pop())) as entries:
            for entry in [each for each in entries if folder + each.name not in kept]:
                if (path := f"{folder}{entry.name}/") in folders and entry.is_dir(
                    follow_symlinks=False
                ):
                    pending.append(path)
                else:
                    remove(Path(entry.path))
