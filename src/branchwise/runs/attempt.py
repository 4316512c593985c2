"""What a node of `solve --check` keeps. Its state holds `branch` and `commit`."""

from typing import TypedDict, cast

from branchwise.code.infill.record import Record
from branchwise.engine.node import Node
from branchwise.engine.tree import Tree
from branchwise.evaluators.tests.check import TestRun
from branchwise.repo.file_notes import FileNotes

MOST_PATCH = 200_000  # characters that a node keeps


class Attempt(TypedDict, total=False):
    account: str  # of the change, in the agent's words
    diff: str  # from its parent
    patch: str  # from the start, for readers and prompts. The exact one comes from git.
    tree: str
    files: FileNotes
    passed: int
    total: int  # 0 without a report
    cause: str  # of a failure: one of `marks.CAUSES`
    doubts: list[str]  # that remain though it passed
    output: str
    reward: float  # the critic's
    reflection: str
    tiebreak: float
    trial: TestRun  # the start's alone
    # For the policy, which explains them:
    mendable: bool
    shared: float
    refill: Record


def attempt(node: Node) -> Attempt:
    return cast(Attempt, node.data or {})


def best_of(tree: Tree) -> Node | None:
    """Of equals, the one that the critic prefers, and then the first."""
    scored = (node for node in tree if node.score is not None)
    return max(scored, key=lambda n: (n.score, attempt(n).get("tiebreak", 0.0)), default=None)
