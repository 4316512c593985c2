"""Let a command change the mode, owner, times and size of only the files that it may write.

Landlock covers none of these, but for the size from Linux 6.2.
"""

import ctypes
import errno
import os
import struct
from collections.abc import Iterator

from branchwise.env.sandbox.landlock import paths
from branchwise.env.sandbox.landlock.paths import Arguments, File
from branchwise.env.sandbox.landlock.places import Places
from branchwise.env.sandbox.landlock.ruleset import Features
from branchwise.env.sandbox.landlock.shared_memory import SharedMemory
from branchwise.env.sandbox.seccomp.calls import Call, Watch
from branchwise.env.sandbox.seccomp.filters import checked, error, libc

_TIMES, _WHOLE_SECONDS = struct.Struct("4l"), struct.Struct("2l")


class Metadata:
    def __init__(self, places: Places, memory: SharedMemory, features: Features) -> None:
        self._places, self._memory, self._features = places, memory, features

    def watches(self) -> Iterator[Watch]:
        handlers = {"chmod": self._chmod, "chown": self._chown, "utime": self._utime}
        if not self._features.checks_truncation:
            handlers["truncate"] = self._truncate
        for operation, handler in handlers.items():
            yield from ((rule, handler) for rule in paths.rules(operation))

    def _writable(self, given: Arguments) -> File:
        follow = given.call.name != "lchown" and not given.flags & paths.AT_SYMLINK_NOFOLLOW
        file = given.file(follow, may_be_empty=bool(given.flags & paths.AT_EMPTY_PATH))
        # A file with no name, such as a pipe, is reached only through the command's descriptors.
        has_name = file.path.startswith("/") and os.fstat(file.handle).st_nlink
        if has_name and not (self._places.may_write(file.path) or self._memory.owns(file)):
            raise error(errno.EPERM)
        return file

    def _chmod(self, call: Call) -> int:
        given = Arguments(call)
        os.chmod(self._writable(given).link, given["mode"] & 0o7777)
        return 0

    def _chown(self, call: Call) -> int:
        """Allow what an ordinary user may do, since the supervisor may be root."""
        given = Arguments(call)
        file, user, group = self._writable(given), given.number("user"), given.number("group")
        now = os.fstat(file.handle)
        if user not in (-1, now.st_uid) or group not in (
            -1,
            now.st_gid,
            os.getgid(),
            *os.getgroups(),
        ):
            raise error(errno.EPERM)
        os.chown(file.link, user, group)
        return 0

    def _utime(self, call: Call) -> int:
        given = Arguments(call)
        link = os.fsencode(self._writable(given).link)
        times = _in_nanoseconds(call, given["times"]) if given["times"] else None
        return checked(libc.utimensat(paths.AT_FDCWD, link, times, 0))

    def _truncate(self, call: Call) -> int:
        given = Arguments(call)
        os.truncate(self._writable(given).link, ctypes.c_long(given["size"]).value)
        return 0


def _in_nanoseconds(call: Call, address: int) -> bytes:
    """Read the times of access and change, and return them as `utimensat` takes them."""
    if call.name == "utime":
        accessed, changed = _WHOLE_SECONDS.unpack(call.read(address, _WHOLE_SECONDS.size))
        return _TIMES.pack(accessed, 0, changed, 0)
    if call.name == "utimensat":
        return call.read(address, _TIMES.size)
    times = list(_TIMES.unpack(call.read(address, _TIMES.size)))
    if not all(0 <= microseconds < 10**6 for microseconds in times[1::2]):
        raise error(errno.EINVAL)
    times[1::2] = [microseconds * 1000 for microseconds in times[1::2]]
    return _TIMES.pack(*times)
