"""Define a node of the search tree, and how it is stored."""

from collections.abc import Callable
from typing import Any, Generic

from branchwise.engine.values import Reader, State, decode

_OPTIONAL = {  # attributes that a record may hold, each with its stored key
    name: name
    for name in (
        "feedback",
        "error",
        "goal",
        "cost",
        "data",
        "metrics",
        "cases",
        "feasible",
        "also",
    )
} | {"duplicate_of": "twin"}


class Node(Generic[State]):
    """Hold one state and its evaluation.

    A node never changes once it is in a tree, except that its evaluation can be replaced.
    `score` is None for a failed node, whose `error` gives the cause, and for a root that was not
    evaluated. `id` is -1 while the node is being evaluated.
    """

    __slots__ = (
        "action", "also", "cases", "cost", "data", "depth", "duplicate_of", "error", "feasible",
        "feedback", "goal", "id", "metrics", "parent", "reader", "score", "step", "text",
    )  # fmt: skip

    def __init__(self, parent: "Node[State] | None", text: str, reader: Reader = decode) -> None:
        self.id = -1
        self.parent = parent
        self.also: int | None = None  # the second parent of a node that was made from two
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.text = text  # the state as canonical JSON
        self.reader: Callable[[str], State] = reader
        self.score: float | None = None
        self.feedback: Any = ""  # a JSON value
        self.error: str | None = None
        self.metrics: dict[str, float] | None = None  # named values beside the score
        self.cases: dict[str, float] | None = None
        self.feasible = True  # False if it violates a constraint, and so cannot be the best
        self.goal = False
        self.cost = 0.0  # of the path from the root
        self.duplicate_of: int | None = None  # the earlier node whose evaluation this one reuses
        self.data: dict[str, Any] | None = None  # extra fields that the job stores
        self.action = ""
        self.step = 0

    @property
    def state(self) -> State:
        """Decode the state. Each access returns a new copy, so no callback can change the tree."""
        read = self.reader  # called as a method, it is looked up more slowly
        return read(self.text)

    def path(self) -> list["Node[State]"]:
        """List the nodes from the root to this one."""
        nodes = [self]
        while (parent := nodes[-1].parent) is not None:
            nodes.append(parent)
        return nodes[::-1]

    def __repr__(self) -> str:
        state = self.text if len(self.text) < 80 else self.text[:79] + "…"
        return f"Node(id={self.id}, depth={self.depth}, score={self.score}, state={state})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Flat, because pickle would recurse once for each ancestor.
        return _unpickle, ([(node.id, to_record(node)) for node in self.path()], self.reader)


def to_record(node: Node) -> dict[str, Any]:
    """Convert a node to its journal form, which omits fields that have their default."""
    record: dict[str, Any] = {"state": node.text, "score": node.score}
    has_more = node.error or node.goal or node.cost or node.data or node.metrics or node.cases
    if (
        has_more
        or node.feedback != ""
        or node.also
        or not node.feasible
        or node.duplicate_of is not None
    ):
        blank = Node(None, "")
        for name, key in _OPTIONAL.items():
            if getattr(node, name) != getattr(blank, name):
                record[key] = getattr(node, name)
    return record


def from_record(parent: Node | None, record: dict[str, Any], reader: Reader) -> Node:
    node = Node(parent, record["state"], reader)
    node.score = record["score"]
    if len(record) > 2:
        for name, key in _OPTIONAL.items():
            if key in record:
                setattr(node, name, record[key])
    return node


def copy_outcome(source: Node, target: Node) -> None:
    """Give `target` the evaluation of `source`."""
    for name in ("score", *_OPTIONAL):
        setattr(target, name, getattr(source, name))


def _unpickle(path: list[tuple[int, dict[str, Any]]], reader: Reader = decode) -> Node | None:
    node = None
    for number, record in path:
        node = from_record(node, record, reader)
        node.id = number
    return node


def describe(node: Node) -> dict[str, Any]:
    """Convert a node to the flat dict that users see in `Tree.records`."""
    optional = {"metrics": node.metrics, "cases": node.cases}
    more: dict[str, Any] = {name: values for name, values in optional.items() if values}
    if node.also is not None:
        more["also"] = node.also
    return {
        "id": node.id,
        "parent": None if node.parent is None else node.parent.id,
        "depth": node.depth,
        "action": node.action,
        "state": decode(node.text),
        "score": node.score,
        "feasible": node.feasible,
        "goal": node.goal,
        "cost": node.cost,
        "feedback": node.feedback,
        "error": node.error,
    } | more
