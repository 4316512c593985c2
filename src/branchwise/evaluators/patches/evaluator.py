"""Evaluate one attempt of `solve --check` by the user's tests, and by any of its own.

Where attempts write tests, a result is only a first look. `Selection` decides what is returned.
"""

from dataclasses import replace

from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.env.base import Environment
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace
from branchwise.evaluators.base import CodeEvaluation, Conclusion
from branchwise.evaluators.patches.confirmation import Confirmer
from branchwise.evaluators.patches.evidence import conclusion_of
from branchwise.evaluators.patches.new_tests import NewTest, NewTests, Outcome
from branchwise.evaluators.patches.selection import Selection
from branchwise.evaluators.tests.rules import Rules, passes
from branchwise.evaluators.tests.runner import CheckRunner, evaluation_of
from branchwise.evaluators.tests.scoring import TestResults, score
from branchwise.repo.fingerprint import fingerprint
from branchwise.repo.split import split

NEARLY_REPRODUCED = (
    0.5  # the least score of an attempt that lacks only its fix's or its test's part
)
_NO_FIX = "It changes no file but tests."
_NO_TEST = "It adds no test. One must fail on the starting code, and pass with the fix."


class PatchEvaluator:
    def __init__(
        self,
        run: Run,
        project: Project,
        environment: Environment,
        rules: Rules | None = None,
        task: str = "",
        candidates: int | None = None,
    ) -> None:
        """`task` is the user's report. With several `candidates`, each is asked for a test."""
        self._state, self._project, self._compares = run.state, project, (candidates or 1) > 1
        self.runner = CheckRunner(run, project, environment, rules)
        self.new_tests = NewTests(run.state, project, self.runner, task)
        confirmer = Confirmer(run.state, project, self.runner, self.new_tests)
        self.selection = Selection(run, project, self.runner, self.new_tests, confirmer)
        self._confirmer = confirmer
        project.policy.accepts_tests = bool(run.tree.nodes) and self.wants_tests

    @property
    def reproduces(self) -> bool:
        """True if no test of the user's shows the bug. It is known once there is a baseline."""
        return passes(self.runner.left_out)

    @property
    def wants_tests(self) -> bool:
        return self.reproduces or self._compares

    async def baseline(self, scope: Scope, workspace: Workspace) -> CodeEvaluation:
        evaluation = await self.runner.baseline()
        await self._confirmer.require_holdout()
        self._project.policy.accepts_tests = self.wants_tests
        return replace(evaluation, score=0.0, goal=False) if self.reproduces else evaluation

    async def resume(self) -> None:
        """Bring the stored baseline up to date with --ignore-test."""
        await self.runner.resume()
        self._project.policy.accepts_tests = self.wants_tests

    async def evaluate(
        self, scope: Scope, workspace: Workspace, parent: Node, test_command: str = ""
    ) -> CodeEvaluation:
        if self.wants_tests:
            return await self._with_own_test(workspace.head, test_command)
        tree = await self._project.repository.tree_of(workspace.head)
        results = await scope.once("check", tree, lambda: self.runner.evaluate(workspace))
        evaluation = evaluation_of(results)
        evaluation.data["ignored"] = list(self.runner.rules.ignored)
        return evaluation

    def could_win(self, evaluation: CodeEvaluation) -> bool:
        return True  # The best patch is printed even if it does not pass.

    def is_no_worse(self, evaluation: CodeEvaluation, than: CodeEvaluation) -> bool:
        passes_as_many = evaluation.data["passed"] >= than.data["passed"]
        return passes_as_many and (evaluation.score or 0) >= (than.score or 0)

    async def confirm(self, finalists: list[Node]) -> Conclusion:
        await self.selection.finish(finalists)
        return await conclusion_of(self.selection, finalists)

    async def _with_own_test(self, commit: str, command: str) -> CodeEvaluation:
        repository, base = self._project.repository, self._project.base
        change = await split(repository, self._project.policy, base, commit, command)
        mark = await fingerprint(repository, base, change.fix)
        # The user's check may look at layout too, so only the very same files share its result.
        name = f"check {await repository.tree_of(change.fix)} {[*self.runner.rules.ignored]}"
        results = self._state.learned.get(name) or await self.runner.screen(change.fix)
        if not results["cause"]:  # A failure may be chance, so another attempt gets its own run.
            self._state.learn(name, results)
        evaluation, test, own = evaluation_of(results), None, None
        if any(change.tests.values()):
            test = await self.new_tests.examine(change, mark, command)
            own = await self.new_tests.outcome(test, change.fix, mark)
            evaluation.data["test"] = test["key"]
        if not self.reproduces:
            return evaluation
        return _with_reproduction(evaluation, results, change.fix != base, test, own)


def _with_reproduction(
    evaluation: CodeEvaluation,
    results: TestResults,
    has_fix: bool,
    test: NewTest | None,
    own: Outcome | None,
) -> CodeEvaluation:
    """Score a fix that breaks nothing as a half, and each side of its test as a quarter."""
    shows_bug = bool(test and not test["flaw"])
    is_fixed = bool(shows_bug and own and own["passed"])
    if not has_fix:
        cause, why = "unfixed", _NO_FIX
    elif not (test and own):
        cause, why = "untested", _NO_TEST
    elif not own["passed"]:
        cause, why = "own test", f"With the fix, `{test['command']}` fails. {own['text']}"
    elif test["flaw"]:
        cause, why = "unreproduced", f"{test['flaw']}\n{test['before']}"
    else:
        cause, why = "", f"`{test['command']}` fails on the starting code, and passes with the fix."
    half = 0.5 * (has_fix and score(results) == 1)
    data = evaluation.data | {"cause": results["cause"] or cause}
    return replace(
        evaluation, score=half + 0.25 * shows_bug + 0.25 * is_fixed, goal=not data["cause"],
        feedback=f"{evaluation.feedback}\n{why}", data=data,
    )  # fmt: skip
