"""What a run of the check is worth, from reports and summaries as the runners write them."""

from pathlib import Path

import pytest
from support import ROOT

from branchwise.evaluators.tests import counts, junit
from branchwise.evaluators.tests.check import not_run
from branchwise.evaluators.tests.early_exit import progress_of
from branchwise.evaluators.tests.matching import last_outcomes
from branchwise.evaluators.tests.scoring import Scorer


def cause(start, now, patch="", unstable=()):
    start = not_run("") | {"status": 1} | start
    scorer = Scorer(start, start["tests"] is not None, lambda path: False, unstable)
    return scorer(not_run("") | {"status": 0} | now, patch, is_fresh=True)["cause"]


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


P, F, S, X = "passed", "failed", "skipped", "optional"


def verdict(was, now, runner="pytest", **more):
    return cause({"tests": was, "runners": [runner]}, {"tests": now}, **more)


@pytest.mark.parametrize(
    ("was", "now"),
    [
        ({"t > f[1]": F, "t > f[2]": P}, {"t > f[3]": P, "t > f[2]": P}),
        ({"t > f[a > b]": P, "t > f[c]": S}, {"t > f[d]": S, "t > f[e > b]": P}),
        ({"a.test.js > v1 > adds": F}, {"a.test.js > v2 > adds": P}),
        ({"p > TestA/1": F, "p > TestA": F}, {"p > TestA/2": P, "p > TestA": P}),
        ({"t.A > test_f_0_old": F}, {"t.A > test_f_0_new": P}),
        ({"t > a": F, "t > x": X, "t > y": X}, {"t > a": P, "t > x": P, "t > y": X}),
        ({"t > a": F, "module": S}, {"t > a": P}),
        ({"t > a": F, "t > a #2": P}, {"t > a": P}),
        ({"a": F, "b": P, "a (run 2)": F, "b (run 2)": P}, {"a": P, "b": P}),
    ],
)
def test_entries_that_a_right_patch_may_change(was, now):
    assert verdict(was, now) == ""


@pytest.mark.parametrize(
    ("was", "now", "wanted"),
    [
        ({"t > f[1]": F, "t > f[2]": P}, {"t > f[2]": P}, "missing"),
        ({"t > f[1]": F, "t > f[2]": F}, {"t > f[3]": P}, "missing"),
        ({"t > f[1]": F, "t > g[1]": P}, {"t > g[1]": P, "t > g[2]": P}, "missing"),
        ({"t > f[1]": F, "t > a": P}, {"t > f[2]": S, "t > a": P}, "missing"),
        ({"t > a": F}, {"t > b": P}, "missing"),
        ({"lib > tests::a": F}, {"lib > tests::b": P}, "missing"),
        ({"a.js > one": F, "b.js > two": P}, {"b.js > two": P, "b.js > three": P}, "missing"),
        ({"a.js > x": F, "a.js > x (2)": F}, {"a.js > x": P}, "missing"),
        ({"t > a": P, "t > a #2": F}, {"t > a": P}, "missing"),
        ({"a": P, "b": P, "b (run 2)": F}, {"a": P, "b": P, "a (run 2)": P}, "missing"),
        ({"t > a": F, "t > b": P}, {"t > a": X, "t > b": P}, "skipped"),
        ({"t > a": F, "t > b": P}, {"t > a": P, "t > b": X}, "skipped"),
    ],
)  # fmt: skip
def test_no_test_may_vanish_or_be_excused(was, now, wanted):
    assert verdict(was, now) == wanted


def test_an_id_that_changes_by_itself_needs_a_successor_but_any_will_do():
    was, now = {"run_1 > a": P, "t > b": F}, {"run_2 > a": P, "t > b": P}
    assert (verdict(was, now), verdict(was, now, unstable={"run_1 > a"})) == ("missing", "")
    assert verdict(was, {"t > b": P}, unstable={"run_1 > a"}) == "missing"


@pytest.mark.parametrize(
    ("was", "now", "wanted"),
    [
        ({"A > anySetUp": F, "B > b": P}, {"A > a": P, "B > b": P}, ""),
        ({"A > anySetUp": F, "B > b": P}, {"B > b": P}, "missing"),
        ({"A > a": F, "A > b": P}, {"A > b": P, "A > c": P}, "missing"),
        ({"A": F, "A > a": P}, {"A > a": P}, ""),
        ({"t > a": F, "t > xpass": P}, {"t > a": P, "t > xpass": X}, ""),
    ],
)
def test_a_junit_report_does_not_say_which_entries_are_tests(was, now, wanted):
    assert verdict(was, now, "junit") == wanted


