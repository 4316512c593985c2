"""The measurements of `solve`: a program against its tests, or against further inputs."""

import marshal
import re
import secrets
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NotRequired, TypedDict

from branchwise.engine.text import clip
from branchwise.env.sandbox.branchwise_harness.session import PROGRAM, trail
from branchwise.env.sandbox.python import Sandbox, harness, own_pytest
from branchwise.evaluators.program import outputs
from branchwise.evaluators.program.layout import ALONE, layout
from branchwise.evaluators.program.suite import Part, Suite
from branchwise.evaluators.program.task import Task, module_file
from branchwise.process.command import Outcome
from branchwise.process.pool import ending

_MOST_FAILURES, _MOST_OUTPUT = 20, 4000
_MOST_TIMEOUTS = 2  # the rest then count as failed, so that a slow program costs little
_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-f]{6,}")  # would make equal failures read differently
_TRACEBACK_END = re.compile(r"(?m)^(\w*(?:Error|Exit|Exception))\b")
_FRAME = re.compile(rf'(?m)^ +File "(?:\./)?{re.escape(PROGRAM)}", line (\d{{1,9}}), in (\S+)')


class ProgramResults(TypedDict):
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
    causes: list[str] = field(default_factory=list)  # of the failures that are no wrong answer

    def results(self) -> ProgramResults:
        failures = [_ADDRESS.sub("…", clip(f, 1500)) for f in self.failures[:_MOST_FAILURES]]
        output = _ADDRESS.sub("…", clip(self.output, _MOST_OUTPUT))
        passed = min(self.passed, max(0, self.total - 1)) if failures else self.passed
        cause = [*self.causes, "wrong"][0] if failures else ""
        return ProgramResults(
            passed=passed, total=self.total, failures=failures, output=output, cause=cause
        )


class HarnessRun(NamedTuple):
    """One run of the harness."""

    outcome: Outcome
    events: list[list[str]]  # each a kind, and then its facts

    def reported(self, kind: str) -> list[list[str]]:
        return [event[1:] for event in self.events if event[0] == kind]

    def has(self, *kinds: str) -> bool:
        return any(event[0] in kinds for event in self.events)


@dataclass(frozen=True)
class SandboxedProgram:
    sandbox: Sandbox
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
        """With `stdin`, it runs the program as a script."""
        task, place, token = self.task, layout(self.task, part), secrets.token_hex(16)
        origin = module_file(task.project, task.module)  # so that `__file__` finds its neighbours
        source = part.file.source if part.file else ""
        lent = {}
        if part.is_pytest or "pytest" in source:
            lent = {} if (await self.sandbox.interpreter())["pytest"] else own_pytest()
        job: dict[str, Any] = {
            "token": token, "module": task.module, "origin": origin and str(origin),
            "any": any(re.search(r"\bANY\b", text) for text in self.suite.sources if "ANY" in text),
            "seconds": self.sandbox.limits.seconds, "most_failures": _MOST_FAILURES,
            "path": place.path, "links": place.links, "imports_from": place.imports_from,
            "lent": lent, "statements": () if dry_run else part.statements, "calls": calls,
            "runners": _runners(source), "traced": traced,
        }  # fmt: skip
        files, module = self._files(), "statements" if stdin is None else "script"
        if part.file and part.is_pytest:
            module = "under_pytest"
            job |= {
                "source": source, "rewritten": part.for_pytest, "dry_run": dry_run,
                "chosen": part.file.chosen, "project": place.project, "settings": place.settings,
            }  # fmt: skip
        if place.path == ALONE and not place.folder:
            files[ALONE] = source.encode(errors="replace")
        outcome = await self.sandbox.run(
            harness(module),
            files | {"job": marshal.dumps(job, 4)},
            (stdin or "").encode(errors="replace"),
            readable=[*lent.values(), *place.links.values()],
            listable=[place.folder] if place.folder else [],
        )
        *lines, _ = outcome.report.split(b"\n")  # a kill may have cut the last one off
        mark = f"{token}\t".encode()
        ours = (line.removeprefix(mark).split(b"\t") for line in lines if line.startswith(mark))
        return HarnessRun(
            outcome, [[f.decode("unicode_escape", "replace") for f in e] for e in ours]
        )


