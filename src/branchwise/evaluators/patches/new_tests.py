"""Run a test that a model wrote: on the starting code, on its own fix, and on any other."""

import posixpath
import shlex
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TypedDict

from branchwise.engine.run_state import RunState
from branchwise.engine.text import clip, plural
from branchwise.engine.values import canonical, digest
from branchwise.env.project import Project
from branchwise.env.shell import CANNOT_RUN
from branchwise.evaluators.patches.reasons import Reason, new_names, reason_of
from branchwise.evaluators.tests.check import TestRun, failed_in
from branchwise.evaluators.tests.left_out import LeftOut
from branchwise.evaluators.tests.runner import CheckRunner
from branchwise.evaluators.tests.scoring import failure_of
from branchwise.repo import runners
from branchwise.repo.git.repository import File
from branchwise.repo.shell_words import parts
from branchwise.repo.split import Files, Split, with_files

_MIN_SECONDS, _SLOWDOWN = 60, 10  # a test's time on other code, and that as a multiple of its own
_MAX_SHOWN = 3000  # characters of a failure


class NewTest(TypedDict):
    """A model's test, which may be several functions in several files. It is stored."""

    key: str  # is the same for the same files and command
    files: dict[str, list[str] | None]  # each with its mode and blob
    command: str
    timeout: float
    due: list[str]  # the ids that must be seen to pass
    before: str  # how it fails on the starting code
    flaw: str  # why that is no reproduction of the bug. Empty if it is one.
    doubt: str
    finds_fault: bool  # it runs on the fix that it came with, and fails


class Outcome(TypedDict):
    passed: bool
    text: str  # a sentence on a pass, or else the failure


def files_of(test: NewTest) -> Files:
    return {path: File(*file) if file else None for path, file in test["files"].items()}


