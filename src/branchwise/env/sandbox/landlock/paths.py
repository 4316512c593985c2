"""Find the files that a system call names, as its caller would.

The supervisor checks an open handle and then acts through it, so a thread gains nothing by changing
the path or a link meanwhile.
"""

import ctypes
import errno
import os
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from branchwise.env.sandbox.seccomp.calls import Call, as_int, own_path
from branchwise.env.sandbox.seccomp.filters import Rule, checked, equal, error, libc, masked

AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR = -100, 0x100, 0x200
AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = 0x400, 0x1000
# The forms of each operation, and their parameters. `at` is the folder that `path` starts from, and
# `to_at` the one that `to` does.
_OPERATIONS = {
    "open": {"open": "path flags mode", "openat": "at path flags mode"},
    "mkdir": {"mkdir": "path mode", "mkdirat": "at path mode"},
    "unlink": {"unlink": "path", "unlinkat": "at path flags"},
    "rmdir": {"rmdir": "path"},
    "symlink": {"symlink": "text path", "symlinkat": "text at path"},
    "link": {"link": "path to", "linkat": "at path to_at to flags"},
    "rename": {
        "rename": "path to",
        "renameat": "at path to_at to",
        "renameat2": "at path to_at to flags",
    },
    "chmod": {"chmod": "path mode", "fchmod": "at mode", "fchmodat": "at path mode"},
    "chown": {
        "chown": "path user group",
        "lchown": "path user group",
        "fchown": "at user group",
        "fchownat": "at path user group flags",
    },
    "utime": {
        "utime": "path times",
        "utimes": "path times",
        "futimesat": "at path times",
        "utimensat": "at path times flags",
    },
    "truncate": {"truncate": "path size"},
}
_PARAMETERS = {name: text.split() for each in _OPERATIONS.values() for name, text in each.items()}
_DEFAULTS = {"at": AT_FDCWD, "to_at": AT_FDCWD, "path": 0, "flags": 0}
_OWN_PROCESS = re.compile(r"(?:/proc/(?:thread-)?self(/cwd|/fd/\d+)?|/dev(/fd/\d+))(?:/+|$)")
_OPENAT2, _RESOLVE_NO_MAGICLINKS, _HOW = 437, 2, struct.Struct("3Q")


def rules(operation: str, flags: tuple[int, int] | None = None) -> Iterator[Rule]:
    """Yield a rule for each form of an operation.

    `flags`, a mask and a value, narrows it to calls that have such flags and give no folder.
    """
    for name in _OPERATIONS[operation]:
        conditions = []
        for position, parameter in enumerate(_PARAMETERS[name]):
            if flags and parameter == "at":
                conditions.append(equal(position, AT_FDCWD))
            elif flags and parameter == "flags":
                conditions.append(masked(position, *flags))
        yield Rule(name, tuple(conditions))


class File(NamedTuple):
    """A handle of the supervisor's, which can neither read nor write, and its real path."""

    handle: int
    path: str

    @property
    def link(self) -> str:
        return own_path(self.handle)


class Entry(NamedTuple):
    """A name in a folder. It need not exist yet."""

    folder: File
    name: str

    @property
    def path(self) -> str:
        return os.path.join(self.folder.path, self.name.rstrip("/"))

    @property
    def link(self) -> str:
        return f"{self.folder.link}/{self.name}"


def find(call: Call, path: str, at: int = AT_FDCWD, follow: bool = True) -> File:
    """Resolve a path in the caller's place. An empty one stands for `at` itself."""
    start = f"/proc/{call.thread}/cwd" if at == AT_FDCWD else None
    if own := _OWN_PROCESS.match(path):
        start, path = f"/proc/{call.thread}{own[1] or own[2] or ''}", path[own.end() :]
    elif path.startswith("/"):
        start = "/"
    handle = call.keep(os.open(start or call.path_of(at), os.O_PATH))
    if path:
        # Any other link in /proc would lead to a file of the supervisor's or of another process.
        how = _HOW.pack(os.O_PATH | (0 if follow else os.O_NOFOLLOW), 0, _RESOLVE_NO_MAGICLINKS)
        arguments = handle, os.fsencode(path), how, ctypes.c_size_t(len(how))
        handle = call.keep(checked(libc.syscall(_OPENAT2, *arguments)))
    return File(handle, os.readlink(own_path(handle)))


class Arguments:
    """The arguments of a call on files, by the same names for every form of its operation."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self._values = _DEFAULTS | dict(zip(_PARAMETERS[call.name], call.arguments, strict=False))
        self.flags = self.number("flags")
        self.path = call.read_text(self["path"]) if self["path"] else ""

    def __getitem__(self, name: str) -> int:
        return self._values[name]

    def number(self, name: str) -> int:
        return as_int(self[name])

    def file(self, follow: bool, may_be_empty: bool = False) -> File:
        """Resolve `path`. A call that has none means its descriptor."""
        if not self.path and (self["path"] or self.number("at") == AT_FDCWD) and not may_be_empty:
            raise error(errno.ENOENT)
        return find(self.call, self.path, self.number("at"), follow)

    def entry(self) -> Entry:
        return self._entry(self.path, self.number("at"))

    def destination(self) -> Entry:
        return self._entry(self.call.read_text(self["to"]), self.number("to_at"))

    def _entry(self, path: str, at: int) -> Entry:
        folder, name = os.path.split(path.rstrip("/"))
        if name in ("", ".", ".."):
            raise error(errno.EINVAL)
        slash = "/" if path.endswith("/") else ""
        return Entry(find(self.call, folder, at), name + slash)
