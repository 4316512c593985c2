"""Decide whether a gain is real, with two rank tests and a check that fresh worktrees agree.

Neither test assumes a shape for the noise, and an outlier cannot sway them. The Mann-Whitney test
suits noise that each reading draws anew, and the sign test suits load that lasts for several pairs.
Both take readings to be independent, which those from one worktree need not be.

The gain is that of the median pair. Its interval is Hodges and Lehmann's, or the sign test's where
only that one passes, and is widened to hold the gain where skewed readings leave it outside.
"""

import functools
import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Any

from branchwise.engine.objective import Objective

MIN_REPEATS, USUAL_REPEATS, STEADY_REPEATS, MAX_REPEATS = 6, 10, 3, 1000
LEVEL = 0.01  # two-sided, so a test confirms a gain that is not there at half of its level
_LOOKS = (7, 10, 15, 25, 40)  # the numbers of pairs after which a sequential test may pass
MOST_REPEATS = 80  # unless the user asks for more
_PLAIN = 3  # times the range of either side's readings, for a gap that needs no further test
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


@functools.cache
def tolerated_losses(pairs: int, level: float) -> int:
    """Return the sign test's critical value: how many pairs the winner may lose, or -1."""
    totals = itertools.accumulate(math.comb(pairs, count) for count in range(pairs + 1))
    return sum(total / 2**pairs <= level / 2 for total in totals) - 1


def looks(repeats: int) -> list[int]:
    """List the numbers of pairs at which a sequential test is taken. They share its level."""
    return [*(count for count in _LOOKS if count < repeats), repeats]


def relative_to(known: float, old: Sequence[float], new: Sequence[float]) -> float:
    """Move a known value by the median ratio of the pairs, or else by their median difference."""
    if is_steady([known, *old]):
        return statistics.median(new)
    pairs = zip(old, new, strict=True)
    if min(known, *old, *new) > 0:
        ratios = [after / before for before, after in pairs]
        moved = known * statistics.median_low(ratios) ** 0.5 * statistics.median_high(ratios) ** 0.5
    else:
        moved = known + statistics.median(after - before for before, after in pairs)
    return moved if math.isfinite(moved) else statistics.median(new)


def is_plain(baseline: Sequence[float], best: Sequence[float], objective: Objective) -> bool:
    """Check whether the two sides lie several times as far apart as either of them varies."""
    scale = math.log if min(*baseline, *best) > 0 else float
    old, new = ([objective.merit(scale(value)) for value in side] for side in (baseline, best))
    return min(new) - max(old) > _PLAIN * max(max(old) - min(old), max(new) - min(new))


def u_statistic(baseline: Sequence[float], best: Sequence[float], objective: Objective) -> int:
    """Count the pairs of readings in which the winner is no better. This is the U statistic."""
    return sum(objective.merit(new - old) <= rounding(old, new) for old in baseline for new in best)


def judge(
    baseline: Sequence[float],
    best: Sequence[float],
    objective: Objective,
    steady: bool,
    level: float = LEVEL,
    plain: bool = False,
) -> dict[str, Any]:
    """Test pairs for a gain. The interval is at 99%, whatever share of that level the test has.

    The sign test has half of the level on top, and a `plain` gain needs neither test.
    """
    old, count = statistics.median(baseline), len(best)
    new = relative_to(old, baseline, best)
    gain = objective.merit(new - old)
    pairs = list(zip(baseline, best, strict=True))
    losses = sum(objective.merit(b - a) <= rounding(a, b) for a, b in pairs)
    by_ranks = u_statistic(baseline, best, objective) <= (0 if steady else tolerated(count, level))
    by_signs = losses <= tolerated_losses(count, level / 2)
    if by_signs and not by_ranks:
        trimmed = tolerated_losses(count, LEVEL)
    else:
        pairs = list(itertools.product(baseline, best))
        trimmed = 0 if steady else max(0, tolerated(count, LEVEL))
    gains = sorted(objective.merit(b - a) for a, b in pairs)
    return {
        "baseline": old,
        "best": new,
        "gain": gain,
        "interval": [min(gain, gains[trimmed]), max(gain, gains[-1 - trimmed])],
        "repeats": count,
        "deterministic": steady,
        "confirmed": (by_ranks or by_signs or plain) and gain > rounding(old, new),
    }


def needs_more_worktrees(
    baseline: Sequence[float],
    best: Sequence[float],
    objective: Objective,
    level: float,
    passes: bool,
) -> bool:
    """Check whether a noisy metric varies by worktree, so that each reading needs a fresh one.

    The readings of each side must have taken turns among three worktrees. `passes` says whether
    they show a gain.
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


def smallest_gain(deviation: float, repeats: int, is_fixed: bool) -> float:
    """Estimate the smallest gain that is confirmed nine times in ten."""
    level = LEVEL / 2 / (1 if is_fixed else len(looks(repeats)))  # as the first of several
    deviations = statistics.NormalDist().inv_cdf(1 - level / 2) + 1.3
    return 1.1 * deviations * deviation * math.sqrt(2 / repeats)  # A rank test needs a tenth more.
