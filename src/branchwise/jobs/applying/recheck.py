"""Run the check of `solve --check` on what `apply` is about to commit, confined as in the run."""

import logging
from dataclasses import replace
from typing import NamedTuple

from branchwise.config import sources
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.text import one_line
from branchwise.env.base import Environment
from branchwise.env.project import Start
from branchwise.evaluators.tests.check import Check, TestRun, failed_in
from branchwise.evaluators.tests.rules import Rules
from branchwise.evaluators.tests.scoring import failure_of
from branchwise.jobs.solving import patch_evidence
from branchwise.jobs.solving.patch_project import open_project, report_path
from branchwise.repo.change import Change
from branchwise.repo.git.merging import with_work
from branchwise.repo.policy import EditPolicy
from branchwise.runs.stored import Stored

log = logging.getLogger("branchwise")


class Checked(NamedTuple):
    passes: bool
    passed: frozenset[str] = frozenset()  # ids of tests
    failed: int = 0
    failure: str = ""


class CannotCheck(Exception):
    """The check does not work on this machine as it did in the run."""


class Recheck:
    """Check trees, each only once. Nothing is set up until one is asked for."""

    def __init__(self, run: Stored, change: Change, local: tuple[str, str]) -> None:
        """Every tree also gets the user's local settings, which lie between the `local` two."""
        self._local = local
        self._run, self._change, self._repository = run, change, change.repository
        self._known: dict[str, Checked] = {}
        self._environment: Environment | None = None

    async def __call__(self, tree: str, again: bool = False) -> Checked:
        if again or tree not in self._known:
            self._known[tree] = await self._check(tree)
        return self._known[tree]

    async def require(self) -> None:
        """Raise `CannotCheck` unless the run's own result passes here, so that a failure counts."""
        if not (await self(await self._repository.tree_of(self._change.commit))).passes:
            raise CannotCheck("It now fails on the very files on which it passed in the run.")

    async def policy(self) -> EditPolicy:
        await self._open()
        return self._project.policy

    def close(self) -> None:
        if self._environment:
            self._environment.close()

    async def _open(self) -> Environment:
        if self._environment is None:
            log.info("The commit differs from what the run tested, so the check runs again.")
            run, config = self._run, dict(self._run.history.header["config"])
            config.pop("dask", None)
            try:
                spec = sources.resumed(run.job, config, {}, run.moved)
                folder = self._repository.top / run.identity["folder"]
                start = Start(await self._repository.find(folder), self._change.base, run.history)
                start = replace(start, is_from_issue="issue" in run.identity)
                self._project = await open_project(start, spec)
                await self._project.require()
            except (InputError, Outage) as error:
                raise CannotCheck(one_line(str(error), 300)) from None
            task = spec.task
            self._rules = Rules(report_path(task, self._project), task.ignore_test, task.reproduce)
            self._environment = self._project.environment()
        return self._environment

    async def _check(self, tree: str) -> Checked:
        environment, run = await self._open(), self._run
        tree = await with_work(self._repository, tree, *self._local)
        commit = await self._repository.commit(tree, [self._change.base], "To be committed\n")
        left_out = self._rules.left_out(patch_evidence.start(run))
        check = Check(self._rules.report, True, without=sorted(self._project.policy.hidden))
        whole = await environment.run_fresh(check.expecting(left_out.expected), commit)
        checked = _outcome(left_out.applied(whole))
        for command in patch_evidence.own_tests(run) if checked.passes else ():
            own = await environment.run_fresh(Check(None, True, command=command), commit)
            if own["status"] != 0:
                return _outcome(own)
        return checked


def _outcome(test_run: TestRun) -> Checked:
    failed, tests = failed_in(test_run), test_run["tests"] or {}
    passed = frozenset(name for name, status in tests.items() if status == "passed")
    passes = test_run["status"] == 0 and not failed
    return Checked(passes, passed, len(failed), "" if passes else failure_of(test_run, failed))
