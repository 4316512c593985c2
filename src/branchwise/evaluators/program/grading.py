"""Run a candidate program in the sandbox, on its tests or on further inputs.

Each measurement is a callable that can be sent to a worker. Its `failed` method gives the result to
use if it kills that worker.
"""

import marshal
import re
import secrets
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NotRequired, TypedDict

from branchwise.engine.excerpts import with_errors
from branchwise.engine.text import clip
from branchwise.env.sandbox.branchwise_harness.session import PROGRAM, format_frames
from branchwise.env.sandbox.branchwise_harness.statements import RAISED, TOO_SLOW
from branchwise.env.sandbox.python import PythonSandbox, harness, own_pytest
from branchwise.evaluators.program import outputs
from branchwise.evaluators.program.sandbox_paths import SINGLE_FILE, sandbox_paths
from branchwise.evaluators.program.suite import Part, Suite
from branchwise.evaluators.program.task import Task, module_file
from branchwise.process.command import Outcome
from branchwise.process.pool import ending

_MAX_FAILURES, _MAX_OUTPUT = 20, 4000
_MAX_TIMEOUTS = 2  # the rest then count as failed, so that a slow program costs little
_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-f]{6,}")  # masked, so that equal failures read the same
_TRACEBACK_END = re.compile(r"(?m)^(\w*(?:Error|Exit|Exception))\b")
_FRAME = re.compile(rf'(?m)^ +File "(?:\./)?{re.escape(PROGRAM)}", line (\d{{1,9}}), in (\S+)')


class ProgramResults(TypedDict):
    """Report how a program did on its tests. Journals store these keys."""

    passed: int
    total: int
    failures: list[str]
    output: str
    cause: NotRequired[str]


@dataclass
class _Tally:
    passed: int = 0
    total: int = 0
    failures: list[str] = field(default_factory=list)
    output: str = ""
    causes: list[str] = field(default_factory=list)  # of failures other than wrong answers

    def results(self) -> ProgramResults:
        failures = [_ADDRESS.sub("…", clip(f, 1500)) for f in self.failures[:_MAX_FAILURES]]
        output = _ADDRESS.sub("…", with_errors(self.output, _MAX_OUTPUT))
        passed = min(self.passed, max(0, self.total - 1)) if failures else self.passed
        cause = [*self.causes, "wrong"][0] if failures else ""
        return ProgramResults(
            passed=passed, total=self.total, failures=failures, output=output, cause=cause
        )


class HarnessRun(NamedTuple):
    """Hold the outcome of one harness process, and the events that it reported."""

    outcome: Outcome
    events: list[list[str]]  # each is a kind, followed by its fields

    def reported(self, kind: str) -> list[list[str]]:
        return [event[1:] for event in self.events if event[0] == kind]

    def has(self, *kinds: str) -> bool:
        return any(event[0] in kinds for event in self.events)


@dataclass(frozen=True)
class SandboxedProgram:
    """Run one candidate, either as a script or under the test harness."""

    sandbox: PythonSandbox
    task: Task
    suite: Suite
    code: str

    async def script(self, stdin: str) -> Outcome:
        return await self.sandbox.run([PROGRAM], self._files(), stdin.encode(errors="replace"))

    def _files(self) -> dict[str, bytes]:
        return {PROGRAM: self.code.encode(errors="replace")}

    async def harness(
        self,
        part: Part,
        calls: tuple[str, ...] = (),
        dry_run: bool = False,
        traced: bool = False,
        stdin: str | None = None,
    ) -> HarnessRun:
        """Run one part of the suite, or, given `stdin`, run the program as a script."""
        task, paths, token = self.task, sandbox_paths(self.task, part), secrets.token_hex(16)
        origin = module_file(task.project, task.module)  # so that `__file__` finds its neighbours
        source = part.file.source if part.file else ""
        fallback_packages = {}
        if part.is_pytest or "pytest" in source:
            fallback_packages = {} if (await self.sandbox.interpreter())["pytest"] else own_pytest()
        job: dict[str, Any] = {
            "token": token, "module": task.module, "origin": origin and str(origin),
            "any": any(re.search(r"\bANY\b", text) for text in self.suite.sources if "ANY" in text),
            "seconds": self.sandbox.limits.seconds, "max_failures": _MAX_FAILURES,
            "path": paths.path, "links": paths.links, "imports_from": paths.imports_from,
            "statements": () if dry_run else part.statements, "calls": calls,
            "fallback_packages": fallback_packages, "runners": _runners(source), "traced": traced,
        }  # fmt: skip
        files, module = self._files(), "statements" if stdin is None else "as_script"
        if part.file and part.is_pytest:
            module = "under_pytest"
            job |= {
                "source": source, "rewritten": part.for_pytest, "dry_run": dry_run,
                "chosen": part.file.chosen, "project": paths.project, "settings": paths.settings,
            }  # fmt: skip
        if paths.path == SINGLE_FILE and not paths.folder:
            files[SINGLE_FILE] = source.encode(errors="replace")
        outcome = await self.sandbox.run(
            harness(module),
            files | {"job": marshal.dumps(job, 4)},
            (stdin or "").encode(errors="replace"),
            readable=[*fallback_packages.values(), *paths.links.values()],
            folders=[paths.folder] if paths.folder else [],
        )
        *lines, _ = outcome.report.split(b"\n")  # a kill may have cut the last one off
        prefix = f"{token}\t".encode()
        events = (
            line.removeprefix(prefix).split(b"\t") for line in lines if line.startswith(prefix)
        )
        return HarnessRun(
            outcome, [[f.decode("unicode_escape", "replace") for f in e] for e in events]
        )


