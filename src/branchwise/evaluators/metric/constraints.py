"""Check a result against --require, --max-regression and --min-gain.

These are what the user asks of a winner besides a better score.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from branchwise.config.spec import ImproveTask
from branchwise.engine.errors import InputError
from branchwise.engine.objective import Objective
from branchwise.engine.text import one_line
from branchwise.evaluators.metric import numerals, units
from branchwise.evaluators.metric.numerals import Unreadable
from branchwise.evaluators.metric.schema import Figures
from branchwise.evaluators.metric.scores import SCORE
from branchwise.evaluators.metric.significance import rounding
from branchwise.evaluators.metric.units import Quantity
from branchwise.report.format import pair

# How version 0.2 read these suffixes. A new run refuses a limit that does not convert, but the
# limits of a stored run keep their meaning.
_STORED_UNITS = {"": "s", "m": "min"} | {prefix: f"{prefix}iB" for prefix in "KMGT"}
_MAX_SHARE = 1e9


class Bound(NamedTuple):
    """Hold one --require: a limit on the score or on a named value."""

    text: str  # as the user wrote it
    name: str  # of a named value, or SCORE
    objective: Objective  # the direction in which a value meets the limit
    limit: Quantity

    def value(self, figures: Figures) -> float | None:
        return figures.score if self.name == SCORE else figures.metrics.get(self.name)

    def amount(self, baseline: Figures, unit: str) -> float:
        """Return the limit in the value's own unit."""
        return _amount(self.limit, self.value(baseline) or 0.0, unit)


class Breach(NamedTuple):
    """Describe a broken bound, or a regression."""

    cause: str
    share: float  # the excess, as a fraction of the limit
    bound: Bound | None = None  # None for a regression


@dataclass(frozen=True)
class Constraints:
    """Hold the objective and the limits that a winner must keep to."""

    objective: Objective
    bounds: tuple[Bound, ...] = ()
    max_regression: Quantity | None = None
    min_gain: Quantity | None = None

    @classmethod
    def of(cls, task: ImproveTask) -> "Constraints":
        return cls(
            Objective(task.maximize, task.target),
            tuple(bound_of(text, task.metric_name or "score") for text in task.require),
            _margin("--max-regression", task.max_regression),
            _margin("--min-gain", task.min_gain),
        )

    def in_words(self) -> str:
        """Describe the constraints for a prompt."""
        rules = [bound.text + _of_baseline(bound.limit) for bound in self.bounds]
        if allowed := self.max_regression:
            rules.append(f"no case is worse than it was by over {allowed.value:g}{allowed.unit}")
        return f"A change counts only if: {'; '.join(rules)}." if rules else ""

    def objection(self, baseline: Figures, baseline_units: Mapping[str, str]) -> str | None:
        """Explain why the constraints cannot be checked against this baseline, or return None."""
        for bound in self.bounds:
            if bound.value(baseline) is None and (cause := baseline.unread.get(bound.name)):
                return f"--require {bound.text}: the baseline's value cannot be read: {cause}."
            if bound.value(baseline) is None:
                names = one_line(", ".join(baseline.metrics), 1000) or "none"
                return (
                    f"--require {bound.text}: the baseline prints no value of that name. It"
                    f" prints: {names}. Name one of those, or print it as NAME: value."
                )
        margins = {"--max-regression": self.max_regression, "--min-gain": self.min_gain}
        amounts = [(flag, amount, SCORE) for flag, amount in margins.items()]
        amounts += [(f"--require {bound.text}", bound.limit, bound.name) for bound in self.bounds]
        for flag, amount, name in amounts:
            unit = baseline_units.get(name, "")
            if amount and amount.unit not in ("", "%") and units.convert(amount, unit) is None:
                return (
                    f"{flag}: {amount.unit} does not convert to the baseline's"
                    f" {unit or 'plain number'}. Give a bare number, or a percentage."
                )
        return None

    def breaches(
        self, new: Figures, baseline: Figures, baseline_units: Mapping[str, str]
    ) -> list[Breach]:
        """List the bounds that `new` breaks. A missing value breaks its bound."""
        breaches = []
        for bound in self.bounds:
            value, limit = (
                bound.value(new),
                bound.amount(baseline, baseline_units.get(bound.name, "")),
            )
            if value is None:
                cause = f"It prints no value for {bound.text}."
                if why := new.unread.get(bound.name):
                    cause = f"Its value for {bound.text} cannot be used: {why}."
                breaches.append(Breach(cause, _MAX_SHARE, bound))
            elif (excess := bound.objective.merit(limit - value)) > rounding(limit, value):
                cause = f"It breaks {bound.text}: {pair(value, limit, ', against a limit of ')}."
                breaches.append(Breach(cause, min(_MAX_SHARE, excess / (abs(limit) or 1)), bound))
        return breaches

    def regression(
        self, what: str, new: float, old: float, unit: str, noise: float = 0.0
    ) -> list[Breach]:
        """Return a breach if `new` is worse than --max-regression allows, by over `noise`."""
        if self.max_regression is None:
            return []
        allowed = _amount(self.max_regression, abs(old), unit)
        # A holdout may have another unit than the metric. Then no loss is known to be allowed.
        excess = self.objective.merit(old - new) - (0.0 if math.isnan(allowed) else allowed)
        if excess <= max(noise, rounding(old, new)):
            return []
        cause = f"{what} goes from {pair(old, new, ' to ')}, which --max-regression does not allow."
        if math.isnan(allowed):
            cause += f" Give a percentage, since {self.max_regression.unit} does not convert."
        return [Breach(cause, min(_MAX_SHARE, excess / (abs(old) or 1)))]

    def regressions(
        self, new: Figures, baseline: Figures, unit: str, noise: Mapping[str, float]
    ) -> list[Breach]:
        """List the cases that are worse than --max-regression allows."""
        return [
            breach
            for name, old in baseline.cases.items()
            if name in new.cases
            for breach in self.regression(
                f"The case {one_line(name)}", new.cases[name], old, unit, noise.get(name, 0.0)
            )
        ]

    def required_gain(self, baseline: float, unit: str) -> float:
        """Return --min-gain in the score's unit."""
        return _amount(self.min_gain, abs(baseline), unit) if self.min_gain else 0.0

    def is_enough(self, gain: float, baseline: float, unit: str) -> bool:
        """Check whether a gain exceeds a rounding error and reaches --min-gain."""
        error = rounding(baseline, baseline + self.objective.merit(gain))
        return gain > error and gain >= self.required_gain(baseline, unit) - error


