"""Confine a command with Landlock, which needs neither root nor user namespaces.

Landlock decides on files (`places`, `ruleset`), and a seccomp filter refuses what no command needs
(`refusals`). The supervisor answers the few calls that neither can judge, in the other modules.

A command can still learn whether a path exists, and see other processes' command lines. Its
/dev/shm has no limit on its size. Older kernels and Docker have only been imitated in tests.
"""

import contextlib
import itertools
import os
import struct
from dataclasses import dataclass, replace
from pathlib import Path

from branchwise.env.sandbox.base import Access, Sandbox
from branchwise.env.sandbox.landlock.files import Files
from branchwise.env.sandbox.landlock.ipc import SystemV
from branchwise.env.sandbox.landlock.metadata import Metadata
from branchwise.env.sandbox.landlock.places import Places
from branchwise.env.sandbox.landlock.processes import process_watches
from branchwise.env.sandbox.landlock.refusals import refusals
from branchwise.env.sandbox.landlock.ruleset import Features, Ruleset
from branchwise.env.sandbox.landlock.shared_memory import SharedMemory
from branchwise.env.sandbox.landlock.sockets import Sockets
from branchwise.env.sandbox.seccomp.filters import LISTENER_TAKEN, checked, compiled, libc
from branchwise.env.sandbox.seccomp.forks import fork_watches
from branchwise.env.sandbox.seccomp.listener import Listener, interrupted
from branchwise.process.command import Command, Guard

__all__ = ["LISTENER_TAKEN", "Landlock"]
_CAPABILITY_VERSION = 0x20080522
_PTRACE_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")


class Landlock(Sandbox):
    name = "landlock"

    def confined(self, command: Command, access: Access) -> Command:
        return replace(command, guard=_Confinement(access))


@dataclass
class _Confinement(Guard):
    """Limit a command to its access, the system's programs and its own scratch folder."""

    access: Access

    def prepare(self, command: Command, scratch: str, stack: contextlib.ExitStack) -> Command:
        features, places = Features.of_this_kernel(), Places(self.access, scratch)
        if not command.limits.is_exact or places.unlisted:  # A single program can do without.
            _require_ptrace()
        self._ruleset = Ruleset(features, places, stack)
        self._refusals = compiled(tuple(refusals(features)))
        memory = SharedMemory(stack)
        watches = itertools.chain(
            Files(places, memory, features).watches(),
            Metadata(places, memory, features).watches(),
            Sockets(self.access, places, features).watches(),
            SystemV(stack).watches(),
            process_watches(features),
            fork_watches(command.limits),
        )
        self._listener = Listener(watches, stack)
        self._starting = stack.enter_context(contextlib.ExitStack())
        if places.divided:
            # Every `open` is watched. Some builds of Python make one just before the exec, for
            # which the supervisor is waiting by then.
            self._starting.enter_context(interrupted(0.05, self._listener.answer))
        return command

    def enter(self) -> None:
        self._ruleset.enforce()
        # Root gives up its capabilities, and no-new-privileges keeps an exec from restoring them.
        checked(libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)))
        self._listener.install()
        self._refusals.load()

    def listener(self) -> int | None:
        self._starting.close()
        return self._listener.descriptor()

    def answer(self, listener: int) -> None:
        self._listener.answer()


def _require_ptrace() -> None:
    """Raise `OSError` if Yama keeps the supervisor from reading the arguments of a call."""
    scope = int(_PTRACE_SCOPE.read_text()) if _PTRACE_SCOPE.exists() else 0
    if scope > (1 if os.getuid() else 2):
        raise OSError(
            f"kernel.yama.ptrace_scope is {scope}, and Landlock needs 0 or 1 to check sockets and"
            " file modes. Lower it, or install bubblewrap"
        )
