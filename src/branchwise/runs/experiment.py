"""What a node of `improve` keeps. Its state holds `idea`, `branch` and `commit`."""

from typing import Any, TypedDict, cast

from branchwise.engine.journal.history import History
from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.engine.tree import Tree
from branchwise.repo.file_notes import FileNotes


class Experiment(TypedDict, total=False):
    account: str  # of its change; the state's `idea` too, unless a user's strategy gave that
    asked: str  # the idea that a model had planned for it
    tree: str  # git's name for the files that were measured
    output: str
    seconds: float  # of one measurement
    tries: int
    diff: str  # from its parent
    whole_diff: str  # from the baseline, if that is not its parent
    size: str  # of the change from the baseline
    samples: list[float]  # its scores
    scores: int  # how many one run of the metric printed
    breach: str  # the bounds that it breaks, in words
    shortfall: float  # by what share of their limits
    linked: str  # a file of the user's own that its agent changed
    files: FileNotes
    # The baseline's alone:
    yardstick: dict[str, Any]
    by_worktree: bool  # its noise is drawn once for each worktree
    case_noise: dict[str, float]  # the range of each case that varies
    metric_noise: dict[str, float]
    holdout_seconds: float
    check_seconds: float
    first_seconds: float  # a new worktree's checkout, setup and first build
    took: float  # the run's seconds until it was measured
    products: list[str]  # the files that its commands wrote, or the new folders that hold them


def experiment(node: Node) -> Experiment:
    return cast(Experiment, node.data or {})


def summary(node: Node) -> str:
    return experiment(node).get("account") or str(node.state["idea"])


def shortfall(node: Node) -> float:
    return experiment(node).get("shortfall", 0.0)


def last_linked(nodes: list[Node]) -> str:
    """The linked file that an agent changed last, if any did."""
    return next(filter(None, (experiment(node).get("linked") for node in reversed(nodes))), "")


def leader(tree: Tree) -> Node:
    """The experiment with the best score in the search, or else the baseline."""
    return tree.objective.best(tree.nodes[1:]) or tree[0]


def standing(ends: list[Facts]) -> Facts | None:
    """The end record in which the latest confirmed winner was first confirmed."""
    improved = [end for end in ends if end["status"] == "improved"]
    return next((end for end in improved if end["best"] == improved[-1]["best"]), None)


def winner(history: History) -> Node | None:
    """The confirmed winner, or else the one that the search has found, if there is one."""
    confirmed = standing(history.ends)
    node = history.tree[confirmed["best"]] if confirmed else history.tree.best
    return node if node and node.id else None
