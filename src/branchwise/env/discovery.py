"""Find the files of the user's checkout that git does not have, and that its commands need.

Installed packages are always shared. Any other ignored file or folder is shared if the project's
code, a command or a variable mentions it, so that the user's notes and dumps stay out of sight.
"""

import itertools
import logging
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from branchwise.engine.errors import InputError
from branchwise.engine.text import some
from branchwise.env.links import is_compiled
from branchwise.repo import credentials, git, runners
from branchwise.repo.git.repository import SYMLINK, File, Repository
from branchwise.repo.paths import folders_of, within
from branchwise.repo.shell_words import words

log = logging.getLogger("branchwise")
Kind = Literal["environment", "build", "data"]
_PACKAGES = re.compile(r"node_modules|.*\.egg-info|\.eggs|\.pnp\..*|__pypackages__")
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta", "modules.txt", "autoload.php")
_BUILD_MARKERS = ("CMakeCache.txt", ".rustc_info.json", "build.ninja", "maven-status")
_LIBRARY = re.compile(r".*\.(so|pyd|dylib|node|wasm)")
_TEST_TOOLS = {".tox": "tox", ".nox": "nox", ".yarn": "yarn"}
_PRODUCTS = re.compile(r"(^|/)(dist|build|lib)$")
_PROSE = re.compile(r"(?i)(^|/)(\.\w*ignore|\.github/.*|change(s|log)|.*\.(md|rst))$")
_MAX_CANDIDATES, _MAX_SEARCHED, _MAX_OPENED, _MAX_LISTED = 500, 50_000, 300, 30


@dataclass(frozen=True)
class Share:
    """A path of the user's checkout that each workspace has too."""

    path: str
    kind: Kind  # Generated code counts as part of the environment.
    is_named: bool = False  # by --link
    withheld: tuple[str, ...] = ()  # the files of credentials in it

    @classmethod
    def of(cls, top: Path, path: str, is_named: bool = False) -> "Share":
        kind = _kind_of(top / path)
        is_searched = kind == "data" and not is_named
        return cls(path, kind, is_named, tuple(_credentials_in(top, path)) if is_searched else ())


def shares(top: Path, links: Sequence[str], found: Sequence[str]) -> list[Share]:
    """Describe the paths that --link names and those that were found, and list the latter."""
    described = [Share.of(top, path, path in links) for path in outermost([*links, *found])]
    described = [
        replace(share, withheld=tuple(path for path in share.withheld if path not in links))
        for share in described
    ]
    if listed := [share.path for share in described if not share.is_named]:
        log.info("Shared from your checkout: %s", some(listed, _MAX_LISTED))
    _report_withheld([path for share in described for path in share.withheld])
    return described


def _report_withheld(paths: list[str]) -> None:
    if paths:
        log.info("Not shared, since it holds credentials: %s. --link shares it.", some(paths))


