"""Locate the fault in a commit, and score fillings of it by running the user's check.

Fillings are tried wherever the environment evaluates, in one worktree that is used again.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from branchwise.agents.context import locations
from branchwise.code.infill.source import Source
from branchwise.engine.node import Node
from branchwise.env.base import Call, Environment
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace
from branchwise.evaluators import fault_localization
from branchwise.evaluators.fault_localization import Place, Suspect
from branchwise.evaluators.tests.check import Check, TestRun
from branchwise.evaluators.tests.scoring import Scorer, score
from branchwise.evaluators.tests.tracing import Traced, TracedCheck
from branchwise.repo import runners
from branchwise.repo.git.repository import File
from branchwise.repo.git.worktree import Line
from branchwise.repo.policy import EditPolicy
from branchwise.runs.attempt import attempt

_MAX_FIRST = 3  # failing tests that are run before the others
_MIN_SECONDS, _SLOWDOWN = 2, 3  # a filling's time, and that as a multiple of the same tests' before
_STUCK_SECONDS = 30  # for code on which the check is known not to end
_TINY_PROJECT = 8000  # bytes, of which any line is worth a try
_MAX_FUNCTION = 60  # lines
_DEFINITION = re.compile(r"\s*(@|(async def|def|class|import|from) )")


def failure_of(node: Node) -> str:
    output = attempt(node)["output"]
    return node.feedback if output in node.feedback else f"{output}\n{node.feedback}"


class EditableCode:
    """The files of a commit, and which of them are code that may change."""

    def __init__(self, project: Project, commit: str, files: dict[str, File]) -> None:
        self.project, self.commit, self.all = project, commit, files
        self.editable = {
            path
            for path, file in files.items()
            if runners.is_code(path) and file.is_regular and project.policy.is_editable(path)
        }
        self._sources: dict[str, Source] = {}

    @classmethod
    async def of(cls, project: Project, commit: str) -> "EditableCode":
        return cls(project, commit, await project.repository.files(commit))

    async def source(self, path: str) -> Source:
        if path not in self._sources:
            self._sources[path] = Source(
                path, await self.project.repository.content(self.all[path])
            )
        return self._sources[path]

    def cited(self, failure: str, among: Collection[str]) -> list[Place]:
        return list(locations.citations(self.project.policy.folder, among, failure))


@dataclass(frozen=True)
class _Trace:
    """What running the unchanged commit showed."""

    suspects: list[Suspect]
    failing: list[str]
    failing_seconds: float | None  # that those tests take
    seconds: float | None  # that the whole check takes


@dataclass(frozen=True)
class _TryFilling:
    """The task of running the check with one file changed. None if `first` passes no test."""

    path: str
    content: bytes
    first: TracedCheck | None
    check: Check

    async def __call__(self, workspace: Workspace) -> TestRun | None:
        worktree = await workspace.open()
        await worktree.restore([self.path], workspace.head)  # An earlier filling may have moved it.
        await workspace.write(self.path, self.content)
        try:
            if self.first and not any(test.passed for test in (await self.first(workspace)).tests):
                return None
            return await self.check(workspace)
        finally:
            await worktree.restore([self.path], workspace.head)

    def failed(self, cause: str) -> None:
        return None


class CommitInfillEvaluator:
    """The `InfillEvaluator` of one node of `solve --check`."""

    def __init__(
        self, node: Node, code: EditableCode, environment: Environment, check: Check, scorer: Scorer
    ) -> None:
        self._node, self._code, self._environment = node, code, environment
        self._check, self._scorer = check, scorer
        self._workspace = environment.open(code.commit)
        self._workspace.is_reusable = True
        self._trace: _Trace | None = None

    async def suspects(self) -> list[Suspect]:
        return (await self._traced()).suspects

    async def source(self, path: str) -> Source:
        return await self._code.source(path)

    async def score(self, path: str, content: bytes, slack: float) -> float:
        trace = await self._traced()

        def timeout(usual: float | None) -> float:
            seconds = _STUCK_SECONDS if usual is None else max(_MIN_SECONDS, _SLOWDOWN * usual)
            return min(self._environment.shell.timeout, seconds * slack)

        first = (
            TracedCheck(timeout(trace.failing_seconds), only=trace.failing)
            if trace.failing
            else None
        )
        task = _TryFilling(
            path, content, first, replace(self._check, timeout=timeout(trace.seconds))
        )
        test_run = await self._environment.run(task, self._workspace)
        return score(self._scorer(test_run, "")) if test_run else 0.0

    async def close(self) -> None:
        await self._workspace.close()

    async def _traced(self) -> _Trace:
        if self._trace is None:
            environment, workspace = self._environment, self._workspace
            await environment.set_up(workspace)
            timeout = environment.shell.timeout
            if attempt(self._node)["cause"] == "stopped":
                timeout = min(timeout, _STUCK_SECONDS)
            traced = await environment.run(
                TracedCheck(timeout, traced=self._code.editable), workspace
            )
            failing = [test.name for test in traced.tests if test.name and not test.passed]
            failing, first = failing[:_MAX_FIRST], Traced([], None)
            if failing and traced.seconds is not None:
                first = await environment.run(TracedCheck(timeout, only=failing), workspace)
                # If the probe cannot select them, it would turn every filling down.
                failing = failing if any(test.name for test in first.tests) else []
            self._trace = _Trace(await self._ranked(traced), failing, first.seconds, traced.seconds)
        return self._trace

    async def _ranked(self, traced: Traced) -> list[Suspect]:
        code, covered = self._code, {}
        for (path, number), weight in fault_localization.by_coverage(traced.tests).items():
            lines = (await code.source(path)).lines if path in code.editable else []
            # An import runs every definition, which says nothing of them.
            if 0 < number <= len(lines) and not _DEFINITION.match(lines[number - 1]):
                covered[path, number] = weight
        cited = code.cited(failure_of(self._node), code.editable)
        if cited and not cited[0][0].endswith(".py"):  # Other languages cite the innermost first.
            cited.reverse()
        return fault_localization.ranked(covered, cited, [] if covered else await self._near(cited))

    async def _near(self, cited: list[Place]) -> list[Place]:
        """Without coverage, suspect the functions that the failure or its tests' lines mention."""
        code, project, failure = self._code, self._code.project, failure_of(self._node)
        clues = [failure]
        for path, number in code.cited(failure, code.all)[:10]:
            clues += (await code.source(path)).lines[max(0, number - 2) : number]
        task = Call(partial(_definitions, project.policy, "\n".join(clues)))
        defined = await self._environment.run(task, self._workspace)
        places = list[Place]()
        for path, number in [*cited, *((line.path, line.number) for line in defined)]:
            source = await code.source(path) if path in code.editable else None
            if source and 0 < number <= len(source.lines):
                around = source.function_around(number - 1)
                places += [(path, n + 1) for n in around if abs(n - number) < _MAX_FUNCTION]
        sizes = await project.repository.sizes(code.commit)
        if (
            not places
            and sum(sizes.get(code.all[p].blob, 0) for p in code.editable) <= _TINY_PROJECT
        ):
            for path in sorted(code.editable):
                places += [(path, n + 1) for n in range(len((await code.source(path)).lines))]
        return places


async def _definitions(policy: EditPolicy, request: str, workspace: Workspace) -> list[Line]:
    return await locations.definitions(await workspace.open(), policy, request)
