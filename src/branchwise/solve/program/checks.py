"""The measurements of `solve`: a program against its tests, or against further inputs."""

import ast
import contextlib
import itertools
import marshal
import os
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from branchwise.engine.text import clip
from branchwise.execution.command import Outcome
from branchwise.execution.pool import ending
from branchwise.execution.sandbox.branchwise_harness.session import PROGRAM
from branchwise.execution.sandbox.python import Sandbox, harness, own_pytest
from branchwise.solve.program.suite import Suite
from branchwise.solve.program.task import Task

_MOST_FAILURES, _MOST_OUTPUT = 20, 4000
_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-f]{6,}")  # would make equal failures read differently
_TRACEBACK_END = re.compile(r"(?m)^(\w*(?:Error|Exit|Exception))\b")
_SETTINGS = {
    "pytest.ini": "", "pyproject.toml": "pytest", "tox.ini": "[pytest]", "setup.cfg": "pytest]",
}  # fmt: skip


class Marks(TypedDict):
    passed: int
    total: int
    failures: list[str]
    output: str
    missing: list[str]  # packages that the tests import, and the interpreter lacks
    cause: NotRequired[str]


@dataclass
class _Tally:
    passed: int = 0
    total: int = 0
    failures: list[str] = field(default_factory=list)
    output: str = ""
    missing: list[str] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)  # of the failures that are no wrong answer

    def marks(self) -> Marks:
        failures = [_ADDRESS.sub("…", clip(f, 1500)) for f in self.failures[:_MOST_FAILURES]]
        output = _ADDRESS.sub("…", clip(self.output, _MOST_OUTPUT))
        passed = min(self.passed, max(0, self.total - 1)) if failures else self.passed
        cause = [*self.causes, "wrong"][0] if failures else ""
        return Marks(
            passed=passed, total=self.total, failures=failures,
            output=output, missing=self.missing, cause=cause,
        )  # fmt: skip


@dataclass(frozen=True)
class _Program:
    sandbox: Sandbox
    task: Task
    suite: Suite
    code: str

    async def script(self, stdin: str) -> Outcome:
        return await self.sandbox.run([PROGRAM], self._files(), stdin.encode(errors="replace"))

    def _files(self) -> dict[str, bytes]:
        return {PROGRAM: self.code.encode(errors="replace")}

    async def harness(self, module: str, **job: Any) -> tuple[Outcome, list[tuple[Any, ...]]]:
        token = secrets.token_hex(16)
        job |= {"token": token, "module": self.task.module, "origin": self._origin()}
        job["any"] = any(re.search(r"\bANY\b", source) for source in self.suite.sources)
        files = self._files() | {"job": marshal.dumps(job, 4)}
        if "source" in job and not self.task.tests_path:
            files[job["path"]] = job["source"].encode()
        lent = list(job.get("lent", {}).values())
        outcome = await self.sandbox.run(harness(module), files, readable=lent)
        events = []
        for line in outcome.report.decode(errors="replace").split("\n"):
            if line.startswith(token):
                with contextlib.suppress(SyntaxError):  # cut off by a kill
                    events.append(ast.literal_eval(line.removeprefix(token)))
        return outcome, events

    def _origin(self) -> str | None:
        """The file that the program stands in for, so that `__file__` leads to its neighbours."""
        if self.task.project is None:
            return None
        for top, ending_ in itertools.product(("", "src"), (".py", "/__init__.py")):
            path = Path(self.task.project, top, self.task.module.replace(".", "/") + ending_)
            if path.exists():
                return str(path)
        return None


