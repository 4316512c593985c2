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
from branchwise.env import excerpts
from branchwise.env.shell import Shell, as_kept
from branchwise.env.workspace import Workspace
from branchwise.evaluators.tests import junit
from branchwise.repo import runners
from branchwise.repo.git.packs import GitPack, worker_repository
from branchwise.repo.git.worktrees import remove

OWN_REPORT = ".branchwise-junit.xml"  # which pytest is told to write
_DENIED = re.compile(r"(?im)^(?!.*warn).*(permission ?(denied|error)|not permitted|EPERM|EACCES).*")


class TestRun(TypedDict):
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


def not_run(cause: str, output: str = "", is_set_up: bool = True) -> TestRun:
    return TestRun(
        status=None, ending=cause, output=output, tests=None, failures={}, unreadable="",
        whole_files=False, counted=0, denied="", touched=[], is_set_up=is_set_up,
    )  # fmt: skip


@dataclass(frozen=True)
class Check:
    shell: Shell
    report: str | None  # a file, a folder or a glob, from the repository's top
    files: Collection[str]  # of the start

    async def __call__(self, workspace: Workspace, confined: bool) -> TestRun:
        if failure := await workspace.set_up():
            return not_run(failure["error"] or "", failure["output"], is_set_up=False)
        root, worktree = await workspace.used(), await workspace.open()
        if not (root / self.shell.folder).is_dir():
            return not_run(f"The folder {self.shell.folder} is gone.")
        for stale in self._reports(root):
            remove(stale)
        before, command = await worktree.dirty_files(), self.shell.commands["check"]
        ran = await self.shell.execute(command, root, confined, variables=self._variables(root))
        text = without_escapes(ran.text)
        test_run = not_run(f"The check {ran.ending}.", excerpts.of_output(text))
        test_run["status"] = None if ran.outcome.exceeded else ran.outcome.code
        test_run["counted"] = runners.tests_due(text)
        test_run["touched"] = await worktree.changes(workspace.head, before, lambda path: False)
        test_run["rewritten"] = sorted(before.keys() & self.files)
        details = self._read_into(test_run, root)
        lines = "\n".join(line[:500] for line in (details or text).split("\n"))
        test_run["denied"] = denial[0].strip() if (denial := _DENIED.search(lines)) else ""
        return test_run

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

    def _read_into(self, test_run: TestRun, root: Path) -> str:
        """Adds what the report says. Returns the text of all its failures."""
        if not (reports := self._reports(root)):
            return ""
        folder = self.shell.folder
        files = {*self.files, *(path.removeprefix(folder) for path in self.files)}
        try:
            tests = junit.read(reports, root, files)
        except (ValueError, OSError) as error:
            test_run["unreadable"] = f"Its report is no JUnit XML: {error}."
            return ""
        test_run["tests"] = {name: test.status for name, test in tests.items()}
        test_run["whole_files"] = any(test.is_file for test in tests.values())
        details = {name: test.detail for name, test in tests.items() if test.detail}
        for name, detail in list(details.items())[: excerpts.MOST_FAILURES]:
            failure = excerpts.of_failure(detail)
            test_run["failures"][name] = as_kept(failure, root, code=self.shell.code)
        return "\n".join(details.values())


@dataclass(frozen=True)
class Checking:
    """A check on a worker, which always has a fresh worktree."""

    check: Check
    start: GitPack  # for the setup
    attempt: GitPack
    confined: bool

    async def __call__(self) -> TestRun:
        async with worker_repository(self.start, self.attempt) as worker:
            workspace = Workspace(worker.worktrees, self.check.shell, self.attempt.commit)
            return await self.check(workspace, self.confined)

    def failed(self, cause: str) -> TestRun:
        return not_run(cause)
