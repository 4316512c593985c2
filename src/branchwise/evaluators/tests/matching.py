"""Match the tests of a run with those of the start, although some entries come and go.

No test that ran at the start may simply vanish: another must have run in its place, or the entry
must be a further try of a test that is still there.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from branchwise.evaluators.tests.junit import Status, Test

Statuses = Mapping[str, Status]
EXCUSED = ("skipped", "optional")  # such a test need not pass
_REPEAT = re.compile(r"(?s)(.*)( #\d+| \(run \d+\))")
_JAVASCRIPT_FILE = re.compile(r"[^>]*\.[cm]?[jt]sx? > ")
# The start of a function's case: pytest's `f[1]`, JUnit's `f(int)[1]`, Go's `F/a`, ddt's `f_1_a`.
_CASE = re.compile(r" > [\w:]+?(\([^()]*\))?(\[|/|_\d+_)")
_FUNCTION = re.compile(r"[\w:]+(\(\))?")


def last_outcomes(tests: Mapping[str, Test], has_passed: bool) -> dict[str, Test]:
    """Let a test's further tries replace its failure.

    A pass after a failure may be of another test with the same name, unless the check has passed.
    """
    kept, latest = dict[str, Test](), dict[str, str]()
    for name, test in tests.items():
        first, suffix = _split_repeat(name)
        before = latest.get(first)
        if before and kept[before].status == "failed":
            if test.status == "passed" and has_passed:
                kept[before] = test
            if suffix.startswith(" #") and kept[before].status == test.status:
                kept[before] = test
                continue
        kept[name], latest[first] = test, name
    return kept


class Matched(NamedTuple):
    was: dict[str, Status]  # the tests of the start, also under the ids that they have now
    missing: list[str]
    replaced: list[str]  # those that have another id now, though theirs seemed stable


def matched(
    was: Statuses, now: Statuses, unstable: Collection[str] = (), has_stand_ins: bool = False
) -> Matched:
    """Give each test that is gone a successor, if there is one.

    Args:
        unstable: The ids that a second run of the starting code did not have.
        has_stand_ins: A failed entry may stand for a set-up, and nothing in the report says so.
    """
    gone = [name for name, status in was.items() if name not in now and status != "unloaded"]
    suffixes = {_split_repeat(name)[1] for name in now} if gone else set()
    gone = [name for name in gone if not _was_further_try(name, was, now, suffixes)]
    successors, kept = _Successors(was, now), dict(was)
    missing, replaced = [], []
    passing_groups = {_group(name) for name, status in was.items() if status == "passed"}
    # Skipped tests choose first, so that they get the skipped successors. Unstable ones take any.
    for name in sorted(gone, key=lambda name: (was[name] not in EXCUSED, name in unstable)):
        is_excused, may_stand_in = was[name] in EXCUSED, has_stand_ins and was[name] == "failed"
        if may_stand_in and _is_group(name, now):
            continue
        families = [_family(_split_repeat(name)[0])]
        if name in unstable or (may_stand_in and _may_hide_tests(name, passing_groups)):
            families.append("")
        if successor := successors.take(families, is_excused):
            kept[successor] = was[name]
            replaced += [] if is_excused or name in unstable else [name]
        elif not is_excused:
            missing.append(name)
    return Matched(kept, missing, replaced)


class _Successors:
    """Hand out each test that the start did not have, once."""

    def __init__(self, was: Statuses, now: Statuses) -> None:
        self._now, self._free = now, {name: None for name in now if name not in was}
        self._families: dict[bool, dict[str, list[str]]] = defaultdict(dict)

    def take(self, families: list[str | None], is_excused: bool) -> str | None:
        known = self._families[is_excused]
        for family in (family for family in families if family is not None):
            if family not in known:
                known[family] = [
                    name
                    for name in reversed(self._free)
                    if name.startswith(family) and self._can_succeed(name, is_excused)
                ]
            while known[family]:
                if (name := known[family].pop()) in self._free:
                    del self._free[name]
                    return name
        return None

    def _can_succeed(self, name: str, is_excused: bool) -> bool:
        return self._now[name] in (EXCUSED if is_excused else ("passed", "failed"))


def _family(name: str) -> str | None:
    """Return how the ids of the test's successors must start. A function's id cannot change."""
    if found := _JAVASCRIPT_FILE.match(name) or _CASE.search(name):
        return name[: found.end()]
    return None if _FUNCTION.fullmatch(name.rpartition(" > ")[2]) else _group(name)


def _group(name: str) -> str:
    return "".join(name.rpartition(" > ")[:2])


def _is_group(name: str, now: Statuses) -> bool:
    """Say whether an entry was for a class or a `describe` block, whose tests now pass."""
    top, own = name.partition(" > ")[0], name.rpartition(" > ")[2]
    passed = (other for other, status in now.items() if status == "passed")
    return any(
        other.startswith(f"{top} > ") and f" > {own} > " in f" > {other}" for other in passed
    )


def _may_hide_tests(name: str, passing_groups: Collection[str]) -> bool:
    """Say whether an entry may be a set-up that failed, so that no test beside it could pass."""
    return _group(name) not in passing_groups and not _CASE.search(name)


def without_repeat(name: str) -> str:
    """Take off the numbers that tell the runs and tries of one test apart."""
    first, suffix = _split_repeat(name)
    return without_repeat(first) if suffix else name


def _split_repeat(name: str) -> tuple[str, str]:
    repeat = _REPEAT.fullmatch(name)
    return (repeat[1], repeat[2]) if repeat else (name, "")


def _was_further_try(name: str, was: Statuses, now: Statuses, suffixes: Collection[str]) -> bool:
    """Say whether the entry was there only because something had failed, as in `a || a`."""
    first, suffix = _split_repeat(name)
    if not suffix or first not in now:
        return False
    return was.get(first) == "failed" if suffix.startswith(" #") else suffix not in suffixes
