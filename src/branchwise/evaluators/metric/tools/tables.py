"""Parse the text that each benchmark tool prints for people. Other lines are passed over."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_NUMBER = r"\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?"
_UNIT = r"[pnuµμm]?s"
_TIME = rf"(?P<value>{_NUMBER}) (?P<unit>{_UNIT})"

_PYTEST_TITLE = re.compile(r"-+ benchmark(?: '(?P<group>.*)')?: \d+ tests -+")
_PYTEST_HEADING = re.compile(rf"Name \(time in (?P<unit>{_UNIT})\)(?P<columns>.*)")
_PYTEST_COLUMNS = ("Median", "Mean", "Min")  # the first that is printed counts
_PYTEST_CELL = re.compile(r"  +")
_PYTEST_NOW = " (NOW)"  # marks the rows of this run, when --benchmark-compare adds stored ones

_HYPERFINE_NAME = re.compile(r"Benchmark #?\d+: (?P<name>.*)")
_HYPERFINE_TIME = re.compile(rf" +Time \((?:mean ± σ|abs ≡)\): +{_TIME}")

_GO_NAME = re.compile(r"(Benchmark(?![a-z])\S*) *(?:\t|$)")
_GO_TIME = re.compile(rf"(?:^|\s)\d+\s+(?P<value>{_NUMBER}) (?P<unit>ns)/op")
_GO_THREADS = re.compile(r"-\d+$")

_CRITERION_TIME = re.compile(rf"time: +\[{_NUMBER} {_UNIT} {_TIME} {_NUMBER} {_UNIT}\]")
_BENCHER_ROW = re.compile(rf"test (?P<name>.*?\S) +\.\.\. bench: +{_TIME}/iter")

_GOOGLE_HEADING = re.compile(r"Benchmark +Time +CPU +Iterations")
_GOOGLE_ROW = re.compile(
    rf"(?!.* (?:ERROR OCCURRED|SKIPPED): )(?P<name>.*?\S) +{_TIME} +{_NUMBER} {_UNIT} +\d"
)


class Timing(NamedTuple):
    """Hold one case's time, in the unit that the tool gave."""

    name: str
    value: float
    unit: str = "s"
    group: str = ""  # such as a package, within which the name is meant to be unique


def pytest_benchmark(lines: Sequence[str]) -> Iterator[Timing]:
    timings = [
        timing
        for index, line in enumerate(lines)
        if _PYTEST_HEADING.match(line)
        for timing in _pytest_table(lines, index)
    ]
    for timing in [each for each in timings if each.name.endswith(_PYTEST_NOW)] or timings:
        yield timing._replace(name=timing.name.removesuffix(_PYTEST_NOW))


def _pytest_table(lines: Sequence[str], start: int) -> Iterator[Timing]:
    """Read the rows between the rules under a heading. A name may hold anything, so count back."""
    heading, title = _PYTEST_HEADING.match(lines[start]), _PYTEST_TITLE.match(lines[start - 1])
    assert heading
    columns = _PYTEST_CELL.split(heading["columns"].strip())
    wanted = [columns.index(name) for name in _PYTEST_COLUMNS if name in columns]
    for index in range(start + 2, len(lines)) if wanted else ():
        cells = _PYTEST_CELL.split(lines[index].rstrip())
        name, values = " ".join(cells[: -len(columns)]), cells[-len(columns) :]
        if not (name and (number := re.match(_NUMBER, values[wanted[0]]))):
            return
        yield Timing(name, _float(number[0]), heading["unit"], (title and title["group"]) or "")


def hyperfine(lines: Sequence[str]) -> Iterator[Timing]:
    name = ""
    for line in lines:
        if heading := _HYPERFINE_NAME.match(line):
            name = heading["name"]
        elif name and (time := _HYPERFINE_TIME.match(line)):
            yield _timing(name, time)


def go(lines: Sequence[str]) -> list[Timing]:
    """Read Go's results. What a benchmark prints itself may come between its name and its time."""
    timings, package, name = [], "", ""
    for line in lines:
        if line.startswith("pkg: "):
            package = line.removeprefix("pkg: ")
        elif named := _GO_NAME.match(line):
            name = named[1]
        if name and (time := _GO_TIME.search(line)):
            timings.append(_timing(name, time, package))
    # GOMAXPROCS differs between machines, so it is part of a name only if -cpu varies it.
    if len({tuple(_GO_THREADS.findall(timing.name)) for timing in timings}) == 1:
        timings = [each._replace(name=_GO_THREADS.sub("", each.name)) for each in timings]
    return without_repeats(timings)


def criterion(lines: Sequence[str]) -> Iterator[Timing]:
    """Read the middle of each interval. A long name stands on the line above it."""
    for index, line in enumerate(lines):
        if time := _CRITERION_TIME.search(line):
            yield _timing(line[: time.start()].strip() or lines[index - 1].strip(), time)
        elif row := _BENCHER_ROW.match(line):
            yield _timing(row["name"], row)


def google_benchmark(lines: Sequence[str]) -> list[Timing]:
    """Read the real times. Of a repeated case's rows and statistics, only the median counts."""
    start = next((i for i, line in enumerate(lines) if _GOOGLE_HEADING.match(line)), len(lines))
    rows = [_timing(row["name"], row) for row in map(_GOOGLE_ROW.match, lines[start:]) if row]
    names = {row.name for row in rows}
    stems = {name.removesuffix("_median") for name in names if name.endswith("_median")}
    repeated = {stem for stem in stems if {f"{stem}_mean", f"{stem}_stddev"} <= names}
    timings = []
    for row in rows:
        stem, _, statistic = row.name.rpartition("_")
        if stem in repeated and statistic == "median":
            timings.append(row._replace(name=stem))
        elif repeated.isdisjoint([stem, row.name]):
            timings.append(row)
    return timings


def without_repeats(timings: Iterable[Timing]) -> list[Timing]:
    """Replace the repeats of each case by their median."""
    repeats = defaultdict[Timing, list[float]](list)
    for timing in timings:
        repeats[timing._replace(value=0)].append(timing.value)
    return [case._replace(value=statistics.median(values)) for case, values in repeats.items()]


def _timing(name: str, time: re.Match[str], group: str = "") -> Timing:
    return Timing(name, _float(time["value"]), time["unit"], group)


def _float(printed: str) -> float:
    return float(printed.replace(",", ""))
