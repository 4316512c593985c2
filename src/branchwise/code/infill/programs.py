"""A program as the ground for refilling: its tests traced, and its failing ones run first."""

import ast
import re
from dataclasses import replace
from typing import TypedDict

from branchwise.code.infill.source import Source
from branchwise.code.program.data import attempt
from branchwise.engine.node import Node
from branchwise.engine.tasks import Workers
from branchwise.env.sandbox.branchwise_harness.session import PROGRAM
from branchwise.evaluators import fault_localization
from branchwise.evaluators.fault_localization import Suspect, Test
from branchwise.evaluators.program import outputs
from branchwise.evaluators.program.grading import Grading, SandboxedProgram, frames_in
from branchwise.evaluators.program.suite import Part, Suite
from branchwise.models.replies import parse

_MOST_CASES, _MOST_FIRST = 20, 3  # cases that are traced, and failing tests that are run first
_LEAST_PATIENCE, _PATIENCE = 0.5, 3  # seconds for a filling, and times those of the traced run
_TRACING = 2  # seconds, if the program is known to time out
_TRAIL = re.compile(r"\bin \S+, line (\d{1,9}): ")


class Spectrum(TypedDict):
    covered: list[Suspect]
    failing: list[list[str]]  # the names of such tests, for each part and then for the cases
    seconds: float  # of the slowest process that came to its end


class Tracing(SandboxedProgram):
    async def __call__(self) -> Spectrum:
        groups, seconds = list[list[Test]](), 0.0
        for part in self.suite.parts:
            ran = await self.harness(part, traced=True)
            groups.append(fault_localization.tests_in(ran.events))
            seconds = max(seconds, 0.0 if ran.outcome.exceeded else ran.outcome.seconds)
        groups.append([])
        for case in self.task.cases[:_MOST_CASES]:
            ran = await self.harness(Part(None, ()), traced=True, stdin=case[1])
            printed = ran.outcome.stdout.decode(errors="replace")
            passed = ran.outcome.ok and not outputs.difference(
                printed, case[2], self.task.tolerance
            )
            groups[-1].append(
                Test(case[0], passed, fault_localization.tests_in(ran.events)[0].places)
            )
            if ran.outcome.exceeded:
                break
            seconds = max(seconds, ran.outcome.seconds)
        covered = fault_localization.by_coverage([test for group in groups for test in group])
        return Spectrum(
            covered=[(*place, weight) for place, weight in sorted(covered.items())],
            failing=[[t.name for t in group if not t.passed][:_MOST_FIRST] for group in groups],
            seconds=seconds,
        )

    def failed(self, cause: str) -> Spectrum:
        return Spectrum(covered=[], failing=[], seconds=0.0)


class ProgramInfillEvaluator:
    def __init__(self, node: Node, grading: Grading, workers: Workers) -> None:
        """`grading` is of the node's own program."""
        self._node, self._grading, self._workers = node, grading, workers
        self._spectrum: Spectrum | None = None

    async def suspects(self) -> list[Suspect]:
        covered = {(path, line): w for path, line, w in (await self._traced())["covered"]}
        named = [(PROGRAM, int(line)) for line in _TRAIL.findall(self._node.feedback)]
        named += [(PROGRAM, line) for _, line in frames_in(self._node.feedback)]
        others = [(PROGRAM, line) for line in _statements(self._grading.code)]
        return fault_localization.ranked(covered, named, others)

    async def source(self, path: str) -> Source:
        return source_of(self._grading.code)

    async def score(self, path: str, content: bytes, slack: float) -> float:
        spectrum = await self._traced()
        patience = max(_LEAST_PATIENCE, _PATIENCE * spectrum["seconds"]) * slack
        whole = replace(self._within(patience), code=content.decode())
        first = _failing_first(whole, spectrum["failing"])
        if first and not (await self._workers.measure(first))["passed"]:
            return 0.0
        results = await self._workers.measure(whole)
        return results["passed"] / results["total"] if results["total"] else 0.0

    async def _traced(self) -> Spectrum:
        if self._spectrum is None:
            is_stuck = attempt(self._node).get("cause") == "timeout"
            program = self._within(_TRACING) if is_stuck else self._grading
            self._spectrum = await self._workers.measure(Tracing(**vars(program)))
        return self._spectrum

    def _within(self, seconds: float) -> Grading:
        sandbox = self._grading.sandbox
        limits = replace(sandbox.limits, seconds=min(seconds, sandbox.limits.seconds or seconds))
        return replace(self._grading, sandbox=replace(sandbox, limits=limits))


def source_of(code: str) -> Source:
    return Source(PROGRAM, code.encode(errors="replace"))


def _failing_first(grading: Grading, failing: list[list[str]]) -> Grading | None:
    """With only some failing tests. None if one is a bare assert, which may need the others."""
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


def _statements(code: str) -> list[int]:
    """Their first lines, without docstrings. Of code that does not parse, every line."""
    if (tree := parse(code)) is None:
        return list(range(1, code.count("\n") + 2))
    idle = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom
    return [
        node.lineno
        for node in ast.walk(tree)
        if isinstance(node, ast.stmt) and not isinstance(node, idle)
        if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    ]