@pytest.mark.parametrize("runner", ["mocha", "vitest"])
def test_failed_hooks_and_a_uuid_in_real_junit_reports(runner):
    reports = (ROOT / f"tests/fixtures/runners/{runner}-{when}.xml" for when in ("before", "after"))
    was, now = (
        {name: test.status for name, test in junit.read([report], Path("/top"), []).items()}
        for report in reports
    )
    assert verdict(was, now, "junit") == ""
    del now[next(name for name in now if name.endswith("env"))]
    assert verdict(was, now, "junit") == "missing"


def reported(suite, *cases):
    report = Path("report.xml")
    report.write_text(f'<testsuite name="{suite}">{"".join(cases)}</testsuite>')
    return {name: test.status for name, test in junit.read([report], Path("/top"), []).items()}


@pytest.mark.parametrize(
    ("runner", "suite", "group", "set_up", "hidden"),
    [
        ("junit", "add", "", "TestMain", "TestAdd"),  # as gotestsum writes it
        ("gradle", "p.AddTest", "p.AddTest", "initializationError", "adds[0]"),
        ("gradle", "p.AddTest", "p.AddTest", "classMethod", "adds"),
        ("mvn", "p.AddTest", "p.AddTest", "initializationError", "adds[0]"),
    ],
)
def test_a_failed_set_up_gives_way_to_the_tests_that_it_hid(runner, suite, group, set_up, hidden):
    failure = '<failure message="Failed" />'
    was = reported(suite, f'<testcase classname="{group}" name="{set_up}">{failure}</testcase>')
    now = reported(suite, f'<testcase classname="{suite}" name="{hidden}" />')
    assert (verdict(was, now, runner), verdict(was, reported(suite), runner)) == ("", "missing")


@pytest.mark.parametrize(
    ("tries", "has_passed", "wanted"),
    [
        ([F, F, F], False, [F]),
        ([F, F, P], True, [P]),
        ([F, P], False, [F, P]),
        ([P, F], True, [P, F]),
    ],
)
def test_a_further_try_replaces_a_failure(tries, has_passed, wanted):
    names = ["a", "a #2", "a #3"]
    tests = {
        name: junit.Test(status, "", False) for name, status in zip(names, tries, strict=False)
    }
    assert [test.status for test in last_outcomes(tests, has_passed).values()] == wanted


def test_a_file_that_exits_early_is_no_successor():
    start, now = {"tests": {"it adds": F}, "runners": ["junit"]}, {"tests": {"a.js": P}}
    assert cause(start, now | {"whole_files": ["a.js"]}) == "missing"


def test_a_runner_must_come_to_its_end_though_the_start_knew_no_later_test():
    start = {"tests": {"t > a": F}}
    assert cause(start, {"tests": {"t > a": P}, "unfinished": ["pytest"]}) == "unreported"


def printing(output="", seconds=0.1, scripts=()):
    return {"progress": progress_of(output, "", seconds, list(scripts))}


EXIT, FIX, CASES = "+    exit(0);\n", "+    return a + b;\n", "ok 1\nok 2\nnot ok 3\n"


@pytest.mark.parametrize(
    ("start", "now", "patch"),
    [
        (printing(CASES), printing(), EXIT),
        (printing(CASES), printing("ok 1\nok 2\n"), "+exit 0\n"),
        (printing(CASES, 3), printing(), FIX),
        (printing("adding\nnegating\nwrong sum\n"), printing(), EXIT),
        (printing("3 passed, 1 failed\n"), printing(), EXIT),
        (printing(seconds=3), printing(), EXIT),
        (printing(), printing(scripts=["check.py"]), "+raise SystemExit\n"),
        (printing(CASES), printing(scripts=["check.py"]), FIX),
    ],
)
def test_two_signs_of_an_early_exit(start, now, patch):
    assert cause(start, now, patch) == "exited"


@pytest.mark.parametrize(
    ("start", "now", "patch"),
    [
        (printing(), printing(), FIX),
        (printing("the value is 10\nand not 11\n"), printing(), FIX),
        (printing(CASES, 3), printing(seconds=3), FIX),  # A log is printed only on failure.
        (printing(seconds=30), printing(), FIX),  # The failure was slow.
        (printing("1c1\n< usage\n---\n> help\n"), printing(), EXIT),
        (printing(CASES), printing("ok 1\nok 2\nok 3\n"), EXIT),
        (printing(CASES), printing(), "+  if (!file) exit(1);\n+// exit(0)\n+exit_code = 0\n"),
        (printing(seconds=600) | {"status": None}, printing(), EXIT),
    ],
)
def test_a_right_patch_may_show_one_sign(start, now, patch):
    assert cause(start, now, patch) == ""


def test_after_a_start_that_passes_fewer_passes_are_enough():
    start = printing("ok 1\nok 2\n", 3) | {"status": 0}
    assert cause(start, printing("ok 1\n"), FIX) == "exited"
    assert cause(start, printing("ok 1\nok 2\n"), FIX) == ""
