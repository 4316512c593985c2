"""Find the variables and paths that a confined command needs to run the user's toolchains."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from branchwise.env.sandbox.python import Sandbox

_KEPT = re.compile(
    r"PATH|LANG|LC_\w+|TZ|PYTHONPATH|VIRTUAL_ENV|LD_LIBRARY_PATH|PYENV_\w+|RUSTUP_HOME|"
    r"RUSTUP_TOOLCHAIN|CARGO_HOME|CARGO_TARGET_DIR|GOROOT|GOMODCACHE|JAVA_HOME|\w+_NUM_THREADS|"
    r"CC|CXX|(C|CXX|CPP|LD|RUST)FLAGS|NODE_ENV|PYTEST_ADDOPTS"
)
_HOMES = {"RUSTUP_HOME": ".rustup", "CARGO_HOME": ".cargo", "GOMODCACHE": "go/pkg/mod"}
# The folders next to a `bin` in which a toolchain keeps the rest of its files.
_SIBLING_FOLDERS = (
    "lib", "libexec", "include", "versions", "version", "plugins", "pyenv.d", "pkg", "registry",
)  # fmt: skip
# Node and Java do not start without their system settings.
_SETTINGS = (
    "/etc/ssl/openssl.cnf", "/etc/ssl/certs", "/etc/pki/tls/openssl.cnf", "/etc/crypto-policies",
    "/etc/java*", "/etc/maven/m2.conf", "/etc/maven/logging", "/etc/perl", "/etc/python3*",
)  # fmt: skip


def environment(user_variables: Mapping[str, str]) -> dict[str, str]:
    """Select the user's variables that toolchains need.

    A confined command gets an empty HOME, so the toolchains' folders in the real one are named.
    """
    homes = {name: str(Path.home() / folder) for name, folder in _HOMES.items()}
    return homes | {name: value for name, value in user_variables.items() if _KEPT.fullmatch(name)}


async def readable(env: Mapping[str, str], pythons: Sequence[str]) -> list[str]:
    """List what the programs on the PATH read, without the credentials beside them."""
    entries = env.get("PATH", "").split(os.pathsep)
    folders = [Path(entry) for entry in entries if os.path.isabs(entry)]
    paths = [*folders, *(folder.parent / name for folder in folders for name in _SIBLING_FOLDERS)]
    found = [str(path) for path in paths if path != Path.home()]
    found += [path for pattern in _SETTINGS for path in glob.glob(pattern)]
    homes = ("RUSTUP_HOME", "GOROOT", "GOMODCACHE", "JAVA_HOME")
    found += [env[name] for name in homes if name in env]
    for python in filter(os.path.exists, pythons):
        found += [os.path.dirname(python), *(await Sandbox(python).interpreter())["readable"]]
    return found
