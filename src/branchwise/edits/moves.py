"""Delete and rename files, links and folders, if every file that this affects may change."""

import os
import shutil
from pathlib import Path

from branchwise.edits.edit import Rejected
from branchwise.edits.files import Objection, located, require_editable
from branchwise.engine.text import one_line


def delete(root: Path, path: str, objection: Objection) -> None:
    for file in _files_in(root, path):
        require_editable(file, objection)
    if (place := root / path).is_symlink() or not place.is_dir():
        place.unlink()
    else:
        shutil.rmtree(place)


def rename(root: Path, path: str, to: str, objection: Objection) -> None:
    """Move a file or a folder, with its modes. Nothing is overwritten."""
    files, source, target = _files_in(root, path), root / path, root / to
    if os.path.lexists(target):
        raise Rejected(f"{to} exists already. Give the whole new path, or delete that first.")
    if target.is_relative_to(source):
        raise Rejected(f"{path} cannot be moved into itself.")
    located(root, to)
    for file in files:
        require_editable(file, objection)
        require_editable(to + file.removeprefix(path), objection)
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def _files_in(root: Path, path: str) -> list[str]:
    """List the files and links at or below a path. No link is followed."""
    if not os.path.lexists(place := root / path):
        raise Rejected(f"There is no file or folder {one_line(path)}.")
    if place.is_symlink() or not place.is_dir():
        return [path]
    inside = (f"{path}/{name}" for name in sorted(os.listdir(place)))
    return [file for inner in inside for file in _files_in(root, inner)]
