"""Find the programs, settings and caches that a confined command needs for the user's toolchains.

`toolchains.toml` lists what they keep in the user's home.
"""

import contextlib
import fnmatch
import os
import posixpath
import pwd
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from branchwise.engine.errors import InputError
from branchwise.env.sandbox.base import Access, links_to
from branchwise.env.sandbox.python import PythonSandbox
from branchwise.repo import credentials
from branchwise.repo.paths import within

_TABLE = tomllib.loads((resources.files(__package__) / "toolchains.toml").read_text("utf-8"))
MOVING_VARIABLES: Mapping[str, str] = _TABLE["moved"]
# The entries next to a `bin` that hold the rest of a toolchain's files. A folder with one of the
# markers is a whole toolchain: of Go, Java, Maven, conda, or pyenv and its like.
_SIBLINGS = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
_MARKERS = ("pkg/tool", "lib/modules", "bin/m2.conf", "conda-meta", "shims")
_GIT_SECTION = re.compile(r"\[([\w-]+)")
_PATH_VARIABLES = re.compile(
    r"(LD_LIBRARY_|LIBRARY_|PKG_CONFIG_|C|PYTHON|NODE_|CUDA_|ROCM_)PATH|GOROOT|VIRTUAL_ENV|"
    r"(JAVA|CUDA|MAVEN|GRADLE|ANDROID)_HOME|CONDA_PREFIX|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|"
    r"NODE_EXTRA_CA_CERTS|PIP_CERT"
)


@dataclass(frozen=True)
class Toolchain:
    files: Sequence[str]
    downloads: Sequence[str] = ()
    caches: Sequence[str] = ()
    needs_overlay: bool = False  # its caches are not worth a copy
    offline: Mapping[str, str] = field(default_factory=dict)

    def is_named_by(self, names: Iterable[str]) -> bool:
        return any(map(re.compile("|".join(map(fnmatch.translate, self.files))).match, names))


_TOOLCHAINS = [Toolchain(**entry) for entry in _TABLE["toolchain"]]


def used_by(paths: Iterable[str]) -> list[Toolchain]:
    """Select the toolchains whose lists of dependencies are among these files."""
    names = set(map(posixpath.basename, paths))
    return [toolchain for toolchain in _TOOLCHAINS if toolchain.is_named_by(names)]


def in_home(path: str) -> Path:
    """Locate an entry of the user's home, which a variable may have moved."""
    for name, folder in MOVING_VARIABLES.items():
        moved = os.environ.get(name, "").split(os.pathsep)[0]
        if os.path.isabs(moved) and within(path, folder):
            return Path(moved + path.removeprefix(folder))
    return Path.home() / path


def readable_in_home() -> list[str]:
    return [path for path in _TABLE["readable"] if not credentials.holds_any(in_home(path))]


def scratch_variables(variables: Mapping[str, str], home: Path, temp: Path) -> dict[str, str]:
    """Return the variables that lead programs to scratch folders that are not in their places."""
    return {
        name: value.format(home=home, temp=temp, inherited=variables.get(name, "")).strip()
        for name, value in _TABLE["unmounted"].items()
    }


def harmless_git_settings() -> Iterator[str]:
    """Yield those of git's files of settings that a command may read where nothing is mounted."""
    home = Path.home()
    with contextlib.suppress(KeyError):  # A container's user may have no entry.
        home = Path(pwd.getpwuid(os.getuid()).pw_dir)
    for file in (home / name.removeprefix("~/") for name in _TABLE["git"]["files"]):
        with contextlib.suppress(OSError):
            sections = _GIT_SECTION.findall(file.read_text("utf-8", "replace").lower())
            if {*sections} <= {*_TABLE["git"]["sections"]} and not credentials.holds_any(file):
                yield str(file)


async def readable(variables: Mapping[str, str], pythons: Sequence[str]) -> list[str]:
    """List what the programs on the PATH read, without the user's other files beside them."""
    system, home = Access(), Path.home()

    def entries(name: str) -> list[Path]:
        return [Path(each) for each in variables[name].split(os.pathsep) if os.path.isabs(each)]

    folders = entries("PATH") if "PATH" in variables else []
    folders += [Path(python).parent for python in pythons]
    folders = [folder for folder in folders if not system.allows_reading(os.path.realpath(folder))]
    found = [program for folder in folders for program in _linked_programs(folder)]
    programs = (program for program in found if not program.is_symlink())
    folders += [program.parent for program in programs if program.parent.name == "bin"]
    # In the home, a `bin` lies beside the user's own folders.
    prefixes = {folder.parent for folder in folders if folder.name in ("bin", "shims")}
    prefixes -= {home, home / "go", home / ".local"}
    found += [*folders, *(prefix / name for prefix in prefixes for name in _SIBLINGS)]
    found += [prefix for prefix in prefixes if any((prefix / name).exists() for name in _MARKERS)]
    found += [
        path for name in filter(_PATH_VARIABLES.fullmatch, variables) for path in entries(name)
    ]
    found += [file for file in map(Path, _TABLE["system"]) if not credentials.holds_any(file)]
    for python in filter(os.path.exists, pythons):
        with contextlib.suppress(InputError):  # It is too old for our harness.
            found += map(Path, (await PythonSandbox(python).interpreter())["readable"])
    paths = {str(path) for path in found if _has_content(path) and not home.is_relative_to(path)}
    # Every path costs each command some time, so those that others cover are left out.
    real = {path for path in paths if os.path.realpath(path) == path}
    return sorted(path for path in paths if not _is_covered(path, real - {path}))


def _has_content(path: Path) -> bool:
    return any(True for _ in path.glob("*")) if path.is_dir() else path.exists()


def _is_covered(path: str, others: Iterable[str]) -> bool:
    return all(map(Access([*others]).allows_reading, [*links_to(path), os.path.realpath(path)]))


def _linked_programs(folder: Path) -> Iterator[Path]:
    """Yield what the links in a folder of programs lead to. For npm's, that is their package."""
    for link in (path for path in folder.glob("*") if path.is_symlink() and path.exists()):
        yield from map(Path, links_to(str(link)))
        real = Path(os.path.realpath(link))
        packages = (parent for parent in reversed(real.parents) if parent.name == "node_modules")
        yield next(packages, real)
