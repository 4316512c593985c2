"""The check on the starting code. If no patch could make it pass, the user hears so at once."""

import logging
import os
import posixpath
import re
import shlex
from collections.abc import Awaitable, Callable

from branchwise.engine.text import one_line
from branchwise.env.shell import CANNOT_RUN
from branchwise.evaluators.tests.check import OWN_REPORT, TestRun
from branchwise.jobs.solving.patch_preflight import Preflight, runs_pytest
from branchwise.repo.check_files import run_for_status
from branchwise.repo.git.branches import BrokenBaseline
from branchwise.repo.holdout import within
from branchwise.repo.runners import is_code
from branchwise.repo.shell_words import parts

log = logging.getLogger("branchwise")
_PYTEST_SUMMARY = re.compile(r"\d+ (failed|passed|errors?)\b.* in [\d.]+s|short test summary info")
_NO_MODULE = re.compile(r"(?:No module named|Cannot find (?:module|package)) '([\w@][\w./@-]*)'")
_NO_TARGET = re.compile(r"No rule to make target '[\w-]+'\. +Stop|Missing script: |No targets spec")
_NO_TESTS = re.compile(r"(?m)^Ran 0 tests in ")  # which unittest may call a success
_NO_SCRIPT = re.compile(
    r"(?:can't open file|cannot open|Cannot find module) '?([^':\n]+)|: No module named ([\w.]+)"
)
_FRESH = (
    "It ran in a fresh worktree, which has none of your ignored files. --link shares one with it,"
    " and --setup makes one."
)


async def measured(found: Preflight, run: Callable[[bool], Awaitable[TestRun]]) -> TestRun:
    """`run` checks the start in a fresh worktree, confined or not."""
    free = await run(False)
    _require_sound(free, found)
    if not found.check.shell.confine:
        return free
    confined = await run(True)
    if not (differences := _differences(free, confined)):
        return confined
    # A test may fail by chance, or have another name each time.
    free, again = await run(False), await run(True)
    if lasting := [each for each in _differences(free, again) if each in differences]:
        more = [f"And {len(lasting) - 3:,} more."] if len(lasting) > 3 else []
        listed = "\n  ".join([*lasting[:3], *more])
        evidence = again["denied"] or next(iter(again["failures"].values()), again["output"])
        raise BrokenBaseline(
            "The check gives your starting code other results when it is confined."
            f"\n  {listed}\n{evidence[-1000:]}\n"
            "A confined check has no network, few of your variables, and no files but the"
            " worktree's, the toolchain's and $TMPDIR. Leave those tests out, or give --unconfined,"
            " which runs the model's code with your own rights."
        )
    if again["tests"] and confined["tests"]:
        again["tests"] = {n: s for n, s in again["tests"].items() if n in confined["tests"]}
    return again


def needs_report(found: Preflight, start: TestRun) -> bool:
    """Unless pytest ran at the start, and our option did not reach it."""
    is_deaf = start["tests"] is None and _PYTEST_SUMMARY.search(start["output"])
    return found.check.report is not None and not (found.check.report == OWN_REPORT and is_deaf)


def _differences(free: TestRun, confined: TestRun) -> list[str]:
    was, now = free["tests"] or {}, confined["tests"] or {}
    found = [
        f"{one_line(name)}: {was.get(name, 'not run')}, but {now.get(name, 'not run')} confined."
        for name in was | now
        if was.get(name) != now.get(name)
    ]
    if free["status"] != confined["status"]:
        found.append(f"{free['ending']} Confined: {confined['ending']}")
    if free["counted"] != confined["counted"] and not (was or now):
        found.append(f"{free['counted']} tests count, but {confined['counted']} confined.")
    if confined["denied"] and not free["denied"] and confined["status"] != 0:
        found.append("It is denied something that it otherwise has.")
    return found


def _require_sound(test_run: TestRun, found: Preflight) -> None:
    if fix := _fault(test_run, found):
        output = f"\nIts output:\n{test_run['output']}" if test_run["output"] else ""
        raise BrokenBaseline(f"The check cannot judge a patch. {test_run['ending']}{output}\n{fix}")
    if test_run["status"] is None:
        log.warning("%s If the code is not why, raise --timeout.", test_run["ending"])
    said = "\n".join([test_run["output"], *test_run["failures"].values()])
    for name in dict.fromkeys(_NO_MODULE.findall(said)):
        log.warning("The check lacks the module %s. Unless it is to be written, install it.", name)
    if needs_report(found, test_run) and test_run["tests"] is None:
        log.warning("The check wrote no report for the starting code. A solution must have one.")


