"""Try the tests with an empty program before any model is called.

A run is refused only if that shows tests that no program can pass, or that every program passes.
A problem that is merely suspected is logged as a warning, and the run goes on.
"""

import difflib
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TypedDict

from branchwise.engine.errors import InputError
from branchwise.engine.tasks import Place, together
from branchwise.engine.text import one_line, plural
from branchwise.env.sandbox.python import PythonSandbox
from branchwise.evaluators.program.discovery import GivenFile
from branchwise.evaluators.program.examples import NOT_TESTS
from branchwise.evaluators.program.grading import Grading, HarnessRun, SandboxedProgram
from branchwise.evaluators.program.sandbox_paths import sandbox_paths
from branchwise.evaluators.program.suite import Part, Suite, title
from branchwise.evaluators.program.task import Task, module_file
from branchwise.process.pool import ending

log = logging.getLogger("branchwise")
_MAX_WARNINGS = 10
_LIST_THEM = "`pytest --collect-only -q` lists them."


class _Diagnosis(TypedDict):
    refusal: str | None
    warnings: list[str]
    counts: bool  # at least one test is not skipped
    fails: bool  # the empty program does not pass


async def check(sandbox: PythonSandbox, task: Task, suite: Suite, place: Place) -> None:
    """Raise `InputError` if the tests cannot verify a program. Otherwise log any warnings."""

    async def diagnose(part: Part) -> _Diagnosis:
        one_part = replace(suite, parts=(part,))
        result: _Diagnosis = await place(_Preflight(sandbox, task, one_part, ""))
        return result

    diagnoses = await together(map(diagnose, suite.parts))
    for diagnosis in diagnoses:
        if diagnosis["refusal"]:
            raise InputError(diagnosis["refusal"])
    if not task.cases and not any(each["counts"] for each in diagnoses):
        raise InputError("Every test is skipped, so none could verify a program. Enable some.")
    expects_output = any(expected.strip() for _, _, expected in task.cases)
    if not expects_output and not any(each["fails"] for each in diagnoses):
        has_examples = any(part.file is None for part in suite.parts)
        raise InputError(
            "The tests pass with an empty program, so they cannot verify one. "
            f"Make them call the program, which is the module `{task.module}`."
            + (" No such module exists yet: check --module." if _is_new_module(task) else "")
            + (f" {NOT_TESTS}" if has_examples else "")
        )
    warnings = [warning for each in diagnoses for warning in each["warnings"]]
    for warning in warnings[:_MAX_WARNINGS]:
        log.warning("%s", warning)
    if len(warnings) > _MAX_WARNINGS:
        log.warning("There are %d more such warnings.", len(warnings) - _MAX_WARNINGS)


def _is_new_module(task: Task) -> bool:
    return task.project is not None and not module_file(task.project, task.module)


