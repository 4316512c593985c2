"""`improve --check` holds each experiment's tests to the baseline's."""

import sys

import pytest
from projects import improving, no_debugging, project
from support import result, tree_of

pytestmark = pytest.mark.slow
CASES = """import unittest
class T(unittest.TestCase):
    pass
setattr(T, "test_b" if "11" in open("value.txt").read() else "test_a", lambda self: None)
"""


def error_with(check, files):
    project(**files)
    command = improving("--check", check, "--edit", "value.txt", *no_debugging())
    return tree_of(result(*command, code=1))[1].error


def test_another_test_does_not_make_up_for_one_that_is_gone():
    error = error_with(f"{sys.executable} -m unittest test_it", {"test_it.py": CASES})
    assert "these did not run: test_it.T > test_a" in error


def test_an_unknown_runner_must_not_fall_silent():
    error = error_with("sh check.sh", {"check.sh": "grep -q 11 value.txt || echo ok 1"})
    assert "seems to exit before its tests have run" in error
