"""Word comparisons of scores, and lay out their intervals on one axis."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from branchwise.report.format import Scale, number, percent
from branchwise.runs.evidence import Comparison

_MARGIN = 4.0  # percent of the axis, at each end


class Row(NamedTuple):
    """Hold a comparison as the page shows it. Positions are percentages of the axis."""

    comparison: Comparison
    figures: str
    zero: float
    point: float
    low: float
    high: float


def figures(comparison: Comparison) -> str:
    """Give the change with its interval, both scores, and the readings behind them."""
    old, new, interval = comparison.old, comparison.new, comparison.interval
    scale = Scale(old, new)
    start = scale.rounded(old)

    def change(value: Decimal) -> str:
        """Give a percentage, or the plain difference from a score of zero."""
        return percent(start, value) or f"{'+' * (value >= 0)}{number(float(value))}"

    within = ""
    if interval and all(math.isfinite(old + end) for end in interval[1:]):
        low, high = (change(start + Decimal(end)) for end in interval[1:])
        if old * new > 0 and any(old * (old + end) <= 0 for end in interval[1:]):
            # One pair can differ by more than the median. No time falls by 107%, so give no share.
            low, high = (f"{'+' * (end >= 0)}{scale(end)}" for end in interval[1:])
        within = f" ({interval.name} {low} to {high})"
    scores = f"from {scale(old)} to {scale(new)}"
    return f"{change(scale.rounded(new))}{within}, {scores}, {comparison.basis}"


def rows(comparisons: Sequence[Comparison]) -> list[Row]:
    """Place the changes on an axis that holds zero: as shares, unless a score was zero."""
    is_relative = all(each.old for each in comparisons)

    def values(each: Comparison) -> list[float]:
        change, unit = each.new - each.old, abs(each.old) if is_relative else 1.0
        ends = each.interval[1:] if each.interval else (change, change)
        return [max(-1e300, min(1e300, value / unit)) for value in (0.0, change, *ends)]

    points = [values(each) for each in comparisons]
    least, most = min(map(min, points), default=0.0), max(map(max, points), default=0.0)

    def position(value: float) -> float:
        share = (value - least) / (most - least) if most > least else 0.5
        return round(_MARGIN + (100 - 2 * _MARGIN) * share, 2)

    return [
        Row(each, figures(each), *map(position, own))
        for each, own in zip(comparisons, points, strict=True)
    ]
