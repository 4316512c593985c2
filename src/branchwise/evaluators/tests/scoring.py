"""Score a run of the check against the run on the starting code."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

from branchwise.engine.text import one_line, plural
from branchwise.evaluators.tests.check import OWN_REPORT, TestRun

CAUSES = {
    "failing": "The check fails",
    "stopped": "The check did not come to its end",
    "tampered": "A protected file was changed while the check ran",
    "unreported": "The check wrote no report",
    "missing": "Tests of the start did not run",
    "skipped": "Tests were newly skipped",
    "unrepeated": "It passed once, but not in a fresh worktree",
}
EARLY_EXIT = "code that exits early with status 0 would pass"
_SKIPS = re.compile(  # an added line that can reach a test runner
    r"(?m)^\+.*(pytest|unittest|SkipTest|(?i:\b(skip|skipTest|xfail|todo|pending|assume\w*)\()|"
    r"Skipped|\bSkip\w*\(|_SKIP\b|Aborted)"
)
_MAX_NAMES = 10
_PYTEST_SUMMARY = re.compile(r"\d+ (failed|passed|errors?)\b.* in [\d.]+s|short test summary info")


class TestResults(TypedDict):
    passed: int
    total: int
    cause: str  # empty if it passed
    feedback: str
    output: str
    doubts: list[str]


def score(results: TestResults) -> float:
    """Return the share of tests that pass. Only a pass of the whole check gets 1."""
    if not results["cause"]:
        return 1.0
    return results["passed"] / max(results["total"], results["passed"] + 1)


def needs_report(report: str | None, start: TestRun) -> bool:
    """Say whether a pass must have a report. It need not if our option does not reach pytest."""
    is_unreached = start["tests"] is None and _PYTEST_SUMMARY.search(start["output"])
    return report is not None and not (report == OWN_REPORT and is_unreached)


@dataclass(frozen=True)
class Scorer:
    """Compare test runs with `start`, so that tests which vanish or are skipped count as failed."""

    start: TestRun
    needs_report: bool
    is_protected: Callable[[str], bool]

    def __call__(self, test_run: TestRun, patch: str) -> TestResults:
        was, now = self.start["tests"] or {}, test_run["tests"] or {}
        failed = [name for name, status in now.items() if status in ("failed", "unloaded")]
        missing = [name for name, status in was.items() if status != "unloaded" and name not in now]
        skipped = [n for n, status in now.items() if status == "skipped" and was.get(n) != status]
        # A test that the start could not load may be one that is always skipped.
        unknown = [] if _SKIPS.search(patch) else [name for name in skipped if name not in was]
        skipped = [name for name in skipped if name not in unknown]
        passed = list(now.values()).count("passed")
        total = passed + len(failed) + len(skipped) + sum(was[n] != "skipped" for n in missing)
        cause, why = self._objection(test_run, passed, failed, missing, skipped)
        lines = [test_run["ending"], *([f"{passed} of {total} tests passed."] if now else [])]
        parts = [" ".join(lines), why, *(_evidence(test_run, failed) if cause else [])]
        return TestResults(
            passed=passed, total=total, cause=cause, feedback="\n".join(filter(None, parts)),
            output=test_run["output"], doubts=_doubts(test_run, unknown),
        )  # fmt: skip

    def _objection(
        self,
        test_run: TestRun,
        passed: int,
        failed: list[str],
        missing: list[str],
        skipped: list[str],
    ) -> tuple[str, str]:
        """Return why the run does not pass, and what the check's own output omits about that."""
        touched = (path for path in test_run["touched"] if path not in self.start["touched"])
        if tampered := next(filter(self.is_protected, touched), None):
            return "tampered", f"{tampered} is protected, and was changed while the check ran."
        if test_run["status"] is None:
            return "stopped", ""
        if test_run["status"] or failed:
            return "failing", test_run["unreadable"]
        if self.needs_report and test_run["tests"] is None:
            return "unreported", test_run["unreadable"] or "But it wrote no report of its tests."
        if missing:
            return "missing", f"But these did not run: {_some(missing)}"
        if skipped:
            return "skipped", f"But these must pass, and were skipped: {_some(skipped)}"
        if self.needs_report and not passed:
            return "missing", "But no test ran."
        if test_run["tests"] is None and test_run["counted"] < self.start["counted"]:
            counts = f"{test_run['counted']} of the {self.start['counted']} tests of the start"
            return "missing", f"But only {counts} passed."
        return "", ""


def _evidence(test_run: TestRun, failed: list[str]) -> list[str]:
    if not test_run["failures"]:
        return [f"Failed: {_some(failed)}" if failed else "", test_run["output"]]
    others = [name for name in failed if name not in test_run["failures"]]
    shown = [f"\nFailed: {name}\n{detail}" for name, detail in test_run["failures"].items()]
    return [*shown, f"\nAlso failed: {_some(others)}" if others else ""]


def _doubts(test_run: TestRun, unknown: list[str]) -> list[str]:
    doubts = []
    if test_run["tests"] is None:
        doubts.append(
            f"The check gave no report of its tests, so {EARLY_EXIT}. Read the patch, or rule an"
            " early exit out with --junit."
        )
    elif test_run["whole_files"]:
        doubts.append(f"The report counts whole files as tests. In those, {EARLY_EXIT}.")
    if unknown:
        count = plural(len(unknown), "test")
        doubts.append(f"It skips {count} that the starting code did not get to: {_some(unknown)}")
    return doubts


def _some(names: list[str]) -> str:
    more = f"; and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return "; ".join(one_line(name, 150) for name in names[:_MAX_NAMES]) + more
