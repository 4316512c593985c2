"""Name the matches of --metric-regex by the text around them, so that their order is irrelevant."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from branchwise.engine.text import one_line
from branchwise.evaluators.metric.units import is_unit

LINES_ABOVE = 4  # that may hold a case's name
BY_ORDER = (
    "Some matches of --metric-regex have no name of their own, so they are paired with the"
    " baseline's by their order. If that order can change, a case may have got worse unseen."
    " Print a name on each line, or capture one with (?P<case>...)."
)
_MOST_NUMBERS = 4  # in a name
_RANK = re.compile(r"\W*(?:Benchmark\W+)?(\d+)[.):\]]?(?=\s|$)")
_GO_THREADS = re.compile(r"^(Benchmark\S+)-\d+(?=\s)")  # which differ between machines
_WORD = re.compile(r"Benchmark\S+|\w+\[[^]\s]*\]|(?:[^\s:=,;|│]|(?<=\d)[:,](?=\d))+")
_INTEGER = re.compile(r"\W*\d[\d,]*[^\d.]*\.?")


class Row(NamedTuple):
    """Holds the text around one match's number."""

    before: str  # on its line
    own: str = ""  # the end of `before` that follows the line's previous match
    after: str = ""  # on its line
    above: Sequence[str] = ()  # the lines that hold no match, nearest first


def names_of(rows: Sequence[Row]) -> list[str]:
    """Name each row by the least text that tells the most rows apart."""
    best = [""] * len(rows)
    for parts in _candidates(rows):
        names = [_joined(each) for each in zip(*parts, strict=True)]
        if all(names) and len(set(names)) > len(set(best)):
            best = names
        if len(set(best)) == len(rows):
            break
    return numbered(best)


def _joined(parts: Sequence[str]) -> str:
    """Keep each word once, or else a line's matches would differ by how often it is repeated."""
    words = enumerate(" ".join(parts).split())
    unique = {word if word[0].isalpha() else place: word for place, word in words}
    return one_line(" ".join(unique.values()), 200)


def numbered(names: Sequence[str]) -> list[str]:
    """Add a number to each name that is empty or repeated."""
    seen, unique = Counter[str](), []
    for name in (given or str(place) for place, given in enumerate(names, 1)):
        seen[name] += 1
        unique.append(f"{name} #{seen[name]}" if seen[name] > 1 else name)
    return unique


def positions(count: int) -> list[str]:
    return [str(place) for place in range(1, count + 1)]


def rely_on_order(names: Collection[str], regex: str | None) -> bool:
    """Say whether some of a pattern's cases are told apart only by their order."""
    if regex is None or len(names) < 2:
        return False
    are_positions = "?P<case>" not in regex and list(names) == positions(len(names))
    return are_positions or any(f"{name} #2" in names for name in names)


def wording(text: str, integers: int = 0) -> str:
    """Leave out a text's numbers and their units, but for the first few plain integers."""
    kept, is_kept, unit_at = [], True, -1
    for word in _WORD.finditer(text):
        if re.match(r"\W*\d", word[0]):
            is_kept = integers > 0 and bool(_INTEGER.fullmatch(word[0]))
            integers -= is_kept
            is_bare = word[0][-1].isdigit() and text.startswith(" ", word.end())
            unit_at = word.end() + 1 if is_bare else -1
        elif word.start() != unit_at or not is_unit(word[0].strip("()[]")):
            is_kept = bool(re.search(r"\w", word[0]))
        if is_kept:
            kept.append(word[0])
    return " ".join(kept)


def _candidates(rows: Sequence[Row]) -> Iterator[list[list[str]]]:
    """Yield ways to name the rows, each as the parts of their names. Words go before numbers."""
    starts = _without_ranks([row.before for row in rows])
    yield [[wording(_GO_THREADS.sub(r"\1", _first_column(row.own) + " ")) for row in rows]]
    yield [[wording(row.own) for row in rows]]
    yield [words := list(map(wording, starts))]
    yield [words, [wording(row.after) for row in rows]]
    for count in range(1, _MOST_NUMBERS + 1):
        yield [labels := [wording(_first_column(start), count) for start in starts]]
        yield [labels, words]
    for depth in range(min(len(row.above) for row in rows)):
        lines = [row.above[depth] for row in rows]
        headings = _without_ranks(lines)
        if headings == lines:  # or else they list the cases, and their numbers are no measurements
            headings = [wording(line, integers=1) for line in lines]
        if all(headings):
            yield [headings]
            yield [headings, words]


def _first_column(text: str) -> str:
    """Cut off a table's later columns, which hold measurements more often than names."""
    return re.split(r"\t|  |[|│]", text.lstrip(" \t|│"))[0]


def _without_ranks(lines: list[str]) -> list[str]:
    """Drop the numbers that only count the lines, since they stay put when the rows are sorted."""
    ranks = [_RANK.match(line) for line in lines]
    if [rank and rank[1] for rank in ranks] != positions(len(lines)):
        return lines
    return [_RANK.sub("", line, count=1) for line in lines]
