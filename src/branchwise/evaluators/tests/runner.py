"""Run the user's check on commits. A pass counts only once a fresh workspace repeats it."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from branchwise.engine.errors import Outage
from branchwise.engine.run import Run
from branchwise.engine.text import some
from branchwise.env.base import Call, Environment
from branchwise.env.project import Project
from branchwise.env.shell import CANNOT_RUN
from branchwise.env.workspace import Workspace
from branchwise.evaluators.base import CodeEvaluation
from branchwise.evaluators.tests.baseline import CheckBaseline
from branchwise.evaluators.tests.check import (
    Check,
    TestRun,
    collected,
    failed_in,
    inline_functions,
    not_run,
)
from branchwise.evaluators.tests.known_runners import SELECTABLE, is_one_runner
from branchwise.evaluators.tests.left_out import LeftOut
from branchwise.evaluators.tests.rules import Rules
from branchwise.evaluators.tests.scoring import Scorer, TestResults, needs_report, score
from branchwise.evaluators.tests.subsets import Subsets
from branchwise.repo import runners
from branchwise.repo.paths import within
from branchwise.runs.attempt import Attempt, attempt


class CheckRunner:
    def __init__(
        self, run: Run, project: Project, environment: Environment, rules: Rules | None = None
    ) -> None:
        self._tree, self._project, self._environment = run.tree, project, environment
        self.rules, self._run = rules or Rules(), run
        check = Check(self.rules.report, without=sorted(project.policy.hidden))
        self._start_check = check.expecting(self.rules.expected_at_start)
        self._start_name = f"start {[*self.rules.expected_at_start.globs]}"
        self._second: TestRun | None = None  # a later run of the starting code
        self._repeating = asyncio.Lock()
        self._leave_out(self.rules.left_out(self.stored_start if run.tree.nodes else not_run("")))

    def _leave_out(self, left_out: LeftOut) -> None:
        self.left_out, self.check = left_out, self._start_check.expecting(left_out.expected)
        self._subsets = Subsets(self._run, self._project, self._environment, self.check)

    async def baseline(self) -> CodeEvaluation:
        start = await CheckBaseline(self._project, self._environment, self._start_check).validated()
        self._leave_out(self.rules.validated(start))
        evaluation = evaluation_of(self.scorer(start)(start, ""))
        written = [
            *start["touched"],
            *start.get("rewritten", ()),
            *filter(None, [self.check.report]),
        ]
        evaluation.data["trial"] = start
        evaluation.data["products"] = self._project.policy.outermost_new(written)
        evaluation.data["collected"] = collected(await inline_functions(self._project), start)
        return evaluation

    async def resume(self) -> None:
        """Run the starting code again if its runners would now expect other failures of it."""
        stored, globs = self.stored_start, [*self.rules.expected_at_start.globs]
        can_differ = failed_in(stored) and SELECTABLE.intersection(stored.get("runners", ()))
        if can_differ and stored.get("globs", []) != globs:
            start = await self._run_again(stored, self._start_check)
            self._run.state.learn(self._start_name, start)
            self._leave_out(self.rules.left_out(start))

    @property
    def stored_start(self) -> TestRun:
        again = self._run.state.learned.get(self._start_name)
        start: TestRun = again or attempt(self._tree[0])["trial"]
        return start

    async def start(self) -> TestRun:
        """Return the run on the starting code. One that version 0.2 stored is made again."""
        stored = self.stored_start
        return stored if "runners" in stored else await self._second_run(stored)

    async def evaluate(self, workspace: Workspace) -> TestResults:
        """Run the user's tests. Repeat a pass, and then run any new tests too."""
        commit, new = workspace.head, await workspace.new_files()
        first = await self._first_run(workspace)
        results = await self._scored(first, commit, bool(new.tests), is_fresh=False)
        if results["cause"]:
            return _noting_hidden(results, new.tests)
        results = await self._repeated(
            await self.run_fresh(commit, self.check), commit, bool(new.tests)
        )
        if results["cause"] or not (new.tests or new.collectable):
            return results
        whole = await self.run_fresh(commit, replace(self.check, with_new_tests=True))
        return await self._with_new_tests(whole, commit, results)

    async def screen(self, fix: str) -> TestResults:
        """Run the user's tests once on a commit without new tests: on a slow suite, only some."""
        test_run = await self._in_warm(fix, self._first_run)
        return await self._scored(test_run, fix, lacks_new_tests=True, is_fresh=False)

    async def confirm(self, fix: str) -> TestResults:
        """Run all of the user's tests in a fresh workspace, on a fix that has passed the screen."""
        self._environment.cool()  # This workspace takes their place.
        test_run = await self._in_warm(fix, partial(self._environment.run, self.check), fresh=True)
        return await self._repeated(test_run, fix, lacks_new_tests=True)

    async def with_new_tests(self, commit: str, without: TestResults) -> TestResults:
        """Run the check as the user will, on a commit whose fix has passed `without` its tests."""
        whole = await self.run_warm(commit, replace(self.check, with_new_tests=True))
        return await self._with_new_tests(whole, commit, without)

    async def run_warm(self, commit: str, check: Check) -> TestRun:
        """Run a command in a workspace that keeps the builds and caches of earlier runs."""
        test_run = await self._in_warm(commit, partial(self._environment.run, check))
        if not test_run["is_set_up"]:
            raise outage(test_run)
        return test_run

    async def run_fresh(self, commit: str, check: Check) -> TestRun:
        return await self._environment.run_fresh(check, commit)

    async def _in_warm(
        self, commit: str, run: Callable[[Workspace], Awaitable[TestRun]], fresh: bool = False
    ) -> TestRun:
        workspace = self._environment.open(commit, fresh=fresh)
        workspace.is_reusable = True
        test_run = await run(workspace)
        written = [path for path in test_run["touched"] if not runners.is_cache(path)]
        if any(within(path, share.path) for path in written for share in workspace.shell.shares):
            workspace.is_reusable = False
        elif written:  # The next run must not find what this one wrote.
            await self._environment.run(Call(partial(_restore, written)), workspace)
        await workspace.release()
        return test_run

    async def _first_run(self, workspace: Workspace) -> TestRun:
        """Run a subset of the tests if the suite is slow, and all of them otherwise."""
        failed = {name for node in self._tree for name in attempt(node).get("failed", ())}
        subset = await self._subsets.first_run(await self.start(), workspace, failed)
        return subset or await self._environment.run(self.check, workspace)

    async def _second_run(self, start: TestRun) -> TestRun:
        """Run the check on the starting code again, once for the whole search."""
        run = partial(self._run_again, start, self.check)
        async with self._repeating:
            self._second = self._second or await self._run.scope.once("second start", None, run)
        return self._second

    async def _run_again(self, start: TestRun, check: Check) -> TestRun:
        again = await self.run_fresh(self._project.base, check)
        if _is_worse(again, start):
            raise outage(again)
        return again

    def scorer(self, start: TestRun) -> Scorer:
        policy, second = self._project.policy, self._second
        is_comparable = second and second["status"] == start["status"] and not second["unfinished"]
        again = second["tests"] if second and is_comparable else None
        left_out = replace(self.left_out, start=start)
        return Scorer(
            left_out.applied(start),
            needs_report(self.check.report, start),
            lambda path: (
                policy.is_linked(path) or (path in policy.existing and policy.is_protected(path))
            ),
            {name for name in start["tests"] or () if again and name not in again},
            left_out,
            is_one_runner(self._project.commands["check"]),
        )

    async def _scored(
        self, test_run: TestRun, commit: str, lacks_new_tests: bool, is_fresh: bool
    ) -> TestResults:
        start = await self.start()
        await self._require_sound_machine(test_run, start)
        test_run = self.left_out.applied(test_run)
        if lacks_new_tests and test_run["tests"] and test_run["status"]:
            # The report judges the old tests. The exit status may depend on the new ones, as
            # with a threshold of coverage, so it counts only in the run that has them.
            test_run = test_run | {"status": 0}
        if test_run["status"] == 0 and _has_other_ids(test_run, start):
            await self._second_run(start)  # It shows which ids change by themselves.
        patch = await self._project.repository.patch(self._project.base, commit)
        return self.scorer(start)(test_run, patch, is_fresh)

    async def _repeated(self, fresh: TestRun, commit: str, lacks_new_tests: bool) -> TestResults:
        results = await self._scored(fresh, commit, lacks_new_tests, is_fresh=True)
        if results["cause"] in ("", "exited"):
            return results
        cause = "stopped" if results["cause"] == "stopped" else "unrepeated"
        why = "It passed at first, but not in a fresh worktree with all of the tests."
        return _failing(results, cause, why)

    async def _with_new_tests(
        self, whole: TestRun, commit: str, without: TestResults
    ) -> TestResults:
        together = await self._scored(whole, commit, lacks_new_tests=False, is_fresh=True)
        if not together["cause"]:
            return together
        together["passed"], together["total"] = without["passed"], without["total"]
        why = "The old tests pass, but the check fails once the new ones are added."
        return _failing(together | {"failed": []}, together["cause"], why)

    async def _require_sound_machine(self, test_run: TestRun, start: TestRun) -> None:
        """Raise `Outage` if the machine, and not the attempt, has broken the check.

        If the check could not start or wrote no report, it is run on the starting code again.
        """
        if not _is_worse(test_run, start):
            return
        again = await self.run_fresh(self._project.base, self.check)
        if _is_worse(again, start) or not test_run["is_set_up"]:
            raise outage(again if _is_worse(again, start) else test_run)


