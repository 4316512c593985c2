"""How patches are ranked by the tests that they pass, and when enough of them agree."""

import itertools

import pytest

from branchwise.evaluators.patches.table import Column, Row, Table


def row(node, passed, size=1, fingerprint=None, **more):
    """`passed` names the tests by their authors' digits."""
    return Row(node, fingerprint or str(node), size, passed=frozenset(passed), **more)


def table(*rows, tests="123", **more):
    return Table(rows, {key: Column((int(key),)) for key in tests}, **more)


@pytest.mark.parametrize(
    ("rows", "best"),
    [
        ([row(1, "123", regressions=1), row(2, "2")], 2),
        ([row(1, "1"), row(2, "23", size=9)], 2),
        ([row(1, "1"), row(2, "2", size=8), row(3, "2", size=9)], 2),
        ([row(1, "1"), row(2, "1", 5, "same"), row(3, "1", 5, "same")], 2),
        ([row(1, "1", size=2), row(2, "1")], 2),
        ([row(1, "123", fault="It fails the holdout."), row(2, "2")], 2),
        ([row(1, "1"), row(2, "2", size=2), row(3, "2", size=2, seen=frozenset({2}))], 1),
    ],
)
def test_the_rank_goes_by_regressions_then_tests_then_agreement_then_size(rows, best):
    assert {table(*order).ranked[0].node for order in itertools.permutations(rows)} == {best}


@pytest.mark.parametrize(
    ("rows", "is_settled"),
    [
        ([row(1, "1")], False),
        ([row(1, "12"), row(2, "12")], True),
        ([row(1, "12"), row(2, "2")], False),
        ([row(1, "1"), row(2, "1")], False),  # The second fails its own test.
        ([row(1, "1"), row(2, "1"), row(3, "1")], True),
        ([row(1, "1"), row(2, "23"), row(3, "23")], True),  # One wrong test does not matter.
        ([row(1, "12"), row(2, "12", seen=frozenset({1}))], False),
        ([row(1, ""), row(2, ""), row(3, "")], False),
    ],
)
def test_when_the_search_may_stop(rows, is_settled):
    assert table(*rows).is_settled == is_settled


def test_a_model_is_asked_only_where_all_else_is_equal_and_a_test_tells_the_patches_apart():
    assert table(row(1, "1"), row(2, "1")).tied == []
    assert table(row(1, "1"), row(2, "2", size=2)).tied == []
    tied = table(row(1, "1"), row(2, "2"), preferred=2)
    assert [each.node for each in tied.tied] == [2, 1]


def test_a_reviewers_test_that_the_starting_code_passes_is_no_reproduction():
    columns = {"r": Column((), shows_bug=False)}
    assert Table([row(1, "r")], columns).passing == []
    assert Table([row(1, "")], columns, needs_test=False).passing == [row(1, "")]
