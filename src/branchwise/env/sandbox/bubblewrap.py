"""Confine a command with bubblewrap, in namespaces that hold only what it may see."""

import contextlib
import os
import signal
import stat
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from branchwise.env.sandbox.base import (
    Access,
    Mount,
    Sandbox,
    gpus,
    is_under,
    links_to,
    system_paths,
)
from branchwise.env.sandbox.seccomp.forks import ForkCounter
from branchwise.process.command import Command

_NAMESPACES = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL")
_OWN_PROCESSES = 2  # one outside the namespaces, and their init


@dataclass(frozen=True)
class Bubblewrap(Sandbox):
    program: str
    sizes_memory: bool = True  # bubblewrap 0.7 and later can limit the size of /dev/shm
    can_mount: bool = True

    name = "bubblewrap"

    def without_mounts(self) -> "Bubblewrap":
        return replace(self, can_mount=False)

    def confined(self, command: Command, access: Access) -> Command:
        return replace(command, guard=_Namespaces(self, access))

    def unrestricted(self, command: Command, mounts: Sequence[Mount]) -> Command:
        guard = _Namespaces(self, Access(mounts=mounts), is_confining=False)
        return replace(command, guard=guard) if mounts else command


@dataclass
class _Namespaces(ForkCounter):
    """Put `bwrap` before a command, and tell its own failures from the command's."""

    sandbox: Bubblewrap
    access: Access
    is_confining: bool = True

    is_wrapper = True

    def prepare(self, command: Command, scratch: str, stack: contextlib.ExitStack) -> Command:
        self._status, writer = os.pipe()
        for end in (self._status, writer):
            stack.callback(os.close, end)
        os.set_blocking(self._status, False)
        self.descriptors = [writer]
        if not os.stat(self.sandbox.program).st_mode & stat.S_ISUID:  # which a filter would undo
            self.count_forks(command.limits, _OWN_PROCESSES, stack)
        if self.is_confining:
            options = self._confining(command, scratch)
        else:
            options = ["--dev-bind", "/", "/", *_options(_in_order(self.access.mounts))]
        options += ["--die-with-parent", "--json-status-fd", str(writer)]
        argv = [self.sandbox.program, *options, "--chdir", command.cwd or scratch, "--"]
        return replace(command, argv=[*argv, *command.argv], cwd="/")

    def _confining(self, command: Command, scratch: str) -> list[str]:
        access, limits = self.access, command.limits
        writable = list(filter(os.path.exists, [*access.writable, scratch]))
        readable = list(filter(os.path.exists, [*system_paths(), "/sys", *access.readable]))
        mounts = [*access.mounts, *_in_place(writable, True), *_in_place(readable, False)]
        mounts = _without_repeats(_in_order([*mounts, *_masks(access)]))
        # These come after a mount of /, and before those that lie beneath them.
        size = limits.scratch or limits.memory
        devices = ["--proc", "/proc", "--dev", "/dev"]
        devices += ["--size", str(size)] if size and self.sandbox.sizes_memory else []
        devices += ["--tmpfs", "/dev/shm"]
        devices += [part for gpu in gpus() for part in ("--dev-bind", gpu, gpu)]
        options = [*_NAMESPACES, *([] if access.network else ["--unshare-net"])]
        options += _options([each for each in mounts if each.target == "/"])
        options += [*devices, *_options(mounts, after="/"), *_links([*writable, *readable], mounts)]
        empty = [each.target for each in mounts if not each.source]
        empty += [] if "/" in access.writable else ["/dev", "/"]
        return options + [part for folder in empty for part in ("--remount-ro", folder)]

    def status(self, code: int, stderr: bytes) -> int:
        """Return the command's own status. bubblewrap reports a signal as a shell does."""
        reported = b""
        with contextlib.suppress(BlockingIOError):
            reported = os.read(self._status, 2**16)
        if code > 0 and b'"exit-code"' not in reported:
            raise OSError(stderr.decode(errors="replace").strip()[-500:] or "bubblewrap failed")
        return 128 - code if 128 < code < 128 + signal.SIGRTMIN else code


def _in_place(paths: Iterable[str], is_writable: bool) -> Iterator[Mount]:
    return (Mount(real, real, is_writable) for real in map(os.path.realpath, paths))


def _links(paths: Iterable[str], mounts: Sequence[Mount]) -> list[str]:
    """Recreate the symbolic links by which these paths lead to what is mounted."""
    options = []
    for link in dict.fromkeys(link for path in paths for link in links_to(path)):
        outer = _around(link, mounts)
        is_there = outer and outer.source == outer.target
        if not (is_there or any(is_under(mount.target, link) for mount in mounts)):
            if outer:
                _clear_the_way(link, outer)
            options += ["--symlink", os.readlink(link), link]
    return options


def _masks(access: Access) -> Iterator[Mount]:
    """Cover a denied folder with an empty one, which has no source, and a file with a device."""
    for path in access.denials():
        if os.path.exists(path) and not os.path.islink(path):
            source = "" if os.path.isdir(path) else os.devnull
            yield Mount(source, os.path.realpath(path), is_writable=False)


def _in_order(mounts: Sequence[Mount]) -> list[Mount]:
    """Put outer mounts first. Of several at one target, the first one given counts."""
    by_target = {each.target: each for each in reversed(mounts)}
    return sorted(by_target.values(), key=lambda each: len(each.target))


def _without_repeats(mounts: Sequence[Mount]) -> list[Mount]:
    """Drop each mount that adds nothing to the one around it, since each takes time."""
    kept: list[Mount] = []
    for mount in mounts:
        outer = _around(mount.target, kept)
        is_shown = bool(outer and outer.source == os.path.realpath(outer.target))
        if mount.source in ("", os.devnull):
            is_needed = is_shown
        elif outer and is_shown and mount.source == mount.target and not mount.overlay:
            is_needed = mount.is_writable and not outer.is_writable
        else:
            is_needed = True
        if is_needed:
            kept.append(mount)
    return kept


def _around(path: str, mounts: Sequence[Mount]) -> Mount | None:
    return next((each for each in reversed(mounts) if is_under(path, each.target)), None)


def _options(mounts: Sequence[Mount], after: str = "") -> list[str]:
    options = []
    for number, mount in enumerate(mounts):
        if mount.target == after:
            continue
        if outer := _around(mount.target, mounts[:number]):
            _clear_the_way(mount.target, outer)
        if mount.overlay:
            options += ["--overlay-src", mount.source, "--overlay", *mount.overlay, mount.target]
        elif mount.source:
            options += ["--bind" if mount.is_writable else "--ro-bind", mount.source, mount.target]
        else:
            options += ["--tmpfs", mount.target]
    return options


def _clear_the_way(target: str, outer: Mount) -> None:
    """Delete a link or a file that an earlier command has put where a mount goes.

    bubblewrap would follow such a link with the user's rights.
    """
    place = Path(outer.overlay[0] if outer.overlay else outer.source)
    if not outer.is_writable or str(place) == os.path.realpath(outer.target):
        return  # It is not a folder of ours.
    for part in Path(target).relative_to(outer.target).parts:
        if place.is_file():
            return place.unlink()
        if (place := place / part).is_symlink():
            return place.unlink()
