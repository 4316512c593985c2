"""The figures that a verdict shows agree with each other."""

import asyncio
import re
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from branchwise.engine.objective import Objective
from branchwise.evaluators.metric.comparison import compare
from branchwise.evaluators.metric.constraints import Constraints, bound_of
from branchwise.evaluators.metric.findings import Design
from branchwise.evaluators.metric.schema import Figures
from branchwise.evaluators.metric.significance import judge
from branchwise.evaluators.metric.units import Quantity
from branchwise.jobs.improving import reasons
from branchwise.report.format import pair, percent

LOWER = Objective(maximize=False)
SENTENCE = re.compile(r"(\S+) → (\S+), a gain of (\S+) \(99% interval (\S+) to (\S+);")


@given(
    st.lists(st.tuples(st.integers(0, 10**5), st.integers(0, 10**5)), min_size=6, max_size=25),
    st.sampled_from([0, 9000, -1e6, 1e12]),
    st.sampled_from([1e-9, 0.37, 1, 1e9]),
    st.booleans(),
)
def test_the_gain_is_the_difference_and_lies_in_its_interval(pairs, offset, size, maximize):
    sides = ([(offset + value) * size for value in side] for side in zip(*pairs, strict=True))
    objective = Objective(maximize)
    facts = judge(*sides, objective, False)
    assert facts["gain"] == objective.merit(facts["best"] - facts["baseline"])
    assert facts["interval"][0] <= facts["gain"] <= facts["interval"][1]
    old, new, gain, low, high = map(
        Decimal, SENTENCE.match(reasons.comparison(facts, objective)).groups()
    )
    assert gain == (new - old if maximize else old - new)
    assert low <= gain <= high
    assert low > 0 or not facts["confirmed"]


def test_a_stored_verdict_is_shown_with_the_difference_of_its_medians():
    facts = {"baseline": 9124.5, "best": 9107.5, "gain": 1.5, "interval": [1, 12], "repeats": 10}
    shown = reasons.comparison(facts | {"deterministic": False}, LOWER)
    assert shown.startswith("9124.5 → 9107.5, a gain of 17 (99% interval 1 to 17;")


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        (1e12, 1e12 - 1, "1000000000000 → 999999999999"),
        (1.0000001, 1.0000002, "1.0000001 → 1.0000002"),
        (0.16220213, 0.000530683, "0.1622021 → 0.0005307"),
        (0.6000000000000001, 0.6, "0.6 → 0.6"),
        (2e-18, 1e-18, "2e-18 → 1e-18"),
        (0.0, -0.0, "0 → 0"),
        (1e300, 1e-300, "1e+300 → 1e-300"),
        (None, 3.0, "– → 3"),
    ],
)
def test_two_figures_that_differ_are_shown_to_differ(old, new, shown):
    assert pair(old, new) == shown


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [("10", "11", "+10.0%"), ("1e6", "1000001", "+0.0001%"), ("1e6", "1", "-99.9999%")],
)
def test_a_change_is_not_rounded_to_nothing_or_to_everything(old, new, change):
    assert percent(Decimal(old), Decimal(new)) == change


def test_a_broken_bound_shows_the_excess():
    constraints, figures = (
        Constraints(LOWER, (bound_of("n<=1e6", "score"),)),
        Figures(1, {"n": 1e6 + 1}, {}),
    )
    [breach] = constraints.breaches(figures, figures, {})
    assert breach.cause.endswith("1000001, against a limit of 1000000.")


def test_a_limit_that_does_not_convert_to_the_holdouts_unit_allows_no_loss():
    constraints = Constraints(LOWER, max_regression=Quantity(5, "ms"))
    [breach] = constraints.regression("The holdout", 900, 100, "MB")
    assert "ms does not convert" in breach.cause
    assert constraints.regression("The holdout", 100, 100, "MB") == []


class Scripted:
    def __init__(self, old, new):
        self.sides = iter(old), iter(new)

    async def read(self, name, is_winner, worktree, first=False):
        return {"score": next(self.sides[is_winner]), "error": None}

    async def remove(self, worktree):
        pass


@pytest.mark.parametrize(
    ("old", "new", "level", "reason"),
    [
        ([5, 8, 9, 10, 11, 12], [0, 1, 2, 3, 4, 8], 0.005, "needed a confidence of 99.5%"),
        ([5, 6, 7], [1, 2, 3], 0.01, "too few readings"),
    ],
)
def test_a_doubt_explains_an_interval_above_zero(old, new, level, reason):
    design = Design("metric", Constraints(LOWER), len(old), True, 0, level, by_worktree=True)
    facts = asyncio.run(compare(Scripted(old, new), design))
    assert facts["interval"][0] > 0
    assert reason in facts["doubt"]
