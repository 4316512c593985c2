"""Run the user's check once in a workspace, and gather all that it shows."""

import glob
import os
import posixpath
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

from branchwise.engine.text import clip, without_escapes
from branchwise.env import excerpts
from branchwise.env.project import Project
from branchwise.env.shell import KEPT_OUTPUT, as_kept
from branchwise.env.workspace import Workspace
from branchwise.evaluators.tests import counts, junit
from branchwise.repo import inline_tests, runners
from branchwise.repo.disk import remove

OWN_REPORT = ".branchwise-junit.xml"  # which pytest is told to write
_DENIED = re.compile(
    r"(?im)^(?!.*warn).*(permission ?(denied|error)|not permitted|read-only file|EPERM|EACCES).*"
)
_STOPPED_EARLY = re.compile(r"!! (stopping after \d+ failure|Interrupted: )")  # as by pytest -x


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
    stopped_early: NotRequired[bool]  # so the report lacks some tests


def not_run(cause: str, output: str = "", is_set_up: bool = True) -> TestRun:
    return TestRun(
        status=None, ending=cause, output=output, tests=None, failures={}, unreadable="",
        whole_files=False, counted=0, denied="", touched=[], is_set_up=is_set_up,
    )  # fmt: skip


@dataclass(frozen=True)
class Check:
    """The task of running the check. By default, tests that the change has added are left out."""

    report: str | None  # a file, a folder or a glob, from the repository's top
    with_new_tests: bool = False
    timeout: float | None = None

    async def __call__(self, workspace: Workspace) -> TestRun:
        if failure := await workspace.build():
            return not_run(
                failure.summary, clip(failure.text, KEPT_OUTPUT), failure.name != "setup"
            )
        root, worktree, shell = await workspace.root(), await workspace.open(), workspace.shell
        seen = await workspace.seen_root()
        for stale in self._reports(root):
            remove(stale)
        hidden, options = ([], []) if self.with_new_tests else await apart(workspace)
        if self.report == OWN_REPORT:
            # If one file cannot be imported, the tests of the others are still to be known.
            options += [f"--junitxml={seen / OWN_REPORT}", "--continue-on-collection-errors"]
        before = await worktree.dirty_files()
        result = await workspace.exec(
            shell.commands["check"], timeout=self.timeout,
            variables=for_pytest(options), hidden=hidden,
        )  # fmt: skip
        text, starting = without_escapes(result.text), await workspace.repository.files(shell.base)
        test_run = not_run(f"The check {result.ending}.", excerpts.of_output(text))
        test_run["status"] = None if result.outcome.exceeded else result.outcome.code
        test_run["counted"] = counts.tests_due(text)
        test_run["stopped_early"] = bool(_STOPPED_EARLY.search(text))
        test_run["touched"] = await worktree.changes(before, lambda path: False)
        test_run["touched"] += await workspace.altered()
        test_run["rewritten"] = sorted(before.keys() & starting)
        files = {*starting, *(path.removeprefix(shell.folder) for path in starting)}
        details = self._add_report(test_run, root, seen, files, list(shell.code))
        lines = "\n".join(line[:500] for line in (details or text).split("\n"))
        test_run["denied"] = denial[0].strip() if (denial := _DENIED.search(lines)) else ""
        return test_run

    def failed(self, cause: str) -> TestRun:
        return not_run(cause)

    def _reports(self, root: Path) -> list[Path]:
        """List the reports, except any beyond a link: they are deleted with the user's rights."""
        if self.report is None:
            return []
        patterns = (glob.escape(self.report), self.report, posixpath.join(self.report, "**/*.xml"))
        found = (glob.glob(each, root_dir=root, recursive=True) for each in patterns)
        paths = sorted({root / name for names in found for name in names})
        return [path for path in paths if path.is_file() and path.resolve() == path]

    def _add_report(
        self, test_run: TestRun, root: Path, seen: Path, files: set[str], code: list[str]
    ) -> str:
        """Add what the report says to the test run, and return the text of all its failures."""
        if not (reports := self._reports(root)):
            return ""
        try:
            tests = junit.read(reports, seen, files)
        except (ValueError, OSError) as error:
            test_run["unreadable"] = f"Its report is not JUnit XML: {error}."
            return ""
        test_run["tests"] = {name: test.status for name, test in tests.items()}
        test_run["whole_files"] = any(test.is_file for test in tests.values())
        details = {name: test.detail for name, test in tests.items() if test.detail}
        for name, detail in list(details.items())[: excerpts.MAX_FAILURES]:
            test_run["failures"][name] = as_kept(excerpts.of_failure(detail), seen, code=code)
        return "\n".join(details.values())


async def apart(workspace: Workspace) -> tuple[list[str], list[str]]:
    """Return the paths to hide, and pytest's options, for a run of only the user's own tests."""
    new, root = await workspace.new_files(), await workspace.seen_root()
    return new.tests, [f"--ignore={root / path}" for path in new.collectable]


def for_pytest(options: list[str]) -> dict[str, str]:
    """Return the variable that passes options to pytest, wherever in a command it runs."""
    users = os.environ.get("PYTEST_ADDOPTS", "")
    return {"PYTEST_ADDOPTS": f"{users} {shlex.join(options)}"} if options else {}


async def inline_functions(project: Project) -> list[inline_tests.Function]:
    """List the functions named `test...` in Python files that are not themselves tests."""
    repository, functions = project.repository, []
    files = await repository.files(project.base)
    if any(path.endswith(".py") for path in files):
        for path in await repository.files_matching(inline_tests.DEFINES_TEST, project.base):
            if path.endswith(".py") and not runners.is_test(path.removeprefix(repository.folder)):
                functions += inline_tests.functions_in(await repository.text(files[path]) or "")
    return functions


def collected(functions: list[inline_tests.Function], test_run: TestRun) -> list[str] | None:
    """Select the ids under which the runner collected these functions. None if it did not say."""
    tests = test_run["tests"]
    if tests is None or test_run.get("stopped_early") or "unloaded" in tests.values():
        return None
    return inline_tests.ids_naming(functions, tests)
