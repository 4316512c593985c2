"""Read the matches of --metric-regex as whole numbers, with their units and names."""

import re
import statistics
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from branchwise.engine.text import one_line
from branchwise.evaluators.metric import cases, numerals
from branchwise.evaluators.metric.numerals import Numeral, Suffix, Unreadable
from branchwise.evaluators.metric.units import Quantity, convert, is_time, is_unit

_REACH = 200  # characters of its line that are looked at on each side of a group
# pytest-benchmark gives its unit only in a heading, and its other lines begin as its rows do.
_HEADING = re.compile(r"\(time in (\w+)\)")
_TABLE = re.compile(r"Name \(time in \w+\).*\n-+\n(?:.+\n)+?-+$", re.MULTILINE)
_MEASURED = "0.0"  # stands for a match in the text around it, since no name may hold its value
_PER_CALL = re.compile(r"/(op|iter)$")
_LEADING_ZEROS = re.compile(r"\+?(0+(:| ?(d|h|m|min) ?))*0*")  # as in 0m1.5s and 0:01.5
_CLOCK = re.compile(r"\d+(:[0-5]\d)+(\.\d+)?")
_WITH_COMMAS = re.compile(r"\W?(\d+,\d+|\d{1,3}([,. ]\d{2,3})+([.,]\d+)?)([eE]\W?\d+)?")


class Matches(NamedTuple):
    score: Quantity  # the geometric mean of the cases, which share its unit
    cases: dict[str, float]
    labels: dict[str, str]  # the words before each case's number
    suffixes: dict[str, str]  # the word after it, if that is not known to be a unit


class _Hit:
    """Holds what one match's group took, in its line."""

    def __init__(self, match: re.Match[str], group: int) -> None:
        self.match, self.group, text = match, group, match.string
        self.taken = match[group].strip().rstrip(".,")
        start = match.start(group) + match[group].index(self.taken)
        near = max(0, start - _REACH)
        self.offset = max(near, text.rfind("\n", near, start) + 1)  # of `line` in the output
        self.start, self.end = start - self.offset, start - self.offset + len(self.taken)
        self.line = text[self.offset : start + len(self.taken) + _REACH].partition("\n")[0]
        self.quantity = numerals.whole(self.taken)
        self.numerals = list(numerals.numerals(self.line))
        overlapping = (n for n in self.numerals if n.end > self.start and n.start < self.end)
        self.numeral = next(overlapping, Numeral(self.start, self.end))
        self.printed = self.line[self.numeral.start : self.numeral.end]

    def omitted(self) -> tuple[str, str]:
        """Return what the group leaves out of the number on each side, if it changes the value."""
        left = self.line[self.numeral.start : self.start]
        right = self.line[self.end : self.numeral.end]
        if _LEADING_ZEROS.fullmatch(left):
            left = ""
        is_unit_only = self.numeral.seconds is not None and right.strip().isalpha()
        return left, "" if is_unit_only or re.fullmatch(r"\.0+", right) else right

    def width(self) -> int:
        """Count the line's numbers, taking each space to separate two."""
        return sum(1 + self.line.count(" ", each.start, each.end) for each in self.numerals)

    def is_field(self, widths: set[int]) -> bool:
        """Say whether the group takes one of several numbers that only look like one.

        `widths` are those of the lines whose numbers are clearly apart.
        """
        left, right = self.omitted()
        cuts = {*left[-1:], *right[:1]}
        in_word = self.line[: self.numeral.start][-1:].isalpha()
        is_clock = _CLOCK.fullmatch(self.printed) and not in_word
        if is_clock or self.numeral.seconds is not None or not cuts <= {*" ,:/-x"}:
            return False
        in_list = self.line[: self.numeral.start].endswith(",")
        if cuts == {","} and (in_list or not _WITH_COMMAS.fullmatch(self.printed)):
            return True
        return (cuts == {" "} and self.width() in widths) or self._needs_separator()

    def _needs_separator(self) -> bool:
        """Say whether the pattern would miss this number if its digits ran together."""
        text = self.match.string
        start, end = self.offset + self.numeral.start, self.offset + self.numeral.end
        first, last = min(self.offset, self.match.start()), max(end, self.match.end()) + _REACH
        digits = re.sub(r"[^\d.]", "", self.printed)
        joined, place = text[first:start] + digits + text[end:last], start - first
        spans = (each.span(self.group) for each in self.match.re.finditer(joined))
        return not any(low < place + len(digits) and high > place for low, high in spans)

    def suffix(self) -> Suffix:
        """Find the suffix as it is printed, whether or not the group takes it."""
        is_part = any(self.omitted())
        if self.numeral.seconds is not None and self.end >= self.numeral.end:
            return Suffix(self.quantity.unit, "", self.end)
        end = self.end if is_part or self.numeral.seconds is not None else self.numeral.end
        suffix = numerals.suffix_at(self.line, end)
        name_start = self.match.start("case") if "case" in self.match.re.groupindex else -1
        is_name = self.offset + end <= name_start < self.offset + suffix.end
        if is_name or (self.quantity.unit and not suffix.word):
            return Suffix(self.quantity.unit, "", self.end)
        return suffix


