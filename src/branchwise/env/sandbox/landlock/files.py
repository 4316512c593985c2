"""Carry out for a command what it may do to files, where no Landlock rule can say so.

That covers its own shared memory, terminals and thread names, which lie among the user's; a folder
with a denied path in it; and before Linux 5.19, a move between folders. The supervisor only adds to
Landlock. It leaves any other call to the kernel, which applies the rules.
"""

import contextlib
import os
import re
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from branchwise.env.sandbox.base import gpus
from branchwise.env.sandbox.landlock import paths
from branchwise.env.sandbox.landlock.paths import Arguments, Entry, File
from branchwise.env.sandbox.landlock.places import Places
from branchwise.env.sandbox.landlock.processes import open_files
from branchwise.env.sandbox.landlock.ruleset import Features
from branchwise.env.sandbox.landlock.shared_memory import SharedMemory
from branchwise.env.sandbox.seccomp.calls import Call, Descriptor, Handler, Result, Watch
from branchwise.env.sandbox.seccomp.filters import checked, libc

_SPECIAL = ("/dev/shm/", "/dev/pts/", "/proc/")
_TERMINAL = re.compile(r"/dev/pts/(\d+)")
_THREAD_NAME = re.compile(r"/proc/\d+/task/\d+/comm")  # A process can write only to its own.
_RENAME_NOREPLACE_OR_EXCHANGE = 0b11
# An operation looks at a call, and returns the action that carries it out, or None.
Action = Callable[[], Result]


