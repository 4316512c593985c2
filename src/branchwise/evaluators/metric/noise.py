"""Estimate a gain from pairs of readings, with the noise that the run has seen so far.

Gains are relative: logarithms of ratios, or shares of the scores' size if any is zero or negative.
The estimate is the median of the pairs, so that load which jumps within a few cannot move it.
"""

import math
import operator
import statistics
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from branchwise.engine.objective import Objective
from branchwise.evaluators.metric.significance import is_steady, tolerated_losses

_LEVEL = 0.02  # two-sided, of an estimate's interval
_Z = statistics.NormalDist().inv_cdf(1 - _LEVEL / 2)
_FEW_DEGREES = {1: 31.82, 2: 6.96, 3: 4.54, 4: 3.75, 5: 3.36}  # Student's t at that level
OWN_NOISE = 4  # pairs from which their agreement outweighs the noise of earlier ones
_SMALL, _SMALL_AT_MOST = 0.01, 0.03  # of the baseline's score, and of a smaller score
_OF_A_MEDIAN = 1.25  # its standard error, over that of a mean
_LARGE = 4  # times a small gain


class Estimate(NamedTuple):
    gain: float
    low: float
    high: float
    error: float  # the standard error

    @property
    def reach(self) -> float:
        """The largest gain that is still likely."""
        return self.gain + 2 * self.error

    @property
    def margin(self) -> float:
        return (self.high - self.low) / 2


@dataclass(frozen=True)
class Noise:
    """Hold how much the readings of one commit vary, pooled over the commits of a run."""

    objective: Objective
    baseline: float = 0.0  # its score
    degrees: int = 0  # of freedom
    # The root of the sum of the squared deviations:
    absolute: float = 0.0
    relative: float | None = 0.0  # of the logarithms, if every reading is above zero

    @classmethod
    def of(
        cls, objective: Objective, baseline: float, commits: Iterable[Sequence[float]]
    ) -> "Noise":
        groups = [readings for readings in commits if readings]
        relative = None
        if all(min(readings) > 0 for readings in groups):
            relative = math.hypot(*(_spread(list(map(math.log, each))) for each in groups))
        degrees = sum(len(readings) - 1 for readings in groups)
        absolute = min(math.hypot(*map(_spread, groups)), sys.float_info.max)
        return cls(objective, baseline, degrees, absolute, relative)

    def small(self, score: float) -> float:
        """Return the gain over this score that is too small to measure long for."""
        return min(_SMALL_AT_MOST, _SMALL * max(1.0, self.baseline / score if score > 0 else 1.0))

    def large(self, score: float) -> float:
        """Return the gain over this score that must not stay hidden in the noise."""
        return _LARGE * self.small(score)

    def gain(self, old: Sequence[float], new: Sequence[float]) -> float:
        """Return the gain of the median pair."""
        values, _ = self._scaled([*old, *new])
        changes = map(operator.sub, values[len(old) :], values)
        return self.objective.merit(statistics.median(changes))

    def estimate(
        self, old: Sequence[float], new: Sequence[float], earlier: Sequence[float] = ()
    ) -> Estimate:
        """Estimate the gain of `new` over `old`. `earlier` are pooled readings of the old side."""
        count = len(old)
        values, pooled = self._scaled([*old, *new, *earlier])
        before, after, known = values[:count], values[count : 2 * count], values[2 * count :]
        gains = sorted(self.objective.merit(b - a) for a, b in zip(before, after, strict=True))
        gain, own = statistics.median(gains), _spread(gains) / math.sqrt(max(1, count - 1))
        # If the old side has moved since its earlier readings, then so has the load.
        moved = abs(statistics.fmean(before) - statistics.fmean(known)) if known else 0.0
        degrees = self.degrees + 2 * (count - 1)
        usual = math.hypot(pooled, _spread(before), _spread(after)) * math.sqrt(2 / max(1, degrees))
        options = [_around(gains, max(usual, own, moved), degrees)]
        if count >= OWN_NOISE:
            options.append(_around(gains, own, count - 1))
        if (outliers := tolerated_losses(count, _LEVEL)) >= 0:
            low, high = gains[outliers], gains[-1 - outliers]
            options.append(Estimate(gain, low, high, max(high - gain, gain - low) / _Z))
        return min(options, key=lambda option: option.margin)

    def error(self, pairs: int, score: float) -> float:
        """Return the standard error of a median gain, for pairs that vary as the run's have."""
        _, pooled = self._scaled([score])
        return _OF_A_MEDIAN * pooled * math.sqrt(2 / max(1, self.degrees) / pairs)

    def moved(self, score: float, gain: float, readings: Sequence[float]) -> float:
        """Return the score that has this gain over `score`, by the scale of these readings."""
        change, most = self.objective.merit(gain), sys.float_info.max
        if self._is_relative([score, *readings]):
            return min(most, score * math.exp(min(change, math.log(most) - 1)))
        return max(-most, min(most, score + change * self._size(readings)))

    def _is_relative(self, values: Sequence[float]) -> bool:
        return self.relative is not None and min(values) > 0

    def _size(self, values: Sequence[float]) -> float:
        return max(map(abs, [self.baseline, *values])) or 1.0

    def _scaled(self, values: Sequence[float]) -> tuple[list[float], float]:
        """Put readings, and the pooled deviations, on the scale of gains."""
        if self._is_relative(values):
            return list(map(math.log, values)), self.relative or 0.0
        size = self._size(values)
        return [value / size for value in values], min(self.absolute / size, 1e9)


def _spread(values: Sequence[float]) -> float:
    """Return the root of the sum of the squared deviations from the mean."""
    if is_steady(values):
        return 0.0
    mean = sum(value / len(values) for value in values)
    return math.hypot(*(value - mean for value in values))


def _around(gains: Sequence[float], deviation: float, degrees: int) -> Estimate:
    """Return Student's interval, widened to hold that around the median as well as the mean."""
    gain, mean = statistics.median(gains), statistics.fmean(gains)
    error, degrees = deviation / math.sqrt(len(gains)), max(1, degrees)
    series = _Z + (_Z**3 + _Z) / 4 / degrees + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96 / degrees**2
    margin = error * _FEW_DEGREES.get(degrees, series)
    low, high = min(gain, mean) - margin, max(gain, mean) + margin
    return Estimate(gain, low, high, error + abs(gain - mean) / 2)
