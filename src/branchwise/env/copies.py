"""Keep a private copy of a folder of the user's, and bring it up to date by what has changed."""

import contextlib
import functools
import json
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from branchwise.process.command import MIB
from branchwise.repo.disk import remove
from branchwise.repo.paths import within

_MAX_REWRITTEN = 4 * MIB
OPAQUE = {"user.overlay.opaque", "trusted.overlay.opaque"}  # marks a folder that was replaced
_Identity = tuple[int, int] | None
# By the path of each file of a copy: the identities of its original and of itself.
_Records = dict[str, tuple[_Identity, _Identity]]


@dataclass
class Copy:
    source: Path
    place: Path
    withheld: Collection[str] = ()  # paths in `source`
    # A path that the copy's links and text files must not name, and the one to name instead.
    # Editable installs, workspace links, scripts and build files then lead to the workspace.
    relocation: tuple[str, str] | None = None
    max_file: float = float("inf")  # a larger file is only linked
    spared: Collection[str] = ()  # paths in `place` that are left as they are
    _copied: _Records = field(default_factory=dict)

    def update(self) -> None:
        """Copy again what has changed on either side since the last time, and delete the rest."""
        earlier, self._copied = self._copied, {}
        self._update(str(self.source.resolve()), str(self.place), earlier)

    def altered(self) -> Iterator[Path]:
        """Yield the source's files that have been written to or deleted in the copy."""
        for path, (_, identity) in self._copied.items():
            if _identity(path) != identity:
                yield self.source / Path(path).relative_to(self.place)

    def _update(self, source: str, place: str, earlier: _Records) -> None:
        if os.path.islink(source) or not os.path.isdir(source):
            identities = _identity(source), _identity(place)
            if earlier.get(place) != identities:
                if os.path.lexists(place):
                    remove(Path(place))
                self._copy_file(source, place)
                identities = identities[0], _identity(place)
            self._copied[place] = identities
            return
        names = {n for n in os.listdir(source) if f"{source}/{n}" not in self.withheld}
        if os.path.islink(place) or not os.access(f"{place}/", os.R_OK | os.W_OK | os.X_OK):
            remove(Path(place))
            os.mkdir(place)
        for name in set(os.listdir(place)) - names:
            if f"{place}/{name}" not in self.spared:
                remove(Path(place, name))
        _copy_overlay_mark(source, place)
        for name in names:
            if os.access(inner := f"{source}/{name}", os.R_OK) or os.path.islink(inner):
                self._update(inner, f"{place}/{name}", earlier)

    def _copy_file(self, source: str, place: str) -> None:
        old, new = self.relocation or ("", "")
        if os.path.islink(source):
            target = os.readlink(source)
            reached = os.path.normpath(os.path.join(os.path.dirname(source), target))
            if old and not within(reached, str(self.source.resolve())):
                target = new + reached.removeprefix(old) if within(reached, old) else reached
            elif old and os.path.isabs(target):
                target = str(self.place / os.path.relpath(reached, self.source.resolve()))
            os.symlink(target, place)
        elif not os.path.isfile(source):
            if stat.S_ISCHR((facts := os.lstat(source)).st_mode) and not facts.st_rdev:
                os.mknod(place, facts.st_mode)  # an overlay's mark for a deleted file
        elif (size := os.path.getsize(source)) > self.max_file:
            os.symlink(source, place)
        elif old and size <= _MAX_REWRITTEN:
            Path(place).write_bytes(relocated(Path(source).read_bytes(), old, new))
            shutil.copystat(source, place)
        else:
            shutil.copy2(source, place)


def _copy_overlay_mark(source: str, place: str) -> None:
    with contextlib.suppress(OSError, AttributeError):  # Not every system has such attributes.
        for mark in OPAQUE.intersection(os.listxattr(source)):
            os.setxattr(place, mark, os.getxattr(source, mark))


def _identity(path: str) -> _Identity:
    """Return a file's inode and the time of that inode's last change, which no command can set."""
    try:
        facts = os.lstat(path)
    except OSError:
        return None
    return facts.st_ino, facts.st_ctime_ns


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
