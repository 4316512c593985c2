"""What reports need of a job. Each job's `view.py` has a `VIEW`, and loads no model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from branchwise.engine.budget import Usage
from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.engine.steps import Step
from branchwise.runs.stored import Stored


@dataclass(frozen=True)
class Shown:
    """A node as a person reads it."""

    label: str
    text: str  # its state
    cause: str | None = None  # of a failure, in words that equal failures share
    remark: str = ""  # what the label says that the state does not
    figures: str = ""  # the readings behind its score
    branch: str = ""
    diff: str = ""  # from its parent
    output: str = ""
    reflection: str = ""
    reward: float | None = None
    patch: str = ""  # its whole change, from the root


@dataclass(frozen=True)
class Verdict:
    """What a run's status rests on, and what the user has got from it."""

    grounds: list[str]
    answer: str = ""  # the best result
    product: str | None = ""  # for standard output. None: the report itself goes there.
    path: Sequence[tuple[str, str]] = ()  # labelled lines, from the root to the best node
    commands: Sequence[tuple[str, str]] = ()  # each with what it is for
    asides: Sequence[tuple[str, list[str]]] = ()  # lists, each with its heading
    warnings: Sequence[str] = ()
    table: Sequence[list[str]] = ()  # its first row holds the headings
    footnotes: Sequence[str] = ()
    noise: tuple[float, float] | None = None  # the range of the root's own scores
    resumable: bool = True  # by the command
    facts: Sequence[tuple[str, str]] = ()  # labelled lines on how it was set up
    bounds: Sequence[list[str]] = ()  # a second table
    chart: str = ""  # SVG


class View(ABC):
    noun = "node"
    state_title, feedback_title = "State", "Feedback"
    has_tree = True
    state_is_code = False  # and so is shown and copied exactly
    measured = False  # scores are measurements of any size, and nodes bring their own diffs
    extras: tuple[str, ...] = ()  # the fields of its end record that its JSON has too
    # What an open step is doing, by the purpose of its last receipt: "" if it has none.
    doing_after: ClassVar[Mapping[str, str]] = {
        "": "Proposing",
        "propose": "Evaluating",
        "evaluate": "Evaluating",
    }

    def of(self, identity: Facts) -> "View":
        """For a job that has several kinds of run: the view of this one."""
        return self

    @abstractmethod
    def node(self, node: Node) -> Shown: ...

    @abstractmethod
    def verdict(self, run: Stored) -> Verdict: ...

    def usage(self, run: Stored) -> Usage:
        return run.usage

    def aim(self, step: Step) -> str:
        """What an open step has set out to do."""
        return step.choice.action

    def whole_change(self, run: Stored, node: Node) -> str:
        """As `Shown.patch`, but never cut if that can be helped."""
        return self.node(node).patch

    def fields(self, node: Node) -> dict[str, Any]:
        """Of the best node in JSON."""
        return {"state": node.state}

    def advice(self, run: Stored) -> tuple[str, ...]:
        """The flags of `steer` that it heeds."""
        return ()

    def proven(self, run: Stored) -> Node | None:
        """The node whose change `apply` takes unasked."""
        return None

    def commit_message(self, run: Stored, node: Node) -> str:
        """For the node's whole change, in a run on a repository."""
        return self.node(node).text

    def worth_keeping(self, run: Stored) -> list[Node | None]:
        """The nodes whose branches `clean` spares."""
        return [run.best]

    def result(self, run: Stored) -> dict[str, Any]:
        """What `--json` prints."""
        best = run.best
        return {
            "status": run.status,
            "stop_reason": run.end["stop_reason"],
            "run_dir": str(run.folder),
            "job": run.job,
            "nodes": run.nodes,
            "best": best and {"id": best.id, "score": best.score} | self.fields(best),
            "usage": self.usage(run).summary(),
        } | {name: run.end[name] for name in ("error", *self.extras) if name in run.end}


ViewOf = Callable[[Stored], View]
