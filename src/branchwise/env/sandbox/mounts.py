"""Work out the mounts and links from which bubblewrap builds a command's file system.

Each mount adds about 0.3 ms to every command, so there are as few as will do.
"""

import contextlib
import functools
import os
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from branchwise.env.sandbox.base import Access, Mount, is_under, links_to, system_paths

_MAX_COPIED = 2**20


class Layout:
    """The mounts of one command, outer ones first. Of several at one path, the first one counts."""

    def __init__(self, mounts: Sequence[Mount], linked: Sequence[str] = ()) -> None:
        self.mounts: dict[str, Mount] = {}  # by their targets
        self.descriptors: list[int] = []  # which bubblewrap must inherit
        self._linked = linked  # allowed paths that lead to a mount by way of symbolic links
        by_target = {mount.target: mount for mount in reversed(mounts)}
        for target in sorted(by_target, key=len):
            if self._adds_something(by_target[target]):
                self.mounts[target] = by_target[target]

    @classmethod
    def of(cls, access: Access, scratch: str) -> "Layout":
        """Show each allowed path where it really is, and cover each denied one."""
        writable = _real([*access.writable, scratch])
        readable = _of_the_system(int(time.monotonic() / 60)) | _real(access.readable)
        mounts = [*access.mounts, *(Mount(real, real) for real in writable.values())]
        mounts += [Mount(real, real, is_writable=False) for real in readable.values()]
        linked = [path for path, real in (writable | readable).items() if path != real]
        return cls([*mounts, *_masks(access)], [*linked, *access.aliases])

    def _adds_something(self, mount: Mount) -> bool:
        outer = self._around(mount.target)
        is_shown = bool(outer and _is_in_place(outer))
        if mount.source in ("", os.devnull):
            return is_shown
        if outer and is_shown and mount.source == mount.target and not mount.overlay:
            return mount.is_writable and not outer.is_writable
        return True

    def _around(self, path: str) -> Mount | None:
        while path != "/":
            if mount := self.mounts.get(path := os.path.dirname(path)):
                return mount
        return None

    def options(self, devices: Sequence[str], stack: contextlib.ExitStack) -> list[str]:
        """Spell the layout for bubblewrap. The `devices` come right after a mount of / itself."""
        options = [] if "/" in self.mounts else [*devices]
        for target, mount in self.mounts.items():
            self._clear_the_way(target)
            options += [*self._source(mount, stack), target, *(devices if target == "/" else ())]
        for link in dict.fromkeys(link for path in self._linked for link in links_to(path)):
            outer = self._around(link)
            is_there = outer and outer.source and not outer.is_scratch
            if not (is_there or any(is_under(target, link) for target in self.mounts)):
                self._clear_the_way(link)
                options += ["--symlink", os.readlink(link), link]
        empty = (target for target, mount in self.mounts.items() if not mount.source)
        return options + [part for target in empty for part in ("--remount-ro", target)]

    def _source(self, mount: Mount, stack: contextlib.ExitStack) -> list[str]:
        if mount.overlay:
            return ["--overlay-src", mount.source, "--overlay", *mount.overlay]
        if not mount.source:
            return ["--tmpfs"]
        if mount.is_writable:
            return ["--bind", mount.source]
        is_in_root = not (self._around(mount.target) or is_under(mount.target, "/dev"))
        if not (is_in_root and _is_small_file(mount.source)):
            return ["--ro-bind", mount.source]
        # A copy in the read-only root folder needs no mount.
        self.descriptors.append(descriptor := os.open(mount.source, os.O_RDONLY))
        stack.callback(os.close, descriptor)
        return ["--file", str(descriptor)]

    def _clear_the_way(self, target: str) -> None:
        """Delete a link or a file that an earlier command has put where a mount goes.

        bubblewrap would follow such a link with the user's rights.
        """
        if not ((outer := self._around(target)) and outer.is_writable):
            return
        if _is_in_place(outer) and not outer.overlay:
            return  # It is not a folder of ours.
        place = Path(outer.overlay[0] if outer.overlay else outer.source)
        for part in Path(target).relative_to(outer.target).parts:
            if place.is_file():
                return place.unlink()
            if (place := place / part).is_symlink():
                return place.unlink()


def _real(paths: Iterable[str]) -> dict[str, str]:
    return {path: os.path.realpath(path) for path in paths if os.path.exists(path)}


@functools.lru_cache(maxsize=1)
def _of_the_system(minute: int) -> dict[str, str]:
    """Resolve the system's paths once a minute, since an upgrade can move them."""
    return _real([*system_paths(), "/sys"])


def _is_in_place(mount: Mount) -> bool:
    """Say whether a mount shows what the user finds at its path."""
    return mount.source == mount.target or mount.source == os.path.realpath(mount.target)


def _is_small_file(path: str) -> bool:
    facts = os.stat(path)
    is_program = facts.st_mode & 0o111 and not is_under(path, "/etc")  # A copy is not executable.
    is_plain = stat.S_ISREG(facts.st_mode) and not is_program
    return is_plain and facts.st_size <= _MAX_COPIED and os.access(path, os.R_OK)


def _masks(access: Access) -> Iterator[Mount]:
    """Cover a denied folder with an empty one, which has no source, and a file with a device."""
    for path, real in _real(path for path in access.denials() if not os.path.islink(path)).items():
        yield Mount("" if os.path.isdir(path) else os.devnull, real, is_writable=False)
