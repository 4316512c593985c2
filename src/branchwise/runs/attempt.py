"""Define what a node of a search over code stores in `data`, and read it back.

The keys are part of the stored format. For a repository, the node's state holds `commit`, `branch`
and `idea`. For a single program, the state is the program's text.
"""

from typing import Any, TypedDict, cast

from branchwise.engine.journal.history import History
from branchwise.engine.journal.records import Facts
from branchwise.engine.masking import masked
from branchwise.engine.node import Node
from branchwise.engine.text import clip_diff
from branchwise.engine.tree import Tree

MAX_PATCH = 200_000  # characters that a node keeps
_MAX_LISTED = 100


class FileNotes(TypedDict):
    """Notes on the files in a node's whole change, from the start of the run."""

    wanted: list[str]  # new files that a summary has named, or that were found to be needed
    left_out: list[str]  # scratch files and by-products


class Withdrawal(TypedDict):
    """What is kept of an experiment that lost its score, because it has a rejected change."""

    score: float | None
    size: int  # of the tree at that time


class Attempt(TypedDict, total=False):
    # The change:
    account: str  # its summary
    asked: str  # the idea that a model had planned for it
    tries: int
    diff: str  # from its parent
    whole_diff: str  # in `improve`: the `kept_patch` from the baseline. Older runs have a `diff`.
    patch: str  # in `solve`: the `kept_patch` from the start
    size: str  # of the change from the baseline
    files: FileNotes
    linked: str  # a file of the user's own that its agent changed
    round: int  # how many results the user had turned down when it began
    shown: list[int]  # the attempts that it was told of, beside its ancestors
    test_command: str  # that runs its new tests, as its agent named it
    conversation: str  # by which a child goes on from its agent's conversation
    # For a single program:
    kind: str  # start, draft, repair, refill or mend
    model: str
    mentions: list[str]  # the definitions that its reply named
    refused: bool  # its reply's edit could not be applied
    ran: bool  # it has tests, or else it ended without an error
    answers: dict[str, str]  # of a filling that passes, by generated input
    weight: float  # of that filling's vote
    # Any evaluation:
    tree: str  # git's name for its files. It is absent if the result must not be reused.
    output: str
    # An evaluation by tests:
    passed: int
    total: int  # 0 without a report
    cause: str  # the kind of failure
    doubts: list[str]  # that remain though it passed
    failed: list[str]  # the ids of the first of the user's tests that fail
    ignored: list[str]  # the globs of --ignore-test under which it was judged
    test: str  # the key under which the run knows its own tests
    # An evaluation by a metric:
    seconds: float  # of one measurement
    samples: list[float]  # its scores
    scores: int  # how many one run of the metric printed
    breach: str  # the constraints that it breaks, in words
    shortfall: float  # by what share of their limits
    withdrawn: Withdrawal
    paired: Any  # how it compared with its parent, as a `Paired`
    difference: Any  # how its behaviour was seen to differ from the baseline's
    replaces: int  # the node whose change this is, without the parts that gain nothing
    # A critic's opinion:
    reward: float
    reflection: str
    tiebreak: float
    # For the repairing policy, which explains them:
    mendable: bool
    shared: float
    refill: Any
    # The baseline's alone:
    products: list[str]  # the files that its commands wrote, or the new folders that hold them
    collected: list[str] | None  # the ids of tests inside editable files. None: not known.
    trial: Any  # the check's `TestRun`
    yardstick: dict[str, Any]  # the metric's `BaselineSchema`
    by_worktree: bool  # its noise is drawn once for each worktree
    case_noise: dict[str, float]  # the range of each case that varies
    metric_noise: dict[str, float]
    holdout_seconds: float
    check_seconds: float
    first_seconds: float  # a new worktree's checkout, setup and first build
    took: float  # the run's seconds until it was measured


def attempt(node: Node) -> Attempt:
    return cast(Attempt, node.data or {})


def kept_patch(patch: str) -> str:
    """Prepare git's patch to be stored. It stays exact unless it is too long or holds a secret."""
    return clip_diff(masked(patch, is_code=True), MAX_PATCH)


def summary(node: Node) -> str:
    return attempt(node).get("account") or str(node.state["idea"])


def shortfall(node: Node) -> float:
    return attempt(node).get("shortfall", 0.0)


def merit(node: Node) -> tuple[float, float]:
    """Rank by tests passed, and equals by the critic's opinion."""
    return node.score or 0.0, attempt(node).get("tiebreak", 0.0)


def file_notes(*nodes: Node | None) -> FileNotes:
    return combined_notes(*(attempt(node).get("files") for node in nodes if node))


def combined_notes(*notes: FileNotes | None) -> FileNotes:
    wanted = {path for each in notes if each for path in each["wanted"]}
    left_out = {path for each in notes if each for path in each["left_out"]}
    return FileNotes(wanted=sorted(wanted), left_out=sorted(left_out)[:_MAX_LISTED])


def last_linked(nodes: list[Node]) -> str:
    """Name the linked file that an agent changed last, if any did."""
    return next(filter(None, (attempt(node).get("linked") for node in reversed(nodes))), "")


def is_withdrawn(node: Node) -> bool:
    return "withdrawn" in attempt(node)


def standing(ends: list[Facts], tree: Tree) -> Facts | None:
    """Find the end record in which `improve` first confirmed the latest winner that stands."""
    improved = [e for e in ends if e["status"] == "improved" and not is_withdrawn(tree[e["best"]])]
    return next((end for end in improved if end["best"] == improved[-1]["best"]), None)


def winner(history: History) -> Node | None:
    """Return the confirmed winner, or else the experiment that leads, if one beats the baseline."""
    confirmed = standing(history.ends, history.tree)
    node = history.tree[confirmed["best"]] if confirmed else history.tree.best
    return node if node and node.id else None
