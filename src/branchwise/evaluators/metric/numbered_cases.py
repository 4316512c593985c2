"""Resume a run of version 0.2, whose baseline has numbered cases and may lack its units.

`engine/journal/upgrade.py` cannot bring such a baseline up to date, because the names and the units
were never stored. They are learned by running the metric on the baseline again.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from branchwise.engine.errors import InputError
from branchwise.env.shell import KEPT_OUTPUT
from branchwise.evaluators.metric.cases import Row, names_of, positions
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.reading import Reading
from branchwise.evaluators.metric.schema import BaselineSchema
from branchwise.evaluators.metric.scores import SCORE, NoScore, Reader
from branchwise.evaluators.metric.units import Quantity, convert
from branchwise.runs.attempt import Attempt, attempt


async def learn_names(meter: Meter) -> None:
    """Replace the meter's schema if it is outdated. A second reading shows whether names vary."""
    root = attempt(meter.run.tree[0])
    if "suffixes" in root["yardstick"]:
        return
    meter.schema = BaselineSchema()  # which leaves the readings as they are printed
    readings = [await meter.require_baseline()]
    if len(readings[0]["labels"]) > 1:
        readings.append(await meter.require_baseline())
    meter.schema = _schema(root, meter.reader, readings)
    meter.stored_names = _stored_names(root, meter.schema.cases)


def _schema(root: Attempt, reader: Reader, baseline: Sequence[Reading]) -> BaselineSchema:
    """Build today's schema from new readings of the baseline, in the stored scores' units."""
    stored, fresh = BaselineSchema(**root["yardstick"]), BaselineSchema.of(baseline)
    units = dict(fresh.units)
    for name, unit in stored.units.items():
        is_guess = reader.regex is not None and (name, unit) == (SCORE, "s")
        if not is_guess and convert(Quantity(1, unit), units.get(name, unit)):
            units[name] = unit
    units |= _units_as_printed(root, reader, len(stored.labels))
    return replace(fresh if stored.cases else BaselineSchema(), units=units, tests=stored.tests)


def _units_as_printed(root: Attempt, reader: Reader, matches: int) -> dict[str, str]:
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


def _stored_names(root: Attempt, cases: Sequence[str]) -> dict[str, str]:
    """Map each case's name to its number in the stored nodes, by its line or else its position."""
    labels = root["yardstick"].get("labels", {})
    if list(labels) != positions(len(cases)):
        return {}
    by_line = names_of([Row(label, label) for label in labels.values()])
    return dict(zip(by_line if set(by_line) == set(cases) else cases, labels, strict=True))