class Files:
    def __init__(self, places: Places, memory: SharedMemory, features: Features) -> None:
        self._places, self._memory = places, memory
        self._moves_files = not features.moves_between_folders

    def watches(self) -> Iterator[Watch]:
        """Watch as few calls as will do, since each takes some tens of microseconds."""
        operations = {
            "open": self._open, "unlink": self._remove, "rmdir": self._remove, "mkdir": self._mkdir,
            "symlink": self._symlink, "link": self._link, "rename": self._rename,
        }  # fmt: skip
        everything = ((name, None) for name in operations)
        for name, flags in everything if self._places.divided else self._narrowed():
            handler = _handler(operations[name])
            yield from ((rule, handler) for rule in paths.rules(name, flags))

    def _narrowed(self) -> Iterator[tuple[str, tuple[int, int] | None]]:
        # These four are how C libraries open terminals, shared memory and semaphores.
        yield "open", (os.O_ACCMODE | os.O_TRUNC, os.O_RDWR)
        yield "open", (os.O_NOFOLLOW | os.O_DIRECTORY | os.O_PATH, os.O_NOFOLLOW)
        yield "unlink", (paths.AT_REMOVEDIR, 0)
        yield "link", None
        if self._moves_files:
            yield "rename", None
        if self._places.unlisted:
            yield "open", (os.O_DIRECTORY | os.O_PATH, os.O_DIRECTORY)
        if any("nvidia" in device for device in gpus()):  # CUDA fails if it cannot name a thread.
            writing = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            yield "open", (writing | os.O_CLOEXEC, writing)

    def _may_be_ours(self, given: Arguments) -> bool:
        return bool(self._places.divided) or given.path.startswith(_SPECIAL)

    def _open(self, given: Arguments) -> Action | None:
        flags = given.flags
        if flags & os.O_PATH or not (self._may_be_ours(given) or flags & os.O_DIRECTORY):
            return None
        if flags & os.O_CREAT and not os.path.lexists((entry := given.entry()).link):
            return (lambda: self._create(given, entry)) if self._is_ours(entry) else None
        file = given.file(follow=not flags & os.O_NOFOLLOW)
        is_new = flags & os.O_CREAT and flags & os.O_EXCL
        if is_new or not self._may_open(given.call, file, flags):
            return None
        return lambda: _opened(given, file.link, flags & ~os.O_NOFOLLOW)

    def _may_open(self, call: Call, file: File, flags: int) -> bool:
        places, status = self._places, os.fstat(file.handle)
        if terminal := _TERMINAL.fullmatch(file.path):
            return _has_terminal(call, terminal[1])
        if stat.S_ISDIR(status.st_mode):
            lacks_rule = places.holds_denied(file.path) or places.is_in_divided(file.path)
            return lacks_rule and places.may_read(file.path) and not flags & os.O_ACCMODE
        if _THREAD_NAME.fullmatch(file.path):
            return True
        return stat.S_ISREG(status.st_mode) and self._is_our_file(file)

    def _create(self, given: Arguments, entry: Entry) -> Descriptor:
        with _umask_of(given.call):
            created = _opened(given, entry.link, given.flags | os.O_EXCL)
        if entry.folder.path == self._memory.folder:
            self._memory.add(created.number)
        return created

    def _remove(self, given: Arguments) -> Action | None:
        if not (self._may_be_ours(given) and self._is_ours(entry := given.entry())):
            return None
        is_folder = given.call.name == "rmdir" or given.flags & paths.AT_REMOVEDIR
        return lambda: _done(os.rmdir if is_folder else os.unlink, entry.link)

    def _mkdir(self, given: Arguments) -> Action | None:
        def make() -> int:
            with _umask_of(given.call):
                return _done(os.mkdir, entry.link, given["mode"] & 0o7777)

        return make if self._is_in_divided(entry := given.entry()) else None

    def _symlink(self, given: Arguments) -> Action | None:
        entry, text = given.entry(), given.call.read_text(given["text"])
        return (lambda: _done(os.symlink, text, entry.link)) if self._is_in_divided(entry) else None

    def _link(self, given: Arguments) -> Action | None:
        if not (self._may_be_ours(given) or self._moves_files):
            return None
        follow, new = bool(given.flags & paths.AT_SYMLINK_FOLLOW), given.destination()
        old = given.file(follow, may_be_empty=bool(given.flags & paths.AT_EMPTY_PATH))
        if self._memory.owns(old):
            is_allowed = self._memory.may_change(new)
        else:
            is_allowed = self._places.may_write(old.path) and self._may_change(new)
        links = (paths.AT_FDCWD, os.fsencode(old.link), paths.AT_FDCWD, os.fsencode(new.link))
        return (
            (lambda: checked(libc.linkat(*links, paths.AT_SYMLINK_FOLLOW))) if is_allowed else None
        )

    def _rename(self, given: Arguments) -> Action | None:
        old, new = given.entry(), given.destination()
        lacks_rule = self._is_in_divided(old) or self._is_in_divided(new)
        is_needed = lacks_rule or (self._moves_files and old.folder.path != new.folder.path)
        is_allowed = self._may_change(old) and self._may_change(new)
        if not (is_needed and is_allowed) or given.flags & ~_RENAME_NOREPLACE_OR_EXCHANGE:
            return None
        links = (paths.AT_FDCWD, os.fsencode(old.link), paths.AT_FDCWD, os.fsencode(new.link))
        return lambda: checked(libc.renameat2(*links, given.flags))

    def _may_change(self, entry: Entry) -> bool:
        """Say whether an entry may be made, moved or removed. A denied path must stay in place."""
        places = self._places
        is_writable = places.may_write(entry.folder.path) and places.may_write(entry.path)
        return is_writable and not places.holds_denied(entry.path)

    def _is_in_divided(self, entry: Entry) -> bool:
        return self._places.is_in_divided(entry.folder.path) and self._may_change(entry)

    def _is_ours(self, entry: Entry) -> bool:
        """Say whether it is for the supervisor to make or remove an entry."""
        if self._places.may_write(entry.path):
            return self._is_in_divided(entry)
        return self._memory.may_change(entry)

    def _is_our_file(self, file: File) -> bool:
        # The path of a deleted file has a suffix, so it no longer equals a denied one.
        is_divided = os.fstat(file.handle).st_nlink > 0 and self._places.is_in_divided(file.path)
        return is_divided or self._memory.owns(file)


def _handler(operation: Callable[[Arguments], Action | None]) -> Handler:
    def handle(call: Call) -> Result:
        try:
            action = operation(Arguments(call))
        except OSError:  # The kernel knows best how such a call fails.
            return None
        return action() if action else None

    return handle


def _done(function: Callable[..., None], *arguments: str | int) -> int:
    function(*arguments)
    return 0


def _opened(given: Arguments, link: str, flags: int) -> Descriptor:
    """Open a file for the caller, in a way that can neither wait nor give us a terminal."""
    descriptor = os.open(link, flags | os.O_NONBLOCK | os.O_NOCTTY, given["mode"] & 0o7777)
    os.set_blocking(given.call.keep(descriptor), not flags & os.O_NONBLOCK)
    return Descriptor(descriptor, bool(flags & os.O_CLOEXEC))


@contextlib.contextmanager
def _umask_of(call: Call) -> Iterator[None]:
    ours = os.umask(int(call.status("Umask"), 8))
    try:
        yield
    finally:
        os.umask(ours)


def _has_terminal(call: Call, index: str) -> bool:
    """Say whether the command holds the other end of a terminal, which it must then have made."""
    for pid, number, name in open_files(call):
        with contextlib.suppress(OSError):
            details = Path(f"/proc/{pid}/fdinfo/{number}")
            if name.endswith("/ptmx") and f"\ntty-index:\t{index}\n" in details.read_text():
                return True
    return False