def _fault(test_run: TestRun, found: Preflight) -> str | None:
    """What the user must mend."""
    report, command = found.check.report, found.project.commands["check"]
    if not test_run["is_set_up"]:
        return f"Mend --setup. {_FRESH}"
    if test_run["status"] and (path := _lacking(test_run, found)):
        shown = shlex.quote(os.path.relpath(path, found.policy.folder or "."))
        return f"It needs {shown}, which no worktree has. Add --link {shown}."
    if test_run["status"] and (name := _absent_script(test_run, found)):
        return (
            f"It runs {name}, which is not there. Mend --check, or install what it needs. If the"
            " file is to be written, name it in --edit."
        )
    if test_run["unreadable"]:
        return f"{test_run['unreadable']} Check --junit."
    if report and report != OWN_REPORT and test_run["tests"] is None:
        others = [path for path in test_run["touched"] if path.endswith(".xml")]
        if others or test_run["status"] == 0 or test_run["counted"]:
            instead = f", but {others[0]}" if others else ""
            return f"It did not write {report}{instead}. Give --junit the file that it writes."
    statuses = set((test_run["tests"] or {}).values())
    if test_run["tests"] is None:
        runs_none = not test_run["counted"] and bool(_NO_TESTS.search(test_run["output"]))
    else:
        runs_none = statuses <= {"skipped"}
    if runs_none and not _blames_the_code(test_run, found):
        return "It runs no test, or skips them all. Mend --check."
    is_only_pytest = runs_pytest(command) and len(parts(command)) == 1
    is_silent = is_only_pytest and test_run["tests"] is None and needs_report(found, test_run)
    cannot_run = test_run["status"] in CANNOT_RUN or _NO_TARGET.search(test_run["output"])
    if test_run["status"] and (cannot_run or is_silent) and not _blames_the_code(test_run, found):
        return f"Mend --check, or install what it needs. {_FRESH}"
    return None


def _absent_script(test_run: TestRun, found: Preflight) -> str | None:
    """One that would judge the patch, so that whatever an agent wrote there would pass."""
    judges = map(posixpath.normpath, run_for_status(found.project.commands["check"]))
    names = {posixpath.basename(judge): judge for judge in judges}
    for script, module in _NO_SCRIPT.findall(test_run["output"]):
        judge = names.get(posixpath.basename(script) or f"{module.rpartition('.')[2]}.py")
        if judge and not found.policy.is_named_by_edit(found.policy.folder + judge):
            return str(module or judge)
    return None


def _blames_the_code(test_run: TestRun, found: Preflight) -> bool:
    """Whether its output names a file or a module that a patch could change."""
    said = set(re.findall(r"[\w.-]*\w", test_run["output"]))
    is_importing = "ImportError while loading conftest" in test_run["output"]
    code = (path for path in found.policy.existing if is_code(path) and "__init__" not in path)
    named = (path for path in code if posixpath.basename(path) in said)
    return is_importing or not all(map(found.policy.objection, named))


def _lacking(test_run: TestRun, found: Preflight) -> str | None:
    """What the user has, the worktree lacks, and the check has asked for in vain."""
    top, folder = found.project.repository.top, found.policy.folder
    said = "\n".join([test_run["output"], *test_run["failures"].values()])
    programs = re.findall(r"(?m)([^\s:]+): (?:not found|No such file or directory)$", said)
    wanted = [*programs, *(f"node_modules/.bin/{program}" for program in programs)]
    for name in _NO_MODULE.findall(said):
        module = name.replace(".", "/")
        wanted += [f"node_modules/{name}", f"{module}.py", f"src/{module}.py"]
    for path in (posixpath.normpath(posixpath.join(folder, each)) for each in wanted):
        is_built = found.project.commands["check"].count(posixpath.basename(path)) > 1
        for left in found.left_out if (top / path).exists() else ():
            if within(path, left) and (path != left or path.endswith(".py")) and not is_built:
                return left
    return None
