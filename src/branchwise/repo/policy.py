"""Which files an experiment may change. Whatever judges it must stay as it is."""

import itertools
import logging
import os
import posixpath
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from pathspec import GitIgnoreSpec

from branchwise.engine.errors import InputError
from branchwise.repo import holdout
from branchwise.repo.runners import MORE_TESTS, TESTS, is_code
from branchwise.repo.shell_words import words

log = logging.getLogger("branchwise")
_ARTIFACTS = GitIgnoreSpec.from_lines(
    ["__pycache__/", "*.pyc", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/",
     ".benchmarks/", "*.egg-info/", ".aider*", ".claude/", ".codex/", ".gemini/", ".DS_Store"]
)  # fmt: skip
_DATA = (".json", ".jsonl", ".txt", ".csv", ".tsv", ".log", ".out", ".xml", ".yaml", ".yml", ".md")
_JUDGE = re.compile(r"bench|metric|eval|measure|score|check", re.IGNORECASE)


def is_cache(path: str) -> bool:
    """Whether it is a file that tools leave everywhere, and that is not worth a mention."""
    return _ARTIFACTS.match_file(path)


def is_data(path: str) -> bool:
    return path.endswith(_DATA)


def _folders(path: str) -> list[str]:
    return [path[: match.end()] for match in re.finditer("/", path)]


def folders_of(paths: Iterable[str]) -> set[str]:
    """Collect every folder that holds one of these paths. Each ends with a slash."""
    return {folder for path in paths for folder in _folders(path)}


def matcher(globs: Sequence[str], folder: str, files: Collection[str]) -> Callable[[str], bool]:
    """Globs match from the top, or from the start folder. An exact path is no pattern."""
    lines = []
    for glob in (re.sub(r"^(\.\.?(/|$))+", "", each) or "*" for each in globs):
        paths = glob.strip("/"), folder + glob.strip("/")
        folders = tuple(f"{path}/" for path in paths)
        is_exact = any(file in paths or file.startswith(folders) for file in files)
        lines.append(re.sub(r"[][*?\\!# ]", r"\\\g<0>", glob) if is_exact else glob)
    try:
        spec = GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error) as error:
        raise InputError(f"A glob of --edit, --protect or --keep is broken: {error}.") from None
    return lambda path: spec.match_file(path) or spec.match_file(path.removeprefix(folder))


