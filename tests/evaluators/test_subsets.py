"""Subsets of a slow suite, with the real pytest and unittest."""

import asyncio
import contextlib
import shlex
import sys
from pathlib import Path

import pytest
from in_process import commit, open_project, opened
from support import repository

from branchwise.evaluators.tests import subsets
from branchwise.evaluators.tests.check import Check
from branchwise.evaluators.tests.coverage import _changed_in
from branchwise.evaluators.tests.scoring import Scorer

PYTHON = shlex.quote(sys.executable)
PYTEST, UNITTEST = f"{PYTHON} -m pytest -q -p no:cacheprovider", f"{PYTHON} -m unittest"
CALC = "def add(a, b): return a - b\ndef negate(a): return -a\ndef double(a): return 2 * a\n"
FIXED = CALC.replace("a - b", "a + b")
BROKEN = FIXED.replace("-a", "a")
OTHERS = [f"other{number}" for number in range(8)]


@pytest.fixture(autouse=True)
def every_suite_is_slow(monkeypatch):
    monkeypatch.setattr(subsets, "SLOW_SECONDS", 0)


def project(files=None, **bodies):
    bodies = {
        "add": "assert calc.add(1, 2) == 3",
        "negate": "assert calc.negate(1) == -1",
        **dict.fromkeys(OTHERS, "assert calc.double(1) == 2"),
    } | bodies
    log = Path("../log").absolute()
    tests = {
        f"test_{name}.py": "import unittest, calc\nclass T(unittest.TestCase):\n"
        f"    def test(self):\n        with open('{log}', 'a') as log: log.write('{name} ')\n"
        f"        {body}\n"
        for name, body in bodies.items()
    }
    repository({"calc.py": CALC, "data.txt": ""} | tests | (files or {}))


def ran():
    """List the tests that have run since the last call."""
    log = Path("../log")
    names = sorted(log.read_text().split())
    log.write_text("")
    return names


@contextlib.asynccontextmanager
async def screening(check, env=None):
    """Give a function that screens a change, and returns its score's parts or None."""
    own = await open_project(check=check, env=env)
    async with opened(own) as (run, branches):
        environment = own.environment(branches)
        run.state.cleanup.callback(environment.close)
        start = await environment.run(Check(None), environment.open(own.base))
        chooser = subsets.Subsets(run, own, environment, Check(None))
        ran()

        async def screen(files, failed=()):
            workspace = environment.open(await commit(own.repository, own.base, files))
            if test_run := await chooser.first_run(start, workspace, failed):
                results = Scorer(start, True, lambda path: False)(test_run, "")
                return results["cause"], results["passed"], results["total"]
            return None

        yield screen


def screened(check, files, failed=()):
    async def work():
        async with screening(check) as screen:
            return await screen(files, failed)

    return asyncio.run(work())


@pytest.mark.slow
@pytest.mark.parametrize("check", [PYTEST, f"{PYTEST} -n 2", UNITTEST])
def test_only_tests_that_failed_or_cover_the_change_run(check):
    project()

    async def work():
        async with screening(check) as screen:
            fixed = {"calc.py": FIXED, "NEWS.md": "Fixed."}
            assert await asyncio.gather(screen(fixed), screen(fixed)) == [("", 10, 10)] * 2
            assert ran() == ["add"] * 3 + ["negate", *OTHERS]
            assert await screen({"calc.py": BROKEN}) == ("failing", 9, 10)
            assert ran() == ["add", "add", "negate", "negate"]  # on the starting code too
        async with screening(check) as resumed:
            assert await resumed({"calc.py": BROKEN}) == ("failing", 9, 10)
            assert ran() == ["add", "negate"]
            assert await resumed(fixed, ["test_other3.T > test"]) == ("", 10, 10)
            assert ran() == ["add", "other3"]
            assert await resumed({"calc.py": FIXED.replace("2 * a", "a + a")}) is None
            assert ran() == []

    asyncio.run(work())


@pytest.mark.slow
def test_a_subset_runs_in_the_sandbox():
    project()

    async def work():
        async with screening(
            UNITTEST, {"sandbox": "auto", "allow_write": [str(Path("..").resolve())]}
        ) as screen:
            return await screen({"calc.py": FIXED})

    assert asyncio.run(work()) == ("", 10, 10)


def test_nothing_runs_for_a_quick_suite(monkeypatch):
    project()
    monkeypatch.setattr(subsets, "SLOW_SECONDS", 1000)
    assert (screened(UNITTEST, {"calc.py": FIXED}), ran()) == (None, [])


def test_nothing_runs_for_a_change_to_data():
    project()
    assert (screened(UNITTEST, {"calc.py": FIXED, "data.txt": "1"}), ran()) == (None, [])


@pytest.mark.slow
def test_a_selected_test_that_vanishes_is_missing():
    project()
    assert screened(UNITTEST, {"calc.py": FIXED, "test_negate.py": ""}) == ("missing", 9, 10)


@pytest.mark.slow
def test_a_test_that_needs_one_that_was_left_out_fails_no_patch():
    project(a="calc.is_ready = True", z="assert calc.is_ready and calc.add(1, 0) == 1")
    assert screened(UNITTEST, {"calc.py": FIXED}) is None


@pytest.mark.slow
def test_the_whole_check_decides_about_a_later_step_that_fails():
    project()
    assert screened(f"{UNITTEST} && false", {"calc.py": FIXED}) is None


@pytest.mark.slow
def test_a_run_of_pytest_with_no_selected_test_does_not_stop_the_next():
    project()
    check = f"{PYTEST} test_other*.py && {PYTEST} test_add.py"
    assert screened(check, {"calc.py": FIXED}) == ("", 9, 9)


@pytest.mark.slow
def test_a_class_whose_set_up_failed_is_selected():
    tests = "import unittest, calc\nclass A(unittest.TestCase):\n    def test(self): pass\n"
    tests += "class B(A):\n    @classmethod\n    def setUpClass(cls): 1 / 0\n"
    project({"test_set_up.py": tests})
    assert screened(UNITTEST, {"calc.py": FIXED}) == ("failing", 11, 12)


CODE = "import os\nN = 1\ndef f(): return 1\nclass C:\n    def m(self): return 2\n"


@pytest.mark.parametrize(
    ("after", "names"),
    [
        (CODE.replace("return 2", "return 3"), {"m"}),
        ("import re\ndef g(): pass\n" + CODE.replace("return 1", "return g()"), {"f", "g"}),
        (CODE.replace("1", "4"), set()),
        (CODE.replace("2", "3") + "    def __eq__(self, other): pass\n", set()),
        (CODE.replace("2", "3").replace("C:", "C(dict):"), set()),
        ("(", set()),
    ],
)
def test_a_change_outside_functions_counts_for_the_whole_file(after, names):
    assert _changed_in(CODE, after) == names