class _Preflight(SandboxedProgram):
    """Run a one-part suite with an empty program. A pytest file also gets a dry run."""

    async def __call__(self) -> _Diagnosis:
        (part,) = self.suite.parts
        modes = (False, True) if part.is_pytest else (False,)
        runs: list[HarnessRun] = await together(self.harness(part, dry_run=mode) for mode in modes)
        empty, dry_run = runs[0], runs[-1]
        fails = empty.has("fail") or not empty.has("done")
        refusal, warnings = self._missing_import(part, empty), list(_warnings(part, dry_run))
        if part.file and part.is_pytest and not refusal:
            refusal = await self._pytest_refusal(part, part.file, dry_run)
        if part.file and fails and not empty.has("imported") and not refusal:
            if self._may_run_as_script(part, part.file, empty):
                warnings.append(
                    f"{title(part.file)} does not import the program. Unless it runs solution.py "
                    "as a script, no program can pass it."
                )
            else:
                refusal = self._not_imported(part, part.file, empty)
        # Once the tests have used the dry run's stub, it may be the reason for their skips.
        all_skipped = dry_run.has("done") and not dry_run.has("used", "pass", "fail")
        counts = (fails or empty.has("pass")) and (bool(part.statements) or not all_skipped)
        return _Diagnosis(refusal=refusal, warnings=warnings, counts=counts, fails=fails)

    def failed(self, cause: str) -> _Diagnosis:
        return _Diagnosis(refusal=None, warnings=[], counts=True, fails=True)

    def _missing_import(self, part: Part, run: HarnessRun) -> str | None:
        if not (missing := run.reported("missing")):
            return None
        name, module = missing[0][0], self.task.module
        if module.startswith(f"{name}."):
            return (
                f"--module {module} is in the package {name}, which is not in this folder or its "
                "src/. Check the name, or work in the project's top folder."
            )
        return (
            f"The tests import {name}, which the sandbox's Python lacks. The program is the module "
            f"`{module}`; --module gives it another name, and lets it see the project in this "
            "folder. For a package, give a --python that has it."
            + ("" if part.file else f" {NOT_TESTS}")
        )

    async def _pytest_refusal(self, part: Part, file: GivenFile, dry_run: HarnessRun) -> str | None:
        """Explain a failure of the dry run that no program could prevent, if there was one."""
        if unmatched := dry_run.reported("unmatched"):
            test, *collected = unmatched[0]
            similar = difflib.get_close_matches(test, collected, n=1)
            fix = f"Did you mean {similar[0]}?" if similar else _LIST_THEM
            return f"--tests {file.name}::{test} matches no test. {fix}"
        if (broken := dry_run.reported("broken")) and not await self._start_avoids(broken[0][0]):
            error = one_line(broken[0][0], 500).rstrip(".")
            return self._missing_import(part, dry_run) or (
                f"{title(file)} fails whatever the program is. {error}. {self._hint(error)}"
            )
        if dry_run.has("done", "used", "fail"):
            return None
        outcome, how = dry_run.outcome, ending(dry_run.outcome)
        if outcome.exceeded:
            fix = "Raise --timeout, or put" if outcome.exceeded == "seconds" else "Put"
            return f"{title(file)} {how} without running the program. {fix} fewer tests in a file."
        python = self.sandbox.python or "the sandbox's Python"
        lines = outcome.output.replace("INTERNALERROR> ", "").strip().split("\n")[-4:]
        errors = [line for line in lines if not line.startswith((" ", "Traceback"))]
        return (
            f"pytest does not work in {python}: {one_line(' '.join(errors), 800) or how}\nFix "
            "pytest, its plugins or its settings, or give a --python in which it works."
        )

    def _hint(self, error: str) -> str:
        """Guess from an error's text how to fix it."""
        if "KeyError" in error:
            return "Fix that error. The sandbox passes on only the variables that --env names."
        if not self.task.project and re.search(r"not found|FileNotFound|Permission", error):
            return "If it needs more of this folder, add --module solution."
        return "Fix that error."

    async def _start_avoids(self, error: str) -> bool:
        """Check whether the starting program avoids `error`, as its import may set things up."""
        if not self.task.start:
            return False
        task = replace(self.task, cases=())
        results = await Grading(self.sandbox, task, self.suite, self.task.start)()
        cause = error.partition(" raised ")[2]
        recurs = not cause or any(cause in failure for failure in results["failures"])
        return results["passed"] > 0 and not recurs

    def _may_run_as_script(self, part: Part, file: GivenFile, empty: HarnessRun) -> bool:
        """Check whether pytest tests could start solution.py, which the harness would not see."""
        if not part.is_pytest or sandbox_paths(self.task, part).project:
            return False
        # In a folder, a fixture or a helper in another file may be what starts it.
        return "solution" in file.source or bool(file.folder and not _lacks_a_name(empty))

    def _not_imported(self, part: Part, file: GivenFile, empty: HarnessRun) -> str | None:
        """Explain why tests that failed without importing the program would fail with any."""
        module, is_new = self.task.module, _is_new_module(self.task)
        # Bare asserts see the program's names without an import.
        if not part.is_pytest and (_lacks_a_name(empty) or not is_new):
            return None
        if is_new:
            return (
                f"--module {module} names no module in this folder or its src/, and "
                f"{os.path.basename(file.name) or 'the test file'} fails without importing it. "
                "Name the module that the tests import."
            )
        return (
            f"{title(file)} fails without importing the program, which is the module `{module}`. "
            "Import it there, give --module the name that it does import, or leave the file out."
        )


def _lacks_a_name(run: HarnessRun) -> bool:
    return any("NameError" in failure for failure, _ in run.reported("fail"))


def _warnings(part: Part, dry_run: HarnessRun) -> Iterator[str]:
    """Describe the tests in a file that are skipped, or that will probably not run."""
    if part.file is None:
        return
    name = part.file.name or "The test file"
    if dry_run.has("file skipped"):
        yield f"{name} is skipped as a whole, and does not count."
        return
    collected = {function for (function,) in dry_run.reported("function")}
    has_loaded = not part.is_pytest or bool(collected) or not dry_run.has("fail")
    for line, message, function in part.uncollected:
        if not function or (has_loaded and function not in collected):
            yield f"{name}, line {line}: {message}"
    # pytest has not listed the tests of a file that needs a real program in order to load.
    for test in () if has_loaded else part.file.chosen:
        if re.split(r"::|\[", test)[0] not in re.findall(r"\w+", part.file.source):
            yield f"--tests {name}::{test} seems to match no test. {_LIST_THEM}"
    if skipped := len(dry_run.reported("skip")):
        yield f"{name} skips {plural(skipped, 'test')}, which will not count."
