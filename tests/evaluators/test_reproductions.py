"""Which failures reproduce a bug, and which of the user's tests a verdict leaves out."""

import asyncio
from pathlib import Path

import pytest
from in_process import commit
from support import repository

from branchwise.evaluators.patches.reasons import new_names, reason_of
from branchwise.evaluators.tests.check import not_run
from branchwise.evaluators.tests.globs import matches
from branchwise.evaluators.tests.left_out import LeftOut
from branchwise.repo.git.repository import Repository
from branchwise.repo.split import rewritten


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
        '>   with raises(middle, match="not found"):\nE   Failed: DID NOT RAISE',
        'Traceback (most recent call last):\n    check(middle, "not found")\nAssertionError',
    ],
)
def test_a_failure_of_the_old_code_counts(text):
    assert reason_of(failed(text), {"middle", "object", "attribute"}, "") == ("", "")


def asked(function, old, new):
    """Call a function of two commits, which change a.py from `old` to `new`."""
    repository({"a.py": old})

    async def ask():
        found = await Repository.find(Path())
        base = await found.head()
        return await function(found, base, await commit(found, base, {"a.py": new}))

    return asyncio.run(ask())


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ('"""The mean."""\n# mean\n', "def mean(): pass\n", {"def", "mean", "pass"}),
        ("def f(a): a.mean\n", "def f(a): a.mean\ndef mean(): 0\n", {"mean"}),
        ("def f(a): g(key=1)\n", "def f(a, key=0): g(key=1)\n", {"key"}),
        ("def f(a): a.strip()\n", "def f(a): a and a.strip()\n", {"and"}),
        ("raise a\n", "raise ValueError('other words')\n", set()),
    ],
)
def test_the_names_that_only_the_patch_has(old, new, names):
    assert asked(new_names, old, new) == names


OLD = "from m import a\n\ndef test_a():\n    assert a()\n"


@pytest.mark.parametrize(
    ("new", "is_rewritten"),
    [
        (OLD.replace("import a", "import a, b") + "\ndef test_b():\n    assert b()\n", False),
        (OLD.replace("assert", "pass  # assert"), True),
        (OLD.replace("    assert", "    return\n    assert"), True),
        (OLD + "\ndef test_a():\n    assert True\n", True),
        (None, True),
    ],
)
def test_a_change_to_an_existing_test_is_noticed(new, is_rewritten):
    async def paths(found, base, changed):
        return await rewritten(found, base, {"a.py": (await found.files(changed)).get("a.py")})

    assert bool(asked(paths, OLD, new)) == is_rewritten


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