def read(regex: str, output: str) -> Matches | None:
    """Return None if nothing matches. Raise `Unreadable` unless every number is taken whole."""
    pattern = re.compile(regex, re.MULTILINE)
    naming = pattern.groupindex.get("case") if pattern.groups > 1 else None
    group = 2 if naming == 1 else 1
    # Dots alone, as in a line of progress, are not an attempt to print a number.
    found = [each for each in pattern.finditer(output) if (each[group] or "?").strip("., ")]
    tables = [range(*table.span()) for table in _TABLE.finditer(output)]
    found = [each for each in found if any(each.end() in table for table in tables)] or found
    if not found:
        return None
    if empty := next((each for each in found if not each[group]), None):
        raise Unreadable(empty[0], "leaves the group empty")
    hits = [_Hit(each, group) for each in found]
    _require_whole(hits)
    quantities, words = _quantities(hits, list(_HEADING.finditer(output)))
    values, unit = _in_one_unit(hits, quantities)
    rows = list(_rows(hits, words, output))
    given = [(hit.match[naming] or "").strip() for hit in hits] if naming else []
    names = cases.numbered(given) if naming else cases.names_of(rows)
    if len(values) > 1 and min(values) <= 0:
        lowest = hits[values.index(min(values))].taken
        raise Unreadable(lowest, "is not above 0, so the matches have no geometric mean")
    return Matches(
        Quantity(values[0] if len(values) == 1 else statistics.geometric_mean(values), unit),
        dict(zip(names, values, strict=True)),
        {n: one_line(cases.wording(row.own), 60) for n, row in zip(names, rows, strict=True)},
        {name: word for name, word in zip(names, words, strict=True) if word},
    )


def _heading_unit(match: re.Match[str], headings: Sequence[re.Match[str]]) -> str:
    return next((each[1] for each in reversed(headings) if each.start() < match.end()), "")


def _require_whole(hits: Sequence[_Hit]) -> None:
    widths = {hit.width() for hit in hits if " " not in hit.printed}
    for hit in hits:
        if any(hit.omitted()) and not hit.is_field(widths):
            raise Unreadable(
                hit.taken,
                f"is only part of {one_line(hit.printed, 60)!r}. Make the group take all of it or,"
                " if those are separate numbers, match the others outside the group",
            )


def _quantities(
    hits: Sequence[_Hit], headings: Sequence[re.Match[str]]
) -> tuple[list[Quantity], list[str]]:
    """Give each number its unit, or else return the words that may be units or may be names."""
    suffixes = [hit.suffix() for hit in hits]
    are_words = any(
        suffix.gap and not (hit.quantity.unit or is_unit(suffix.word))
        for hit, suffix in zip(hits, suffixes, strict=True)
    )
    quantities, words = [], []
    for hit, (word, gap, _) in zip(hits, suffixes, strict=True):
        unit = ("" if are_words else word) or _heading_unit(hit.match, headings)
        if _is_timing(hit):
            unit = word.partition("/")[0]
        quantities.append(Quantity(hit.quantity.value, unit or hit.quantity.unit))
        is_next_column = (len(gap) > 1 or gap == "\t") and not is_unit(word)
        words.append(word if are_words and not is_next_column else "")
    if any(_is_timing(hit) or _heading_unit(hit.match, headings) for hit in hits):
        quantities = [_in_seconds(quantity) for quantity in quantities]
    return quantities, words


def _is_timing(hit: _Hit) -> bool:
    return is_time(_PER_CALL.sub("", hit.quantity.unit))


def _in_seconds(quantity: Quantity) -> Quantity:
    seconds = convert(quantity, "s")
    return quantity if seconds is None else Quantity(seconds, "s")


def _in_one_unit(hits: Sequence[_Hit], quantities: Sequence[Quantity]) -> tuple[list[float], str]:
    unit, values = quantities[0].unit, []
    for hit, quantity in zip(hits, quantities, strict=True):
        if (value := convert(quantity, unit)) is None:
            raise Unreadable(
                hit.taken,
                f"is in {quantity.unit or 'no unit'}, which does not convert to the first match's"
                f" {unit or 'plain number'}",
            )
        values.append(value)
    return values, unit


def _rows(hits: Sequence[_Hit], words: Sequence[str], output: str) -> Iterator[cases.Row]:
    above, before, end = deque[str](maxlen=cases.LINES_ABOVE), "", 0
    for hit, word in zip(hits, words, strict=True):
        *lines, own = output[end : hit.offset + hit.start].split("\n")
        above.extendleft(line[:_REACH] for line in lines[1 if end else 0 :] if line.strip())
        if lines or not end:
            before = own = own[-_REACH:]
        else:
            own = (_MEASURED + own)[-_REACH:]
            before = (before + own)[:_REACH]
        yield cases.Row(before, own, f"{word} {_MEASURED}{hit.line[hit.end :]}", tuple(above))
        end = hit.offset + hit.end
