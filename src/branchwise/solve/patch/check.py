"""One run of the user's check, here or on a worker, and all that it shows."""

import glob
import os
import posixpath
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

from branchwise.engine.text import without_escapes
from branchwise.repo import excerpts, runners
from branchwise.repo.checkout import Checkout
from branchwise.repo.git.parcels import Parcel, station_with
from branchwise.repo.git.worktrees import remove
from branchwise.repo.shell import Shell, as_kept
from branchwise.solve.patch import junit

OWN_REPORT = ".branchwise-junit.xml"  # which pytest is told to write
_DENIED = re.compile(r"(?im)^(?!.*warn).*(permission ?(denied|error)|not permitted|EPERM|EACCES).*")


class Trial(TypedDict):
    status: int | None  # the exit status, if the check ran and ended by itself
    ending: str  # a sentence
    output: str  # the parts that tell of failures
    tests: dict[str, junit.Status] | None  # None: there is no report
    failures: dict[str, str]  # what the report says of the first few
    unreadable: str  # why the report is of no use
    whole_files: bool  # some of its tests are files, of which only the exit status is known
    counted: int  # the tests that a pass must have, by the runner's own summary
    denied: str  # a line that tells of a right that it lacked
    touched: list[str]  # the files that it changed or left
    is_set_up: bool
    rewritten: NotRequired[list[str]]  # the project's files that the setup changed


def not_run(cause: str, output: str = "", is_set_up: bool = True) -> Trial:
    return Trial(
        status=None, ending=cause, output=output, tests=None, failures={}, unreadable="",
        whole_files=False, counted=0, denied="", touched=[], is_set_up=is_set_up,
    )  # fmt: skip


@dataclass(frozen=True)
class Check:
    shell: Shell
    report: str | None  # a file, a folder or a glob, from the repository's top
    files: Collection[str]  # of the start

    async def __call__(self, checkout: Checkout, confined: bool) -> Trial:
        if failure := await checkout.set_up():
            return not_run(failure["error"] or "", failure["output"], is_set_up=False)
        root, worktree = await checkout.used(), await checkout.open()
        if not (root / self.shell.folder).is_dir():
            return not_run(f"The folder {self.shell.folder} is gone.")
        for stale in self._reports(root):
            remove(stale)
        before, command = await worktree.dirt(), self.shell.commands["check"]
        ran = await self.shell.execute(command, root, confined, variables=self._variables(root))
        text = without_escapes(ran.text)
        trial = not_run(f"The check {ran.ending}.", excerpts.of_output(text))
        trial["status"] = None if ran.outcome.exceeded else ran.outcome.code
        trial["counted"] = runners.tests_due(text)
        trial["touched"] = await worktree.changes(checkout.head, before, lambda path: False)
        trial["rewritten"] = sorted(before.keys() & self.files)
        details = self._read_into(trial, root)
        lines = "\n".join(line[:500] for line in (details or text).split("\n"))
        trial["denied"] = denial[0].strip() if (denial := _DENIED.search(lines)) else ""
        return trial

    def _variables(self, root: Path) -> dict[str, str]:
        if self.report != OWN_REPORT:
            return {}
        # If one file cannot be imported, the tests of the others are still to be known.
        ours = [f"--junitxml={root / OWN_REPORT}", "--continue-on-collection-errors"]
        return {"PYTEST_ADDOPTS": f"{os.environ.get('PYTEST_ADDOPTS', '')} {shlex.join(ours)}"}

    def _reports(self, root: Path) -> list[Path]:
        """None that lies beyond a link, since we delete and read them with the user's rights."""
        if self.report is None:
            return []
        patterns = (glob.escape(self.report), self.report, posixpath.join(self.report, "**/*.xml"))
        found = (glob.glob(each, root_dir=root, recursive=True) for each in patterns)
        paths = sorted({root / name for names in found for name in names})
        return [path for path in paths if path.is_file() and path.resolve() == path]

    def _read_into(self, trial: Trial, root: Path) -> str:
        """Adds what the report says. Returns the text of all its failures."""
        if not (reports := self._reports(root)):
            return ""
        folder = self.shell.folder
        files = {*self.files, *(path.removeprefix(folder) for path in self.files)}
        try:
            tests = junit.read(reports, root, files)
        except (ValueError, OSError) as error:
            trial["unreadable"] = f"Its report is no JUnit XML: {error}."
            return ""
        trial["tests"] = {name: test.status for name, test in tests.items()}
        trial["whole_files"] = any(test.is_file for test in tests.values())
        details = {name: test.detail for name, test in tests.items() if test.detail}
        for name, detail in list(details.items())[: excerpts.MOST_FAILURES]:
            failure = excerpts.of_failure(detail)
            trial["failures"][name] = as_kept(failure, root, code=self.shell.code)
        return "\n".join(details.values())


@dataclass(frozen=True)
class Checking:
    """A check on a worker, which always has a fresh worktree."""

    check: Check
    start: Parcel  # for the setup
    attempt: Parcel
    confined: bool

    async def __call__(self) -> Trial:
        async with station_with(self.start, self.attempt) as station:
            checkout = Checkout(station.workspace, self.check.shell, self.attempt.commit)
            return await self.check(checkout, self.confined)

    def failed(self, cause: str) -> Trial:
        return not_run(cause)
