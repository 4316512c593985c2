"""Finds, before any call, the tests that no program could pass and those that any would."""

import difflib
import logging
import os
import re
from dataclasses import replace
from typing import TypedDict

from branchwise.engine.errors import InputError
from branchwise.engine.tasks import Place, together
from branchwise.engine.text import one_line, plural
from branchwise.env.sandbox.python import Sandbox
from branchwise.evaluators.program.examples import NOT_TESTS
from branchwise.evaluators.program.gather import GivenFile
from branchwise.evaluators.program.grading import Grading, HarnessRun, SandboxedProgram
from branchwise.evaluators.program.layout import layout
from branchwise.evaluators.program.suite import Part, Suite, title
from branchwise.evaluators.program.task import Task, module_file
from branchwise.process.pool import ending

log = logging.getLogger("branchwise")
_MOST_WARNINGS = 10
_LIST_THEM = "`pytest --collect-only -q` lists them."


class _Finding(TypedDict):
    refusal: str | None
    warnings: list[str]
    counts: bool  # not all of its tests are skipped
    fails: bool  # an empty program does not pass them


async def check(sandbox: Sandbox, task: Task, suite: Suite, place: Place) -> None:
    async def tried(part: Part) -> _Finding:
        finding: _Finding = await place(_Trial(sandbox, task, replace(suite, parts=(part,)), ""))
        return finding

    findings = await together(map(tried, suite.parts))
    for finding in findings:
        if finding["refusal"]:
            raise InputError(finding["refusal"])
    if not task.cases and not any(finding["counts"] for finding in findings):
        raise InputError("Every test is skipped, so none could verify a program. Enable some.")
    if not any(f["fails"] for f in findings) and not any(out.strip() for _, _, out in task.cases):
        has_examples = any(part.file is None for part in suite.parts)
        raise InputError(
            "The tests pass with an empty program, so they cannot verify one. "
            f"Make them call the program, which is the module `{task.module}`."
            + (" No such module exists yet: check --module." if _is_unknown(task) else "")
            + (f" {NOT_TESTS}" if has_examples else "")
        )
    warnings = [warning for finding in findings for warning in finding["warnings"]]
    for warning in warnings[:_MOST_WARNINGS]:
        log.warning("%s", warning)
    if len(warnings) > _MOST_WARNINGS:
        log.warning("There are %d more such warnings.", len(warnings) - _MOST_WARNINGS)


def _is_unknown(task: Task) -> bool:
    return task.project is not None and not module_file(task.project, task.module)


