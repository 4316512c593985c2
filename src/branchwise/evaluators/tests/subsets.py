"""Screen an attempt on a slow suite by the tests that have failed or that cover its change."""

from collections.abc import Collection

from branchwise.engine.run import Run
from branchwise.env.base import Environment
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace
from branchwise.evaluators.tests.check import Check, TestRun

SLOW_SECONDS = 10.0


class Subsets:
    def __init__(self, run: Run, project: Project, environment: Environment, check: Check) -> None:
        self._run, self._project, self._environment, self._check = run, project, environment, check

    async def first_run(
        self, start: TestRun, workspace: Workspace, failed: Collection[str]
    ) -> TestRun | None:
        """Run a subset of the tests on an attempt. Return None if only the whole check will do."""
        return None
