r"""Compare what the group of --metric-regex captured with the number as it was printed.

A group may take too little: `(\d+)` takes the 1 of `1,250`, and the 950 of `950 ms`. The first is
refused here, and the second gets its suffix back.
"""

import re
from collections.abc import Collection, Sequence

from branchwise.engine.text import one_line
from branchwise.evaluators.metric import numerals
from branchwise.evaluators.metric.numerals import Numeral, Suffix, Unreadable

MAX_CONTEXT = 200  # characters of the line that are read on each side of a group
_LEADING_ZEROS = re.compile(r"\+?(0+(:| ?(d|h|m|min) ?))*0*")  # as in 0m1.5s and 0:01.5
_CLOCK = re.compile(r"\d+(:[0-5]\d)+(\.\d+)?")
_NUMBER_WITH_COMMAS = re.compile(r"\W?(\d+,\d+|\d{1,3}([,. ]\d{2,3})+([.,]\d+)?)([eE]\W?\d+)?")
_FIELD_SEPARATORS = frozenset(" ,:/-x")


class Capture:
    """Hold the text that one match's group took, and its place in its line."""

    def __init__(self, match: re.Match[str], group: int) -> None:
        self.match, self._group = match, group
        self.text = match[group].strip().rstrip(".,")
        self.quantity = numerals.whole(self.text)

        output, position = match.string, match.start(group) + match[group].index(self.text)
        earliest = max(0, position - MAX_CONTEXT)
        self.offset = max(earliest, output.rfind("\n", earliest, position) + 1)  # of `line`
        self.line = output[self.offset : position + len(self.text) + MAX_CONTEXT].partition("\n")[0]
        self.start = position - self.offset  # in `line`, as are all positions below
        self.end = self.start + len(self.text)

        in_line = list(numerals.find_all(self.line))
        # Each space counts as a separator here, so `1 250` is two columns.
        self.columns = sum(1 + self.line.count(" ", each.start, each.end) for each in in_line)
        overlapping = (each for each in in_line if each.end > self.start and each.start < self.end)
        self._numeral = next(overlapping, Numeral(self.start, self.end))
        self.printed = self.line[self._numeral.start : self._numeral.end]
        self._cuts = self._find_cuts()

    def _find_cuts(self) -> set[str]:
        """Return the characters at which the group cuts the number, if that changes its value."""
        left = self.line[self._numeral.start : self.start]
        right = self.line[self.end : self._numeral.end]
        cuts = set()
        if not _LEADING_ZEROS.fullmatch(left):
            cuts.add(left[-1])
        is_last_unit = self._numeral.is_duration and right.strip().isalpha()
        if right and not is_last_unit and not re.fullmatch(r"\.0+", right):
            cuts.add(right[0])
        return cuts

    def is_whole(self, column_counts: Collection[int]) -> bool:
        """Check that the group takes a whole number, and not a part of one.

        `120,340` or `120 340` may be one number or two. For the latter, `column_counts` says how
        many numbers the other matched lines hold, where no space makes that ambiguous.
        """
        if not self._cuts:
            return True
        before = self.line[: self._numeral.start]
        is_clock = _CLOCK.fullmatch(self.printed) and not before[-1:].isalpha()  # but not p50:45
        if is_clock or self._numeral.is_duration or not self._cuts <= _FIELD_SEPARATORS:
            return False
        is_list = before.endswith(",") or not _NUMBER_WITH_COMMAS.fullmatch(self.printed)
        if self._cuts == {","} and is_list:  # sum,120,340 or 0.5,0.7
            return True
        if self._cuts == {" "} and self.columns in column_counts:  # `120 340` below `12 34`
            return True
        return self._pattern_needs_separator()

    def _pattern_needs_separator(self) -> bool:
        r"""Check whether the pattern would miss this number if its digits ran together.

        If so, the user has matched the separator on purpose, as `(\d+)/\d+` does in `7/10`.
        """
        output, digits = self.match.string, re.sub(r"[^\d.]", "", self.printed)
        start, end = self.offset + self._numeral.start, self.offset + self._numeral.end
        before = output[min(self.offset, self.match.start()) : start]
        after = output[end : max(end, self.match.end()) + MAX_CONTEXT]
        spans = (each.span(self._group) for each in self.match.re.finditer(before + digits + after))
        return not any(low < len(before + digits) and high > len(before) for low, high in spans)

    def suffix(self) -> Suffix:
        """Find the suffix as it is printed, whether or not the group takes it."""
        captured = Suffix(self.quantity.unit, "", self.end)
        if self._numeral.is_duration and self.end >= self._numeral.end:
            return captured
        end = self.end if self._cuts or self._numeral.is_duration else self._numeral.end
        printed = numerals.suffix_at(self.line, end)
        case_start = self.match.start("case") if "case" in self.match.re.groupindex else -1
        is_case_name = end <= case_start - self.offset < printed.end
        return captured if is_case_name or (captured.word and not printed.word) else printed


def require_whole(captures: Sequence[Capture]) -> None:
    """Raise `Unreadable` if a group takes only part of a number."""
    column_counts = {capture.columns for capture in captures if " " not in capture.printed}
    for capture in captures:
        if not capture.is_whole(column_counts):
            raise Unreadable(
                capture.text,
                f"is only part of {one_line(capture.printed, 60)!r}. Make the group take all of it"
                " or, if those are separate numbers, match the others outside the group",
            )
