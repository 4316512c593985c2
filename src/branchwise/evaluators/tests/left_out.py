"""Leave tests out of a verdict: those that --ignore-test names, and those that failed already."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from branchwise.evaluators.tests.check import TestRun, unexpected_in
from branchwise.evaluators.tests.globs import matches
from branchwise.evaluators.tests.junit import Status
from branchwise.evaluators.tests.matching import without_repeat
from branchwise.evaluators.tests.recording import ExpectedFailures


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

    @property
    def expected(self) -> ExpectedFailures:
        """Name these tests as their runners do."""
        return ExpectedFailures(self.globs, sorted(set(map(without_repeat, self.failing))))

    def applied(self, test_run: TestRun) -> TestRun:
        """Return the run as if its runner had allowed these tests to fail."""
        if test_run["tests"] is None or not (self.globs or self.failing):
            return test_run
        tests = {name: status for name, status in test_run["tests"].items() if name not in self}
        optional: dict[str, Status] = dict.fromkeys(self.names, "optional")
        failures = {name: text for name, text in test_run["failures"].items() if name in tests}
        if self._explains_status(test_run):
            test_run = test_run | {"status": 0, "is_excused": True}
        return test_run | {"tests": tests | optional, "failures": failures}

    def _explains_status(self, test_run: TestRun) -> bool:
        """Say whether the check ran to its end, and failed for these tests alone.

        A failure that its runner has expected explains nothing: then another step has failed.
        """
        failed, status = unexpected_in(test_run), test_run["status"]
        is_whole = status and not (test_run.get("unfinished") or test_run.get("stopped_early"))
        is_as_at_start = self.start["status"] in (0, status)
        return bool(is_whole and is_as_at_start and failed) and all(name in self for name in failed)
