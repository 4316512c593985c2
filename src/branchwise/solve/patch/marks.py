"""What a run of the check is worth, beside the run on the starting code."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

from branchwise.engine.text import one_line, plural
from branchwise.solve.patch.check import Trial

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
_MOST_NAMES = 10


class Marks(TypedDict):
    passed: int
    total: int
    cause: str  # empty if it passed
    feedback: str
    output: str
    doubts: list[str]


def score(marks: Marks) -> float:
    """Only a pass gets 1."""
    if not marks["cause"]:
        return 1.0
    return marks["passed"] / max(marks["total"], marks["passed"] + 1)


@dataclass(frozen=True)
class Marker:
    start: Trial
    needs_report: bool
    is_protected: Callable[[str], bool]

    def __call__(self, trial: Trial, patch: str) -> Marks:
        was, now = self.start["tests"] or {}, trial["tests"] or {}
        failed = [name for name, status in now.items() if status in ("failed", "unloaded")]
        missing = [name for name, status in was.items() if status != "unloaded" and name not in now]
        skipped = [n for n, status in now.items() if status == "skipped" and was.get(n) != status]
        # A test that the start could not load may be one that is always skipped.
        unknown = [] if _SKIPS.search(patch) else [name for name in skipped if name not in was]
        skipped = [name for name in skipped if name not in unknown]
        passed = list(now.values()).count("passed")
        total = passed + len(failed) + len(skipped) + sum(was[n] != "skipped" for n in missing)
        cause, why = self._objection(trial, passed, failed, missing, skipped)
        lines = [trial["ending"], *([f"{passed} of {total} tests passed."] if now else [])]
        parts = [" ".join(lines), why, *(_evidence(trial, failed) if cause else [])]
        return Marks(
            passed=passed, total=total, cause=cause, feedback="\n".join(filter(None, parts)),
            output=trial["output"], doubts=_doubts(trial, unknown),
        )  # fmt: skip

    def _objection(
        self, trial: Trial, passed: int, failed: list[str], missing: list[str], skipped: list[str]
    ) -> tuple[str, str]:
        """A cause, and what the check's own output does not say of it."""
        touched = (path for path in trial["touched"] if path not in self.start["touched"])
        if tampered := next(filter(self.is_protected, touched), None):
            return "tampered", f"{tampered} is protected, and was changed while the check ran."
        if trial["status"] is None:
            return "stopped", ""
        if trial["status"] or failed:
            return "failing", trial["unreadable"]
        if self.needs_report and trial["tests"] is None:
            return "unreported", trial["unreadable"] or "But it wrote no report of its tests."
        if missing:
            return "missing", f"But these did not run: {_some(missing)}"
        if skipped:
            return "skipped", f"But these must pass, and were skipped: {_some(skipped)}"
        if self.needs_report and not passed:
            return "missing", "But no test ran."
        if trial["tests"] is None and trial["counted"] < self.start["counted"]:
            counts = f"{trial['counted']} of the {self.start['counted']} tests of the start"
            return "missing", f"But only {counts} passed."
        return "", ""


def _evidence(trial: Trial, failed: list[str]) -> list[str]:
    if not trial["failures"]:
        return [f"Failed: {_some(failed)}" if failed else "", trial["output"]]
    others = [name for name in failed if name not in trial["failures"]]
    shown = [f"\nFailed: {name}\n{detail}" for name, detail in trial["failures"].items()]
    return [*shown, f"\nAlso failed: {_some(others)}" if others else ""]


def _doubts(trial: Trial, unknown: list[str]) -> list[str]:
    doubts = []
    if trial["tests"] is None:
        doubts.append(
            f"The check gave no report of its tests, so {EARLY_EXIT}. Read the patch, or rule an"
            " early exit out with --junit."
        )
    elif trial["whole_files"]:
        doubts.append(f"The report counts whole files as tests. In those, {EARLY_EXIT}.")
    if unknown:
        count = plural(len(unknown), "test")
        doubts.append(f"It skips {count} that the starting code did not get to: {_some(unknown)}")
    return doubts


def _some(names: list[str]) -> str:
    more = f"; and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return "; ".join(one_line(name, 150) for name in names[:_MOST_NAMES]) + more