class Grading(_Program):
    """Runs every test. With none, it runs the program once."""

    async def __call__(self) -> Marks:
        tally, suite = _Tally(), self.suite
        if suite.statements:
            ran = await self.harness("statements", statements=suite.statements, calls=())
            self._count(tally, *ran, sum(is_test for _, _, is_test in suite.statements))
        if suite.pytest_tests:
            self._count(tally, *await self._pytest(), suite.pytest_tests)
        await self._cases(tally)
        if not suite.size:
            outcome = await self.script("")
            tally.output = outcome.output
            if not outcome.ok:
                tally.failures.append(f"The program {self._crash(tally, outcome)}")
        return tally.marks()

    def failed(self, cause: str) -> Marks:
        return _Tally(total=self.suite.size, failures=[cause], causes=["exit"]).marks()

    async def _pytest(self) -> tuple[Outcome, list[tuple[Any, ...]]]:
        project = self.task.project if self.task.tests_path else None
        files = (Path(project, name) for name in _SETTINGS) if project else ()
        present = filter(Path.is_file, files)
        settings = (path for path in present if _SETTINGS[path.name].encode() in path.read_bytes())
        return await self.harness(
            "under_pytest",
            source=self.task.tests,
            path=self.task.tests_path or "test_solution.py",
            project=project,
            settings=str(next(settings, os.devnull)),
            lent={} if (await self.sandbox.interpreter())["pytest"] else own_pytest(),
        )

    def _count(
        self, tally: _Tally, outcome: Outcome, events: list[tuple[Any, ...]], total: int
    ) -> None:
        """A test counts only if the harness says so, and has itself come to its end."""
        running, passed, failures = "Importing the program", 0, []
        for kind, *facts in events:
            if kind == "start":
                running = facts[0]
            elif kind == "collected":
                total = facts[0] or total
            elif kind == "pass":
                passed += 1
            elif kind == "skip":
                total -= 1
            elif kind == "fail":
                failures.append(facts[0])
                if facts[1]:
                    tally.causes.append(f"raised:{facts[1]}")
            elif kind == "missing" and facts[0] not in tally.missing:
                tally.missing.append(facts[0])
        if ("done",) not in events or outcome.exceeded:
            early = "" if outcome.exceeded else " before the tests had ended"
            failures.insert(0, f"{running}: the program {self._crash(tally, outcome, early)}")
        elif passed < total and not failures:
            failures.append(f"Only {passed} of the {total} tests ran. {clip(outcome.output, 500)}")
        tally.passed += passed
        tally.total += total
        tally.failures += failures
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
            elif _lines(got) != _lines(wanted):
                tally.failures.append(f"{case} {_difference(_lines(got), _lines(wanted))}")
            else:
                tally.passed += 1
            timeouts += outcome.exceeded == "seconds"
            if timeouts == 2:  # the rest count as failed, so that a slow program costs little
                return

    def _crash(self, tally: _Tally, outcome: Outcome, when: str = "") -> str:
        errors = outcome.stderr.decode(errors="replace").strip()[-600:]
        raised = _TRACEBACK_END.findall(errors)
        if limit := outcome.exceeded:
            tally.causes.insert(0, "timeout" if limit == "seconds" else f"limit:{limit}")
        else:
            tally.causes.append(f"raised:{raised[-1]}" if raised else "exit")
        return f"{ending(outcome, self.sandbox.limits)}{when}. {errors}".strip()


@dataclass(frozen=True)
class Probe(_Program):
    """What the program answers to each call, and then prints for each input."""

    calls: tuple[str, ...]
    inputs: tuple[str, ...]

    async def __call__(self) -> list[str]:
        answers: list[str] = []
        if self.calls:
            _, events = await self.harness("statements", statements=(), calls=self.calls)
            answers = [_ADDRESS.sub("…", event[1]) for event in events if event[0] == "value"]
            answers += ["no answer in time"] * (len(self.calls) - len(answers))
        for given in self.inputs:
            outcome = await self.script(given)
            printed = "\n".join(_lines(outcome.stdout.decode(errors="replace")))
            answers.append(repr(clip(printed, 2000)) if outcome.ok else "an exception")
        return answers

    def failed(self, cause: str) -> list[str]:
        return ["an exception"] * (len(self.calls) + len(self.inputs))


def _lines(output: str) -> list[str]:
    """Space at the ends of lines, and blank lines at the end, make no difference."""
    return [line.rstrip() for line in output.rstrip().split("\n")]


def _difference(got: list[str], wanted: list[str]) -> str:
    pairs = enumerate(itertools.zip_longest(got, wanted))
    first = next(number for number, (one, other) in pairs if one != other)
    start = first if first > 5 else 0
    shown, expected = (clip("\n".join(lines[start : start + 10]), 300) for lines in (got, wanted))
    where = f" from line {start + 1}" if start else ""
    return f"printed {shown!r}, expected {expected!r}{where}"
