"""Which failures reproduce a bug, and which of the user's tests a verdict leaves out."""

import pytest

from branchwise.evaluators.patches.reasons import reason_of
from branchwise.evaluators.tests.check import not_run
from branchwise.evaluators.tests.left_out import LeftOut, matches


def failed(text, status="failed"):
    return not_run("") | {"status": 1, "tests": {"t": status}, "failures": {"t": text}}


@pytest.mark.parametrize(
    "text",
    [
        "ImportError: cannot import name 'middle' from 'stats'",
        "ModuleNotFoundError: No module named 'pkg.middle'",
        "AttributeError: module 'stats' has no attribute 'middle'",
        "TypeError: median() got an unexpected keyword argument 'middle'",
        "E  +  where False = hasattr(stats, 'middle')",
        "TypeError: stats.middle is not a function",
        "./stats_test.go:6:5: undefined: middle",
        "error[E0425]: cannot find function `middle` in this scope",
    ],
)
def test_a_name_that_only_the_patch_has_proves_little(text):
    assert "`middle`, which only the patch has" in reason_of(failed(text), {"middle"}, "").flaw
    flaw, doubt = reason_of(failed(text), {"middle"}, "Add a function middle().")
    assert (flaw, "`middle`" in doubt) == ("", True)


@pytest.mark.parametrize(
    "text",
    [
        "    middle = median([1, 2])\nAssertionError: 2 != 1.5",
        "AttributeError: 'NoneType' object has no attribute 'strip'",
    ],
)
def test_a_failure_of_the_old_code_counts(text):
    assert reason_of(failed(text), {"middle", "object", "attribute"}, "") == ("", "")


def test_a_test_that_never_ran_counts_only_if_that_is_the_bug():
    before = failed("SyntaxError: invalid syntax", "unloaded")
    assert "cannot be loaded" in reason_of(before, set(), "The median is wrong.").flaw
    assert reason_of(before, set(), "Importing it gives a SyntaxError.").flaw == ""


@pytest.mark.parametrize(
    ("glob", "is_matched"),
    [
        ("tests.test_a.Sums > test_b[1]", True),
        ("tests/test_a.py::Sums::test_b[1]", True),
        ("./tests/test_a.py", True),
        ("tests/", True),
        ("test_b", True),
        ("*est_b*", True),
        ("test_b[2]", False),
        ("test", False),
        ("test_ab", False),
    ],
)
def test_a_glob_matches_whole_parts_of_an_id(glob, is_matched):
    assert matches(glob, "tests.test_a.Sums > test_b[1]") == is_matched


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({}, 0),
        ({"tests": {"old": "failed", "good": "failed"}}, 1),
        ({"tests": {"old": "passed", "good": "passed"}}, 1),  # Another step of the check fails.
        ({"status": 2}, 2),
        ({"stopped_early": True}, 1),
        ({"unfinished": ["pytest"]}, 1),
    ],
)
def test_an_exit_status_is_excused_only_if_tests_that_are_left_out_explain_it(changes, status):
    start = not_run("") | {"status": 1, "tests": {"old": "failed", "good": "passed"}}
    assert LeftOut(start, ["old"]).applied(start | changes)["status"] == status
