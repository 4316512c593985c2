"""Decide which files an attempt may change. `solve --check` and `improve` share this policy.

Whatever judges a change must stay as it was at the start: tests, the scripts of the check and the
metric, and the runners' settings. Only a file's whole path in --edit lifts that protection. Where
attempts are asked for tests, they may write them anywhere among the user's, which are then run from
the starting commit's files.
"""

import copy
import itertools
import logging
import os
import posixpath
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from branchwise.engine.errors import InputError
from branchwise.repo import holdout, inline_tests, runners
from branchwise.repo.check_files import CheckFiles
from branchwise.repo.git.repository import SUBMODULE, Repository
from branchwise.repo.paths import folders_above, folders_of, matcher, within
from branchwise.repo.shell_words import words

log = logging.getLogger("branchwise")
_METRIC_NAME = re.compile(r"bench|metric|eval|measure|score|check|same", re.IGNORECASE)


@dataclass
class EditPolicy:
    """What may change in one run. Paths are relative to the repository's top."""

    existing: Collection[str]  # the files of the starting commit
    folder: str = ""  # where the user started
    edit: Sequence[str] = ()
    protect: Sequence[str] = ()
    links: Sequence[str] = ()
    checks: Sequence[str] = ()  # commands that must exit 0
    metrics: Sequence[str] = ()  # commands that print a score
    check_files: CheckFiles = field(default_factory=CheckFiles)
    holdout: str = ""
    visible: Sequence[str] = ()  # the commands that models see
    only_folder: str = field(default="", init=False)  # see `only`
    benchmark_folder: str = field(default="", init=False)  # see `with_benchmark`

    def __post_init__(self) -> None:
        self._in_edit = matcher(self.edit, self.folder, self.existing)
        self._in_protect = matcher(self.protect, self.folder, self.existing)
        self.unprotected = {self._whole_path(entry) for entry in self.edit}
        self.hidden: set[str] = set()  # what only the holdout names, and no agent may read
        self.accepts_tests = False  # Attempts are asked for tests, so they may extend test files.
        self._metric_scripts: set[str] = set()
        self._products: set[str] = set()
        self._collected: Collection[str] | None = None
        if self.metrics:
            self._protect_metric_scripts()
        self._check_globs()
        self.hidden = set(
            holdout.secrets(
                self.holdout, self.visible, self.folder, self.existing, self._is_subject
            )
        )

    def objection(self, path: str) -> str | None:
        """Say why a path may not be changed, added or deleted, or return None if it may."""
        if self.only_folder:
            return (
                None
                if path.startswith(self.only_folder)
                else f"{path} is outside {self.only_folder}"
            )
        if self.is_editable(path) or (self.accepts_tests and self._may_hold_new_tests(path)):
            return None
        return f"{path} is {'protected' if self.is_protected(path) else 'outside --edit'}"

    def only(self, folder: str) -> "EditPolicy":
        """Return a policy under which anything in this new folder may change, and nothing else."""
        narrowed = copy.copy(self)
        narrowed.only_folder = folder
        return narrowed

    def with_existing(self, files: Collection[str]) -> "EditPolicy":
        """Return this policy with another list of the starting files. A worker has its own."""
        other = copy.copy(self)
        other.existing = files
        vars(other).pop("folders", None)
        return other

    def with_benchmark(self, folder: str, held_out: Collection[str]) -> "EditPolicy":
        """Return a policy that also protects the folder of a model's benchmark."""
        widened = copy.copy(self)
        widened.benchmark_folder, widened.hidden = folder, {*self.hidden, *held_out}
        return widened

    def is_editable(self, path: str) -> bool:
        """Say whether a fix may change this path."""
        return not self.is_protected(path) and (not self.edit or self._in_edit(path))

    def _may_hold_new_tests(self, path: str) -> bool:
        """Say whether this is a new file among the tests, or an existing file of tests."""
        if path not in self.existing:
            return self.is_test(path) and not self.is_protected(path)
        is_script = path in self.check_files.files and not runners.is_test(posixpath.basename(path))
        is_fixed = self.is_always_protected(path) or path in self.hidden or is_script
        is_program = runners.is_test_program(path.removeprefix(self.folder))
        return is_program and not (is_fixed or self._configures_runner(path))

    async def objections(self, repository: Repository, base: str, commit: str) -> list[str]:
        """List all that a commit changes and must not, including tests inside editable files."""
        objections = []
        for path, (old, new) in (await repository.changes(base, commit)).items():
            if any(file and file.mode == SUBMODULE for file in (old, new)):
                objections.append(f"{path} is a submodule")
            elif objection := self.objection(path):
                objections.append(objection)
            elif not self.is_editable(path):
                continue  # It holds new tests, and the user's own are run without it.
            elif old and old.is_regular and inline_tests.may_hold_tests(path):
                before = await repository.text(old) or ""
                if self.changed_test(path, before, ""):  # Most files hold no test at all.
                    after = await repository.text(new) if new else ""
                    if line := self.changed_test(path, before, after or ""):
                        objections.append(f"It changed a test in {path}, the one at `{line}`")
        return objections

    def changed_test(self, path: str, old: str, new: str) -> str | None:
        """Return the first line of an inline test that an edit changes.

        Naming a file of code in --edit does not unprotect the tests in it.
        """
        is_document = not runners.is_code(path)
        if path in self.unprotected and (self.is_test(path) or is_document):
            return None
        runs_doctests = self.check_files.runs_doctests
        return inline_tests.changed_test(path, old, new, self._collected, runs_doctests)

    def is_protected(self, path: str) -> bool:
        if self.is_always_protected(path):
            return True
        return path not in self.unprotected and self._judges(path)

    def is_always_protected(self, path: str) -> bool:
        """Say whether --link, --protect or a model's benchmark covers a path, despite --edit."""
        is_benchmark = bool(self.benchmark_folder) and f"{path}/".startswith(self.benchmark_folder)
        return is_benchmark or self.is_linked(path) or self._in_protect(path)

    def is_hidden(self, path: str) -> bool:
        return not self.hidden.isdisjoint([path, *(f.rstrip("/") for f in folders_above(path))])

    def protected(self) -> list[str]:
        protected = (p for p in self.existing if self.is_protected(p) and self.objection(p))
        return [*filter(None, [self.benchmark_folder]), *protected, *self.links]

    def editable_tests(self) -> list[str]:
        """List the existing tests that --edit has unprotected."""
        named = sorted(path for path in self.unprotected if path in self.existing)
        return [path for path in named if self.is_test(path) and self.is_editable(path)]

    def needed_by_tests(self) -> list[str]:
        """List the paths in --edit that are not new tests: helpers, and what a check names."""
        named = {posixpath.basename(word.partition("::")[0]) for word in self.check_files.words}
        names = ((path, posixpath.basename(path)) for path in sorted(self.unprotected))
        return [path for path, name in names if name in named or not runners.is_test(name)]

    def warnings(self, changed: Collection[str]) -> list[str]:
        """Point out the files of a result's change that may have affected its own verdict."""
        # A file that a metric names has been declared to be the code to improve.
        named = [] if self.metrics else self.named_by(self.checks)
        tests, warnings = self.editable_tests(), []
        for path in changed:
            if path in tests:
                warnings.append(f"The result changes the test {path}, which --edit allows.")
            elif runners.settings_files(self.check_files.words, [path]):
                warnings.append(f"The result changes {path}, which defines the check or metric.")
            elif path in named and path not in self.unprotected and self.is_editable(path):
                warnings.append(f"The patch changes {path}, which the check names.")
        return warnings

    def named_by(self, commands: Sequence[str]) -> list[str]:
        """List the starting files that the commands' own words name."""
        paths = []
        for command in commands:
            parts = words(command)
            pairs = list(itertools.pairwise(parts))
            modules = [name.replace(".", "/") + ".py" for flag, name in pairs if flag == "-m"]
            folders = ["", *(folder for word, folder in pairs if word == "cd")]
            for word, folder in itertools.product((*parts, *modules), folders):
                path = posixpath.join(self.folder, folder, word.partition("::")[0])
                paths.append(posixpath.normpath(path))
        return [path for path in dict.fromkeys(paths) if path in self.existing]

    def scripts(self, commands: Sequence[str]) -> list[str]:
        """List the protected code that the commands name. A metric may write to a data file."""
        named = self.named_by(commands)
        return [path for path in named if self.is_protected(path) and not runners.is_data(path)]

    def as_typed(self, path: str) -> str:
        """Spell a path as the user would give it in a flag."""
        return shlex.quote(os.path.relpath(path, self.folder or "."))

    def learn(self, written: Collection[str], collected: Collection[str] | None) -> None:
        """Take in what the baseline showed: the files its commands wrote, and its inline tests."""
        self._products.update(self.outermost_new(written))
        self._collected = collected

    def is_product(self, path: str) -> bool:
        """Say whether the user's commands wrote this file, or made its folder, at the start."""
        return not self._products.isdisjoint([path, *folders_above(path)])

    def is_artifact(self, path: str) -> bool:
        """Say whether a new file is a by-product of running commands."""
        return not self.is_linked(path) and (runners.is_cache(path) or self.is_product(path))

    @cached_property
    def folders(self) -> set[str]:
        """The folders of the starting commit."""
        return folders_of(self.existing)

    def new_folders(self, paths: Collection[str]) -> dict[str, str]:
        """Map each path to the outermost folder around it that the start lacks, or to nothing."""
        return {p: next((f for f in folders_above(p) if f not in self.folders), "") for p in paths}

    def outermost_new(self, paths: Collection[str]) -> list[str]:
        """List these paths, with a new folder standing for all that it holds."""
        return sorted({folder or path for path, folder in self.new_folders(paths).items()})

    def _judges(self, path: str) -> bool:
        """Say whether a file takes part in judging a change.

        A new file does if a runner would load it, or would prefer it to an existing one.
        """
        if self._configures_runner(path):
            return True
        if path not in self.existing:
            return self._shadows_code(path)
        defining = (self.check_files.files, self._metric_scripts, self.hidden)
        return self.is_test(path) or any(path in files for files in defining)

    def _configures_runner(self, path: str) -> bool:
        is_settings = runners.settings_files(self.check_files.words, [path])
        return bool(is_settings) or runners.is_hook(path, path not in self.existing)

    def _shadows_code(self, path: str) -> bool:
        """Say whether the tests would load a new file of their folder in place of the code."""
        name = posixpath.basename(path)
        if not self.is_test(path):
            return False
        if name == "__init__.py" or "/__mocks__/" in f"/{path}":
            return True
        if not name.endswith(".py") or runners.is_test(name):
            return False
        endings = (f"/{name}", f"/{name.removesuffix('.py')}/__init__.py")
        return any(f"/{old}".endswith(endings) for old in self.existing)

    def is_test(self, path: str) -> bool:
        return runners.is_test(path.removeprefix(self.folder))

    def is_linked(self, path: str) -> bool:
        return any(within(path, link) for link in self.links)

    def _is_subject(self, path: str, is_named: bool) -> bool:
        """Say whether a file that the holdout mentions is code that the holdout only runs."""
        is_fixed = self.objection(path) if is_named else self.is_protected(path)
        return not is_fixed and (runners.is_code(path) or path in self.unprotected)

    def _whole_path(self, entry: str) -> str:
        """Read an entry of --edit as one path: from where the user is, or else from the top."""
        from_here, from_top = (posixpath.normpath(f + entry.lstrip("/")) for f in (self.folder, ""))
        is_from_top = from_top in self.existing and from_here not in self.existing
        return from_top if is_from_top else from_here

    def _protect_metric_scripts(self) -> None:
        """Protect each named file that measures. Ask the user where that cannot be told."""
        for path in self.named_by([*self.metrics, *self.checks]):
            if self.is_protected(path) or path in self.unprotected:
                continue
            if _METRIC_NAME.match(posixpath.basename(path)):
                self._metric_scripts.add(path)
            elif not self.edit and not self.protect:
                typed = self.as_typed(path)
                raise InputError(
                    f"A command names {typed}, which could be the code to improve or the code that "
                    f"judges it. Give --edit {typed} if it may change, or --protect {typed} if not."
                )

    def _check_globs(self) -> None:
        for glob in self.protect:
            matches = matcher([glob], self.folder, self.existing)
            if not glob.startswith("!") and not any(map(matches, self.existing)):
                log.warning("--protect %s matches no committed file.", shlex.quote(glob))
        # A task may ask for a file that is still to be written. A metric needs existing code.
        plain = (entry for entry in self.edit if not re.search(r"[*?[!]|/$", entry))
        to_write = [] if self.metrics else list(map(self._whole_path, plain))
        if self.edit and all(map(self.objection, [*self.existing, *to_write])):
            raise InputError(
                "--edit matches no committed file that is not protected. Correct it, or commit the "
                "file to be changed. To unprotect a test, give its whole path."
            )
