"""Run every valid test on every patch, and confirm the leader.

All that it finds out is stored in the run as it goes, so a resume rebuilds the same table.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

from branchwise.engine.drive import in_time
from branchwise.engine.errors import Exhausted
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.env.project import Project
from branchwise.evaluators.patches.confirmation import Confirmation, Confirmer, Finalist
from branchwise.evaluators.patches.new_tests import NewTest, NewTests, files_of
from branchwise.evaluators.patches.table import Column, Row, Table
from branchwise.evaluators.tests.rules import passes
from branchwise.evaluators.tests.runner import CheckRunner
from branchwise.evaluators.tests.scoring import OF_OWN_TEST
from branchwise.repo import summaries
from branchwise.repo.fingerprint import fingerprint
from branchwise.repo.split import split, with_files
from branchwise.runs.attempt import attempt, summary
from branchwise.runs.rejections import rejections


class Review(TypedDict):
    """A second look at a patch. It is stored."""

    node: int
    test: str  # the key of a test that the patch fails, if one was found
    is_whole: bool  # False if the reviewer was cut short, or its work was undone
    linked: str  # a file of the user's own that the reviewer changed


@dataclass(frozen=True)
class Patch:
    """An attempt's change, without the tests that it brings."""

    node: Node
    fix: str  # a commit. It is the starting one if the attempt changed only tests.
    tree: str  # of that commit
    fingerprint: str  # is the same for fixes that differ only in layout and comments
    size: int


