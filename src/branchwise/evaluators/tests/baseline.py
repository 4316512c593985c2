"""Run the check on the starting code, and refuse at once a check that no patch could make pass."""

import logging
import posixpath
import re
from functools import partial

from branchwise.env import denials
from branchwise.env.base import Environment
from branchwise.env.permissions import UNRESTRICTED
from branchwise.env.project import Project
from branchwise.env.shell import CANNOT_RUN
from branchwise.evaluators.tests.check import Check, TestRun, has_run_tests
from branchwise.evaluators.tests.confined import confined_alike
from branchwise.evaluators.tests.never_ran import NeverRan
from branchwise.repo import git, runners
from branchwise.repo.check_files import is_named_like_a_check, run_for_status
from branchwise.repo.git.branches import BrokenBaseline
from branchwise.repo.paths import within

log = logging.getLogger("branchwise")
_NO_MODULE = re.compile(r"(?:No module named|Cannot find (?:module|package)) '([\w@][\w./@-]*)'")
_NO_FILE = re.compile(r"(?i)no such file or directory(?::|, open) '([^'\n]+)'")
_NO_TARGET = re.compile(r"No rule to make target '[\w-]+'\. +Stop|Missing script: |No targets spec")
_NO_TESTS = re.compile(r"(?m)^Ran 0 tests in ")  # which unittest may call a success
_NO_SCRIPT = re.compile(
    r"(?:can't open file|cannot open|Cannot find module) '?([^':\n]+)|: No module named ([\w.]+)"
)
_NO_TEST = "It runs no test, or skips them all. Fix --check."
_FRESH = (
    "It ran in a fresh worktree, which has only those of your ignored files that are listed as"
    " shared. --link shares another, and --setup makes one."
)