def _amount(given: Quantity, baseline: float, unit: str) -> float:
    """Convert a limit to the baseline's unit, or return NaN if it does not convert."""
    if given.unit == "%":
        return baseline * given.value / 100
    if not given.unit:
        return given.value
    if (converted := units.convert(given, unit)) is None:
        given = given._replace(unit=_STORED_UNITS.get(given.unit, given.unit))
        converted = units.convert(given, _STORED_UNITS.get(unit, unit))
    return math.nan if converted is None else converted


def _of_baseline(limit: Quantity) -> str:
    return " of what it was at the start" if limit.unit == "%" else ""


def bound_of(text: str, score_name: str) -> Bound:
    """Parse the argument of --require."""
    parts = re.fullmatch(r"\s*([^<>=]*[^<>=\s])\s*([<>])=(.+)", text)
    advice = (
        "Write it in quotes, as 'size<=100', 'accuracy>=0.9' or, relative to the baseline,"
        " 'memory<=110%'."
    )
    if not parts:
        raise InputError(f"--require {one_line(text)} is not a valid bound. {advice}")
    try:
        limit = numerals.whole(parts[3])
    except Unreadable as cause:
        raise InputError(
            f"--require {one_line(text)} is not a valid bound: {cause}. {advice}"
        ) from None
    name = SCORE if parts[1] == score_name else parts[1]
    return Bound(text.strip(), name, Objective(maximize=parts[2] == ">"), limit)


def _margin(flag: str, text: str | None) -> Quantity | None:
    """Parse the argument of --max-regression or --min-gain."""
    if text is None:
        return None
    advice = "Give a percentage such as 5%, or a number of at least 0 in the metric's unit."
    try:
        margin = numerals.whole(text)
    except Unreadable as cause:
        raise InputError(f"{flag}: {cause}. {advice}") from None
    if margin.value < 0:
        raise InputError(f"{flag} cannot be {one_line(text)!r}. {advice}")
    return margin
