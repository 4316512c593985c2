"""Make a task of one past commit, and grade a result by that commit's tests.

The commit's changes to tests, and to whatever else an attempt may not edit, are the hidden files.
Every run here has those, over the parent's files and some change to the code.

A hidden test may need a name that the commit's message does not give, so a sound patch can be
graded wrong.
"""

from dataclasses import replace

from branchwise.engine.errors import InputError, Outage
from branchwise.env.base import Environment
from branchwise.env.project import Project
from branchwise.evaluators.tests.baseline import CheckBaseline
from branchwise.evaluators.tests.check import Check, TestRun, failed_in, has_run_tests
from branchwise.evaluators.tests.left_out import LeftOut
from branchwise.evaluators.tests.rules import Rules, passes
from branchwise.evaluators.tests.scoring import Scorer, needs_report
from branchwise.repo.split import Files, split, with_files

_NO_FIX = "its tests pass without its code"


class Unfit(InputError):
    """The commit would make no fair task. The message says why, and names no hidden test."""


class PastFix:
    def __init__(
        self, commit: str, project: Project, environment: Environment, rules: Rules
    ) -> None:
        """`project` starts from the commit's parent."""
        self._commit, self._project, self._environment = commit, project, environment
        self._rules = rules
        self._check = Check(rules.report).expecting(rules.expected_at_start)
        self._scorer: Scorer | None = None  # which names the hidden tests, so it is never stored

    def close(self) -> None:
        """Remove its workspaces. It can still grade afterwards."""
        self._environment.close()

    async def examine(self) -> None:
        """Find out which tests a result must pass.

        Raises:
            BrokenBaseline: `solve` could not start from the parent.
            Unfit: The commit's tests cannot tell a fix from no fix.
        """
        project, (code, hidden) = self._project, await self._parts(self._commit)
        if not code:
            raise Unfit("it changes no file that an attempt may edit")
        alone = await self._commit_of(code)
        if await project.policy.objections(project.repository, project.base, alone):
            raise Unfit("it changes a submodule or a test inside the code, which no attempt may")
        before = await self._run(await self._commit_of(hidden))
        has_tests = has_run_tests(before) or not before["runners"]
        if has_tests and before["status"] == 0 and not failed_in(before):
            raise Unfit(_NO_FIX)  # This is the usual reason, and one run shows it.
        start = await CheckBaseline(project, self._environment, self._check).validated()
        known = self._rules.validated(start)
        after = await self._run(self._commit)
        is_new_failure = any(test not in known for test in failed_in(after))
        if is_new_failure or not passes(self._rules.left_out(after)):
            raise Unfit("its tests fail even with its code")
        left_out = set(failed_in(after))
        if _ids(after) - _ids(before) - _ids(start):
            # Its code may bring tests of its own, such as doctests, which no result could know.
            left_out |= _ids(await self._run(alone)) - _ids(start) - _ids(before)
        if _passes(self._scoring(after, left_out), before):
            raise Unfit(_NO_FIX)
        again = await self._run(self._commit)
        scorer = self._scoring(after, left_out | {*failed_in(again)} | (_ids(after) - _ids(again)))
        if not _passes(scorer, again) or _passes(scorer, before):
            raise Unfit("its tests pass only now and then")
        self._scorer = scorer

    async def is_right(self, result: str) -> bool:
        """Run the hidden tests on the code of a result. Its own tests play no part."""
        if self._scorer is None:
            try:
                await self.examine()
            except InputError as error:
                raise self._outage(str(error)) from None
        assert self._scorer
        (code, _), (_, hidden) = await self._parts(result), await self._parts(self._commit)
        graded, repository = await self._commit_of({**code, **hidden}), self._project.repository
        test_run = await self._run(graded)
        if _passes(self._scorer, test_run, await repository.patch(self._project.base, graded)):
            return True
        is_cut_short = test_run["status"] is None or not has_run_tests(test_run)
        if is_cut_short and not _passes(self._scorer, true := await self._run(self._commit)):
            raise self._outage(true["ending"])
        return False

    def _outage(self, cause: str) -> Outage:
        return Outage(
            f"The commit {self._commit[:7]} could grade a result before, and now cannot: {cause}\n"
            "No attempt is at fault. Fix what has changed on this machine, then resume."
        )

    async def _parts(self, commit: str) -> tuple[Files, Files]:
        """Sort the files that a commit changes into its code, and those that judge the code."""
        repository, policy, base = (
            self._project.repository,
            self._project.policy,
            self._project.base,
        )
        tests = (await split(repository, policy, base, commit)).tests
        files = {path: new for path, (_, new) in (await repository.changes(base, commit)).items()}
        code = {p: file for p, file in files.items() if p not in tests and policy.is_editable(p)}
        return code, {path: file for path, file in files.items() if path not in code}

    async def _commit_of(self, files: Files) -> str:
        base = self._project.base
        return await with_files(self._project.repository, base, base, files)

    async def _run(self, commit: str) -> TestRun:
        return await self._environment.run_fresh(replace(self._check, with_new_tests=True), commit)

    def _scoring(self, after: TestRun, tests: set[str]) -> Scorer:
        """Compare runs with that of the true fix, but for these tests and --ignore-test."""
        left_out, policy = LeftOut(after, self._rules.ignored, tests), self._project.policy
        return Scorer(
            left_out.applied(after),
            needs_report(self._rules.report, after),
            lambda path: path in policy.existing and policy.is_protected(path),
            left_out=left_out,
        )


def _ids(test_run: TestRun) -> set[str]:
    return set(test_run["tests"] or ())


def _passes(scorer: Scorer, test_run: TestRun, patch: str = "") -> bool:
    """With a result's `patch`, also look for signs that it has made the check exit early."""
    return not scorer(test_run, patch, is_fresh=bool(patch))["cause"]
