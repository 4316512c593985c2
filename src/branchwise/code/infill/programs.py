"""Run infill repair on a single program: find its suspect lines, and score each filling."""

import ast
import re
from dataclasses import replace
from typing import TypedDict

from branchwise.code.infill.source import Source
from branchwise.engine.node import Node
from branchwise.engine.tasks import Workers
from branchwise.env.sandbox.branchwise_harness.session import PROGRAM
from branchwise.evaluators import fault_localization
from branchwise.evaluators.fault_localization import Suspect, Test
from branchwise.evaluators.program import outputs
from branchwise.evaluators.program.grading import Grading, SandboxedProgram, frames_in
from branchwise.evaluators.program.suite import Part, Suite
from branchwise.models.replies import parse
from branchwise.runs.attempt import attempt

_MAX_TRACED_CASES, _MAX_RUN_FIRST = 20, 3
_MIN_TIMEOUT, _TIMEOUT_FACTOR = 0.5, 3  # seconds, and a multiple of the traced run's time
_TRACE_TIMEOUT = 2  # seconds, if the program is known to time out
_FEEDBACK_FRAME = re.compile(r"\bin \S+, line (\d{1,9}): ")


class _Coverage(TypedDict):
    covered: list[Suspect]
    failing: list[list[str]]  # the names of failing tests, for each part and then for the cases
    seconds: float  # of the slowest process that finished


class Tracing(SandboxedProgram):
    """Run the tests with line tracing, and score each line by the tests that ran it."""

    async def __call__(self) -> _Coverage:
        groups, seconds = list[list[Test]](), 0.0
        for part in self.suite.parts:
            run = await self.harness(part, traced=True)
            groups.append(fault_localization.tests_in(run.events))
            seconds = max(seconds, 0.0 if run.outcome.exceeded else run.outcome.seconds)
        groups.append([])
        for name, stdin, expected in self.task.cases[:_MAX_TRACED_CASES]:
            run = await self.harness(Part(None, ()), traced=True, stdin=stdin)
            printed = run.outcome.stdout_text
            difference = outputs.difference(printed, expected, self.task.tolerance)
            places = fault_localization.tests_in(run.events)[0].places
            groups[-1].append(Test(name, run.outcome.ok and not difference, places))
            if run.outcome.exceeded:
                break
            seconds = max(seconds, run.outcome.seconds)
        covered = fault_localization.by_coverage([test for group in groups for test in group])
        return _Coverage(
            covered=[(*place, weight) for place, weight in sorted(covered.items())],
            failing=[[t.name for t in group if not t.passed][:_MAX_RUN_FIRST] for group in groups],
            seconds=seconds,
        )

    def failed(self, cause: str) -> _Coverage:
        return _Coverage(covered=[], failing=[], seconds=0.0)


class ProgramInfillEvaluator:
    """Implement `InfillEvaluator` for a node, given the `grading` of that node's program."""

    def __init__(self, node: Node, grading: Grading, workers: Workers) -> None:
        self._node, self._grading, self._workers = node, grading, workers
        self._coverage: _Coverage | None = None

    async def suspects(self) -> list[Suspect]:
        covered = {(path, line): w for path, line, w in (await self._traced())["covered"]}
        named = [(PROGRAM, int(line)) for line in _FEEDBACK_FRAME.findall(self._node.feedback)]
        named += [(PROGRAM, line) for _, line in frames_in(self._node.feedback)]
        others = [(PROGRAM, line) for line in _statement_lines(self._grading.code)]
        return fault_localization.ranked(covered, named, others)

    async def source(self, path: str) -> Source:
        return source_of(self._grading.code)

    async def score(self, path: str, content: bytes, slack: float) -> float:
        coverage = await self._traced()
        timeout = max(_MIN_TIMEOUT, _TIMEOUT_FACTOR * coverage["seconds"]) * slack
        all_tests = replace(self._with_timeout(timeout), code=content.decode())
        failing_tests = _failing_first(all_tests, coverage["failing"])
        if failing_tests and not (await self._workers.measure(failing_tests))["passed"]:
            return 0.0
        results = await self._workers.measure(all_tests)
        return results["passed"] / results["total"] if results["total"] else 0.0

    async def _traced(self) -> _Coverage:
        if self._coverage is None:
            timed_out = attempt(self._node).get("cause") == "timeout"
            program = self._with_timeout(_TRACE_TIMEOUT) if timed_out else self._grading
            self._coverage = await self._workers.measure(Tracing(**vars(program)))
        return self._coverage

    def _with_timeout(self, seconds: float) -> Grading:
        sandbox = self._grading.sandbox
        limits = replace(sandbox.limits, seconds=min(seconds, sandbox.limits.seconds or seconds))
        return replace(self._grading, sandbox=replace(sandbox, limits=limits))


def source_of(code: str) -> Source:
    return Source(PROGRAM, code.encode(errors="replace"))


def _failing_first(grading: Grading, failing: list[list[str]]) -> Grading | None:
    """Narrow the grading to a few failing tests, to reject a filling quickly.

    Return None if that saves nothing, or if one is a bare assert, which may depend on the
    statements before it.
    """
    *in_parts, cases = failing or [[]]
    parts = []
    for part, names in zip(grading.suite.parts, in_parts, strict=False):
        if names and (part.statements or not part.file or "" in names):
            return None
        if names and part.file:
            parts.append(
                Part(part.file._replace(chosen=tuple(names)), (), part.for_pytest, len(names))
            )
    task = replace(grading.task, cases=tuple(c for c in grading.task.cases if c[0] in cases))
    size = sum(part.size for part in parts) + len(task.cases)
    if size in (0, grading.suite.size):
        return None
    return replace(grading, task=task, suite=Suite(tuple(parts), size, grading.suite.sources))


def _statement_lines(code: str) -> list[int]:
    """List each statement's first line, or every line if the code does not parse."""
    if (tree := parse(code)) is None:
        return list(range(1, code.count("\n") + 2))
    skipped = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom
    return [
        node.lineno
        for node in ast.walk(tree)
        if isinstance(node, ast.stmt) and not isinstance(node, skipped)
        if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    ]
