"""Define `Sandbox`, which confines a command, and the `Access` that such a command has.

`tests/env/test_contract.py` says what every sandbox must do. The supervisor imports this package's
back ends, so they import little.
"""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from glob import glob
from typing import NamedTuple

from branchwise.process.command import Command

# Not all of /etc, which holds credentials that root can read.
_SETTINGS = """
    alternatives apache2/mime.types ca-certificates/extracted crypto-policies debian_version fonts
    gai.conf gitattributes group host.conf hostname hosts httpd/conf/mime.types inputrc java*
    ld.so.cache ld.so.preload locale.alias localtime lsb-release machine-id matplotlibrc
    maven/logging/* maven/m2.conf maven/toolchains.xml mime.types networks nsswitch.conf OpenCL
    os-release passwd perl php pki/ca-trust pki/tls/certs pki/tls/openssl.cnf protocols
    python3.*/sitecustomize.py R resolv.conf services shells ssl/cert.pem ssl/certs ssl/openssl.cnf
    terminfo/? timezone vulkan
""".split()  # noqa: SIM905
_PROGRAMS = """
    /usr /bin /sbin /lib /lib32 /lib64 /nix/store /snap /opt/homebrew /opt/intel /opt/nvidia
    /opt/rocm* /opt/cuda /home/linuxbrew/.linuxbrew /var/lib/ca-certificates
""".split()  # noqa: SIM905
_PROJECTS = ("/usr/src", "/usr/local/src")  # where containers tend to keep the user's project
_GPUS = ("/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg", "/dev/accel*")


class Mount(NamedTuple):
    """A folder or a file that a command finds at `target`, in place of what is really there."""

    source: str
    target: str
    is_writable: bool = True
    # With these two folders it is an overlay: it shows `source`, but changes go to the first.
    overlay: tuple[str, str] | None = None
    is_scratch: bool = False  # It stands in for a folder such as /tmp, and has none of its files.


@dataclass(frozen=True)
class Access:
    """What a confined command may touch, besides the system's programs and its scratch folder.

    Of two paths that cover a file, the longer one decides.
    """

    readable: Sequence[str] = ()
    writable: Sequence[str] = ()
    denied: Sequence[str] = ()
    mounts: Sequence[Mount] = ()  # only for a sandbox that `can_mount`
    aliases: Sequence[str] = ()  # paths whose symbolic links must lead to those mounts
    network: bool = False  # A command always has a loopback, on which it finds only itself.
    hosts: Sequence[str] = ()  # as HOST:PORT, which it may reach through a proxy
    ports: Sequence[int] = ()  # of loopback, on which a server of ours waits for it

    def allows_reading(self, path: str) -> bool:
        allowed = [*system_paths(), *self.readable, *self.writable]
        longest, longest_denial = (
            max((len(each) for each in paths if is_under(path, each)), default=-1)
            for paths in (allowed, self.denials())
        )
        return longest >= max(0, longest_denial)

    def denials(self) -> list[str]:
        projects = (folder for folder in _PROJECTS if glob(f"{folder}/*", include_hidden=True))
        return [*self.denied, *(() if "/" in self.readable else projects)]


class Sandbox:
    """A way to confine commands. This base class confines nothing, as --unconfined asks."""

    name = "none"
    can_mount = False  # It can show a workspace at the path of the user's checkout.

    def without_mounts(self) -> "Sandbox":
        """Return this sandbox for workspaces that must look the same outside it."""
        return self

    def confined(self, command: Command, access: Access) -> Command:
        """Return the command as it must be run to have only this access."""
        return command

    def unrestricted(self, command: Command, mounts: Sequence[Mount]) -> Command:
        """Return a command that has the user's own rights, and sees these mounts."""
        return command


@functools.cache
def system_paths() -> Sequence[str]:
    """List the system's programs, libraries and public settings."""
    patterns = [*_PROGRAMS, *(f"/etc/{name}" for name in _SETTINGS)]
    return [path for pattern in patterns for path in glob(pattern)]


def gpus() -> list[str]:
    return [path for pattern in _GPUS for path in glob(pattern)]


def is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def links_to(path: str) -> Iterator[str]:
    """Yield each symbolic link that is followed on the way to an existing path."""
    reached, pending = "/", path.split("/")[::-1] if os.path.exists(path) else []
    while pending:
        if os.path.islink(step := os.path.normpath(os.path.join(reached, pending.pop()))):
            yield step
            target = os.readlink(step)
            pending += target.split("/")[::-1]
            reached = "/" if os.path.isabs(target) else reached
        else:
            reached = step


def all_but(path: str, denied: Sequence[str]) -> Iterator[str]:
    """Yield the fewest paths that cover `path` without the `denied` ones inside it."""
    if not any(each != path and is_under(each, path) for each in denied):
        yield path
        return
    for name in os.listdir(path) if os.path.isdir(path) and os.access(path, os.R_OK) else ():
        if (inner := os.path.join(path, name)) not in denied and not os.path.islink(inner):
            yield from all_but(inner, denied)
