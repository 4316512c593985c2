"""Work out from a command's `Access` which real paths it may read, write and connect to.

A Landlock rule covers all that lies beneath its folder. So a folder with a denied path in it gets
no rule, and each of its other entries gets one. `files` makes up for what that leaves out.
"""

import os
from collections.abc import Iterable, Iterator, Sequence

from branchwise.env.sandbox.base import Access, all_but, gpus, is_under, system_paths

# Landlock itself hides the environment, memory and open files of processes outside the command.
_KERNEL = ("/proc", "/sys")
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx")


class Places:
    def __init__(self, access: Access, scratch: str) -> None:
        self._readable = _real(access.readable)
        self._all_readable = {*_real([*_KERNEL, *system_paths()]), *self._readable}
        self._writable = _real([*access.writable, scratch])
        self._denied = _real(path for path in access.denials() if not os.path.islink(path))
        # The writable folders that have a denied path in them.
        self.divided = [path for path in self._writable if self.holds_denied(path)]
        # The readable ones in which a rule for listing would show the names in a denied folder.
        private = list(filter(os.path.isdir, _real(access.denied)))
        self.unlisted = [path for path in self._readable if _holds(path, private)]

    def for_reading(self) -> Iterator[str]:
        denied = [*self._denied, "/dev"]  # Even with all of /, the user's terminals stay theirs.
        for path in self._all_readable:
            yield from all_but(path, denied)

    def for_listing(self) -> Iterator[str]:
        """Yield the readable folders, but for those that hold a denied one with names to hide."""
        private = [path for path in self._denied if _has_entries(path)]
        readable = filter(os.path.isdir, self._all_readable)
        return (path for path in readable if not _holds(path, private))

    def for_writing(self) -> Iterator[str]:
        for path in self._writable:
            yield from all_but(path, self._denied)
        yield from _real([*(f"/dev/{name}" for name in _DEVICES), *gpus()])

    def for_connecting(self) -> Iterator[str]:
        """Yield the sockets that are allowed by name. One in a readable folder is not."""
        return (path for path in self._readable if not os.path.isdir(path))

    def may_read(self, path: str) -> bool:
        return bool(self._deciding(path, [*self._readable, *self._writable]))

    def may_write(self, path: str) -> bool:
        return bool(self._deciding(path, self._writable))

    def may_connect(self, path: str) -> bool:
        return self.may_write(path) or path in self._readable

    def is_in_divided(self, path: str) -> bool:
        """Say whether a path is writable, though Landlock may have no rule that says so."""
        is_file = not any(is_under(path, folder) for folder in _KERNEL)
        return is_file and self._deciding(path, self._writable) in self.divided

    def holds_denied(self, path: str) -> bool:
        return _holds(path, self._denied)

    def _deciding(self, path: str, allowed: Sequence[str]) -> str:
        """Return the longest allowed path that covers this one, unless a denied one is longer."""
        longest, denial = (
            max((each for each in paths if is_under(path, each)), key=len, default="")
            for paths in (allowed, self._denied)
        )
        return longest if len(longest) >= len(denial) else ""


def _real(paths: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(os.path.realpath, filter(os.path.exists, paths))))


def _holds(folder: str, paths: Iterable[str]) -> bool:
    return any(path != folder and is_under(path, folder) for path in paths)


def _has_entries(path: str) -> bool:
    return os.path.isdir(path) and os.access(path, os.R_OK) and bool(os.listdir(path))
