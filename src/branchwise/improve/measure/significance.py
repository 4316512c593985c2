"""Whether a gain is real: fresh, interleaved measurements and a rank test at 1%.

The Mann-Whitney test assumes no shape for the noise, and one slow outlier cannot sway it. Its
Hodges-Lehmann interval lies above zero exactly when the test passes.
"""

import itertools
import math
import statistics
from collections.abc import Awaitable, Callable, Sequence
from random import Random
from typing import Any

from branchwise.engine.objective import Objective
from branchwise.repo.shell import Reading

LEAST_REPEATS, USUAL_REPEATS, STEADY_REPEATS, MOST_REPEATS = 6, 10, 3, 1000
_LEVEL = 0.01  # two-sided


def _tolerated(size: int) -> int:
    """The most pairs that may favour the baseline at the level; -1 if the test cannot pass."""
    if size > 30:
        spread = math.sqrt(size * size * (2 * size + 1) / 12)
        deviations = statistics.NormalDist().inv_cdf(_LEVEL / 2)
        return math.floor(size * size / 2 - 0.5 + deviations * spread)
    # The number of orderings with each count of such pairs: a Gaussian binomial's coefficients.
    ways = [1] + [0] * size * size
    for i in range(1, size + 1):
        for count in range(size * size, size + i - 1, -1):
            ways[count] -= ways[count - size - i]
        for count in range(i, size * size + 1):
            ways[count] += ways[count - i]
    allowed = math.comb(2 * size, size) * _LEVEL / 2
    return sum(total <= allowed for total in itertools.accumulate(ways)) - 1


def is_steady(*sides: Sequence[float]) -> bool:
    return all(len(set(side)) == 1 for side in sides)


def judge(
    baseline: list[float], best: list[float], objective: Objective, steady: bool
) -> dict[str, Any]:
    gains = sorted(objective.merit(new - old) for old in baseline for new in best)
    tolerated = 0 if steady else _tolerated(len(best))
    interval = [gains[max(0, tolerated)], gains[-1 - max(0, tolerated)]]
    return {
        "baseline": statistics.median(baseline),
        "best": statistics.median(best),
        "gain": statistics.median(gains),
        "interval": interval,
        "repeats": len(best),
        "deterministic": steady,
        "confirmed": tolerated >= 0 and interval[0] > 0,
    }


async def compare(
    measure: Callable[[bool], Awaitable[Reading]],
    objective: Objective,
    repeats: int,
    fixed: bool,
    earlier: Sequence[Sequence[float]],
    seed: int,
) -> dict[str, Any]:
    """`measure(True)` measures the winner. Unless `fixed`, a steady metric ends it early.

    `earlier` holds each side's scores from the search. They count only in judging steadiness.
    """
    scores: dict[bool, list[float]] = {False: [], True: []}
    rng = Random(seed)
    for done in range(1, repeats + 1):
        for winner in rng.sample([False, True], 2):  # so that going first favours neither
            reading = await measure(winner)
            if reading["score"] is None:
                side = "winner" if winner else "baseline"
                error = f"The {side} failed when measured again. {reading['error']}"
                return {"confirmed": False, "error": error}
            scores[winner].append(reading["score"])
        steady = is_steady(*([*earlier[side], *scores[side]] for side in scores))
        if steady and not fixed and done == STEADY_REPEATS:
            break
    return judge(scores[False], scores[True], objective, steady)
