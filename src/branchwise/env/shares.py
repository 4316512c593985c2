"""Define a `Share`: a path of the user's checkout that git lacks, and each workspace has too."""

import contextlib
import itertools
import json
import logging
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from branchwise.engine.errors import InputError
from branchwise.engine.text import some
from branchwise.repo import credentials
from branchwise.repo.git.repository import Repository
from branchwise.repo.paths import folders_above, within

log = logging.getLogger("branchwise")
# An environment holds installed packages. A build folder is brought up to date by its own tool, and
# a product is not: it was made from the project's sources. All else is data.
Kind = Literal["environment", "build", "product", "data"]
BUILD_MARKERS = ("CMakeCache.txt", ".rustc_info.json", "build.ninja", "maven-status")
TOOLS = {".tox": "tox", ".nox": "nox", ".yarn": "yarn"}  # by the folder that each installs in
_PACKAGES = re.compile(r"node_modules|.*\.egg-info|\.eggs|\.pnp\..*|__pypackages__")
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta", "modules.txt", "autoload.php")
_NESTED_MARKERS = ("*/pyvenv.cfg", "envs/*/conda-meta")  # as direnv and pixi keep theirs
_SETTINGS_OF_ENVIRONMENTS = ("*", "bin/*activate*", "etc/conda/activate.d/*")
# The first bytes of ELF, Mach-O, Java class, WebAssembly and static library files.
_MAGIC_NUMBERS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\0asm", b"!<arch>\n")
_LIBRARY = re.compile(r".*\.(so|pyd|dylib|node|wasm)")
_OUTPUT_FOLDERS = ("dist", "build", "lib", "out")  # of a JavaScript package
_COMPILED = re.compile(r".*\.(so|pyd|[cm]?js)|.*_pb2\.py")
_SOURCES = ("ts", "tsx", "mts", "cts", "pyx", "c", "cc", "cpp", "proto")
_MAX_SEARCHED, _MAX_OPENED, _MAX_LISTED = 50_000, 300, 30


@dataclass(frozen=True)
class Share:
    path: str
    kind: Kind
    is_named: bool = False  # by --link
    withheld: tuple[str, ...] = ()  # the files of credentials in it
    sources: tuple[str, ...] = ()  # of a product: files, or a folder with its slash
    package: str | None = None  # of a product: the folder in which `npm run build` makes it


def described(
    top: Path, files: Collection[str], links: Sequence[str], found: Sequence[str]
) -> list[Share]:
    """Describe the paths that --link names and those that were found, and list the latter."""
    shares = []
    for path in outermost([*links, *found]):
        kind = kind_of(top / path)
        if path in links:
            shares.append(Share(path, kind, is_named=True))
        elif kind == "data" and (sources := _sources_of(top, files, path)):
            shares.append(
                Share(path, "product", sources=sources, package=_builder(top, files, path))
            )
        else:
            inside = (str(each.relative_to(top)) for each in _credentials_in(top / path, kind))
            shares.append(Share(path, kind, withheld=tuple(p for p in inside if p not in links)))
    if listed := [share.path for share in shares if not share.is_named]:
        log.info("Shared from your checkout: %s", some(listed, _MAX_LISTED))
    report_withheld([path for share in shares for path in share.withheld])
    return shares


def report_withheld(paths: list[str]) -> None:
    if paths:
        log.info("Not shared, since it holds credentials: %s. --link shares it.", some(paths))


