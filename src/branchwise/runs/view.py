"""Define how a job describes its runs to reports. Each job has a `View`, which loads no model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from branchwise.engine.budget import Usage
from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.engine.steps import Step
from branchwise.runs.attempt import attempt
from branchwise.runs.evidence import RunEvidence
from branchwise.runs.rejections import is_turned_down, rejected_nodes
from branchwise.runs.stored import Stored

HEADLINES = {
    "unsolved": "Not solved",
    "unchanged": "Not improved",
    "running": "Still running",
    "self_tested": "Self-tested",
}


@dataclass(frozen=True)
class Shown:
    """Hold the texts that reports show for one node."""

    label: str
    text: str  # its state
    cause: str | None = None  # of a failure, in words that equal failures share
    remark: str = ""  # what the label says that the state does not
    figures: str = ""  # a sentence on the measurements behind its score
    branch: str = ""
    diff: str = ""  # from its parent
    output: str = ""
    reflection: str = ""
    reward: float | None = None
    patch: str = ""  # its whole change, from the root


@dataclass(frozen=True)
class Verdict:
    """Explain a run's status, and give the user its results."""

    reasons: list[str]
    answer: str = ""  # the best result
    product: str | None = ""  # for standard output. None: the report itself goes there.
    path: Sequence[tuple[str, str]] = ()  # labelled lines, from the root to the best node
    commands: Sequence[tuple[str, str]] = ()  # (purpose, command)
    notes: Sequence[tuple[str, list[str]]] = ()  # (heading, items)
    warnings: Sequence[str] = ()
    table: Sequence[list[str]] = ()  # its first row holds the headings
    footnotes: Sequence[str] = ()
    noise: tuple[float, float] | None = None  # the range of the root's own scores
    resumable: bool = True  # by `branchwise resume`
    facts: Sequence[tuple[str, str]] = ()  # labelled lines on how it was set up
    bounds: Sequence[list[str]] = ()  # a second table, of the constraints
    chart: str = ""  # SVG
    doubts: Sequence[str] = ()  # besides those of `View.doubts`


@dataclass(frozen=True)
class Description:
    """Describe a node's whole change to a repository, for a commit or a pull request."""

    node: int
    summaries: Sequence[str]  # of its parts, the most important first
    claims: Sequence[str]  # what the run has observed of it
    files: Sequence[str] = ()
    cause: str = ""  # of the fault, in a model's words
    symptom: str = ""  # what the starting code printed
    tests: Sequence[list[str]] = ()  # a table of tests, before and after
    cases: Sequence[list[str]] = ()  # a table of measurements
    passes: bool = False  # The first of its claims is that the check passes.


class View(ABC):
    """Describe one job's nodes and verdict. A job must implement `node` and `verdict`."""

    noun = "node"
    state_title, feedback_title = "State", "Feedback"
    table_title = "Results"  # of the verdict's table
    has_tree = True
    state_is_code = False  # if so, states are shown and copied exactly
    measured = False  # scores are measurements of any size, and nodes bring their own diffs
    extras: tuple[str, ...] = ()  # the end record's fields that `--json` also prints
    # What an open step is doing, by the purpose of its last receipt. The key "" is for no receipt.
    doing_after: ClassVar[Mapping[str, str]] = {
        "": "Proposing",
        "propose": "Evaluating",
        "evaluate": "Evaluating",
    }

    def of(self, identity: Facts) -> "View":
        """Return the view for the run with this identity, if the job has several kinds of run."""
        return self

    @abstractmethod
    def node(self, node: Node) -> Shown:
        """Describe a node for display."""

    @abstractmethod
    def verdict(self, run: Stored) -> Verdict:
        """Explain the run's status and result."""

    def headline(self, run: Stored) -> str:
        """Word the run's status."""
        if is_turned_down(run):
            return "Turned down"
        if run.status == "unsolved" and run.identity.get("goal", "none needed") is None:
            return "Finished"
        return HEADLINES.get(run.status, run.status.capitalize())

    def best_result(self, run: Stored) -> Node | None:
        """Return the node that reports mark as the best: never a loser, nor a rejected one."""
        best = run.best
        if best is None or best.score is None:
            return None
        return None if rejected_nodes(run).keys() & {best.id, best.duplicate_of} else best

    def evidence(self, run: Stored) -> RunEvidence:
        """Gather the evidence that the page shows in full. This may ask git."""
        return RunEvidence()

    def directions(self, run: Stored) -> dict[str, str]:
        """Give "max" or "min" for each named metric of which the run knows the better way."""
        return {}

    def gone_branches(self, run: Stored) -> list[str]:
        """List the branches that nodes name, and that have been deleted since."""
        return []

    def usage(self, run: Stored) -> Usage:
        return run.usage

    def in_progress(self, run: Stored) -> Usage:
        """Return the part of `usage` that is reserved for calls which are under way."""
        return run.in_progress

    def charged(self, run: Stored) -> int | None:
        """Count the nodes that the budget was charged for, if the run has such a budget."""
        return run.history.charged if self.has_tree else None

    def aim(self, step: Step) -> str:
        """Describe what an open step is trying to do."""
        return step.choice.action

    def whole_change(self, run: Stored, node: Node) -> str:
        """Return the node's patch from the root, untruncated where possible."""
        return self.node(node).patch

    def fields(self, node: Node) -> dict[str, Any]:
        """Return the job's own JSON fields for the best node."""
        return {"state": node.state}

    def advice(self, run: Stored) -> tuple[str, ...]:
        """List the flags of `steer` that this run supports."""
        return ()

    def proven(self, run: Stored) -> Node | None:
        """Return the node whose change `apply` takes by default, if there is one."""
        return None

    def doubts(self, run: Stored, node: Node) -> list[str]:
        """List what speaks against taking a node's change, as of the last time that it won."""
        if node.error and "difference" in attempt(node):
            return [node.error]
        won = run.as_won_by(node)
        return list(won.end.get("evidence", {}).get("doubts", ())) if won else []

    def describe(self, run: Stored, node: Node) -> Description | None:
        """Describe the node's whole change, if the job works on a repository."""
        return None

    def worth_keeping(self, run: Stored) -> list[Node | None]:
        """List the nodes whose branches `clean` keeps."""
        return [run.best]

    def result(self, run: Stored) -> dict[str, Any]:
        """Build the object that `--json` prints."""
        best, sandbox = run.best, {"sandbox": run.sandbox} if run.sandbox else {}
        rejected = [{"id": n, "reason": reason} for n, reason in rejected_nodes(run).items()]
        return {
            "status": run.status,
            "stop_reason": run.end["stop_reason"],
            "run_dir": str(run.folder),
            "job": run.job,
            "nodes": run.nodes,
            "best": best and {"id": best.id, "score": best.score} | self.fields(best),
            "usage": self.usage(run).summary(),
            **sandbox,
            **({"turned_down": rejected} if rejected else {}),
        } | {name: run.end[name] for name in ("error", "evidence", *self.extras) if name in run.end}


ViewOf = Callable[[Stored], View]