@dataclass
class EditPolicy:
    """Paths are relative to the repository."""

    existing: Collection[str]
    folder: str = ""
    edit: Sequence[str] = ()
    protect: Sequence[str] = ()
    links: Sequence[str] = ()
    commands: Sequence[str] = ()  # those that judge
    all_layouts: bool = True  # of tests
    holdout: str = ""
    visible: Sequence[str] = ()  # the commands that models see

    def __post_init__(self) -> None:
        self._in_edit = matcher(self.edit, self.folder, self.existing)
        self._in_protect = matcher(self.protect, self.folder, self.existing)
        self._judges: set[str] = set()
        self._products: set[str] = set()
        self._hidden: set[str] = set()
        self.settle()
        self._check_globs()
        self.hidden = holdout.secrets(
            self.holdout, self.visible, self.folder, self.existing, self._is_subject
        )
        self._hidden.update(self.hidden)

    @cached_property
    def folders(self) -> set[str]:
        """The folders of the starting commit."""
        return folders_of(self.existing)

    def disregard(self, products: Collection[str]) -> None:
        """What the baseline's commands left behind is litter from now on."""
        self._products.update(products)

    def _is_linked(self, path: str) -> bool:
        return any(holdout.within(path, link) for link in self.links)

    def _is_subject(self, path: str, is_named: bool) -> bool:
        """For a file that the holdout mentions: whether it is code that the holdout only runs."""
        is_fixed = self.objection(path) if is_named else self.is_protected(path)
        return not is_fixed and (is_code(path) or self.is_named_by_edit(path))

    def is_hidden(self, path: str) -> bool:
        return not self._hidden.isdisjoint([path, *(f.rstrip("/") for f in _folders(path))])

    def _is_test(self, path: str) -> bool:
        # A new test does no harm, but a new conftest.py can switch the others off.
        if path not in self.existing and not path.endswith("conftest.py"):
            return False
        inner = path.removeprefix(self.folder)
        is_other = (
            self.all_layouts and MORE_TESTS.match_file(inner) and not self.is_named_by_edit(path)
        )
        return is_other or TESTS.match_file(inner)

    def is_protected(self, path: str) -> bool:
        is_judge = path in self._judges or self._is_test(path)
        is_judge = is_judge or (path in self._hidden and path in self.existing)
        return is_judge or self.is_withheld(path)

    def is_withheld(self, path: str) -> bool:
        """By --link or --protect, which no --edit overrules."""
        return self._is_linked(path) or self._in_protect(path)

    def objection(self, path: str) -> str | None:
        if self.is_protected(path):
            return f"{path} is protected"
        if self.edit and not self._in_edit(path):
            return f"{path} is outside --edit"
        return None

    def is_product(self, path: str) -> bool:
        """Whether the user's commands wrote this file, or made its folder, on the starting code."""
        return not self._products.isdisjoint([path, *_folders(path)])

    def is_artifact(self, path: str) -> bool:
        """For a new file: whether it is a by-product of running things."""
        return not self._is_linked(path) and (is_cache(path) or self.is_product(path))

    def new_folders(self, paths: Collection[str]) -> dict[str, str]:
        """Map each path to the outermost folder around it that the start lacks, or to nothing."""
        return {p: next((f for f in _folders(p) if f not in self.folders), "") for p in paths}

    def products_among(self, paths: Collection[str]) -> list[str]:
        """These files, or the new folders that hold them."""
        return sorted({folder or path for path, folder in self.new_folders(paths).items()})

    def settle(self) -> None:
        """Decide, for each file that the commands name, whether it is judge or subject."""
        for path in self.named(self.commands):
            if self.is_protected(path) or self.is_named_by_edit(path):
                continue
            if _JUDGE.match(posixpath.basename(path)):
                self._judges.add(path)
            elif not self.edit and not self.protect:
                shown = shlex.quote(os.path.relpath(path, self.folder or "."))
                raise InputError(
                    f"A command names {shown}, which could be the code to improve or the code that "
                    f"judges it. Give --edit {shown} if it may change, or --protect {shown} if not."
                )

    def _check_globs(self) -> None:
        for glob in self.protect:
            matches = matcher([glob], self.folder, self.existing)
            if not glob.startswith("!") and not any(map(matches, self.existing)):
                log.warning("--protect %s matches no committed file.", shlex.quote(glob))
        if self.edit and all(self.objection(path) for path in self.candidates()):
            raise InputError(
                "--edit matches no committed file that is not protected. Mend it, or commit the "
                "file to be improved."
            )

    def candidates(self) -> Collection[str]:
        """The files among which --edit must find one."""
        return self.existing

    def is_named_by_edit(self, path: str) -> bool:
        """Whether --edit names a file itself. A wildcard does not hand over the judge."""
        names = (path, path.removeprefix(self.folder), posixpath.basename(path))
        return any(glob.removeprefix("./").lstrip("/") in names for glob in self.edit)

    def named(self, commands: Sequence[str]) -> list[str]:
        found = []
        for command in commands:
            parts = words(command)
            pairs = list(itertools.pairwise(parts))
            modules = [name.replace(".", "/") + ".py" for flag, name in pairs if flag == "-m"]
            folders = ["", *(folder for word, folder in pairs if word == "cd")]
            for word, folder in itertools.product((*parts, *modules), folders):
                path = posixpath.join(self.folder, folder, word.partition("::")[0])
                found.append(posixpath.normpath(path))
        return [path for path in dict.fromkeys(found) if path in self.existing]

    def scripts(self, commands: Sequence[str]) -> list[str]:
        """The protected code that the commands name. A data file may be where a metric writes."""
        return [p for p in self.named(commands) if self.is_protected(p) and not is_data(p)]

    def protected(self) -> list[str]:
        return [*filter(self.is_protected, self.existing), *self.links]