def named(
    repository: Repository, files: Collection[str], links: Sequence[str], allowed: Sequence[str]
) -> list[str]:
    """Check each --link path, and return it from the repository's top.

    An `allowed` path that is an untracked part of the checkout counts as one too.
    """
    top, here = repository.top, repository.top / repository.folder
    places = (Path(path).parent.resolve() / Path(path).name for path in allowed)
    found = [str(place.relative_to(top)) for place in places if place.is_relative_to(top)]
    found = [path for path in found if not (is_tracked(path, files) or within(path, ".git"))]
    for name in links:
        target = Path(os.path.normpath(here / os.path.expanduser(name)))
        if not target.is_relative_to(top) or target == top:
            raise InputError(
                f"--link {name} is not inside the repository. For an outside path, give"
                " --allow-read."
            )
        path = str(target.relative_to(top))
        if not target.exists():
            raise InputError(f"--link {name}: {target} does not exist. Check the path.")
        if is_tracked(path, files) or ".git" in path.split("/"):
            raise InputError(
                f"--link {name} holds committed files, which each worktree has already. Link only"
                " what is untracked."
            )
        found.append(path)
    return list(dict.fromkeys(found))


def is_tracked(path: str, files: Collection[str]) -> bool:
    return path == "." or path in files or any(within(name, path) for name in files)


def outermost(paths: Iterable[str]) -> list[str]:
    """Drop each path that lies in another."""
    given = set(paths)
    return sorted(p for p in given if given.isdisjoint(f[:-1] for f in folders_above(p)))


def kind_of(place: Path) -> Kind:
    """Tell a share's kind by what it holds. A product cannot be told from data in that way."""
    if place.name in TOOLS or is_environment(place):
        return "environment"
    is_program = place.is_file() and is_compiled(str(place)) and not _LIBRARY.fullmatch(place.name)
    return "build" if is_program or _has_any(place, BUILD_MARKERS) else "data"


def is_environment(place: Path) -> bool:
    if _PACKAGES.fullmatch(place.name) or _has_any(place, _ENVIRONMENT_MARKERS):
        return True
    return place.name.startswith(".") and any(any(place.glob(each)) for each in _NESTED_MARKERS)


def is_compiled(file: str) -> bool:
    with contextlib.suppress(OSError), open(file, "rb") as opened:
        return opened.read(8).startswith(_MAGIC_NUMBERS) or file.endswith(".pyc")
    return False


def _has_any(folder: Path, names: Iterable[str]) -> bool:
    return any(os.path.exists(folder / name) for name in names)


def _sources_of(top: Path, files: Collection[str], path: str) -> tuple[str, ...]:
    """Find what an ignored path was built from: its package, or a file with the same stem."""
    name = posixpath.basename(path)
    folder = path.removesuffix(name)
    if name in _OUTPUT_FOLDERS:
        manifest = json.dumps(_manifest(top, files, folder))
        return (folder,) if re.search(rf'["/ ]{name}["/ ]', manifest) else ()
    stem = name.partition(".")[0].removesuffix("_pb2")
    siblings = (f"{folder}{stem}.{extension}" for extension in _SOURCES)
    return tuple(each for each in siblings if each in files and _COMPILED.fullmatch(name))


def _builder(top: Path, files: Collection[str], path: str) -> str | None:
    """Find the nearest package around a product, if that has a script named `build`."""
    for folder in reversed(["", *folders_above(path)]):
        match _manifest(top, files, folder):
            case {"scripts": {"build": str()}}:
                return folder
            case dict():
                break
    return None


def _manifest(top: Path, files: Collection[str], folder: str) -> object:
    with contextlib.suppress(OSError, ValueError):
        if (path := f"{folder}package.json") in files:
            return json.loads((top / path).read_bytes())
    return None


def _credentials_in(folder: Path, kind: Kind) -> Iterator[Path]:
    """Search an environment's settings, or a folder of data: its names, and its first files."""
    if kind == "environment" and (folder / "bin").is_dir():
        files = (file for each in _SETTINGS_OF_ENVIRONMENTS for file in folder.glob(each))
        yield from filter(credentials.holds_any, files)
    walked = os.walk(folder) if kind == "data" else ()
    entries = (Path(at, name) for at, folders, names in walked for name in (*names, *folders))
    for number, entry in enumerate(itertools.islice(entries, _MAX_SEARCHED)):
        is_opened = number < _MAX_OPENED
        if credentials.is_named_as_such(entry) or (is_opened and credentials.holds_any(entry)):
            yield entry
