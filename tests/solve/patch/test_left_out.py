"""Tests that are left out of the verdict must not keep the rest of the check from running."""

import shlex
import sys

import pytest
from solve.patch.calc import PYTEST
from solve.patch.stats import BUG, RIGHT, asserting, attempt, prompts, replaying, stats
from support import refusal, result

from branchwise.evaluators.tests.known_runners import is_one_runner

pytestmark = pytest.mark.slow

PYTHON = shlex.quote(sys.executable)
OLD = {"tests/test_old.py": asserting("False", "old")}
MAKE = {
    "Makefile": f"test:\n\t{PYTEST}\n\tsh tests/cli.sh\n",
    "tests/cli.sh": "grep -q USAGE stats.py\n",
    "stats.py": f"{BUG}USAGE = 1\n",
}
WHOLE = f"{RIGHT}USAGE = 1\n"  # `RIGHT` alone breaks tests/cli.sh.
UNLOADED = {"tests/test_absent.py": "import absent\n"}
CASES = """import unittest

class Broken(unittest.TestCase):
    setUpClass = classmethod(lambda cls: 1 / 0)
    def test_never(self): pass

class Cases(unittest.TestCase):
    def test_error(self): 1 / 0
    def test_failure(self): self.fail()
    def test_parts(self):
        with self.subTest(1): self.fail()
    @unittest.expectedFailure
    def test_success(self): pass
    def test_that_passes(self): pass
"""


def test_a_patch_that_breaks_a_later_step_of_a_makefile_is_refused():
    stats(**OLD, **MAKE)
    flags = replaying(attempt(RIGHT), attempt(WHOLE), check="make test")
    outcome = result(*flags, "--reproduce", "--candidates", 1)
    evidence = outcome["evidence"]
    assert (outcome["status"], outcome["best"]["id"], evidence["doubts"]) == ("self_tested", 2, [])
    assert evidence["left_out"] == ["tests.test_old > test_old"]
    assert [patch["node"] for patch in evidence["patches"] if patch["fault"]] == [1]


@pytest.mark.parametrize(
    "runner",
    [
        f"{PYTEST} -x -ra",
        f"{PYTEST} -x -p xdist -n 1",
        f"{PYTHON} -m unittest discover -f -s tests",
    ],
    ids=["pytest", "xdist", "unittest"],
)
def test_a_runner_that_stops_at_a_failure_goes_on_after_those_that_are_left_out(runner):
    stats(**UNLOADED, **{"tests/test_cases.py": CASES})
    outcome = result(*replaying({}, check=runner), "--reproduce", code=1)
    assert len(outcome["evidence"]["left_out"]) == 6


def test_a_later_step_that_fails_at_the_start_is_not_excused():
    stats(**OLD)
    flags = replaying({}, check=f"{PYTEST} && false")
    assert "With --reproduce, the check must pass" in refusal(*flags, "--reproduce")
    assert prompts() == []


def test_a_resume_that_ignores_a_test_finds_the_later_step_that_fails():
    stats(**OLD)
    flags = replaying(attempt(WHOLE, None), check=f"{PYTEST} -x && grep -q USAGE stats.py")
    result(*flags, code=1)
    outcome = result("resume", "--ignore-test", "test_old")
    assert (outcome["status"], outcome["nodes"], outcome["evidence"]["doubts"]) == ("solved", 1, [])
    assert outcome["evidence"]["left_out"] == ["tests.test_old > test_old"]


def test_a_runner_that_cannot_be_told_leaves_a_doubt():
    stats(**OLD, **{"tests/test_bug.py": asserting("median([1, 2]) == 1.5")})
    flags = replaying(attempt(RIGHT, None), check=f"{PYTEST} --junitxml=out.xml && true")
    outcome = result(*flags, "--junit", "out.xml", "--ignore-test", "test_old")
    assert outcome["status"] == "solved"
    assert "may not have run" in outcome["evidence"]["doubts"][0]


def test_only_a_bare_runner_is_known_to_have_no_later_step():
    assert all(map(is_one_runner, [PYTEST, "npx jest", "go test ./...", "node --test"]))
    assert not any(map(is_one_runner, ["npm test", "make test", "jest && tsc", "mvn verify"]))