class CheckBaseline:
    """Diagnose the check's runs on the starting code. Only what was observed refuses a run."""

    def __init__(self, project: Project, environment: Environment, check: Check) -> None:
        self._project, self._policy, self._report = project, project.policy, check.report
        self._run_check = partial(denials.on_start, environment, check)
        self._never_ran = NeverRan(project, environment, check)
        self._command = project.commands["check"]

    async def validated(self) -> TestRun:
        """Return the run that attempts are compared with."""
        free, shell = await self._run_check(UNRESTRICTED), self._project.shell
        if shell.confine:
            return await confined_alike(shell, free, self._run_check, self._validate)
        await self._validate(free)
        return free

    async def _validate(self, start: TestRun) -> None:
        """Refuse a run that could not judge a patch, and print hints about any other."""
        if fix := await self._fault(start):
            output = f"\nIts output:\n{start['output']}" if start["output"] else ""
            raise BrokenBaseline(
                f"The check cannot judge a patch. {start['ending']}{output}\n{fix}"
            )
        self._print_hints(start)

    def _print_hints(self, start: TestRun) -> None:
        policy = self._policy
        if start["status"] is None:
            log.warning("%s If the code is not the cause, raise --timeout.", start["ending"])
        for name in dict.fromkeys(_NO_MODULE.findall(_printed(start))):
            log.warning(
                "The check lacks the module %s. Unless it is to be written, install it.", name
            )
        if self._report and start["tests"] is None:
            log.warning(
                "The check wrote no report for the starting code. A solution must have one."
            )
        # A script that the check runs is protected, though it may be all the code that there is.
        code = list(filter(runners.is_code, policy.existing))
        scripts = sorted(policy.check_files.files.intersection(code))
        scripts = [p for p in scripts if not runners.is_test(p) and not is_named_like_a_check(p)]
        if scripts and all(map(policy.objection, code)):
            typed = policy.as_typed(scripts[0])
            log.warning(
                "The check runs %s, so it is protected. To change it: --edit %s", typed, typed
            )

    async def _fault(self, start: TestRun) -> str | None:
        """Say what the user must fix, if anything."""
        report = self._report
        if not start["is_set_up"]:
            return f"Fix --setup. {_FRESH}"
        if _has_failed(start) and (path := await self._unlinked_path(start)):
            typed = self._policy.as_typed(path)
            return f"It needs {typed}, which no worktree has. Add --link {typed}."
        if start["status"] and (name := self._absent_script(start)):
            return (
                f"It runs {name}, which is not there. Fix --check, or install what it needs. If the"
                " file is to be written, name it in --edit."
            )
        if start["unreadable"]:
            return f"{start['unreadable']} Check --junit."
        if report and start["tests"] is None:
            others = [path for path in start["touched"] if path.endswith(".xml")]
            if others or start["status"] == 0 or start["counted"]:
                instead = f", but {others[0]}" if others else ""
                return f"It did not write {report}{instead}. Give --junit the file that it writes."
        cannot_run = start["status"] in CANNOT_RUN or _NO_TARGET.search(start["output"])
        if start["status"] and cannot_run and not self._never_ran.blames_editable_code(start):
            return f"Fix --check, or install what it needs. {_FRESH}"
        if start["status"] is None or has_run_tests(start):
            return None
        return await self._why_no_test_ran(start)

    async def _why_no_test_ran(self, start: TestRun) -> str | None:
        never_ran = self._never_ran
        if not _has_failed(start):
            return _NO_TEST if _has_no_test(start) else None
        if lacking := await never_ran.lacking_dependency(_NO_MODULE.findall(_printed(start))):
            return f"It ran no test, and lacks {lacking}. Install the dependencies. {_FRESH}"
        if never_ran.cannot_download(start):
            return f"It ran no test, and cannot download a dependency. Install it. {_FRESH}"
        if never_ran.blames_the_code(start):
            return None
        if _has_no_test(start):
            return _NO_TEST
        if not await never_ran.ignores_code(start):
            return None
        return (
            "It ran no test, and fails in the same way without your code. Fix --check, or install"
            f" what it needs. If a file is still to be written, name it in --edit. {_FRESH}"
        )

    def _absent_script(self, start: TestRun) -> str | None:
        """Name a missing script that would judge the patch. An agent could write any there."""
        scripts = map(posixpath.normpath, run_for_status(self._command))
        by_name = {posixpath.basename(script): script for script in scripts}
        for file, module in _NO_SCRIPT.findall(start["output"]):
            script = by_name.get(posixpath.basename(file) or f"{module.rpartition('.')[2]}.py")
            if script and self._policy.folder + script not in self._policy.unprotected:
                return str(module or script)
        return None

    async def _unlinked_path(self, start: TestRun) -> str | None:
        """Find what the user's checkout has, a worktree lacks, and the check has asked for."""
        top, policy, printed = self._project.repository.top, self._policy, _printed(start)
        programs = re.findall(r"(?m)([^\s:]+): (?:not found|No such file or directory)$", printed)
        wanted = [*programs, *(f"node_modules/.bin/{program}" for program in programs)]
        wanted += _NO_FILE.findall(printed)
        for name in _NO_MODULE.findall(printed):
            module = name.replace(".", "/")
            wanted += [f"node_modules/{name}", f"{module}.py", f"src/{module}.py"]
        paths = (posixpath.normpath(posixpath.join(policy.folder, each)) for each in wanted)
        for path in (path for path in paths if (top / path).exists()):
            is_built = self._command.count(posixpath.basename(path)) > 1
            for left in [] if is_built else await self._left_out():
                if within(path, left) and (path != left or (top / path).is_file()):
                    return left
        return None

    async def _left_out(self) -> list[str]:
        """List the user's files and folders that no worktree has."""
        top, policy = self._project.repository.top, self._policy
        untracked = await git.entries(top, "ls-files", "-z", "--others", "--directory")
        return [
            path
            for path in (each.rstrip("/") for each in untracked)
            if not any(within(file, path) for file in policy.existing)
            and not any(within(path, share.path) for share in self._project.shell.shares)
        ]


def _has_failed(test_run: TestRun) -> bool:
    return bool(test_run["status"] or test_run.get("expected"))


def _printed(test_run: TestRun) -> str:
    return "\n".join([test_run["output"], *test_run["failures"].values()])


def _has_no_test(test_run: TestRun) -> bool:
    """Say whether a runner came to its end, and had found nothing to run."""
    if test_run["tests"] is not None:
        return "unloaded" not in test_run["tests"].values()
    is_empty = (
        bool(test_run["runners"]) and not test_run["unfinished"] and test_run["status"] in (0, 5)
    )
    return not test_run["counted"] and (is_empty or bool(_NO_TESTS.search(test_run["output"])))
