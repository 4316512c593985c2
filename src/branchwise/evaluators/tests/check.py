"""Run the user's check once in a workspace, and gather all that it shows."""

import glob
import os
import posixpath
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NotRequired, TypedDict

from branchwise.engine import excerpts
from branchwise.engine.text import without_escapes
from branchwise.env.project import Project
from branchwise.env.shell import KEPT_OUTPUT, Shell, as_kept
from branchwise.env.workspace import ExecResult, Workspace
from branchwise.evaluators.tests import counts, junit
from branchwise.evaluators.tests.early_exit import Progress, progress_of
from branchwise.evaluators.tests.known_runners import JUNIT
from branchwise.evaluators.tests.matching import last_outcomes
from branchwise.evaluators.tests.recording import (
    EVERY_TEST,
    ExpectedFailures,
    Recorded,
    Recorder,
    Selection,
    reports_at,
)
from branchwise.repo import inline_tests, runners
from branchwise.repo.check_files import is_named_like_a_check
from branchwise.repo.disk import remove

_DENIED = re.compile(
    r"(?im)^(?!.*warn).*(permission ?(denied|error)|not permitted|read-only file|EPERM|EACCES).*"
)
_STOPPED_EARLY = re.compile(r"!! (stopping after \d+ failure|Interrupted: )")  # as by pytest -x
_CITES = re.compile(r'(?i)error|fail|cannot|not found|undefined|\.\w+(:\[?\d|\(\d|", line \d|:\()')
_FILE = re.compile(r"(?<![\w./@+-])[\w./@+-]+\.[a-zA-Z]\w{0,6}\b")
_INSTALLED = re.compile(r"^/(?!/[^/])|node_modules/|(site|dist)-packages/|lib/python")
_MAX_NAMED = 200
_FAILED = ("failed", "unloaded")


class TestRun(TypedDict):
    status: int | None  # the exit status, if the check ran and ended by itself
    ending: str  # a sentence
    output: str  # the parts that tell of failures
    tests: dict[str, junit.Status] | None  # None: there is no report
    failures: dict[str, str]  # what the report says of the first few
    unreadable: str  # why the report is of no use
    whole_files: list[str]  # the tests that are files or programs, known only by their exit status
    counted: int  # the tests that a pass must have, by the runner's own summary
    denied: str  # a line that tells of a right that it lacked
    touched: list[str]  # the files that it changed or left
    is_set_up: bool
    runners: list[str]  # the known runners that started. Version 0.2 stored none of what follows.
    unfinished: list[str]  # those of them that did not come to their end
    named: list[str]  # the names of the files that its errors cite
    progress: Progress
    rewritten: NotRequired[list[str]]  # the project's files that the setup changed
    stopped_early: NotRequired[bool]  # so the report lacks some tests
    expected: NotRequired[list[str]]  # the failures that their runner was told to expect
    globs: NotRequired[list[str]]  # by which it was told
    is_excused: NotRequired[bool]  # its status was set to 0, since only left-out tests failed


def not_run(cause: str, output: str = "", is_set_up: bool = True) -> TestRun:
    return TestRun(
        status=None, ending=cause, output=output, tests=None, failures={}, unreadable="",
        whole_files=[], counted=0, denied="", touched=[], is_set_up=is_set_up, runners=[],
        unfinished=[], named=[], progress=progress_of("", "", 0, []),
    )  # fmt: skip


def has_run_tests(test_run: TestRun) -> bool:
    """Say whether its report has a real test that was not skipped."""
    return not {*(test_run["tests"] or {}).values()} <= {"skipped", "unloaded"}


def failed_in(test_run: TestRun) -> list[str]:
    tests = test_run["tests"] or {}
    return [name for name, status in tests.items() if status in _FAILED]


def unexpected_in(test_run: TestRun) -> list[str]:
    """List the failures that count for the exit status of their runner."""
    expected = set(test_run.get("expected", ()))
    return [name for name in failed_in(test_run) if name not in expected]


