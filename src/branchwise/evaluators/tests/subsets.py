"""Screen an attempt on a slow suite by the tests that have failed or that cover its change.

Test modules are selected whole, since the tests of one often depend on each other. The runners are
told which to leave out, so any test that the start did not reach is run.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from typing import TypeVar

from branchwise.engine.run import Run
from branchwise.engine.values import canonical, digest
from branchwise.env.base import Environment
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace, WorkspaceTask
from branchwise.evaluators.tests.check import Check, TestRun, failed_in, unexpected_in
from branchwise.evaluators.tests.coverage import CoverageCheck, changed_functions, covering
from branchwise.evaluators.tests.junit import Status
from branchwise.evaluators.tests.known_runners import SELECTABLE

T = TypeVar("T")

SLOW_SECONDS = 10.0  # A check that takes this long is slow. A subset must save half of it.
_MIN_SECONDS = 0.1  # that a test module counts as, since shorter times are mostly noise
_SET_UP = re.compile(r"^\w+ \(([\w.]+)\).*")  # unittest's `setUpClass (module.Class)`


class Subsets:
    def __init__(self, run: Run, project: Project, environment: Environment, check: Check) -> None:
        self._state, self._project, self._environment = run.state, project, environment
        self._check, self._locks = check, defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def first_run(
        self, start: TestRun, workspace: Workspace, failed: Collection[str]
    ) -> TestRun | None:
        """Run a subset of the tests on an attempt, and give the others their outcomes at the start.

        Return None if only the whole check will do: there is no subset worth running, or the subset
        has failed in a way that the omission of the other tests could explain.
        """
        was = start["tests"] or {}
        failed = {*failed, *failed_in(start)}
        if not self._can_pay(start, failed):
            return None
        left_out, omitted = await self._left_out(was, workspace, failed)
        if not left_out:
            return None
        check = replace(self._check, selection=replace(self._check.selection, left_out=left_out))
        test_run = await self._environment.run(check, workspace)
        if not test_run["runners"]:  # An earlier step has failed.
            return test_run
        now = test_run["tests"] or {}
        has_ended = bool(now) and not test_run["unfinished"]
        if test_run["status"] and has_ended and not unexpected_in(test_run):
            return None  # A threshold of coverage looks like any other step that fails.
        expected = {name: status for name, status in was.items() if name not in omitted}
        regressions = _regressions(expected, test_run)
        if regressions and not regressions.isdisjoint(await self._dependent(check, expected)):
            return None
        if now:
            test_run["tests"] = {name: was[name] for name in was if name in omitted} | now
        return test_run

    def _can_pay(self, start: TestRun, failed: Collection[str]) -> bool:
        """Say whether a subset could save time, as far as is known without any coverage."""
        is_whole = not (
            start["status"] is None or start["unfinished"] or start.get("stopped_early")
        )
        can_select = self._check.report is None and not SELECTABLE.isdisjoint(start["runners"])
        groups = set(map(_group, start["tests"] or ()))
        has_others = len(groups) > 1 and bool(groups - set(map(_group, failed)))
        return (
            is_whole and can_select and has_others and start["progress"]["seconds"] >= SLOW_SECONDS
        )

    async def _left_out(
        self, tests: Collection[str], workspace: Workspace, failed: Collection[str]
    ) -> tuple[list[str], set[str]]:
        """Choose the modules to leave out, and return them with the ids of their tests."""
        repository, base = self._project.repository, self._project.base
        new = await workspace.new_files()
        changes = await changed_functions(repository, base, workspace.head, new.tests)
        if not changes:
            return [], set()
        coverage = await self._once("coverage", lambda: self._on_start(CoverageCheck(self._check)))
        if (selected := covering(coverage, changes)) is None:
            return [], set()
        times = (max(spent, _MIN_SECONDS) for spent in coverage["seconds"])
        seconds = dict(zip(coverage["modules"], times, strict=True))
        left_out = seconds.keys() - selected - {_module(name, seconds) for name in failed}
        if 2 * sum(seconds[module] for module in left_out) < max(
            sum(seconds.values()), SLOW_SECONDS
        ):
            return [], set()
        return sorted(left_out), {name for name in tests if _module(name, seconds) in left_out}

    async def _dependent(self, check: Check, expected: Mapping[str, Status]) -> list[str]:
        """List the tests that do worse in this subset even on the starting code."""

        async def find() -> list[str]:
            return sorted(_regressions(expected, await self._on_start(check)))

        return await self._once(f"subset {digest(canonical(check.selection.left_out))}", find)

    async def _once(self, name: str, work: Callable[[], Awaitable[T]]) -> T:
        """Do the work once for the whole search, with all its workers and resumes."""
        async with self._locks[name]:
            return await self._state.learn_once(name, work)

    async def _on_start(self, task: WorkspaceTask[T]) -> T:
        return await self._environment.run_fresh(task, self._project.base)


def _regressions(expected: Mapping[str, Status], test_run: TestRun) -> set[str]:
    """Select the tests whose outcome has changed to anything but a pass, or which are gone."""
    now = test_run["tests"] or {}
    changed = {name for name, status in now.items() if status not in ("passed", expected.get(name))}
    return changed | {name for name in expected.keys() - now.keys() if expected[name] != "unloaded"}


def _group(test: str) -> str:
    """Return the dotted name of a test's class, or else of its module."""
    return _SET_UP.sub(r"\1", test).partition(" > ")[0]


def _module(test: str, modules: Collection[str]) -> str:
    """Find which of these modules a test belongs to. The name is empty if it is none of them."""
    name = _group(test)
    while name and name not in modules:
        name = name.rpartition(".")[0]
    return name
