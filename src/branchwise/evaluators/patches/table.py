"""Rank patches by a table of which passes which test, and say when enough of them agree.

Every valid test runs on every fix, so a right fix outlives a wrong test of its own. An attempt that
built on another, or was shown it, does not count as agreeing with it.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

_ENOUGH_ALIKE = 3  # patches that behave alike, whoever wrote their tests
_ENOUGH_PINNED = 4  # patches that break the same tests of the user's


@dataclass(frozen=True)
class Row:
    """What is known of one attempt's fix."""

    node: int
    fingerprint: str
    size: int  # lines
    regressions: int = 0  # the user's tests that must pass, and do not
    broken: tuple[str, ...] = ()  # the ids of those, as far as they are known
    passed: frozenset[str] = frozenset()  # the keys of the models' tests that it passes
    seen: frozenset[int] = frozenset()  # the attempts that it built on, or was shown
    fault: str = ""  # why it was refused as a finalist


@dataclass(frozen=True)
class Column:
    """A model's test that tells patches apart: it shows the bug, or a reviewer has found it."""

    authors: tuple[int, ...]  # the attempts that wrote it. None did if a reviewer found it.
    shows_bug: bool = True


@dataclass(frozen=True)
class Table:
    rows: Sequence[Row]
    columns: Mapping[str, Column]  # by the tests' keys
    needs_test: bool = True  # False if the user's own tests show the bug
    preferred: int | None = None  # by a model, among patches that are tied

    @cached_property
    def ranked(self) -> list[Row]:
        """Order the rows, best first."""

        def key(row: Row) -> tuple[object, ...]:
            return (
                *self._merit(row),
                row.node != self.preferred,
                not self._passes_own_test(row),
                row.node,
            )

        return sorted(self.rows, key=key)

    @cached_property
    def passing(self) -> list[Row]:
        """List the rows that may be returned as a success, best first."""
        whole = (row for row in self.ranked if not (row.regressions or row.fault))
        return [row for row in whole if self.reproductions(row) or not self.needs_test]

    def reproductions(self, row: Row) -> list[str]:
        """List the tests that fail on the starting code and pass with this fix."""
        columns = self.columns.items()
        return [key for key, column in columns if column.shows_bug and key in row.passed]

    def agreeing(self, row: Row) -> list[Row]:
        """List the attempts that end every test as this one does, each made without the others."""
        found = [row]
        for other in self.rows:
            is_alike = _behaviour(other) == _behaviour(row) and not other.fault
            if is_alike and all(_are_independent(other, each) for each in found):
                found.append(other)
        return found[1:]

    @property
    def is_settled(self) -> bool:
        """Say whether two attempts agree at the top, and so each passes the other's test."""
        if not self.passing:
            return False
        leader = self.passing[0]
        alike = (row for row in self.passing if row.passed == leader.passed)
        pairs = itertools.combinations(filter(self._passes_own_test, alike), 2)
        has_pair = any(itertools.starmap(_are_independent, pairs))
        return has_pair or 1 + len(self.agreeing(leader)) >= _ENOUGH_ALIKE

    @cached_property
    def pinned(self) -> list[Row]:
        """Find the fixes that show the bug to be gone, and fail only by tests of the user's.

        Such a test may pin the very behaviour that is to change. Only the user can tell.
        """
        if self.passing or not self.needs_test:
            return []
        return [row for row in self.ranked if row.broken and self.reproductions(row)]

    def is_blocked(self, known: Collection[int] = ()) -> bool:
        """Say whether so many fixes break the same tests that more attempts would do so too.

        Those in `known` do not count, since the user has seen them and has asked for more.
        """
        counts = Counter(row.broken for row in self.pinned if row.node not in known)
        return max(counts.values(), default=0) >= _ENOUGH_PINNED

    @property
    def tied(self) -> list[Row]:
        """Return the leader and its first rival of equal merit that a test tells from it."""
        for rival in self.passing[1:]:
            leader = self.passing[0]
            if self._merit(rival) == self._merit(leader) and rival.passed != leader.passed:
                return [leader, rival]
        return []

    def _passes_own_test(self, row: Row) -> bool:
        return any(row.node in self.columns[key].authors for key in row.passed)

    def _merit(self, row: Row) -> tuple[int, ...]:
        """Rank by regressions, then tests passed, then agreement, then size. Less is better."""
        agreeing = self.agreeing(row)
        same = sum(other.fingerprint == row.fingerprint for other in agreeing)
        return bool(row.fault), row.regressions, -len(row.passed), -len(agreeing), -same, row.size


def _behaviour(row: Row) -> tuple[object, ...]:
    return row.regressions, row.broken, row.passed


def _are_independent(one: Row, other: Row) -> bool:
    return one.node != other.node and one.node not in other.seen and other.node not in one.seen
