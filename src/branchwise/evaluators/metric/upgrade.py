"""Resume a run whose baseline was stored before cases had names and bare numbers had no unit."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from branchwise.engine.errors import InputError
from branchwise.engine.scope import Scope
from branchwise.env.shell import KEPT_OUTPUT, Reading
from branchwise.evaluators.metric.cases import Row, names_of, positions
from branchwise.evaluators.metric.schema import BaselineSchema
from branchwise.evaluators.metric.scores import SCORE, NoScore, Reader
from branchwise.evaluators.metric.units import Quantity, convert
from branchwise.runs.experiment import Experiment


def is_outdated(root: Experiment) -> bool:
    return "suffixes" not in root.get("yardstick", {})


async def once(
    scope: Scope, what: str, request: object, take: Callable[[], Awaitable[Reading]]
) -> Reading:
    """Take a reading unless one is on record. Skip records whose matches are only numbered."""
    while True:
        reading = await scope.once(what, request, take)
        if "suffixes" in reading or not reading.get("labels"):
            return reading


def schema(root: Experiment, reader: Reader, baseline: Sequence[Reading]) -> BaselineSchema:
    """Build today's yardstick from new readings of the baseline, in the stored scores' units."""
    stored, fresh = BaselineSchema(**root.get("yardstick", {})), BaselineSchema.of(baseline)
    units = dict(fresh.units)
    for name, unit in stored.units.items():
        is_guess = reader.regex is not None and (name, unit) == (SCORE, "s")
        if not is_guess and convert(Quantity(1, unit), units.get(name, unit)):
            units[name] = unit
    units |= _units_as_printed(root, reader, len(stored.labels))
    return replace(fresh if stored.cases else BaselineSchema(), units=units, tests=stored.tests)


def _units_as_printed(root: Experiment, reader: Reader, matches: int) -> dict[str, str]:
    """Read the units from the baseline's stored output, if that still gives its score."""
    try:
        printed = reader.read(root["output"])
    except NoScore:
        return {}
    if any(math.isclose(printed["score"], score) for score in root["samples"]):
        return printed["units"]
    if len(root["output"]) <= KEPT_OUTPUT and matches == len(printed["labels"]) > 0:
        raise InputError(
            "This run's baseline was misread, because --metric-regex left out units that differ."
            " Its scores cannot be compared with new ones, so start a new run."
        )
    return {}


def stored_names(root: Experiment, cases: Sequence[str]) -> dict[str, str]:
    """Map each case's name to its number in the stored nodes, by its line or else its position."""
    labels = root.get("yardstick", {}).get("labels", {})
    if list(labels) != positions(len(cases)):
        return {}
    by_line = names_of([Row(label, label) for label in labels.values()])
    return dict(zip(by_line if set(by_line) == set(cases) else cases, labels, strict=True))
