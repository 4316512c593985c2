"""Score a run of the check against the run on the starting code."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NotRequired, TypedDict

from branchwise.engine.text import one_line, plural
from branchwise.evaluators.tests import early_exit
from branchwise.evaluators.tests.check import TestRun, failed_in, has_run_tests
from branchwise.evaluators.tests.known_runners import JUNIT, UNMARKED
from branchwise.evaluators.tests.left_out import LeftOut
from branchwise.evaluators.tests.matching import EXCUSED, Matched, Statuses, matched

OF_OWN_TEST = {  # An attempt with one of these causes has passed the user's tests.
    "unfixed": "It changes only tests",
    "untested": "It brings no test",
    "unreproduced": "Its test does not show the bug",
    "own test": "It fails its own test",
}
CAUSES = {
    "failing": "The check fails",
    "stopped": "The check did not come to its end",
    "tampered": "A protected file was changed while the check ran",
    "unreported": "The tests were not reported to their end",
    "exited": "The check seems to exit early",
    "missing": "Tests of the start did not run",
    "skipped": "Tests were newly skipped",
    "unrepeated": "It passed once, but not in a fresh worktree",
} | OF_OWN_TEST
EARLY_EXIT = "code that exits early with status 0 would pass"
_ADDS_EXIT = "The patch adds"
_CUT_SHORT = (
    "A test that is left out failed, and its runner could not be told to expect that. Any later"
    " steps of the check may not have run, so run them yourself."
)
_SKIPS = re.compile(  # an added line that can reach a test runner
    r"(?m)^\+.*(pytest|unittest|SkipTest|(?i:\b(skip|skipTest|xfail|todo|pending|assume\w*)\()|"
    r"Skipped|\bSkip\w*\(|_SKIP\b|Aborted)"
)
_MAX_NAMES, _MAX_KEPT = 10, 100  # ids of tests, in a message and in a record


class TestResults(TypedDict):
    passed: int
    total: int
    cause: str  # empty if it passed
    feedback: str
    output: str
    doubts: list[str]
    failed: NotRequired[list[str]]


def score(results: TestResults) -> float:
    """Return the share of tests that pass. Only a pass of the whole check gets 1."""
    if not results["cause"]:
        return 1.0
    return results["passed"] / max(results["total"], results["passed"] + 1)


def needs_report(report: str | None, start: TestRun) -> bool:
    """Say whether a pass must have a report of its tests."""
    return report is not None or start["tests"] is not None or bool(start["unfinished"])


@dataclass(frozen=True)
class Scorer:
    """Compare test runs with `start`, so that tests which vanish or are skipped count as failed."""

    start: TestRun
    needs_report: bool
    is_protected: Callable[[str], bool]
    unstable: Collection[str] = ()  # ids that a second run of the starting code did not have
    left_out: LeftOut | None = None  # which `start` has been rid of already
    is_one_runner: bool = False  # so the check has no later step

    def __call__(self, test_run: TestRun, patch: str, is_fresh: bool = False) -> TestResults:
        """Only a run that `is_fresh`, as the start's was, is compared by its output and time."""
        test_run = self.left_out.applied(test_run) if self.left_out else test_run
        now, (was, missing, replaced) = test_run["tests"] or {}, self._matched(test_run)
        failed = failed_in(test_run)
        skipped = [n for n, s in now.items() if s in EXCUSED and was.get(n) not in EXCUSED]
        unknown = set() if _SKIPS.search(patch) else self._perhaps_always(skipped, was, now)
        skipped = [name for name in skipped if name not in unknown]
        passed = list(now.values()).count("passed")
        total = passed + len(failed) + len(skipped) + len(missing)
        cause, why = self._objection(test_run, failed, missing, skipped)
        if not cause and is_fresh and (signs := self._early_exit(test_run, patch)):
            cause, why = "exited", f"But it seems to exit before its tests have run: {signs}."
            passed, total = 0, len(now)
        lines = [test_run["ending"], *([f"{passed} of {total} tests passed."] if now else [])]
        parts = [" ".join(lines), why, failure_of(test_run, failed) if cause else ""]
        doubts = _doubts(
            test_run, patch, sorted(n for n in unknown if now[n] == "skipped"), replaced
        )
        if test_run.get("is_excused") and not self.is_one_runner:
            doubts.append(_CUT_SHORT)
        return TestResults(
            passed=passed, total=total, cause=cause, feedback="\n".join(filter(None, parts)),
            output=test_run["output"], doubts=doubts, failed=failed[:_MAX_KEPT],
        )  # fmt: skip

    def _matched(self, test_run: TestRun) -> Matched:
        has_stand_ins = not UNMARKED.isdisjoint(self.start["runners"])
        was, now = self.start["tests"] or {}, test_run["tests"] or {}
        if now.keys() >= {*self.start["whole_files"]}:  # A file that exits early replaces no test.
            files = {*test_run["whole_files"]} - was.keys()
            now = {name: status for name, status in now.items() if name not in files}
        return matched(was, now, self.unstable, has_stand_ins)

    def _perhaps_always(self, skipped: list[str], was: Statuses, now: Statuses) -> set[str]:
        """Select the tests that the start may have excused too, without its report showing that.

        It may not have loaded one. JUnit XML also does not say that a pass was allowed to fail.
        """
        unsaid = ("passed", "optional") if JUNIT in self.start["runners"] else None
        return {name for name in skipped if name not in was or (was[name], now[name]) == unsaid}

    def _objection(
        self, test_run: TestRun, failed: list[str], missing: list[str], skipped: list[str]
    ) -> tuple[str, str]:
        """Return why the run does not pass, and what the check's own output omits about that."""
        touched = (path for path in test_run["touched"] if path not in self.start["touched"])
        if tampered := next(filter(self.is_protected, touched), None):
            return "tampered", f"{tampered} is protected, and was changed while the check ran."
        if test_run["status"] is None:
            return "stopped", ""
        if test_run["status"] or failed:
            return "failing", test_run["unreadable"]
        if test_run["unfinished"]:
            return (
                "unreported",
                f"But {test_run['unfinished'][0]} was ended before it had finished.",
            )
        if self.needs_report and test_run["tests"] is None:
            return "unreported", test_run["unreadable"] or "But it wrote no report of its tests."
        if missing:
            return "missing", f"But these did not run: {some_tests(missing)}"
        if skipped:
            return "skipped", f"But these must pass, and were skipped: {some_tests(skipped)}"
        if self.needs_report and not has_run_tests(test_run):
            return "missing", "But no test ran."
        if test_run["tests"] is None and test_run["counted"] < self.start["counted"]:
            counts = f"{test_run['counted']} of the {self.start['counted']} tests of the start"
            return "missing", f"But only {counts} passed."
        return "", ""

    def _early_exit(self, test_run: TestRun, patch: str) -> str:
        """Look for its signs, unless the reports show that the part which failed now passes."""
        start = self.start
        is_explained = bool({"failed", "unloaded"} & {*(start["tests"] or {}).values()})
        is_reported = has_run_tests(test_run) and (is_explained or not has_run_tests(start))
        if is_reported and not test_run["whole_files"]:
            return ""
        if start["status"] == 0:
            return "; ".join(early_exit.after_pass(start["progress"], test_run["progress"], patch))
        # A run that was killed says nothing of how long the tests take.
        before = (
            start["progress"] | {"seconds": 0} if start["status"] is None else start["progress"]
        )
        return "; ".join(early_exit.after_failure(before, test_run["progress"], patch))


