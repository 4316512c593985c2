"""Define what confined commands are allowed beyond the defaults, and which variables they get."""

import functools
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, fields

import psutil

from branchwise.config.spec import EnvConfig
from branchwise.engine.errors import InputError
from branchwise.engine.masking import is_credential

_GIB = 2**30
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# These name sockets and helpers of the user's session, which a confined command cannot reach.
_SESSION = re.compile(
    r"DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|DBUS_\w+|SSH_\w+|GPG_AGENT_INFO|XDG_RUNTIME_DIR|TMUX|"
    r"GIT_(ASKPASS|CONFIG\w*)|BRANCHWISE_\w+"
)
_PROXY = re.compile(r"(?i)(https?|ftp|all)_proxy")


@dataclass(frozen=True)
class Permissions:
    """The flags --allow-network, --allow-read, --allow-write and --env, or their like."""

    network: bool = False
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()  # NAME or NAME=VALUE
    as_user: bool = False  # it gets all of the user's variables, and their own home and /tmp
    untracked: tuple[str, ...] = ()  # paths of the checkout that show through its workspace
    hosts: tuple[str, ...] = ()  # as HOST:PORT, which it may reach through a proxy
    ports: tuple[int, ...] = ()  # of loopback, on which a server of ours waits for it

    @classmethod
    def of(cls, env: EnvConfig) -> "Permissions":
        read, write = (tuple(map(str, paths)) for paths in (env.allow_read, env.allow_write))
        permissions = cls(env.allow_network, read, write, env.variables)
        for name in (entry.partition("=")[0] for entry in env.variables):
            if name not in permissions.given_variables():
                raise InputError(f"--env {name}: it is not set. Set it, or give {name}=VALUE.")
        return permissions

    def __or__(self, other: "Permissions") -> "Permissions":
        pairs = ((getattr(self, each.name), getattr(other, each.name)) for each in fields(self))
        return Permissions(*(a + b if isinstance(a, tuple) else a or b for a, b in pairs))

    def flags(self) -> list[str]:
        """Spell these permissions as the user would give them."""
        repeated = {"--allow-read": self.read, "--allow-write": self.write, "--env": self.variables}
        flags = [f"{flag} {shlex.quote(v)}" for flag, values in repeated.items() for v in values]
        return ["--allow-network", *flags] if self.network else flags

    def given_variables(self) -> dict[str, str]:
        """Return the variables that --env passes on or sets."""
        entries = (entry.partition("=") for entry in self.variables)
        return {
            name: value if is_set else os.environ[name]
            for name, is_set, value in entries
            if is_set or name in os.environ
        }

    def ordinary(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Select those of the user's variables that a confined command gets with no flag."""
        return {
            name: value
            for name, value in variables.items()
            if not (is_credential(name, value) or _SESSION.fullmatch(name))
            and (self.network or not _PROXY.fullmatch(name))  # A proxy would take loopback's calls.
        }


UNRESTRICTED = Permissions(network=True, read=("/",), write=("/",), as_user=True)


@functools.cache
def usable_memory() -> int:
    """Return what one command can take of this machine or container, and leave it usable."""
    total = psutil.virtual_memory().total
    for path in filter(os.path.exists, _MEMORY_LIMITS):
        with open(path) as file:
            total = min(total, int(limit)) if (limit := file.read().strip()).isdigit() else total
    return max(total // 2, total - max(_GIB, total // 8))
