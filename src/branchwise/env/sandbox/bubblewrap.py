"""Confine a command with bubblewrap, in namespaces that hold only what it may see."""

import contextlib
import os
import signal
import stat
from collections.abc import Sequence
from dataclasses import dataclass, replace

from branchwise.env.sandbox.base import Access, Mount, Sandbox, gpus
from branchwise.env.sandbox.mounts import Layout
from branchwise.env.sandbox.seccomp.forks import ForkCounter
from branchwise.process.command import Command, Limits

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
        if not os.stat(self.sandbox.program).st_mode & stat.S_ISUID:  # which a filter would undo
            self.count_forks(command.limits, _OWN_PROCESSES, stack)
        if self.is_confining:
            layout = Layout.of(self.access, scratch)
            options = self._confining(layout, command.limits, stack)
        else:
            layout = Layout(self.access.mounts)
            options = layout.options(["--dev-bind", "/", "/"], stack)
        self.descriptors = [writer, *layout.descriptors]
        options += ["--die-with-parent", "--json-status-fd", str(writer)]
        argv = [self.sandbox.program, *options, "--chdir", command.cwd or scratch, "--"]
        return replace(command, argv=[*argv, *command.argv], cwd="/")

    def _confining(self, layout: Layout, limits: Limits, stack: contextlib.ExitStack) -> list[str]:
        size = limits.scratch or limits.memory
        devices = ["--proc", "/proc", "--dev", "/dev"]
        devices += ["--size", str(size)] if size and self.sandbox.sizes_memory else []
        devices += ["--tmpfs", "/dev/shm"]
        devices += [part for gpu in gpus() for part in ("--dev-bind", gpu, gpu)]
        options = [*_NAMESPACES, *([] if self.access.network else ["--unshare-net"])]
        options += layout.options(devices, stack)
        is_open = "/" in self.access.writable
        return options if is_open else [*options, "--remount-ro", "/dev", "--remount-ro", "/"]

    def status(self, code: int, stderr: bytes) -> int:
        """Return the command's own status. bubblewrap reports a signal as a shell does."""
        reported = b""
        with contextlib.suppress(BlockingIOError):
            reported = os.read(self._status, 2**16)
        if code > 0 and b'"exit-code"' not in reported:
            raise OSError(stderr.decode(errors="replace").strip()[-500:] or "bubblewrap failed")
        return 128 - code if 128 < code < 128 + signal.SIGRTMIN else code