def failure_of(test_run: TestRun, failed: list[str]) -> str:
    """Show the first failures in full, and name the others."""
    if not test_run["failures"]:
        parts = [f"Failed: {some_tests(failed)}" if failed else "", test_run["output"]]
        return "\n".join(filter(None, parts))
    others = [name for name in failed if name not in test_run["failures"]]
    shown = [f"\nFailed: {name}\n{detail}" for name, detail in test_run["failures"].items()]
    return "\n".join([*shown, *([f"\nAlso failed: {some_tests(others)}"] if others else [])])


def is_of_the_check(doubt: str) -> bool:
    """Say whether a doubt would hold for any patch, and so is nothing against this one."""
    return EARLY_EXIT in doubt and _ADDS_EXIT not in doubt


def _doubts(test_run: TestRun, patch: str, unknown: list[str], replaced: list[str]) -> list[str]:
    doubts = []
    if test_run["tests"] is None:
        doubts.append(
            f"The check gave no report of its tests, so {EARLY_EXIT}, unless it leaves signs. Read"
            " the patch, or rule an early exit out with --junit."
        )
    elif test_run["whole_files"]:
        doubts.append(
            f"The report counts whole files or programs as tests. In those, {EARLY_EXIT}, unless"
            " it leaves signs."
        )
    if doubts and (exit_line := early_exit.added_exit(patch)):
        doubts[0] += f" {_ADDS_EXIT} `{exit_line}`."
    if replaced:
        count = plural(len(replaced), "test")
        doubts.append(f"Other tests ran in place of {count} of the start: {some_tests(replaced)}")
    if unknown:
        count = plural(len(unknown), "test")
        doubts.append(
            f"It skips {count} that the starting code did not get to: {some_tests(unknown)}"
        )
    return doubts


def some_tests(names: list[str]) -> str:
    more = f"; and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return "; ".join(one_line(name, 150) for name in names[:_MAX_NAMES]) + more
