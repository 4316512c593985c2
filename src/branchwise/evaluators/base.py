"""Define `Evaluator`, which scores a commit and decides at the end whether a run has succeeded.

`tests/evaluators/test_contract.py` runs on each evaluator.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, cast

from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.engine.scope import Scope
from branchwise.env.workspace import Workspace
from branchwise.runs.attempt import Attempt, attempt

# The keys of a node's data that follow from its files alone, and that a duplicate therefore shares.
_OF_THE_FILES = (
    "tree", "output", "passed", "total", "cause", "doubts", "seconds", "samples", "scores",
    "breach", "shortfall", "failed", "ignored", "test", "paired", "difference",
)  # fmt: skip


@dataclass(frozen=True)
class CodeEvaluation:
    """What an evaluator found. There is either a score or an error."""

    score: float | None = None
    error: str | None = None
    feedback: str = ""
    goal: bool = False  # it ends the search
    feasible: bool = True  # it meets the user's constraints
    metrics: dict[str, float] | None = None
    cases: dict[str, float] | None = None
    data: Attempt = field(default_factory=Attempt)
    is_reusable: bool = True  # False after a timeout, since another run may go better

    @classmethod
    def of(cls, node: Node) -> "CodeEvaluation":
        data = cast(Attempt, {k: v for k, v in attempt(node).items() if k in _OF_THE_FILES})
        return cls(
            node.score, node.error, node.feedback, node.goal, node.feasible,
            node.metrics, node.cases, data,
        )  # fmt: skip

    def store_in(self, node: Node, data: Attempt) -> None:
        node.score, node.error, node.feedback = self.score, self.error, self.feedback
        node.goal, node.feasible = self.goal, self.feasible
        node.metrics, node.cases, node.data = self.metrics, self.cases, {**data, **self.data}


class Conclusion(NamedTuple):
    """An evaluator's last word on a search."""

    best: Node | None
    is_confirmed: bool
    warnings: list[str]
    evidence: Facts  # more fields of the end record


class Evaluator(Protocol):
    """Scores commits. It writes a receipt for each result, so that a resume repeats no work.

    A fault of the machine is raised as `Outage`, and is never returned as a candidate's failure.
    """

    async def baseline(self, scope: Scope, workspace: Workspace) -> CodeEvaluation:
        """Evaluate the starting commit. Raise `BrokenBaseline` if the commands cannot judge it."""

    async def evaluate(
        self, scope: Scope, workspace: Workspace, parent: Node, test_command: str = ""
    ) -> CodeEvaluation:
        """Evaluate the workspace's commit against the baseline, which is the tree's root.

        `parent` is the node that it was made from, against which a noisy metric is measured.
        `test_command` runs the tests that the commit adds, if its author has named one.
        """

    def could_win(self, evaluation: CodeEvaluation) -> bool:
        """Say whether a candidate could be returned, and so is worth ridding of scratch files."""

    def is_no_worse(self, evaluation: CodeEvaluation, than: CodeEvaluation) -> bool:
        """Compare two evaluations, allowing for the noise that the baseline showed."""

    async def confirm(self, finalists: list[Node]) -> Conclusion:
        """Choose the result among these nodes, and say whether it has earned success."""
