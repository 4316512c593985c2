"""Keep a private copy of a folder of the user's, and bring it up to date by what has changed."""

import functools
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from branchwise.process.command import MIB
from branchwise.repo.disk import remove

_MAX_REWRITTEN = 4 * MIB


@dataclass
class Copy:
    source: Path
    place: Path
    withheld: Collection[str] = ()  # paths in `source`
    # A path that the copy's links and text files must not name, and the one to name instead.
    # Editable installs, workspace links, scripts and build files then lead to the workspace.
    relocation: tuple[str, str] | None = None
    max_file: float = float("inf")  # a larger file is only linked
    _updated_ns: int = 0

    def update(self) -> None:
        """Copy again what has changed on either side since the last time, and delete the rest."""
        self._update(str(self.source.resolve()), str(self.place))
        os.utime(self.place.parent)
        self._updated_ns = (
            self.place.parent.stat().st_ctime_ns
        )  # The file system has its own clock.

    def altered(self) -> Iterator[Path]:
        """Yield the source's files that have been written to or deleted in the copy."""
        for original in files_in(self.source):
            copy = self.place / original.relative_to(self.source)
            is_withheld = any(original.is_relative_to(path) for path in self.withheld)
            if not (is_withheld or self._is_unchanged(str(copy))):
                yield original

    def _update(self, source: str, place: str) -> None:
        if os.path.islink(source) or not os.path.isdir(source):
            if not (self._is_unchanged(place) and self._is_unchanged(source)):
                if os.path.lexists(place):
                    remove(Path(place))
                self._copy_file(source, place)
            return
        names = {n for n in os.listdir(source) if f"{source}/{n}" not in self.withheld}
        if os.path.islink(place) or not os.access(f"{place}/", os.R_OK | os.W_OK | os.X_OK):
            remove(Path(place))
            os.mkdir(place)
        for name in set(os.listdir(place)) - names:
            remove(Path(place, name))
        for name in names:
            if os.access(inner := f"{source}/{name}", os.R_OK) or os.path.islink(inner):
                self._update(inner, f"{place}/{name}")

    def _is_unchanged(self, path: str) -> bool:
        """Use the time of the last change to the inode, which no command can set."""
        try:
            return os.lstat(path).st_ctime_ns <= self._updated_ns
        except OSError:
            return False

    def _copy_file(self, source: str, place: str) -> None:
        old, new = self.relocation or ("", "")
        if os.path.islink(source):
            target = os.readlink(source)
            is_inside = old and f"{target}/".startswith(f"{old}/")
            os.symlink(new + target.removeprefix(old) if is_inside else target, place)
        elif not os.path.isfile(source):
            return
        elif (size := os.path.getsize(source)) > self.max_file:
            os.symlink(source, place)
        elif old and size <= _MAX_REWRITTEN:
            Path(place).write_bytes(relocated(Path(source).read_bytes(), old, new))
            shutil.copystat(source, place)
        else:
            shutil.copy2(source, place)


def relocated(content: bytes, old: str, new: str) -> bytes:
    """Replace a folder's path in a text, also where it is quoted as in a URL or in JSON."""
    if b"\0" in content:
        return content
    for before, after in _spellings(old, new):
        if before in content:
            content = re.sub(
                re.escape(before) + rb"(?![\w.-])", after.replace(b"\\", b"\\\\"), content
            )
    return content


@functools.lru_cache(maxsize=64)
def _spellings(old: str, new: str) -> set[tuple[bytes, bytes]]:
    forms = (str, lambda path: quote(os.fsencode(path)), lambda path: json.dumps(path)[1:-1])
    return set({os.fsencode(form(old)): os.fsencode(form(new)) for form in forms[::-1]}.items())


def files_in(place: Path) -> Iterator[Path]:
    """Yield what a folder holds other than folders, or the path itself if it is no folder."""
    if not place.is_dir():
        yield place
    for folder, _, names in os.walk(place):
        yield from (Path(folder, name) for name in names)


def fits(place: Path, max_files: int, max_bytes: int) -> bool:
    """Say whether a folder is within these limits, without walking further than that takes."""
    size = 0
    for count, file in enumerate(files_in(place), 1):
        size += os.lstat(file).st_size
        if count > max_files or size > max_bytes:
            return False
    return True
