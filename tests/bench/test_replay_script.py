"""The parts of `benchmarks/replay.py` that need none of its data."""

from replay_agent import labels, take_number
from replay_table import figures, vote
from swebench_runners import Django, Sympy

OLD = b"class A(TestCase):\n    def test_old(self): pass\n"
DJANGO_OUTPUT = """\
test_good (m.A.test_good) ... a stray print
ok
test_described (m.A)
It has a docstring. ... ok
test_skipped (m.A) ... skipped 'No database'
test_subtests (m.A) ... test_after (m.A) ... ok

FAIL: test_subtests (m.A) (number=1)
Ran 5 tests in 0.1s
"""


def test_djangos_passes_are_read_through_prints_docstrings_and_subtests():
    passed = {"test_good (m.A)", "test_described (m.A)", "It has a docstring.", "test_after (m.A)"}
    assert Django().passed(DJANGO_OUTPUT) == passed
    assert not Django().passed(DJANGO_OUTPUT.partition("Ran")[0])


def test_the_agent_names_new_tests_or_else_their_module():
    new = OLD + b"    def test_new(self): pass\n"
    assert labels(Django(), "tests/m/tests.py", OLD, new) == ["m.tests.A.test_new"]
    assert labels(Django(), "tests/m/tests.py", OLD, OLD + b"def (") == ["m.tests"]
    assert labels(Sympy(), "test_m.py", b"", b"def test_new(): pass") == ["test_m.py::test_new"]


def test_each_run_of_the_agent_takes_the_next_number(tmp_path):
    assert [take_number(tmp_path) for _ in range(3)] == [0, 1, 2]


def test_a_vote_averages_its_ties():
    assert vote({"patches": "aabc", "right": [False, False, True, True]}) == 0
    assert vote({"patches": "aabb", "right": [False, False, True, True]}) == 0.5


def test_the_gap_lies_between_one_attempt_and_the_best_possible():
    row = {"patches": "abcd", "right": [True, False, False, False], "used": 4}
    rows = [row | {"status": "self_tested", "chose_right": right} for right in (True, False)]
    assert figures(rows)["The gap that it closes"] == "0.5 of 1.5 (33.3%)"
    assert figures(rows)["Right among those"] == "1 of 2 (50.0%)"
