"""Conclude a search for a patch: choose the result, and gather its evidence and its doubts."""

from collections.abc import AsyncIterator, Iterator
from typing import TypedDict

from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.engine.text import one_line, plural
from branchwise.evaluators.base import Conclusion
from branchwise.evaluators.patches.confirmation import HELD_OUT, Confirmation
from branchwise.evaluators.patches.new_tests import files_of
from branchwise.evaluators.patches.selection import Selection
from branchwise.evaluators.patches.table import Row, Table
from branchwise.evaluators.tests.scoring import is_of_the_check, some_tests
from branchwise.repo import changed_data
from branchwise.repo.split import rewritten
from branchwise.runs.attempt import attempt, merit


class TestEvidence(TypedDict):
    command: str
    author: int | None  # None: a second look
    passed_by: list[int]
    files: list[str]
    before: str  # how it ends on the starting code
    after: str  # and with the result
    is_returned: bool  # the result's patch holds it


class PatchEvidence(TypedDict):
    node: int
    regressions: int
    size: int
    fault: str


class Evidence(TypedDict):
    tests: list[TestEvidence]
    patches: list[PatchEvidence]  # best first
    agreeing: list[int]  # independent attempts that end every test as the result does
    reviewed: list[int]  # the attempts that had a second look, to its end
    tiebreak: bool  # a model chose the result from among equals
    left_out: list[str]  # the user's tests that did not have to pass
    pinned: list[str]  # those that stand between a fix and success
    doubts: list[str]


async def conclusion_of(selection: Selection, finalists: list[Node]) -> Conclusion:
    """Give the end record `evidence`, `round`, and as `commit` that of a confirmed result."""
    table, winner = selection.table(), selection.winner()
    best = selection.patches[winner[0].node].node if winner else _best(selection, table, finalists)
    doubts = list(_why_none(table))
    if winner:
        doubts = [doubt async for doubt in _doubts(selection, table, *winner)]
    evidence = Evidence(
        tests=list(_tests(selection, table, best, winner[1]["test"] if winner else "")),
        patches=[
            PatchEvidence(
                node=row.node, regressions=row.regressions, size=row.size, fault=row.fault
            )
            for row in table.ranked
        ],
        agreeing=[row.node for row in table.agreeing(winner[0])] if winner else [],
        reviewed=[review["node"] for review in selection.reviews if review["is_whole"]],
        tiebreak=bool(winner and table.tied and table.preferred == winner[0].node),
        left_out=selection.runner.left_out.names,
        pinned=list(table.pinned[0].broken) if table.pinned else [],
        doubts=[doubt for doubt in doubts if not is_of_the_check(doubt)],
    )
    facts: Facts = {"evidence": evidence, "round": selection.round}
    warnings, project = list(doubts), selection.project
    if winner:
        facts["commit"] = commit = await selection.returned(*winner)
        warnings += await changed_data.warnings(
            project.repository, project.policy, project.base, commit
        )
    return Conclusion(best, bool(winner), warnings, facts)


def _best(selection: Selection, table: Table, finalists: list[Node]) -> Node | None:
    """Choose the best of attempts that have all failed. It is never one that was turned down."""
    allowed = [node for node in finalists if node.score is not None and selection.may_return(node)]
    ranked = (node for row in table.ranked for node in allowed if node.id == row.node)
    originals = (node for node in ranked if node.duplicate_of is None)
    best = next(originals, None) if table.needs_test else None
    return best or max(allowed, key=merit, default=None)


def _tests(
    selection: Selection, table: Table, best: Node | None, returned: str
) -> Iterator[TestEvidence]:
    patch = selection.patches.get(best.id) if best else None
    for key, column in table.columns.items():
        test = selection.new_tests[key]
        after = patch and selection.new_tests.known(test, patch.fingerprint)
        yield TestEvidence(
            command=test["command"], author=min(column.authors, default=None),
            passed_by=[row.node for row in table.rows if key in row.passed],
            files=sorted(test["files"]), before=test["before"],
            after=after["text"] if after else "", is_returned=key == returned,
        )  # fmt: skip


async def _doubts(
    selection: Selection, table: Table, row: Row, confirmation: Confirmation
) -> AsyncIterator[str]:
    project, patch = selection.project, selection.patches[row.node]
    for doubt in (confirmation["results"] or attempt(patch.node))["doubts"]:
        yield doubt
    for key in (key for key in table.columns if key not in row.passed):
        yield _failed(selection, table, key)
    for lack in selection.postponed:
        yield f"{lack}, because of an outage. Resume the run to try again."
    if confirmation["test"]:
        test = selection.new_tests[confirmation["test"]]
        if test["doubt"]:
            yield test["doubt"]
        for path in await rewritten(project.repository, project.base, files_of(test)):
            yield f"The patch rewrites part of {path}. Your tests were run as they were before."


def _failed(selection: Selection, table: Table, key: str) -> str:
    authors, command = table.columns[key].authors, selection.new_tests[key]["command"]
    whose = f"attempt {authors[0]}" if authors else "a second look"
    others = [str(row.node) for row in table.rows if key in row.passed]
    who = f"It passes with attempt {', '.join(others)}." if others else "No patch passes it."
    return f"The patch fails a test that {whose} wrote: `{one_line(command, 300)}`. {who}"


def _why_none(table: Table) -> Iterator[str]:
    """Explain why attempts that came close are no success."""
    for row in table.pinned[:1]:
        tests = plural(len(row.broken), "test")
        yield (
            f"Attempt {row.node} passes a test of the report, but breaks {tests} of yours:"
            f" {some_tests(list(row.broken))}. A test may pin the very behaviour that the report"
            " asks to change. If so, leave it out with --ignore-test."
        )
    for row in (row for row in table.rows if row.fault):
        why = "It fails the holdout." if row.fault == HELD_OUT else one_line(row.fault, 300)
        yield f"Attempt {row.node} was refused. {why}"
