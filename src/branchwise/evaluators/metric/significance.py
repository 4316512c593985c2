"""Decide whether a gain is real, with a rank test and a check that fresh worktrees agree.

The Mann-Whitney test assumes no shape for the noise, and one slow outlier cannot sway it. It takes
readings to be independent, which those from one worktree need not be.

The gain is the difference of the medians, since those are what a report shows. The interval is
Hodges and Lehmann's, widened to hold that gain where many skewed readings leave it outside.
"""

import functools
import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Any

from branchwise.engine.objective import Objective

MIN_REPEATS, USUAL_REPEATS, STEADY_REPEATS, MAX_REPEATS = 6, 10, 3, 1000
LEVEL = 0.01  # two-sided
WORKTREES = 3  # for each side, as long as their readings agree
_ROUNDING = 1e-11  # relative
_DISAGREEMENT, _CLEAR_AGREEMENT = 0.005, 0.15  # p-values of the test that worktrees agree


def rounding(one: float, other: float) -> float:
    """Return the difference that rounding errors alone can cause. Integers have none."""
    size = max(abs(one), abs(other))
    return 0.0 if one % 1 == other % 1 == 0 and size < 2**53 else size * _ROUNDING


def is_steady(*sides: Sequence[float]) -> bool:
    """Check that the readings of each side are equal, apart from rounding errors."""
    return all(max(side) - min(side) <= rounding(min(side), max(side)) for side in sides)


def deviation(samples: Sequence[float]) -> float:
    return 0.0 if not samples or is_steady(samples) else statistics.stdev(samples)


@functools.cache
def tolerated(size: int, level: float) -> int:
    """Return the test's critical value: how many pairs of readings may favour the baseline.

    Each side has `size` readings. The result is -1 if they are too few to pass at this level.
    """
    if size > 30:
        spread = math.sqrt(size * size * (2 * size + 1) / 12)
        deviations = statistics.NormalDist().inv_cdf(level / 2)
        return math.floor(size * size / 2 - 0.5 + deviations * spread)
    # The number of orderings with each count of such pairs: a Gaussian binomial's coefficients.
    ways = [1] + [0] * size * size
    for i in range(1, size + 1):
        for count in range(size * size, size + i - 1, -1):
            ways[count] -= ways[count - size - i]
        for count in range(i, size * size + 1):
            ways[count] += ways[count - i]
    allowed = math.comb(2 * size, size) * level / 2
    return sum(total <= allowed for total in itertools.accumulate(ways)) - 1


def u_statistic(baseline: Sequence[float], best: Sequence[float], objective: Objective) -> int:
    """Count the pairs of readings in which the winner is no better. This is the U statistic."""
    return sum(objective.merit(new - old) <= rounding(old, new) for old in baseline for new in best)


def judge(
    baseline: Sequence[float],
    best: Sequence[float],
    objective: Objective,
    steady: bool,
    level: float = LEVEL,
) -> dict[str, Any]:
    """Test for a gain. The interval is at 99%, whatever share of that level the test has."""
    old_median, new_median = statistics.median(baseline), statistics.median(best)
    gain = objective.merit(new_median - old_median)
    gains = sorted(objective.merit(new - old) for old in baseline for new in best)
    trimmed = 0 if steady else max(0, tolerated(len(best), LEVEL))
    allowed = 0 if steady else tolerated(len(best), level)
    is_significant = u_statistic(baseline, best, objective) <= allowed
    return {
        "baseline": old_median,
        "best": new_median,
        "gain": gain,
        "interval": [min(gain, gains[trimmed]), max(gain, gains[-1 - trimmed])],
        "repeats": len(best),
        "deterministic": steady,
        "confirmed": is_significant and gain > rounding(old_median, new_median),
    }


def needs_more_worktrees(
    baseline: Sequence[float], best: Sequence[float], objective: Objective, level: float
) -> bool:
    """Check whether a noisy metric varies by worktree, so that each reading needs a fresh one.

    The readings of each side must have taken turns among three worktrees.
    """
    if len(best) < 2 * WORKTREES:
        return False
    scale = max(map(abs, [*baseline, *best])) or 1.0  # so that no square overflows
    scaled = ([value / scale for value in side] for side in (baseline, best))
    old, new = ([side[i::WORKTREES] for i in range(WORKTREES)] for side in scaled)
    if is_steady(*old, *new):  # so the noise is drawn once for each worktree
        return True
    if (agreement := min(_agreement_p_value(old), _agreement_p_value(new))) < _DISAGREEMENT:
        return True
    # A smaller difference between worktrees would go unseen, so their means must show a gain too.
    passes = u_statistic(baseline, best, objective) <= tolerated(len(best), level)
    threshold = level / 2 if agreement > _CLEAR_AGREEMENT else level / 10
    return passes and _gain_p_value(old, new, objective) > threshold


def _agreement_p_value(groups: list[list[float]]) -> float:
    """Return the p-value of a one-way ANOVA, which has a closed form for three groups."""
    values = [value for group in groups for value in group]
    if is_steady(values):
        return 1.0
    within = sum(len(group) * statistics.pvariance(group) for group in groups)
    unexplained = within / (len(values) * statistics.pvariance(values))
    return math.pow(unexplained, (len(values) - WORKTREES) / 2)


def _gain_p_value(old: list[list[float]], new: list[list[float]], objective: Objective) -> float:
    """Return the p-value of a one-sided t-test, which has a closed form for three means a side."""
    before, after = (list(map(statistics.mean, side)) for side in (old, new))
    gain = objective.merit(statistics.mean(after) - statistics.mean(before))
    error = (statistics.variance(before) + statistics.variance(after)) / WORKTREES
    sine = gain / (math.sqrt(gain**2 + 4 * error) or 1.0)
    return 0.5 - sine * (3 - sine**2) / 4


def smallest_gain(deviation: float, repeats: int) -> float:
    """Estimate the smallest gain that is confirmed nine times in ten."""
    return 4.5 * deviation * math.sqrt(2 / repeats)
