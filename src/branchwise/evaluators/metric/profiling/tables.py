"""Put the tables in a profiler's output in order of cost, and drop their idle rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from branchwise.engine.text import clip
from branchwise.evaluators.metric.profiling.places import Paths, cited

IDLE = 0.01  # A row with a smaller share of the cost is dropped.
_MAX_ROWS, _MAX_CALLERS = 15, 8
_MAX_ROW, _MAX_BETWEEN = 240, 800  # characters
_N = r"\d+(?:\.\d+)?"


class Row(NamedTuple):
    text: str
    own: float  # its share of the cost
    total: float  # with what it calls, or 0 if that is unknown or of no interest
    symbol: str = ""  # the function's name, from a profiler that gives no file


class Condensed(NamedTuple):
    text: str
    symbols: list[str]  # of its rows, in their order


@dataclass(frozen=True)
class _Format:
    """Describe a profiler's table. A row has the groups `own`, and perhaps `total` and `symbol`."""

    heading: str
    row: str
    between_rows: str = "(?!)"
    is_percent: bool = True  # or else the costs are in any unit, and are compared with their sum


_FORMATS = (
    _Format(  # pstats
        r" *ncalls +tottime +percall +cumtime +percall +filename",
        rf" *\d+(?:/\d+)? +(?P<own>{_N}) +(?:{_N} +)?(?P<total>{_N}) +(?:{_N} +)?[^\d\s]",
        is_percent=False,
    ),
    _Format(  # pprof -top
        r" *flat +flat% +sum% +cum +cum%",
        rf" *\S+ +(?P<own>{_N})% +{_N}% +\S+ +(?P<total>{_N})% +(?P<symbol>\S+)",
    ),
    _Format(  # perf report, which may draw each row's callers below it
        r"# +(?:Children +Self|Overhead) ",
        rf" +(?:(?P<total>{_N})% +)?(?P<own>{_N})% (?:.*\[[.kguH]\] (?P<symbol>.*?)(?:  |$))?",
        between_rows=r"#[ .]*$|$| {10}",
    ),
    _Format(  # gprof's flat profile
        r" *time +seconds +seconds +calls ",
        rf" *(?P<own>{_N})(?: +{_N})+ +(?P<symbol>\S.*)",
    ),
    _Format(r" *ticks +total +nonlib +name", rf" *\d+ +(?P<own>{_N})% "),  # node --prof-process
)


def condensed(output: str, paths: Paths) -> Condensed:
    """Rewrite each table, and shorten the text around it. Without a table, change nothing."""
    lines, parts, symbols, done = output.split("\n"), list[str](), list[str](), 0
    for index, line in enumerate(lines):
        form = next((form for form in _FORMATS if re.match(form.heading, line)), None)
        matches, end = _table(form, lines, index + 1) if form else ([], index)
        if form and matches:
            rows = costliest(_rows(form, matches, paths))
            parts += [clip("\n".join(lines[done:index]), _MAX_BETWEEN), line.rstrip()]
            parts += [row.text for row in rows]
            symbols += [row.symbol for row in rows if row.symbol]
            done = end
    if not parts:
        return Condensed(output, [])
    return Condensed("\n".join([*parts, clip("\n".join(lines[done:]), _MAX_BETWEEN)]), symbols)


def costliest(rows: Sequence[Row]) -> list[Row]:
    """Return the rows that cost the most themselves, and then those whose callees do."""
    by_own = sorted((row for row in rows if row.own >= IDLE), key=lambda row: -row.own)[:_MAX_ROWS]
    callers = (row for row in rows if row.total >= 5 * IDLE and row not in by_own)
    return by_own + sorted(callers, key=lambda row: -row.total)[:_MAX_CALLERS]


def _table(form: _Format, lines: Sequence[str], start: int) -> tuple[list[re.Match[str]], int]:
    """Match the rows from `start` on. Also return the index of the first line after them."""
    matches = []
    for index in range(start, len(lines)):
        if match := re.match(form.row, lines[index]):
            matches.append(match)
        elif not re.match(form.between_rows, lines[index]):
            return matches, index
    return matches, len(lines)


def _rows(form: _Format, matches: Sequence[re.Match[str]], paths: Paths) -> list[Row]:
    whole = 100 if form.is_percent else sum(float(match["own"]) for match in matches) or 1
    rows = []
    for match in matches:
        text, fields = match.string.rstrip()[:_MAX_ROW], match.groupdict()
        symbol = fields.get("symbol") or ""
        # A runner's frames enclose everything, and would crowd out the project's own callers.
        may_be_ours = symbol or any(paths.find(place.path) for place in cited(text))
        total = float(fields.get("total") or 0) if may_be_ours else 0
        rows.append(Row(text, float(match["own"]) / whole, total / whole, symbol))
    return rows
