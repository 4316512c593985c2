"""Rank lines by how likely they are to hold the fault, from test coverage and tracebacks."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

Place = tuple[str, int]  # a path, and a line's number
Suspect = tuple[str, int, float]  # a path, a line's number and its weight
_MAX_SUSPECTS = 300
_TRACEBACK_WEIGHT = 0.5  # for the innermost frame; it halves with each frame further out
_BASE_WEIGHT = 0.1  # for a line that nothing points to


@dataclass
class Test:
    """Record whether a test passed, and which lines it ran."""

    name: str
    passed: bool = False
    places: set[Place] = field(default_factory=set)


def tests_in(events: Iterable[Sequence[str]]) -> list[Test]:
    """Read the tests from a traced run's events. A test that never ended has failed."""
    tests, has_failed = [Test("")], False  # for lines that run before the first test
    for kind, *fields in events:
        if kind == "start" and fields:
            tests.append(Test(fields[0]))
            has_failed = False
        elif kind == "line" and len(fields) == 2 and fields[1].isdecimal():
            tests[-1].places.add((fields[0], int(fields[1])))
        elif kind in ("pass", "fail", "skip", "no test"):  # a subtest has a verdict of its own
            has_failed |= kind == "fail"
            tests[-1].passed = not has_failed
    return tests[1:] or tests


def by_coverage(tests: Sequence[Test]) -> dict[Place, float]:
    """Compute Ochiai scores. A line scores 1 if all failing tests and no passing test run it."""
    failing = Counter(place for test in tests if not test.passed for place in test.places)
    running = Counter(place for test in tests for place in test.places)
    failures = sum(not test.passed for test in tests)
    return {place: n / math.sqrt(failures * running[place]) for place, n in failing.items()}


def ranked(
    covered: Mapping[Place, float], named: Sequence[Place], others: Iterable[Place]
) -> list[Suspect]:
    """Combine coverage scores with the lines that a failure names, most suspicious first.

    `named` is in traceback order, with the innermost frame last. `others` get only the base weight.
    """
    top = max(covered.values(), default=1.0)
    weights = dict.fromkeys(others, _BASE_WEIGHT)
    weights |= {place: max(_BASE_WEIGHT, weight / top) for place, weight in covered.items()}
    for depth, place in enumerate(dict.fromkeys(reversed(named))):
        weights[place] = weights.get(place, _BASE_WEIGHT) + _TRACEBACK_WEIGHT / 2 ** min(depth, 4)
    order = sorted(weights, key=lambda place: (-weights[place], place))
    return [(*place, round(weights[place], 4)) for place in order[:_MAX_SUSPECTS]]
