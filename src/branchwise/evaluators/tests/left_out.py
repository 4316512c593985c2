"""Leave tests out of a verdict: those that --ignore-test names, and those that failed already."""

import fnmatch
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from branchwise.evaluators.tests.check import TestRun, failed_in
from branchwise.evaluators.tests.junit import Status

_SEPARATOR = re.compile(r"(\.py)?(::| > |/|$)|(?=\[)")


def matches(glob: str, test: str) -> bool:
    """Match whole parts of a test's id, in our spelling or in the runner's.

    `test_b`, `tests/test_a.py` and `tests/test_a.py::test_b` all name `tests.test_a > test_b[1]`.
    """
    pattern = _dotted(glob.strip().removeprefix("./")).replace("[", "[[]")
    return fnmatch.fnmatchcase(f".{_dotted(test)}.", f"*.{pattern}.*")


def _dotted(name: str) -> str:
    return _SEPARATOR.sub(".", name).rstrip(".")


@dataclass(frozen=True)
class LeftOut:
    """The tests that need not pass."""

    start: TestRun
    globs: Sequence[str] = ()
    failing: Collection[str] = ()  # at the start, where the bug is one that no test shows yet

    def __contains__(self, test: str) -> bool:
        return test in self.failing or any(matches(glob, test) for glob in self.globs)

    @cached_property
    def names(self) -> list[str]:
        return [test for test in self.start["tests"] or () if test in self]

    def applied(self, test_run: TestRun) -> TestRun:
        """Return the run as if its runner had allowed these tests to fail."""
        if test_run["tests"] is None or not (self.globs or self.failing):
            return test_run
        tests = {name: status for name, status in test_run["tests"].items() if name not in self}
        optional: dict[str, Status] = dict.fromkeys(self.names, "optional")
        failures = {name: text for name, text in test_run["failures"].items() if name in tests}
        status = 0 if self._explains_status(test_run) else test_run["status"]
        return test_run | {"tests": tests | optional, "failures": failures, "status": status}

    def _explains_status(self, test_run: TestRun) -> bool:
        """Say whether the check ran to its end, and failed for these tests alone."""
        failed, status = failed_in(test_run), test_run["status"]
        is_whole = status and not (test_run.get("unfinished") or test_run.get("stopped_early"))
        is_as_at_start = self.start["status"] in (0, status)
        return bool(is_whole and is_as_at_start and failed) and all(name in self for name in failed)
