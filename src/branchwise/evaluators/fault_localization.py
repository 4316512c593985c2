"""Which lines are likely to hold the fault, by the tests that run them and by the failure."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

Place = tuple[str, int]  # a path, and a line's number
Suspect = tuple[str, int, float]  # and its weight
_MOST_SUSPECTS = 300
_NAMED = 0.5  # for the line that a failure names last; it halves for each before that
_OTHER = 0.1  # for a line that nothing points to


@dataclass
class Test:
    name: str
    passed: bool = False
    places: set[Place] = field(default_factory=set)


def tests_in(events: Iterable[Sequence[str]]) -> list[Test]:
    """From what a traced run has reported. A test that never ended has failed."""
    tests, has_failed = [Test("")], False  # with whatever runs before the first
    for kind, *facts in events:
        if kind == "start" and facts:
            tests.append(Test(facts[0]))
            has_failed = False
        elif kind == "line" and len(facts) == 2 and facts[1].isdecimal():
            tests[-1].places.add((facts[0], int(facts[1])))
        elif kind in ("pass", "fail", "skip", "no test"):  # a subtest has a verdict of its own
            has_failed |= kind == "fail"
            tests[-1].passed = not has_failed
    return tests[1:] or tests


def by_coverage(tests: Sequence[Test]) -> dict[Place, float]:
    """Ochiai's measure: 1 for a line that all the failing tests run, and no other."""
    failing = Counter(place for test in tests if not test.passed for place in test.places)
    running = Counter(place for test in tests for place in test.places)
    failures = sum(not test.passed for test in tests)
    return {place: n / math.sqrt(failures * running[place]) for place, n in failing.items()}


def ranked(
    covered: Mapping[Place, float], named: Sequence[Place], others: Iterable[Place]
) -> list[Suspect]:
    """`named` are in the order of a traceback, the innermost last."""
    top = max(covered.values(), default=1.0)
    weights = dict.fromkeys(others, _OTHER)
    weights |= {place: max(_OTHER, weight / top) for place, weight in covered.items()}
    for depth, place in enumerate(dict.fromkeys(reversed(named))):
        weights[place] = weights.get(place, _OTHER) + _NAMED / 2 ** min(depth, 4)
    order = sorted(weights, key=lambda place: (-weights[place], place))
    return [(*place, round(weights[place], 4)) for place in order[:_MOST_SUSPECTS]]
