"""Confirm a would-be winner by all of the user's tests, its own test, and the holdout."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from branchwise.engine.run_state import RunState
from branchwise.env.project import Project
from branchwise.env.shell import CANNOT_RUN
from branchwise.evaluators.patches.new_tests import NewTest, NewTests, files_of
from branchwise.evaluators.tests.check import Check, TestRun
from branchwise.evaluators.tests.runner import CheckRunner, outage
from branchwise.evaluators.tests.scoring import TestResults
from branchwise.repo.git.branches import BrokenBaseline
from branchwise.repo.split import with_files

# Models are told this too, so it must not show what the holdout is, or how it failed.
HELD_OUT = "It passes the check, but is wrong in a case that the check does not cover."


class Finalist(NamedTuple):
    fix: str  # a commit
    tree: str
    tests: Sequence[NewTest | None]  # that it may be returned with, in order. None: with no test.
    is_checked: bool = False  # it has passed the user's tests in a fresh workspace already


class Confirmation(TypedDict):
    fault: str  # empty if it is confirmed
    test: str  # the key of the test that it is returned with, if any
    results: TestResults | None  # of the user's check, if that was run for this


class Confirmer:
    def __init__(
        self, state: RunState, project: Project, runner: CheckRunner, new_tests: NewTests
    ) -> None:
        self._state, self._project, self._runner = state, project, runner
        self._new_tests, self._holdout = new_tests, project.shell.commands.get("holdout", "")

    async def require_holdout(self) -> None:
        """Refuse a holdout that cannot start, before anything is spent."""
        start = await self._hold_out(self._project.base) if self._holdout else None
        if start and start["status"] in CANNOT_RUN:
            raise BrokenBaseline(
                f"The holdout cannot start. Its output:\n{start['output']}\nFix --holdout, or"
                " install what it needs."
            )

    def known(self, finalist: Finalist) -> Confirmation | None:
        if self._state.learned.get(f"fails holdout {finalist.tree}"):
            return Confirmation(fault=HELD_OUT, test="", results=None)
        if finalist.is_checked and not self._holdout:
            return Confirmation(fault="", test="", results=None)
        return self._state.learned.get(self._name(finalist))

    async def confirm(self, finalist: Finalist) -> None:
        await self._state.learn_once(self._name(finalist), lambda: self._confirm(finalist))

    def _name(self, finalist: Finalist) -> str:
        keys = [test and test["key"] for test in finalist.tests]
        return f"confirmation {finalist.tree} {keys} {[*self._runner.rules.ignored]}"

    async def _confirm(self, finalist: Finalist) -> Confirmation:
        confirmation = Confirmation(fault="", test="", results=None)
        if not finalist.is_checked:
            confirmation = await self._by_tests(finalist)
        if self._holdout and not confirmation["fault"]:
            test_run = await self._hold_out(finalist.fix)
            if test_run["status"] != 0 or test_run["unfinished"]:
                self._state.learn(f"fails holdout {finalist.tree}", True)  # with whichever tests
                return confirmation | {"fault": HELD_OUT}
        return confirmation

    async def _by_tests(self, finalist: Finalist) -> Confirmation:
        """Run the user's tests, and then find the first new test that holds up beside them."""
        project, alone = self._project, await self._runner.confirm(finalist.fix)
        fault = alone["feedback"]
        for test in [] if alone["cause"] else finalist.tests:
            if test and (fault := await self._why_unsteady(test, finalist.fix)):
                continue
            files = files_of(test) if test else {}
            commit = await with_files(project.repository, project.base, finalist.fix, files)
            together = await self._runner.with_new_tests(commit, alone)
            if not together["cause"]:
                return Confirmation(fault="", test=test["key"] if test else "", results=alone)
            fault = together["feedback"]
        return Confirmation(fault=fault, test="", results=alone)

    async def _why_unsteady(self, test: NewTest, fix: str) -> str:
        """Run a test on both sides again, now in the other order, since it may end by chance."""
        if not test["flaw"] and (await self._new_tests.run(test, self._project.base))["passed"]:
            return "Its test failed on the starting code once, and passed there when it ran again."
        if not (after := await self._new_tests.run(test, fix))["passed"]:
            return f"Its test passed once, and failed when it ran again. {after['text']}"
        return ""

    async def _hold_out(self, commit: str) -> TestRun:
        test_run = await self._runner.run_fresh(commit, Check(None, command=self._holdout))
        if not test_run["is_set_up"]:
            raise outage(test_run)
        return test_run
