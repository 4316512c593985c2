"""Name the matches of --metric-regex by the text around them.

A case is compared with the baseline's case of the same name, so a tool may print its rows in any
order. A name must therefore hold nothing that was measured.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from branchwise.engine.text import one_line
from branchwise.evaluators.metric.units import is_unit

LINES_ABOVE = 4  # how far above a match its name may be
BY_ORDER = (
    "Some matches of --metric-regex have no name of their own, so they are paired with the"
    " baseline's by their order. If that order can change, a case may have got worse unseen."
    " Print a name on each line, or capture one with (?P<case>...)."
)
_MAX_INTEGERS = 4  # in a name
_RANK = re.compile(r"\W*(?:Benchmark\W+)?(\d+)[.):\]]?(?=\s|$)")
_GO_THREADS = re.compile(r"^(Benchmark\S+)-\d+(?=\s)")  # which differ between machines
_WORD = re.compile(r"Benchmark\S+|\w+\[[^]\s]*\]|(?:[^\s:=,;|│]|(?<=\d)[:,](?=\d))+")
_INTEGER = re.compile(r"\W*\d[\d,]*[^\d.]*\.?")


class Row(NamedTuple):
    """Hold the text around one match's number."""

    before: str  # on its line
    own: str = ""  # the end of `before` that follows the line's previous match
    after: str = ""  # on its line
    above: Sequence[str] = ()  # the lines that hold no match, nearest first


def names_of(rows: Sequence[Row]) -> list[str]:
    """Name each row by the least text that tells the most rows apart."""
    best = [""] * len(rows)
    for names in _candidate_names(rows):
        if all(names) and len(set(names)) > len(set(best)):
            best = names
        if len(set(best)) == len(rows):
            break
    return numbered(best)


def _candidate_names(rows: Sequence[Row]) -> Iterator[list[str]]:
    """Yield ways to name the rows, starting with those least likely to hold a measurement."""
    # The words on the row's line: its first column, and then more and more of it.
    first_columns = (_GO_THREADS.sub(r"\1", _first_column(row.own) + " ") for row in rows)
    yield _join(map(without_numbers, first_columns))
    yield _join(without_numbers(row.own) for row in rows)
    starts = _without_ranks([row.before for row in rows])
    words = [without_numbers(start) for start in starts]
    yield _join(words)
    yield _join(words, (without_numbers(row.after) for row in rows))
    # The integers in the first column, as in `size 100`.
    for count in range(1, _MAX_INTEGERS + 1):
        labels = [without_numbers(_first_column(start), keep=count) for start in starts]
        yield _join(labels)
        yield _join(labels, words)
    # A line above, as hyperfine prints.
    for depth in range(min(len(row.above) for row in rows)):
        lines = [row.above[depth] for row in rows]
        headings = _without_ranks(lines)
        if headings == lines:  # ranked lines list the cases, so their numbers are kept
            headings = [without_numbers(line, keep=1) for line in lines]
        if all(headings):
            yield _join(headings)
            yield _join(headings, words)


def _join(*columns: Iterable[str]) -> list[str]:
    """Join each row's parts into a name.

    A word is kept once, or the matches on one line would differ by how often it is repeated.
    """
    names = []
    for parts in zip(*columns, strict=True):
        words = enumerate(" ".join(parts).split())
        unique = {word if word[0].isalpha() else index: word for index, word in words}
        names.append(one_line(" ".join(unique.values()), 200))
    return names


def numbered(names: Sequence[str]) -> list[str]:
    """Add a number to each name that is empty or repeated."""
    seen, unique = Counter[str](), []
    for name in (given or str(index) for index, given in enumerate(names, 1)):
        seen[name] += 1
        unique.append(f"{name} #{seen[name]}" if seen[name] > 1 else name)
    return unique


def positions(count: int) -> list[str]:
    """Return the names of cases that are known only by their order."""
    return [str(index) for index in range(1, count + 1)]


def rely_on_order(names: Collection[str], regex: str | None) -> bool:
    """Check whether some of a pattern's cases are told apart only by their order."""
    if regex is None or len(names) < 2:
        return False
    are_positions = "?P<case>" not in regex and list(names) == positions(len(names))
    return are_positions or any(f"{name} #2" in names for name in names)


def without_numbers(text: str, keep: int = 0) -> str:
    """Remove a text's numbers and their units, except for the first `keep` plain integers."""
    kept, is_kept, unit_start = [], True, -1
    for match in _WORD.finditer(text):
        word = match[0]
        if re.match(r"\W*\d", word):
            is_kept = keep > 0 and bool(_INTEGER.fullmatch(word))
            keep -= is_kept
            may_have_unit = word[-1].isdigit() and text.startswith(" ", match.end())
            unit_start = match.end() + 1 if may_have_unit else -1
        elif match.start() == unit_start and is_unit(word.strip("()[]")):
            pass  # a unit is kept only if its number is
        else:
            is_kept = bool(re.search(r"\w", word))
        if is_kept:
            kept.append(word)
    return " ".join(kept)


def _first_column(text: str) -> str:
    """Cut off a table's later columns, which hold measurements more often than names."""
    return re.split(r"\t|  |[|│]", text.lstrip(" \t|│"))[0]


def _without_ranks(lines: list[str]) -> list[str]:
    """Drop the numbers that only count the lines, since they stay put when the rows are sorted."""
    ranks = [_RANK.match(line) for line in lines]
    if [rank and rank[1] for rank in ranks] != positions(len(lines)):
        return lines
    return [_RANK.sub("", line, count=1) for line in lines]