def frames_in(traceback: str) -> list[tuple[str, int]]:
    """List the program's frames in a Python traceback, as function names and line numbers."""
    return [(name, int(line)) for line, name in _FRAME.findall(traceback)]


def _runners(source: str) -> list[str]:
    """Name the test runners whose `main` the test file may call."""
    named = [name for name in ("unittest", "pytest") if name in source]
    return [name for name in named if re.search(rf"{name}(\.| import .*\b)main\b", source)]


class Grading(SandboxedProgram):
    """Run every test on the program. If there are no tests, run the program once."""

    async def __call__(self) -> ProgramResults:
        tally, suite = _Tally(), self.suite
        timeouts = 0
        for part in suite.parts:
            if timeouts == _MAX_TIMEOUTS:
                tally.total += part.size
                continue
            run = await self.harness(part)
            self._count(tally, part, run)
            timeouts += run.outcome.exceeded == "seconds"
        await self._cases(tally)
        if not suite.size:
            outcome = await self.script("")
            tally.output = outcome.output
            if not outcome.ok:
                tally.failures.append(f"The program {self._describe_crash(tally, outcome)}")
        return tally.results()

    def failed(self, cause: str) -> ProgramResults:
        return _Tally(total=self.suite.size, failures=[cause], causes=["exit"]).results()

    def _count(self, tally: _Tally, part: Part, run: HarnessRun) -> None:
        """Add a run's results to the tally. A run in which the harness did not finish fails."""
        outcome, total = run.outcome, part.size
        running, where, passed, failures = "Importing the program", "", 0, []
        for kind, *fields in run.events:
            if kind == "start":
                running, where = fields[0], ""
            elif kind == "at":
                where = fields[0] or where
            elif kind == "collected" and int(fields[0]):
                total += int(fields[0]) - part.pytest_tests
            elif kind == "pass":
                passed += 1
            elif kind == "skip":
                total -= 1
            elif kind == "file skipped":
                total = 0
            elif kind == "fail":
                failures.append(fields[0])
                if fields[1]:
                    tally.causes.append(f"raised:{fields[1]}")
        if ["done"] not in run.events or outcome.exceeded:
            when = where if outcome.exceeded else " before the tests had ended"
            failures.insert(
                0, f"{running}: the program {self._describe_crash(tally, outcome, when)}"
            )
        elif passed < total and not failures:
            failures.append(f"Only {passed} of the {total} tests ran. {clip(outcome.output, 500)}")
        prefix = f"{part.file.name}: " if part.file and len(self.task.test_files) > 1 else ""
        tally.passed += passed
        tally.total += total
        tally.failures += [prefix + failure for failure in failures]
        tally.output += outcome.output

    async def _cases(self, tally: _Tally) -> None:
        tally.total += len(self.task.cases)
        timeouts = 0
        for name, stdin, expected in self.task.cases:
            outcome = await self.script(stdin)
            got = outcome.stdout_text
            case = f"Case {name}, with the input {clip(stdin, 300)!r}: the program"
            if not outcome.ok:
                tally.failures.append(f"{case} {self._describe_crash(tally, outcome)}")
            elif difference := outputs.difference(got, expected, self.task.tolerance):
                tally.failures.append(f"{case} {difference}")
            else:
                tally.passed += 1
            timeouts += outcome.exceeded == "seconds"
            if timeouts == _MAX_TIMEOUTS:
                return

    def _describe_crash(self, tally: _Tally, outcome: Outcome, when: str = "") -> str:
        stderr = outcome.stderr_text.strip()
        errors = stderr[-600:]
        if errors != stderr:  # the program's own frames may be in the part that is left out
            when += format_frames(frames_in(stderr), self.code)
        raised = _TRACEBACK_END.findall(errors)
        if limit := outcome.exceeded:
            tally.causes.insert(0, "timeout" if limit == "seconds" else f"limit:{limit}")
        else:
            tally.causes.append(f"raised:{raised[-1]}" if raised else "exit")
        return f"{ending(outcome)}{when}. {errors}".strip()


@dataclass(frozen=True)
class Probe(SandboxedProgram):
    """Record what the program returns for each call, then what it prints for each input."""

    calls: tuple[str, ...]
    inputs: tuple[str, ...]

    async def __call__(self) -> list[str]:
        answers: list[str] = []
        if self.calls:
            run = await self.harness(Part(None, ()), self.calls)
            answers = [_ADDRESS.sub("…", fields[0]) for fields in run.reported("value")]
            answers += [TOO_SLOW] * (len(self.calls) - len(answers))
        for stdin in self.inputs:
            outcome = await self.script(stdin)
            printed = "\n".join(outputs.lines(outcome.stdout_text))
            answers.append(repr(clip(printed, 2000)) if outcome.ok else RAISED)
        return answers

    def failed(self, cause: str) -> list[str]:
        return [RAISED] * (len(self.calls) + len(self.inputs))