def named(
    repository: Repository, files: Mapping[str, File], links: Sequence[str], allowed: Sequence[str]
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
        if not target.is_relative_to(repository.top) or target == repository.top:
            raise InputError(
                f"--link {name} is not inside the repository. For an outside path, give"
                " --allow-read."
            )
        path = str(target.relative_to(repository.top))
        if not target.exists():
            raise InputError(f"--link {name}: {target} does not exist. Check the path.")
        if is_tracked(path, files) or ".git" in target.parts[len(repository.top.parts) :]:
            raise InputError(
                f"--link {name} holds committed files, which each worktree has already. Link only"
                " what is untracked."
            )
        found.append(path)
    return found


def is_tracked(path: str, files: Collection[str]) -> bool:
    return path == "." or path in files or any(within(name, path) for name in files)


async def found(
    repository: Repository, base: str, commands: Mapping[str, str], used: Collection[str]
) -> list[str]:
    """List what to share with no flag. `used` holds the words of the scripts that commands run."""
    top, files = repository.top, await repository.files(base)
    tracked = {*files, *(folder.rstrip("/") for folder in folders_of(files))}
    setup = {posixpath.normpath(repository.folder + w) for w in words(commands.get("setup", ""))}
    if "uv venv" in commands.get("setup", ""):
        setup.add(f"{repository.folder}.venv")
    builds = runners.builds([*used, *words(commands.get("build", ""))])
    untracked, ignored = await _untracked(repository), await _untracked(repository, "--ignored")
    shared, doubtful = list[str](), list[str]()
    for path in sorted({*untracked, *ignored} - tracked):
        kind, name = _kind_of(top / path), posixpath.basename(path)
        if name in _TEST_TOOLS:
            shared += [path] if _TEST_TOOLS[name] in map(posixpath.basename, used) else []
        elif _is_installed(top / path):
            shared += [] if path in setup else [path]  # The setup makes one of its own.
        elif path not in ignored or runners.is_clutter(path) or _is_separate(top / path):
            continue
        elif kind != "build" or builds:  # A build that is never renewed would be the old code.
            is_used = name == "target" and kind == "build"
            (shared if is_used else doubtful).append(path)
    links = [await repository.text(file) or "" for file in files.values() if file.mode == SYMLINK]
    outside = [*commands.values(), *links, *_variables_into(top)]
    mentioned = await _mentioned(repository, base, doubtful[:_MAX_CANDIDATES], "\n".join(outside))
    private = [path for path in mentioned if _has_credentials(top / path)]
    _report_withheld(private)
    for path in filter(_PRODUCTS.search, mentioned) if not builds else ():
        log.warning("%s is shared as it is. If it is built from your code, rebuild it too.", path)
    return outermost({*shared, *mentioned} - {*private})


def outermost(paths: Collection[str]) -> list[str]:
    return [p for p in sorted({*paths}) if not any(p != o and within(p, o) for o in paths)]


async def _untracked(repository: Repository, *options: str) -> set[str]:
    asked = ("ls-files", "-z", "--others", "--directory", *options)
    asked += ("--exclude-standard",) if options else ()
    return {entry.rstrip("/") for entry in await git.entries(repository.top, *asked)}


def _variables_into(top: Path) -> Iterator[str]:
    for name, value in os.environ.items():
        if str(top) in value and name not in ("PWD", "OLDPWD", "_", "HOME", "TMPDIR"):
            yield value.replace(str(top), "")


def _is_installed(place: Path) -> bool:
    has_marker = any(os.path.exists(place / marker) for marker in _ENVIRONMENT_MARKERS)
    return has_marker or bool(_PACKAGES.fullmatch(place.name))


def _kind_of(place: Path) -> Kind:
    is_code = runners.is_code(place.name) or _LIBRARY.fullmatch(place.name)
    if is_code or place.name in _TEST_TOOLS or _is_installed(place):
        return "environment"
    is_built = any(os.path.exists(place / marker) for marker in _BUILD_MARKERS)
    return "build" if is_built or (place.is_file() and is_compiled(str(place))) else "data"


def _is_separate(place: Path) -> bool:
    """Say whether a folder is a repository or a stored run of its own."""
    return any(os.path.exists(place / marker) for marker in (".git", "journal.jsonl"))


def _has_credentials(place: Path) -> bool:
    return credentials.is_named_as_such(place) or credentials.holds_any(place)


def _credentials_in(top: Path, path: str) -> Iterator[str]:
    """Search a folder of data. Of a large one, only the names and the first files are read."""
    entries = (
        Path(at, n) for at, folders, names in os.walk(top / path) for n in (*names, *folders)
    )
    for number, entry in enumerate(itertools.islice(entries, _MAX_SEARCHED)):
        is_opened = number < _MAX_OPENED
        if credentials.is_named_as_such(entry) or (is_opened and credentials.holds_any(entry)):
            yield str(entry.relative_to(top))


async def _mentioned(
    repository: Repository, base: str, paths: Sequence[str], outside: str
) -> list[str]:
    """Select the paths that a committed file other than prose refers to, or the `outside` text."""
    if not paths:
        return []
    spellings = {path: _spellings(path) for path in paths}
    patterns = os.fsencode(
        "\n".join(sorted({text for each in spellings.values() for text in each}))
    )
    asked = ("grep", "-FIoz", "--no-line-number", "--no-column", "-f", "-", base, "--")
    matches = (await git.attempt(repository.top, *asked, stdin=patterns)).stdout
    lines = (line.partition("\0") for line in set(os.fsdecode(matches).split("\n")))
    seen = {text for file, _, text in lines if not _PROSE.search(file.partition(":")[2])}
    # git prints only the longest of matches that overlap.
    text = "\n".join(seen)

    def is_mentioned(path: str) -> bool:
        name = re.escape(posixpath.basename(path))
        is_outside = re.search(rf"(?<![\w.-]){name}(?![\w.-])", outside)
        return bool(is_outside) or any(spelling in text for spelling in spellings[path])

    return list(filter(is_mentioned, paths))


def _spellings(path: str) -> set[str]:
    """List how code would refer to a path: by name, as a module, or by a glob or its folder."""
    folder, name = posixpath.split(path.replace("\n", ""))
    stem, extension = name.partition(".")[0], posixpath.splitext(name)[1]

    def as_path(part: str) -> set[str]:
        return {f"{part}/", *(f"{a}{part}{b}" for a in "\"'`/" for b in "\"'`")}

    if not extension:
        return as_path(name) | ({f".{name}", f"import {name}", f"from {name}"} if folder else set())
    if stem and (runners.is_code(name) or _LIBRARY.fullmatch(name)):
        return {stem}
    return {name, f"*{extension}", *(as_path(posixpath.basename(folder)) if folder else ())}
