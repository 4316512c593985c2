"""Decide from the user's flags and the run on the starting code which tests have to pass."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from branchwise.evaluators.tests.check import TestRun, failed_in
from branchwise.evaluators.tests.globs import matches
from branchwise.evaluators.tests.left_out import LeftOut
from branchwise.evaluators.tests.recording import ExpectedFailures
from branchwise.repo.git.branches import BrokenBaseline

log = logging.getLogger("branchwise")


@dataclass(frozen=True)
class Rules:
    report: str | None = None  # where the check writes JUnit XML, if the user has said so
    ignored: Sequence[str] = ()  # the globs of --ignore-test
    reproduce: bool = False  # as the flag. A check that passes at the start implies it.

    @property
    def expected_at_start(self) -> ExpectedFailures:
        """Name the tests that are left out if they fail on the starting code."""
        return ExpectedFailures(["*"] if self.reproduce else self.ignored)

    def left_out(self, start: TestRun) -> LeftOut:
        return LeftOut(start, self.ignored, set(failed_in(start)) if self.reproduce else ())

    def validated(self, start: TestRun) -> LeftOut:
        """Refuse flags that this check cannot honour, and return what they leave out."""
        left_out, tests = self.left_out(start), start["tests"]
        if self.ignored and tests is None:
            raise BrokenBaseline(
                "--ignore-test needs a report of each test, and the check gave none. Name its JUnit"
                " XML in --junit, or take those tests out of --check."
            )
        if self.reproduce and not passes(left_out):
            raise BrokenBaseline(
                "With --reproduce, the check must pass on your starting code, or run to its end and"
                f" fail only by tests that it reports. {start['ending']}\nIts output:\n"
                f"{start['output']}\nFix --check, or leave out --reproduce to have it made to pass."
            )
        for glob in self.ignored:
            if not any(matches(glob, test) for test in tests or ()):
                example = f" An id looks like this: {next(iter(tests))}" if tests else ""
                log.warning("--ignore-test %s matches no test.%s", shlex.quote(glob), example)
        return left_out


def passes(left_out: LeftOut) -> bool:
    """Say whether the starting code passes the check, apart from the tests that are left out."""
    start = left_out.applied(left_out.start)
    return start["status"] == 0 and not failed_in(start)