def frames_in(traceback: str) -> list[tuple[str, int]]:
    """The program's functions and lines."""
    return [(name, int(line)) for line, name in _FRAME.findall(traceback)]


def _runners(source: str) -> list[str]:
    """Those whose `main` the tests may call."""
    named = [name for name in ("unittest", "pytest") if name in source]
    return [name for name in named if re.search(rf"{name}(\.| import .*\b)main\b", source)]


class Grading(SandboxedProgram):
    """Runs every test. With none, it runs the program once."""

    async def __call__(self) -> ProgramResults:
        tally, suite = _Tally(), self.suite
        timeouts = 0
        for part in suite.parts:
            if timeouts == _MOST_TIMEOUTS:
                tally.total += part.size
                continue
            ran = await self.harness(part)
            self._count(tally, part, ran)
            timeouts += ran.outcome.exceeded == "seconds"
        await self._cases(tally)
        if not suite.size:
            outcome = await self.script("")
            tally.output = outcome.output
            if not outcome.ok:
                tally.failures.append(f"The program {self._crash(tally, outcome)}")
        return tally.results()

    def failed(self, cause: str) -> ProgramResults:
        return _Tally(total=self.suite.size, failures=[cause], causes=["exit"]).results()

    def _count(self, tally: _Tally, part: Part, ran: HarnessRun) -> None:
        """A test counts only if the harness says so, and has itself come to its end."""
        outcome, total = ran.outcome, part.size
        running, where, passed, failures = "Importing the program", "", 0, []
        for kind, *facts in ran.events:
            if kind == "start":
                running, where = facts[0], ""
            elif kind == "at":
                where = facts[0] or where
            elif kind == "collected" and int(facts[0]):
                total += int(facts[0]) - part.pytest_tests
            elif kind == "pass":
                passed += 1
            elif kind == "skip":
                total -= 1
            elif kind == "file skipped":
                total = 0
            elif kind == "fail":
                failures.append(facts[0])
                if facts[1]:
                    tally.causes.append(f"raised:{facts[1]}")
        if ["done"] not in ran.events or outcome.exceeded:
            when = where if outcome.exceeded else " before the tests had ended"
            failures.insert(0, f"{running}: the program {self._crash(tally, outcome, when)}")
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
        for name, given, wanted in self.task.cases:
            outcome = await self.script(given)
            got = outcome.stdout.decode(errors="replace")
            case = f"Case {name}, with the input {clip(given, 300)!r}: the program"
            if not outcome.ok:
                tally.failures.append(f"{case} {self._crash(tally, outcome)}")
            elif difference := outputs.difference(got, wanted, self.task.tolerance):
                tally.failures.append(f"{case} {difference}")
            else:
                tally.passed += 1
            timeouts += outcome.exceeded == "seconds"
            if timeouts == _MOST_TIMEOUTS:
                return

    def _crash(self, tally: _Tally, outcome: Outcome, when: str = "") -> str:
        whole = outcome.stderr.decode(errors="replace").strip()
        errors = whole[-600:]
        if errors != whole:  # the program's own frames may lie in the part that is left out
            when += trail(frames_in(whole), self.code)
        raised = _TRACEBACK_END.findall(errors)
        if limit := outcome.exceeded:
            tally.causes.insert(0, "timeout" if limit == "seconds" else f"limit:{limit}")
        else:
            tally.causes.append(f"raised:{raised[-1]}" if raised else "exit")
        return f"{ending(outcome, self.sandbox.limits)}{when}. {errors}".strip()


@dataclass(frozen=True)
class Probe(SandboxedProgram):
    """What the program answers to each call, and then prints for each input."""

    calls: tuple[str, ...]
    inputs: tuple[str, ...]

    async def __call__(self) -> list[str]:
        answers: list[str] = []
        if self.calls:
            ran = await self.harness(Part(None, ()), self.calls)
            answers = [_ADDRESS.sub("…", facts[0]) for facts in ran.reported("value")]
            answers += ["no answer in time"] * (len(self.calls) - len(answers))
        for given in self.inputs:
            outcome = await self.script(given)
            printed = "\n".join(outputs.lines(outcome.stdout.decode(errors="replace")))
            answers.append(repr(clip(printed, 2000)) if outcome.ok else "an exception")
        return answers

    def failed(self, cause: str) -> list[str]:
        return ["an exception"] * (len(self.calls) + len(self.inputs))
