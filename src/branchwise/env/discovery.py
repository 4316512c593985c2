"""Find the files of the user's checkout that git does not have, and that its commands need.

Installed packages are always shared. Any other ignored file or folder is shared if the project's
code, a command or a variable refers to it, so that the user's notes and dumps stay out of sight.
Watching what the baseline reads instead would miss what only the fixed code reaches. A sealed run
gets no ignored data, since that may have been made from later code.
"""

import enum
import itertools
import os
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from branchwise.env import copies, shares
from branchwise.env.references import referred_to
from branchwise.repo import credentials, git, runners
from branchwise.repo.git.repository import SYMLINK, Repository
from branchwise.repo.paths import folders_of, within
from branchwise.repo.shell_words import words

_PLACEHOLDER = re.compile(r"(?i)\.(git)?keep|\.gitignore|readme(\.\w+)?")
_VERSION_FILE = "_version.py"  # An install writes it, and a package cannot be imported without it.
_FEW = 20  # files in a folder, which are then shared one by one
_MANY = 200  # ignored files among committed ones, whose folder is then shared whole


class _Need(enum.Enum):
    ALWAYS = enum.auto()
    IF_REFERRED_TO = enum.auto()
    NEVER = enum.auto()


@dataclass(frozen=True)
class Discovery:
    commands: Mapping[str, str]
    used: Collection[str]  # the words of the checks and metrics, and of the scripts that they run
    is_sealed: bool = False

    async def shared(self, repository: Repository, base: str) -> list[str]:
        """List what to share with no flag, in the project and in its submodules."""
        found = await self._in(repository, base)
        for path, pinned in await repository.submodules(base):
            inner = await self._in(await Repository.find(repository.top / path), pinned)
            found += [f"{path}/{each}" for each in inner]
        private = [path for path in found if _has_credentials(repository.top / path)]
        shares.report_withheld(private)
        return shares.outermost({*found} - {*private})

    async def _in(self, repository: Repository, commit: str) -> list[str]:
        top, files = repository.top, await repository.files(commit)
        tracked = {*files, *(folder.rstrip("/") for folder in folders_of(files))}
        ignored = await _untracked(top, "--ignored", "--exclude-standard") - tracked
        environments = {
            p for p in await _untracked(top) - tracked if shares.is_environment(top / p)
        }
        paths = {*environments, *await _regrouped(top, ignored - environments, files)}
        needs = {path: self._need_of(top / path, repository) for path in sorted(paths)}
        links = [
            await repository.text(file) or "" for file in files.values() if file.mode == SYMLINK
        ]
        outside = "\n".join([*self.commands.values(), *links, *_variables_into(top)])
        doubtful = [path for path, need in needs.items() if need is _Need.IF_REFERRED_TO]
        certain = [path for path, need in needs.items() if need is _Need.ALWAYS]
        return [*certain, *await referred_to(repository, commit, doubtful, outside)]

    def _need_of(self, place: Path, repository: Repository) -> _Need:
        kind = shares.kind_of(place)
        if tool := shares.TOOLS.get(place.name):
            return _Need.ALWAYS if tool in map(posixpath.basename, self.used) else _Need.NEVER
        if kind == "environment":
            return _Need.NEVER if self._is_made_by_setup(place, repository) else _Need.ALWAYS
        if runners.is_clutter(str(place.relative_to(repository.top))) or _is_separate(place):
            return _Need.NEVER
        if self.is_sealed and place.name != _VERSION_FILE:
            return _Need.NEVER
        if kind == "build":
            if not runners.builds([*self.used, *words(self.commands.get("build", ""))]):
                return _Need.NEVER  # Nothing would renew it, so it would be the old code.
            if place.name == "target":  # Cargo and Maven use it without being told.
                return _Need.ALWAYS
        return _Need.IF_REFERRED_TO

    def _is_made_by_setup(self, place: Path, repository: Repository) -> bool:
        setup = self.commands.get("setup", "")
        names = [*words(setup), *([".venv"] if "uv venv" in setup else [])]
        return any(place == repository.top / repository.folder / name for name in names)


async def _untracked(top: Path, *options: str) -> set[str]:
    entries = await git.entries(top, "ls-files", "-z", "--others", "--directory", *options)
    return {entry.rstrip("/") for entry in entries}


async def _regrouped(top: Path, ignored: Collection[str], files: Collection[str]) -> set[str]:
    """Choose the units in which ignored files are shared, where git's own do not suit.

    git lists a folder whose files all happen to be ignored, though a patch may add others there.
    And it lists a folder's files one by one if just a `.gitkeep` beside them is committed.
    """
    listed = git.listed(f"{path}/" for path in ignored if (top / path).is_dir())
    asked = await git.attempt(
        top, "--no-literal-pathspecs", "check-ignore", "-z", "--stdin", stdin=listed
    )
    by_chance = {*os.fsdecode(listed).split("\0")} - {*os.fsdecode(asked.stdout).split("\0")}
    units = set(ignored)
    for folder in (each.rstrip("/") for each in by_chance):
        inside = (str(file.relative_to(top)) for file in copies.files_in(top / folder))
        few = list(itertools.islice(itertools.filterfalse(runners.is_clutter, inside), _FEW + 1))
        if len(few) <= _FEW:
            units = units - {folder} | {*few}
    for folder, count in Counter(map(posixpath.dirname, units)).items():
        committed = [path for path in files if within(path, folder)] if folder and count > 1 else []
        is_empty = all(_PLACEHOLDER.fullmatch(posixpath.basename(path)) for path in committed)
        if committed and (is_empty or (count > _MANY and not any(map(runners.is_code, committed)))):
            units = {path for path in units if not within(path, folder)} | {folder}
    return units


def _variables_into(top: Path) -> Iterator[str]:
    for name, value in os.environ.items():
        if str(top) in value and name not in ("PWD", "OLDPWD", "_", "HOME", "TMPDIR"):
            yield value.replace(str(top), "")


def _is_separate(place: Path) -> bool:
    """Say whether a folder is a repository or a stored run of its own."""
    return any(os.path.exists(place / marker) for marker in (".git", "journal.jsonl"))


def _has_credentials(place: Path) -> bool:
    return credentials.is_named_as_such(place) or credentials.holds_any(place)
