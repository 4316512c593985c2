"""What a run of the check is worth, from reports and summaries as the runners write them."""

from pathlib import Path

import pytest

from branchwise.evaluators.tests import counts, junit
from branchwise.evaluators.tests.check import not_run
from branchwise.evaluators.tests.scoring import Scorer


def cause(start, now, patch=""):
    scorer = Scorer(not_run("") | {"status": 1} | start, "tests" in start, lambda path: False)
    return scorer(not_run("") | {"status": 0} | now, patch)["cause"]


def test_pytest_must_not_be_stopped_in_a_test_that_the_start_did_not_reach():
    report = Path("report.xml")
    cases = '<testcase classname="t" name="a" /><testcase time="0.000" />'
    report.write_text(f'<testsuites><testsuite name="pytest">{cases}</testsuite></testsuites>')
    tests = {name: test.status for name, test in junit.read([report], Path.cwd(), []).items()}
    assert cause({"tests": {"t > a": "failed"}}, {"tests": tests}) == "failing"


@pytest.mark.parametrize(
    ("output", "wanted"),
    [
        ("", "missing"),
        ("Ran 3 tests in 0.1s\n\nOK (skipped=2)", "missing"),
        ("Ran 3 tests in 0.1s\n\nOK (skipped=1)", ""),
    ],
)
def test_unittest_must_pass_as_many_tests_as_it_ran_at_the_start(output, wanted):
    start = counts.tests_due("Ran 3 tests in 0.1s\n\nFAILED (failures=7, skipped=1)")
    assert cause({"counted": start}, {"counted": counts.tests_due(output)}) == wanted


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("def read(skip_blank): # TODO: assumes appending", ""),
        ("from pytest import skip as done", "skipped"),
        ("raise SkipTest", "skipped"),
        ("t.SkipNow()", "skipped"),
    ],
)
def test_a_skip_that_the_start_did_not_reach_counts_only_if_the_patch_may_be_why(line, wanted):
    start, now = {"tests": {"t": "unloaded"}}, {"tests": {"a": "passed", "b": "skipped"}}
    assert cause(start, now, f"+{line}\n") == wanted