class NewTests:
    """Run models' tests. Each is run only once on each fix, in the whole search."""

    def __init__(self, state: RunState, project: Project, runner: CheckRunner, task: str) -> None:
        self._state, self._project, self._runner, self._task = state, project, runner, task

    def __getitem__(self, key: str) -> NewTest:
        test: NewTest = self._state.learned[f"test {key}"]
        return test

    async def examine(self, change: Split, fingerprint: str, named: str) -> NewTest:
        """Run a change's tests with its fix, and then without. `named` is their command, if any."""
        key = digest(canonical([sorted(change.tests.items()), named]))

        async def examine() -> NewTest:
            command, after = await self._first_run(change, named)
            seconds = max(_MIN_SECONDS, _SLOWDOWN * after["progress"]["seconds"])
            timeout = min(self._project.shell.timeout, seconds)
            before = await self._run(self._project.base, change.tests, command, timeout)
            # An ignored test that passed at the start fails there only if it has been updated.
            start = self._runner.stored_start["tests"] or {}
            before = self._excused(before, [n for n in start if start[n] == "passed"])
            after = self._excused(after, failed_in(before))
            reason, due = await self._reason(before, change.fix), _real_failures(before, after)
            test = NewTest(
                key=key, files={path: file and list(file) for path, file in change.tests.items()},
                command=command, timeout=timeout, due=due, before=_outcome(before)["text"],
                flaw=reason.flaw, doubt=reason.doubt, finds_fault=_has_failed(after),
            )  # fmt: skip
            self._state.learn(_name(test, fingerprint), _outcome(after, due))
            return test

        return await self._state.learn_once(f"test {key}", examine)

    async def outcome(self, test: NewTest, fix: str, fingerprint: str) -> Outcome:
        """Return how a test ends on a fix, and run it only if that is not known."""
        return await self._state.learn_once(_name(test, fingerprint), lambda: self.run(test, fix))

    def known(self, test: NewTest, fingerprint: str) -> Outcome | None:
        return self._state.learned.get(_name(test, fingerprint))

    async def run(self, test: NewTest, fix: str) -> Outcome:
        test_run = await self._run(fix, files_of(test), test["command"], test["timeout"])
        return _outcome(self._excused(test_run, test["due"]), test["due"])

    async def _first_run(self, change: Split, named: str) -> tuple[str, TestRun]:
        """Find the command that runs the tests. Without a named one, the user's check must."""
        for command in [named] if named else self._from_check(change.tests):
            test_run = await self._run(change.fix, change.tests, command, None)
            if self._new_in(test_run):
                break
        return command, test_run

    def _from_check(self, tests: Files) -> Iterator[str]:
        """Yield the check with the test files as arguments, as most runners take them, and bare."""
        check, folder = self._project.commands["check"].strip(), self._project.policy.folder
        programs = (path for path, file in tests.items() if file and runners.is_test_program(path))
        paths = [posixpath.relpath(path, folder or ".") for path in programs]
        if paths and len(parts(check)) == 1 and self._runner.stored_start["tests"]:
            yield f"{check} {shlex.join(paths)}"
        yield check

    async def _run(self, fix: str, tests: Files, command: str, timeout: float | None) -> TestRun:
        project, check = self._project, self._runner.check
        commit = await with_files(project.repository, project.base, fix, tests)
        report = check.report if command.startswith(project.commands["check"].strip()) else None
        task = replace(check, report=report, command=command, with_new_tests=True, timeout=timeout)
        return await self._runner.run_warm(commit, task)

    def _new_in(self, test_run: TestRun) -> list[str]:
        """List the tests that ran, and that the user's check did not have at the start."""
        old, tests = self._runner.stored_start["tests"] or {}, test_run["tests"] or {}
        return [name for name, status in tests.items() if name not in old and status != "unloaded"]

    def _excused(self, test_run: TestRun, due: Collection[str]) -> TestRun:
        """Allow the user's tests that are left out to fail, unless they are due."""
        left_out = self._runner.left_out
        start = left_out.start | {"status": 0}  # Another command may fail with any status.
        return LeftOut(start, failing={*left_out.names} - {*due}).applied(test_run)

    async def _reason(self, before: TestRun, fix: str) -> Reason:
        if _outcome(before)["passed"]:
            return Reason("It passes on the starting code, so it does not show the bug.")
        has_crashed = before["status"] is None or before["unfinished"]
        if before["tests"] is not None and not (has_crashed or failed_in(before)):
            return Reason("On the starting code its command fails, but none of its tests does.")
        new = await new_names(self._project.repository, self._project.base, fix)
        return reason_of(before, new, self._task)


def _real_failures(*test_runs: TestRun) -> list[str]:
    """List the tests that ran and failed, as a file that could not be loaded did not."""
    outcomes = (item for test_run in test_runs for item in (test_run["tests"] or {}).items())
    return sorted({name for name, status in outcomes if status == "failed"})


def _has_failed(test_run: TestRun) -> bool:
    """Say whether a test has run and failed, and has not merely been unable to start."""
    if test_run["tests"] is None and not test_run["runners"]:
        return test_run["status"] not in (0, *CANNOT_RUN)
    return test_run["status"] is None or bool(_real_failures(test_run))


def _outcome(test_run: TestRun, due: Collection[str] = ()) -> Outcome:
    tests, failed = test_run["tests"] or {}, failed_in(test_run)
    ending = test_run["ending"].replace("The check", "It", 1)
    if failed or test_run["status"] != 0:
        text = f"{ending}\n{failure_of(test_run, failed)}".strip()
        return Outcome(passed=False, text=clip(text, _MAX_SHOWN))
    if test_run["unfinished"] or any(tests.get(name) != "passed" for name in due):
        return Outcome(passed=False, text=f"{ending} But its tests did not all run.")
    count = list(tests.values()).count("passed")
    return Outcome(passed=True, text=f"{plural(count, 'test')} passed." if count else ending)


def _name(test: NewTest, fingerprint: str) -> str:
    return f"test {test['key']} on {fingerprint}"
