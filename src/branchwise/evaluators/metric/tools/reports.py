"""Parse the JSON that each benchmark tool prints. Objects of any other shape are passed over."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from branchwise.evaluators.metric.tools import tables
from branchwise.evaluators.metric.tools.tables import Timing

Objects = Sequence[dict[str, Any]]
_OBJECT = re.compile(r'\{\s*"')
_MAX_FALSE_STARTS = 200  # Each takes time in proportion to the text before it.


def objects_in(output: str) -> Iterator[dict[str, Any]]:
    """Yield the outermost JSON objects among any other text. All their numbers are floats."""
    decoder, position, false_starts = json.JSONDecoder(parse_int=float), 0, 0
    while false_starts < _MAX_FALSE_STARTS and (start := _OBJECT.search(output, position)):
        try:
            fields, position = decoder.raw_decode(output, start.start())
            yield fields
        except (ValueError, RecursionError):
            position, false_starts = start.end(), false_starts + 1


def pytest_benchmark(objects: Objects) -> Iterator[Timing]:
    for entry in _entries(objects, "benchmarks"):
        match entry:
            case {"name": str(name), "fullname": str(test), "stats": {"median": float(seconds)}}:
                yield Timing(name, seconds, group=test.removesuffix(name).rstrip(":"))


def hyperfine(objects: Objects) -> Iterator[Timing]:
    """Read each result once, though hyperfine exports all so far after every command."""
    for entry in {repr(entry): entry for entry in _entries(objects, "results")}.values():
        match entry:
            case {"command": str(name), "median": float(seconds)}:
                yield Timing(name, seconds)


def go(objects: Objects) -> list[Timing]:
    """Put together the text that `go test -json` has cut into events."""
    printed = defaultdict[str, list[str]](list)
    for event in objects:
        match event:
            case {"Action": "output", "Output": str(text)}:
                printed[str(event.get("Package"))].append(text)
    return tables.go([line for texts in printed.values() for line in "".join(texts).splitlines()])


def criterion(objects: Objects) -> Iterator[Timing]:
    for message in objects:
        match message:
            case {"id": str(name), "typical": {"estimate": float(value), "unit": str(unit)}}:
                yield Timing(name, value, unit)


def google_benchmark(objects: Objects) -> list[Timing]:
    """Read the real times. The median of a case's repetitions may be reported without them."""
    timings = []
    for entry in _entries(objects, "benchmarks"):
        match entry:
            case {"error_occurred": True} | {"skipped": True}:
                continue
            case {"run_name": str(name), "real_time": float(value), "time_unit": str(unit)}:
                if entry.get("aggregate_name", "median") == "median":
                    timings.append(Timing(name, value, unit))
    return tables.without_repeats(timings)


def _entries(objects: Objects, key: str) -> list[Any]:
    lists = (fields.get(key) for fields in objects)
    return [entry for entries in lists if isinstance(entries, list) for entry in entries]
