"""Evaluate a commit by the user's check. A pass counts only once a fresh workspace repeats it."""

import asyncio
from dataclasses import replace

from branchwise.engine.errors import Outage
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.text import some
from branchwise.env.base import Environment
from branchwise.env.project import Project
from branchwise.env.shell import CANNOT_RUN
from branchwise.env.workspace import Workspace
from branchwise.evaluators.base import CodeEvaluation, Conclusion
from branchwise.evaluators.tests.baseline import CheckBaseline
from branchwise.evaluators.tests.check import Check, TestRun, collected, inline_functions
from branchwise.evaluators.tests.scoring import Scorer, TestResults, needs_report, score
from branchwise.runs.attempt import Attempt, attempt, merit


class CheckEvaluator:
    def __init__(
        self, run: Run, project: Project, environment: Environment, report: str | None
    ) -> None:
        """`report` is where the check writes JUnit XML, if the user has said so."""
        self._tree, self._project, self._environment = run.tree, project, environment
        self.check, self._scope = Check(report), run.scope
        self._second: TestRun | None = None  # a later run of the starting code
        self._repeating = asyncio.Lock()

    async def baseline(self, scope: Scope, workspace: Workspace) -> CodeEvaluation:
        start = await CheckBaseline(self._project, self._environment, self.check).validated()
        evaluation = _evaluation(await self._results(start, start, workspace.head))
        written = [
            *start["touched"],
            *start.get("rewritten", ()),
            *filter(None, [self.check.report]),
        ]
        evaluation.data["trial"] = start
        evaluation.data["products"] = self._project.policy.outermost_new(written)
        evaluation.data["collected"] = collected(await inline_functions(self._project), start)
        return evaluation

    async def evaluate(self, scope: Scope, workspace: Workspace) -> CodeEvaluation:
        async def results() -> TestResults:
            start = await self.start()
            test_run = await self._environment.run(self.check, workspace)
            return await self._results(start, test_run, workspace.head)

        tree = await self._project.repository.tree_of(workspace.head)
        return _evaluation(await scope.once("check", tree, results))

    def could_win(self, evaluation: CodeEvaluation) -> bool:
        return True  # The best patch is printed even if it does not pass.

    def is_no_worse(self, evaluation: CodeEvaluation, than: CodeEvaluation) -> bool:
        passes_as_many = evaluation.data["passed"] >= than.data["passed"]
        return passes_as_many and (evaluation.score or 0) >= (than.score or 0)

    async def confirm(self, finalists: list[Node]) -> Conclusion:
        """Pick the best attempt. If it passed, `evaluate` has already repeated that pass."""
        best = max((node for node in finalists if node.score is not None), key=merit, default=None)
        if best is None or not best.goal:
            return Conclusion(best, False, [], {})
        passes_already = "The check passes already, so nothing was changed. Add a test that fails."
        return Conclusion(
            best, True, [*attempt(best)["doubts"]] if best.id else [passes_already], {}
        )

    async def start(self) -> TestRun:
        """Return the run on the starting code. One that version 0.2 stored is made again."""
        stored: TestRun = attempt(self._tree[0])["trial"]
        return stored if "runners" in stored else await self._second_run(stored)

    async def _second_run(self, start: TestRun) -> TestRun:
        """Run the check on the starting code again, once for the whole search."""

        async def run() -> TestRun:
            again = await self._in_fresh(self._project.base, self.check)
            if _is_worse(again, start):
                raise _outage(again)
            return again

        async with self._repeating:
            self._second = self._second or await self._scope.once("second start", None, run)
        return self._second

    def scorer(self, start: TestRun) -> Scorer:
        policy, second = self._project.policy, self._second
        is_comparable = second and second["status"] == start["status"] and not second["unfinished"]
        again = second["tests"] if second and is_comparable else None
        return Scorer(
            start,
            needs_report(self.check.report, start),
            lambda path: (
                policy.is_linked(path) or (path in policy.existing and policy.is_protected(path))
            ),
            {name for name in start["tests"] or () if again and name not in again},
        )

    async def _results(self, start: TestRun, test_run: TestRun, commit: str) -> TestResults:
        """Score a run of the user's own tests. Repeat a pass, and then run any new tests too."""
        patch = await self._project.repository.patch(self._project.base, commit)
        new = await self._environment.open(commit).new_files()

        async def scored(
            test_run: TestRun, is_fresh: bool = True, is_whole: bool = False
        ) -> TestResults:
            await self._require_sound_machine(test_run, start)
            if new.tests and not is_whole and test_run["tests"] and test_run["status"]:
                # The report judges the old tests. The exit status may depend on the new ones, as
                # with a threshold of coverage, so it counts only in the run that has them.
                test_run = test_run | {"status": 0}
            if test_run["status"] == 0 and _has_other_ids(test_run, start):
                await self._second_run(start)  # It shows which ids change by themselves.
            return self.scorer(start)(test_run, patch, is_fresh)

        if (results := await scored(test_run, is_fresh=False))["cause"]:
            return _noting_hidden(results, new.tests)
        if (results := await scored(await self._in_fresh(commit, self.check)))["cause"]:
            if results["cause"] == "exited":
                return results
            cause = "stopped" if results["cause"] == "stopped" else "unrepeated"
            return _failing(results, cause, "It passed once, but not in a fresh worktree.")
        if not (new.tests or new.collectable):
            return results
        whole = await self._in_fresh(commit, replace(self.check, with_new_tests=True))
        if (together := await scored(whole, is_whole=True))["cause"]:
            together["passed"], together["total"] = results["passed"], results["total"]
            why = "The old tests pass, but the check fails once the new ones are added."
            return _failing(together, together["cause"], why)
        return together

    async def _require_sound_machine(self, test_run: TestRun, start: TestRun) -> None:
        """Raise `Outage` if the machine, and not the attempt, has broken the check.

        If the check could not start or wrote no report, it is run on the starting code again.
        """
        if not _is_worse(test_run, start):
            return
        again = await self._in_fresh(self._project.base, self.check)
        if _is_worse(again, start) or not test_run["is_set_up"]:
            raise _outage(again if _is_worse(again, start) else test_run)

    async def _in_fresh(self, commit: str, check: Check) -> TestRun:
        workspace = self._environment.open(commit, fresh=True)
        test_run = await self._environment.run(check, workspace)
        await workspace.close()
        return test_run


def _is_worse(later: TestRun, start: TestRun) -> bool:
    cannot_run = later["status"] in CANNOT_RUN and start["status"] not in CANNOT_RUN
    is_silent = later["tests"] is None and start["tests"] is not None
    return cannot_run or is_silent or not later["is_set_up"]


def _outage(broken: TestRun) -> Outage:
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


def _evaluation(results: TestResults) -> CodeEvaluation:
    """`cause` names the kind of failure, so a result without one has passed."""
    data = Attempt(
        passed=results["passed"], total=results["total"], cause=results["cause"],
        output=results["output"], doubts=results["doubts"],
    )  # fmt: skip
    return CodeEvaluation(
        score(results), feedback=results["feedback"], goal=not results["cause"], data=data,
        is_reusable=results["cause"] != "stopped",
    )  # fmt: skip