class _Trial(SandboxedProgram):
    """Runs the suite's one part with an empty program. A pytest file is also rehearsed."""

    async def __call__(self) -> _Finding:
        (part,) = self.suite.parts
        modes = (False, True) if part.is_pytest else (False,)
        runs: list[HarnessRun] = await together(self.harness(part, dry_run=mode) for mode in modes)
        empty, dry_run = runs[0], runs[-1]
        fails = bool(empty.said("fail")) or not empty.said("done")
        refusal = self._missing(part, empty)
        if part.file and part.is_pytest:
            refusal = refusal or await self._broken(part, part.file, dry_run)
        if part.file and fails:
            refusal = refusal or self._unreached(part, part.file, empty)
        counts = not self._all_skipped(part, dry_run) and bool(fails or empty.said("pass"))
        return _Finding(
            refusal=refusal, warnings=self._warnings(part, dry_run), counts=counts, fails=fails
        )

    def failed(self, cause: str) -> _Finding:
        return _Finding(refusal=None, warnings=[], counts=True, fails=True)

    def _all_skipped(self, part: Part, dry_run: HarnessRun) -> bool:
        is_known = dry_run.said("done") and not dry_run.said("used") and not part.statements
        return bool(is_known) and not dry_run.said("pass") and not dry_run.said("fail")

    def _missing(self, part: Part, ran: HarnessRun) -> str | None:
        if not (missing := ran.said("missing")):
            return None
        name, module = missing[0][0], self.task.module
        if module.startswith(f"{name}."):
            return (
                f"--module {module} lies in the package {name}, which is not in this folder or its "
                "src/. Check the name, or work in the project's top folder."
            )
        return (
            f"The tests import {name}, which the sandbox's Python lacks. The program is the module "
            f"`{module}`; --module gives it another name, and lets it see the project in this "
            "folder. For a package, give a --python that has it."
            + ("" if part.file else f" {NOT_TESTS}")
        )

    async def _broken(self, part: Part, file: GivenFile, ran: HarnessRun) -> str | None:
        if unmatched := ran.said("unmatched"):
            test, *known = unmatched[0]
            near = difflib.get_close_matches(test, known, n=1)
            fix = f"Did you mean {near[0]}?" if near else _LIST_THEM
            return f"--tests {file.name}::{test} matches no test. {fix}"
        for test in file.chosen if ran.said("fail") else ():  # it may not load without a program
            name = re.split(r"::|\[", test)[0]
            if name.isidentifier() and name not in re.findall(r"\w+", file.source):
                return f"--tests {file.name}::{test} matches no test. {_LIST_THEM}"
        if (broken := ran.said("broken")) and not await self._start_gets_past(broken[0][0]):
            fault = one_line(broken[0][0], 500).rstrip(".")
            fix = "Mend that."
            if "KeyError" in fault:
                fix = "Mend that. The sandbox passes on none of your variables."
            elif not self.task.project and re.search(r"not found|FileNotFound|Permission", fault):
                fix = "If it needs more of this folder, add --module solution."
            why = f"{title(file)} fails whatever the program is. {fault}. {fix}"
            return self._missing(part, ran) or why
        if ran.said("done") or ran.said("used") or ran.said("fail"):
            return None
        how = ending(ran.outcome, self.sandbox.limits)
        if ran.outcome.exceeded:
            fix = "Raise --timeout, or give" if ran.outcome.exceeded == "seconds" else "Give"
            return f"{title(file)} {how} without running the program. {fix} fewer tests in a file."
        python = self.sandbox.python or "the sandbox's Python"
        lines = ran.outcome.output.replace("INTERNALERROR> ", "").strip().split("\n")[-4:]
        errors = [line for line in lines if not line.startswith((" ", "Traceback"))]
        return (
            f"pytest does not work in {python}: {one_line(' '.join(errors), 800) or how}\nMend "
            "pytest, its plugins or its settings, or give a --python in which it works."
        )

    async def _start_gets_past(self, fault: str) -> bool:
        """Importing the real module may do something that the tests need."""
        if not self.task.start:
            return False
        task = replace(self.task, cases=())
        results = await Grading(self.sandbox, task, self.suite, self.task.start)()
        cause = fault.partition(" raised ")[2]
        is_same = not cause or any(cause in failure for failure in results["failures"])
        return results["passed"] > 0 and not is_same

    def _unreached(self, part: Part, file: GivenFile, ran: HarnessRun) -> str | None:
        """Tests that fail without ever meeting the program will fail with any other too."""
        task, module = self.task, self.task.module
        if ran.said("reached"):
            return None
        if not part.is_pytest:  # these see its names without an import
            uses_names = any("NameError" in failure for failure, _ in ran.said("fail"))
            if uses_names or not _is_unknown(task):
                return None
        elif not layout(task, part).project and "solution" in file.source:
            return None  # it may run solution.py as a script
        if _is_unknown(task):
            return (
                f"--module {module} names no module in this folder or its src/, and "
                f"{os.path.basename(file.name) or 'the test file'} fails without importing it. "
                "Name the module that the tests import."
            )
        return (
            f"{title(file)} fails without importing the program, which is the module `{module}`. "
            "Import it there, give --module the name that it does import, or leave the file out."
        )

    def _warnings(self, part: Part, dry_run: HarnessRun) -> list[str]:
        if part.file is None:
            return []
        name = part.file.name or "The test file"
        collected = {facts[0] for facts in dry_run.said("function")}
        is_known = not part.is_pytest or bool(collected) or not dry_run.said("fail")
        warnings = [
            f"{name}, line {line}: {why}"
            for line, why, function in part.unrun
            if not function or (is_known and function not in collected)
        ]
        if dry_run.said("file skipped"):
            return [f"{name} is skipped as a whole, and does not count."]
        if skipped := len(dry_run.said("skip")):
            warnings.append(f"{name} skips {plural(skipped, 'test')}, which will not count.")
        return warnings