async def _restore(paths: list[str], workspace: Workspace) -> None:
    if workspace.worktree:
        await workspace.worktree.restore(paths, workspace.head)


def _is_worse(later: TestRun, start: TestRun) -> bool:
    cannot_run = later["status"] in CANNOT_RUN and start["status"] not in CANNOT_RUN
    is_silent = later["tests"] is None and start["tests"] is not None
    return cannot_run or is_silent or not later["is_set_up"]


def outage(broken: TestRun) -> Outage:
    return Outage(
        f"The starting code could be checked before, and now cannot. {broken['ending']}\n"
        f"{broken['output']}\n"
        "No attempt is at fault. Fix what has changed on this machine, then resume."
    )


def _has_other_ids(test_run: TestRun, start: TestRun) -> bool:
    """Say whether some tests of the start are gone, and others have come."""
    was, now = start["tests"] or {}, test_run["tests"] or {}
    is_gone = any(status != "unloaded" and name not in now for name, status in was.items())
    return is_gone and bool(now.keys() - was.keys())


def _failing(results: TestResults, cause: str, why: str) -> TestResults:
    return results | {"cause": cause, "feedback": f"{why}\n{results['feedback']}"}


def _noting_hidden(results: TestResults, new_tests: list[str]) -> TestResults:
    if not new_tests:
        return results
    note = (
        f"The existing tests must pass without the new ones, so it ran without {some(new_tests)}."
    )
    return results | {"feedback": f"{results['feedback']}\n{note}"}


def evaluation_of(results: TestResults) -> CodeEvaluation:
    """`cause` names the kind of failure, so a result without one has passed."""
    data = Attempt(
        passed=results["passed"], total=results["total"], cause=results["cause"],
        output=results["output"], doubts=results["doubts"], failed=results.get("failed", []),
    )  # fmt: skip
    return CodeEvaluation(
        score(results), feedback=results["feedback"], goal=not results["cause"], data=data,
        is_reusable=results["cause"] != "stopped",
    )  # fmt: skip