@dataclass(frozen=True)
class Check:
    """The task of running the check. By default, tests that the change has added are left out."""

    report: str | None  # as in --junit, from the repository's top. None: the runners are asked.
    with_new_tests: bool = False
    timeout: float | None = None
    without: Sequence[str] = ()  # files that are absent meanwhile
    command: str = ""  # that is run in place of the user's check
    selection: Selection = EVERY_TEST  # does not apply to a `command`

    async def __call__(self, workspace: Workspace) -> TestRun:
        if failure := await workspace.build():
            output = excerpts.with_errors(failure.text, KEPT_OUTPUT)
            return not_run(failure.summary, output, failure.name != "setup")
        root, worktree, shell = await workspace.root(), await workspace.open(), workspace.shell
        seen, command = await workspace.seen_root(), self.command or shell.commands["check"]
        hidden, options = ([], []) if self.with_new_tests else await apart(workspace)
        variables, recorder = for_pytest(options), None
        selection = EVERY_TEST if self.command else self.selection
        if self.report is None:
            recorder = await Recorder.installed(workspace, command, selection)
            command = recorder.command(command)
            variables |= recorder.variables(await workspace.variables() | variables)
        for stale in self._reports(root):
            remove(stale)
        before = await worktree.dirty_files()
        result = await workspace.exec(
            command, timeout=self.timeout, variables=variables, hidden=[*hidden, *self.without]
        )
        starting = await workspace.repository.files(shell.base)
        try:
            recorded = (
                recorder.read(result.text) if recorder else self._read(root, seen, starting, shell)
            )
        except (ValueError, OSError) as error:
            test_run = observed(result, Recorded(), seen, shell)
            test_run["unreadable"] = f"Its report is not JUnit XML: {error}."
        else:
            test_run = observed(result, recorded, seen, shell, selection.expected)
        test_run["touched"] = await worktree.changes(before, lambda path: False)
        test_run["touched"] += await workspace.accept_altered()
        test_run["rewritten"] = sorted(before.keys() & starting)
        return test_run

    def expecting(self, expected: ExpectedFailures) -> "Check":
        return replace(self, selection=replace(self.selection, expected=expected))

    def failed(self, cause: str) -> TestRun:
        return not_run(cause)

    def _reports(self, root: Path) -> list[Path]:
        if self.report is None:
            return []
        inside = posixpath.join(self.report, "**/*.xml")
        return reports_at(root, glob.escape(self.report), self.report, inside)

    def _read(self, root: Path, seen: Path, starting: Collection[str], shell: Shell) -> Recorded:
        """Read what --junit names."""
        if not (reports := self._reports(root)):
            return Recorded()
        files = {*starting, *(path.removeprefix(shell.folder) for path in starting)}
        return Recorded(junit.read(reports, seen, files), [JUNIT])


def observed(
    result: ExecResult,
    recorded: Recorded,
    seen: Path,
    shell: Shell,
    told: ExpectedFailures = EVERY_TEST.expected,
) -> TestRun:
    """Put together what a run of the check has printed, and what its runners have reported."""
    text, outcome = recorded.cleaned(without_escapes(result.text)), result.outcome
    failed = (name for name, test in recorded.tests.items() if test.status in _FAILED)
    expected = [name for name in failed if name in recorded.selectable and name in told]
    has_passed = outcome.ok and not expected
    tests = last_outcomes(recorded.tests, has_passed)
    details = {name: recorded.cleaned(test.detail) for name, test in tests.items() if test.detail}
    test_run = not_run(f"The check {result.ending}.", excerpts.of_output(text))
    test_run["status"] = None if outcome.exceeded else outcome.code
    test_run["runners"], test_run["unfinished"] = recorded.runners, recorded.unfinished
    test_run["expected"], test_run["globs"] = expected, list(told.globs)
    if tests or JUNIT in recorded.runners:
        test_run["tests"] = {name: test.status for name, test in tests.items()}
    test_run["whole_files"] = [name for name, test in tests.items() if test.is_file]
    for name, detail in list(details.items())[: excerpts.MAX_FAILURES]:
        test_run["failures"][name] = as_kept(excerpts.of_failure(detail), seen, code=shell.code)
    test_run["counted"] = counts.tests_due(text)
    test_run["stopped_early"] = bool(_STOPPED_EARLY.search(text))
    lines = "\n".join(line[:500] for line in ("\n".join(details.values()) or text).split("\n"))
    test_run["denied"] = denial[0].strip() if (denial := _DENIED.search(lines)) else ""
    if not has_passed:
        errors = "\n".join([*test_run["failures"].values(), excerpts.without_warnings(text)])
        test_run["named"] = _blamed_files(errors)
    scripts = [path for path in recorded.scripts if _is_test_script(path, shell)]
    stdout = without_escapes(f"{recorded.output}\n{outcome.stdout_text}")
    stderr = without_escapes(outcome.stderr_text)
    test_run["progress"] = progress_of(stdout, stderr, outcome.seconds, scripts)
    return test_run


def _blamed_files(output: str) -> list[str]:
    """List the names of the files that errors cite, except those of installed programs."""
    lines = (line[:500] for line in output.split("\n") if not line.startswith("> "))  # npm's echo
    paths = (path for line in lines if _CITES.search(line) for path in _FILE.findall(line))
    own = (posixpath.basename(path) for path in paths if not _INSTALLED.search(path))
    return list(dict.fromkeys(own))[:_MAX_NAMED]


def _is_test_script(path: str, shell: Shell) -> bool:
    """Say whether a script is one that judges the code, and not the program that it tests."""
    is_judge = path in shell.scripts or runners.is_test(path) or is_named_like_a_check(path)
    return path == "-" or (is_judge and not path.startswith("/"))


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
    if test_run["unfinished"] or test_run["runners"] not in (["pytest"], [JUNIT]):
        return None
    return inline_tests.ids_naming(functions, tests)
