"""Turn the matches of --metric-regex into named cases in one unit, and a score.

`captures` checks that each match takes a whole number, and `cases` names the matches.
"""

import re
import statistics
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from branchwise.engine.text import one_line
from branchwise.evaluators.metric import cases
from branchwise.evaluators.metric.captures import MAX_CONTEXT, Capture, require_whole
from branchwise.evaluators.metric.numerals import Suffix, Unreadable
from branchwise.evaluators.metric.units import Quantity, convert, is_time, is_unit, mismatch

# pytest-benchmark gives its unit only in a heading, and its other lines begin as its rows do.
_HEADING = re.compile(r"\(time in (\w+)\)")
_TABLE = re.compile(r"Name \(time in \w+\).*\n-+\n(?:.+\n)+?-+$", re.MULTILINE)
_PER_CALL = re.compile(r"/(op|iter)$")
_PLACEHOLDER = "0.0"  # replaces a match in the text around it, since no name may hold its value


class Matches(NamedTuple):
    score: Quantity  # the geometric mean of the cases, which share its unit
    cases: dict[str, float]
    labels: dict[str, str]  # the words before each case's number
    suffixes: dict[str, str]  # the word after it, if that is not known to be a unit


class _Number(NamedTuple):
    """Hold a captured number, with the text that may give its unit."""

    capture: Capture
    suffix: Suffix
    heading_unit: str

    @property
    def is_timing(self) -> bool:
        return is_time(_PER_CALL.sub("", self.capture.quantity.unit))

    @property
    def has_unknown_suffix(self) -> bool:
        """Check whether the next word could be either a unit or a name, as in `120 parse`."""
        is_known = self.capture.quantity.unit or is_unit(self.suffix.word)
        return bool(self.suffix.gap) and not is_known

    def quantity(self, suffix_is_unit: bool) -> Quantity:
        value, captured_unit = self.capture.quantity
        if self.is_timing:
            unit = self.suffix.word.partition("/")[0]
        else:
            unit = (self.suffix.word if suffix_is_unit else "") or self.heading_unit
        return Quantity(value, unit or captured_unit)

    def next_word(self) -> str:
        """Return the suffix, unless it is the next column of a table."""
        word, gap, _ = self.suffix
        is_next_column = (len(gap) > 1 or gap == "\t") and not is_unit(word)
        return "" if is_next_column else word


def read(regex: str, output: str) -> Matches | None:
    """Read every match, or return None if there is none. Raise `Unreadable` for a bad one."""
    pattern = re.compile(regex, re.MULTILINE)
    name_group = pattern.groupindex.get("case") if pattern.groups > 1 else None
    captures = _captures(pattern, 2 if name_group == 1 else 1, output)
    if not captures:
        return None
    require_whole(captures)

    headings = list(_HEADING.finditer(output))
    numbers = [_Number(each, each.suffix(), _heading_unit(each, headings)) for each in captures]
    # If one suffix may be a name, none is converted. Each must then equal the baseline's.
    are_units = not any(number.has_unknown_suffix for number in numbers)
    words = ["" if are_units else number.next_word() for number in numbers]
    values, unit = _in_one_unit(numbers, are_units)
    if len(values) > 1 and min(values) <= 0:
        lowest = captures[values.index(min(values))].text
        raise Unreadable(lowest, "is not above 0, so the matches have no geometric mean")

    rows = list(_rows(captures, words, output))
    if name_group:
        names = cases.numbered([(each.match[name_group] or "").strip() for each in captures])
    else:
        names = cases.names_of(rows)
    labels = [one_line(cases.without_numbers(row.own), 60) for row in rows]
    return Matches(
        score=Quantity(values[0] if len(values) == 1 else statistics.geometric_mean(values), unit),
        cases=dict(zip(names, values, strict=True)),
        labels=dict(zip(names, labels, strict=True)),
        suffixes={name: word for name, word in zip(names, words, strict=True) if word},
    )


def _captures(pattern: re.Pattern[str], group: int, output: str) -> list[Capture]:
    # Dots alone, as in a line of progress, are not an attempt to print a number.
    matches = [each for each in pattern.finditer(output) if (each[group] or "?").strip("., ")]
    tables = [range(*table.span()) for table in _TABLE.finditer(output)]
    matches = [each for each in matches if any(each.end() in table for table in tables)] or matches
    if empty := next((each for each in matches if not each[group]), None):
        raise Unreadable(empty[0], "leaves the group empty")
    return [Capture(each, group) for each in matches]


def _heading_unit(capture: Capture, headings: Sequence[re.Match[str]]) -> str:
    return next((each[1] for each in reversed(headings) if each.start() < capture.match.end()), "")


def _in_one_unit(numbers: Sequence[_Number], suffixes_are_units: bool) -> tuple[list[float], str]:
    """Convert all numbers to the unit of the first, or to seconds if they are timings."""
    quantities = [number.quantity(suffixes_are_units) for number in numbers]
    unit, values = quantities[0].unit, []
    if is_time(unit) and any(number.is_timing or number.heading_unit for number in numbers):
        unit = "s"
    for number, quantity in zip(numbers, quantities, strict=True):
        if (value := convert(quantity, unit)) is None:
            raise Unreadable(number.capture.text, mismatch(quantity.unit, unit, "first match"))
        values.append(value)
    return values, unit


def _rows(captures: Sequence[Capture], words: Sequence[str], output: str) -> Iterator[cases.Row]:
    """Yield the text around each capture, from which its name is taken."""
    above, before, previous_end = deque[str](maxlen=cases.LINES_ABOVE), "", 0
    for capture, word in zip(captures, words, strict=True):
        *lines, own = output[previous_end : capture.offset + capture.start].split("\n")
        unmatched = lines[1:] if previous_end else lines  # the first ends the previous match's line
        above.extendleft(line[:MAX_CONTEXT] for line in unmatched if line.strip())
        if lines or not previous_end:  # the first match on its line
            before = own = own[-MAX_CONTEXT:]
        else:
            own = (_PLACEHOLDER + own)[-MAX_CONTEXT:]
            before = (before + own)[:MAX_CONTEXT]
        after = f"{word} {_PLACEHOLDER}{capture.line[capture.end :]}"
        yield cases.Row(before, own, after, tuple(above))
        previous_end = capture.offset + capture.end