class Selection:
    """Compare the attempts that were made since the user last turned a result down."""

    def __init__(
        self,
        run: Run,
        project: Project,
        runner: CheckRunner,
        new_tests: NewTests,
        confirmer: Confirmer,
    ) -> None:
        self.run, self.project, self.runner = run, project, runner
        self.new_tests, self._confirmer = new_tests, confirmer
        self.patches: dict[int, Patch] = {}  # by node

    @property
    def round(self) -> int:
        """Count the results that the user has turned down. Each starts a new comparison."""
        return len(rejections(self.run.state.notes))

    @property
    def reviews(self) -> list[Review]:
        return list(self.run.state.learned.get(f"reviews {self.round}", ()))

    def add_review(self, review: Review) -> None:
        self.run.state.learn(f"reviews {self.round}", [*self.reviews, review])

    def prefer(self, node: int) -> None:
        """Record which of the tied patches a model has chosen."""
        self.run.state.learn(f"preferred {self.round}", node)

    @property
    def postponed(self) -> list[str]:
        """List what an outage has kept a model from doing for the result. A resume does it."""
        return list(self.run.state.learned.get(f"postponed {self.round}", ()))

    def set_postponed(self, lack: str, is_postponed: bool) -> None:
        if (lack in self.postponed) != is_postponed:
            self.run.state.learn(f"postponed {self.round}", sorted({*self.postponed} ^ {lack}))

    async def update(self, nodes: Sequence[Node]) -> None:
        """Take in these attempts, and run each test on each fix that it has not run on."""
        await self.load(nodes)
        for key in self._columns():
            for patch in self._current():
                if patch.fix != self.project.base:
                    await self.new_tests.outcome(self.new_tests[key], patch.fix, patch.fingerprint)

    async def confirm_leader(self) -> None:
        """Confirm the best passing patch, or else the next, until one holds or none is left."""
        while (passing := (table := self.table()).passing) and not self._known(table, passing[0]):
            await self._confirmer.confirm(self._finalist(table, passing[0]))

    async def finish(self, nodes: Sequence[Node]) -> None:
        """Do what is left to do, as far as the budget of time allows."""
        await self.load(nodes)
        with contextlib.suppress(Exhausted):
            async with in_time(self.run):
                await self.update(nodes)
                await self.confirm_leader()

    def table(self) -> Table:
        columns, needs_test = self._columns(), passes(self.runner.left_out)
        fixes = (patch for patch in self._current() if patch.fix != self.project.base)
        table = Table([self._row(patch, columns) for patch in fixes], columns, needs_test)
        faults = {row.node: self._fault(table, row) for row in table.passing}
        rows = [replace(row, fault=faults.get(row.node, "")) for row in table.rows]
        preferred = self.run.state.learned.get(f"preferred {self.round}")
        return Table(rows, columns, needs_test, preferred)

    def winner(self) -> tuple[Row, Confirmation] | None:
        """Return the best patch that has been confirmed."""
        table = self.table()
        known = ((row, self._known(table, row)) for row in table.passing)
        return next(((row, confirmation) for row, confirmation in known if confirmation), None)

    async def returned(self, row: Row, confirmation: Confirmation) -> str:
        """Return the commit with a winner's fix and the test that it was confirmed with."""
        repository, patch = self.project.repository, self.patches[row.node]
        files = files_of(self.new_tests[confirmation["test"]]) if confirmation["test"] else {}
        own, message = patch.node.state["commit"], summaries.message(summary(patch.node))
        commit = await with_files(repository, self.project.base, patch.fix, files, message)
        return own if await repository.tree_of(own) == await repository.tree_of(commit) else commit

    def may_return(self, node: Node) -> bool:
        """Say whether a node is the starting code, or an attempt that nobody has turned down."""
        is_current = attempt(node).get("round", 0) == self.round
        return not node.id or (is_current and not self._rejection_of(node.id))

    async def load(self, nodes: Sequence[Node]) -> None:
        """Take in attempts. Where they write no tests, one that fails has nothing to offer."""
        repository, policy, base = self.project.repository, self.project.policy, self.project.base
        for node in nodes:
            is_new = node.id and node.score is not None and node.id not in self.patches
            if is_new and (policy.accepts_tests or self._is_whole(node)):
                commit, command = node.state["commit"], attempt(node).get("test_command", "")
                fix = (await split(repository, policy, base, commit, command)).fix
                mark = await fingerprint(repository, base, fix)
                size = await repository.lines_changed(base, fix)
                fix = fix if policy.accepts_tests else commit
                self.patches[node.id] = Patch(node, fix, await repository.tree_of(fix), mark, size)

    def _current(self) -> Iterator[Patch]:
        """Yield the patches of this round, in order."""
        current, patches = self.round, (patch for _, patch in sorted(self.patches.items()))
        return (patch for patch in patches if attempt(patch.node).get("round", 0) == current)

    def _columns(self) -> dict[str, Column]:
        authors: dict[str, list[int]] = {}
        for patch in self._current():
            if (key := attempt(patch.node).get("test")) and not self.new_tests[key]["flaw"]:
                authors.setdefault(key, []).append(patch.node.id)
        columns = {key: Column(tuple(nodes)) for key, nodes in authors.items()}
        found = (review["test"] for review in self.reviews if review["test"])
        return {key: Column((), not self.new_tests[key]["flaw"]) for key in found} | columns

    def _row(self, patch: Patch, columns: dict[str, Column]) -> Row:
        data, left_out = attempt(patch.node), self.runner.left_out
        broken = tuple(name for name in data.get("failed", ()) if name not in left_out)
        regressions = 0 if self._is_whole(patch.node) else max(1, data["total"] - data["passed"])
        passed = frozenset(key for key in columns if self._passes(key, patch))
        seen = frozenset(each for node in patch.node.path() for each in _seen_by(node))
        return Row(patch.node.id, patch.fingerprint, patch.size, regressions, broken, passed, seen)

    def _is_whole(self, node: Node) -> bool:
        """Say whether an attempt breaks none of the user's tests, as --ignore-test has them now."""
        cause, failed = attempt(node)["cause"], attempt(node).get("failed")
        is_excused = failed and all(name in self.runner.left_out for name in failed)
        return not cause or cause in OF_OWN_TEST or bool(cause == "failing" and is_excused)

    def _passes(self, key: str, patch: Patch) -> bool:
        outcome = self.new_tests.known(self.new_tests[key], patch.fingerprint)
        return bool(outcome and outcome["passed"])

    def _fault(self, table: Table, row: Row) -> str:
        confirmation = self._known(table, row)
        return self._rejection_of(row.node) or (confirmation["fault"] if confirmation else "")

    def _rejection_of(self, node: int) -> str:
        """Say why the user has turned down this change, in whichever attempt they saw it."""
        for rejection in rejections(self.run.state.notes):
            old, new = self.patches.get(rejection.node), self.patches.get(node)
            if old and new and old.fingerprint == new.fingerprint:
                return f"The same change has been turned down: {rejection.text}"
        return ""

    def _known(self, table: Table, row: Row) -> Confirmation | None:
        return self._confirmer.known(self._finalist(table, row))

    def _finalist(self, table: Table, row: Row) -> Finalist:
        """Offer a fix with its own test if that has passed, and otherwise with another's."""
        patch, data = self.patches[row.node], attempt(self.patches[row.node].node)
        own = [key for key in [data.get("test")] if key and self._passes(key, patch)]
        keys = table.reproductions(row)
        keys = [key for key in own if key in keys or not table.needs_test] + keys
        tests: list[NewTest | None] = [self.new_tests[key] for key in dict.fromkeys(keys)]
        is_checked = not self.project.policy.accepts_tests and not data["cause"]
        is_checked = is_checked and data.get("ignored", []) == [*self.runner.rules.ignored]
        tests = tests if table.needs_test else [*tests[: len(own)], None]
        return Finalist(patch.fix, patch.tree, tests, is_checked)


def _seen_by(node: Node) -> list[int]:
    return [*attempt(node).get("shown", ()), *([node.parent.id] if node.parent else [])]
