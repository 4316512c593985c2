"""Nodes, and the tree that only grows."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic

from branchwise.engine.objective import Objective
from branchwise.engine.values import Reader, State, decode

_OPTIONAL = (
    "feedback", "error", "goal", "cost", "twin", "data", "metrics", "cases", "feasible", "also",
)  # fmt: skip


class Node(Generic[State]):
    """One state and its evaluation. Once in a tree it never changes, unless it is mended.

    `score` is None for a failed node, whose `error` gives the cause, and for a root that was
    not evaluated. `id` is -1 while the node is being evaluated.
    """

    __slots__ = (
        "action", "also", "cases", "cost", "data", "depth", "error", "feasible", "feedback",
        "goal", "id", "metrics", "parent", "reader", "score", "step", "text", "twin",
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
        self.feasible = True  # or else it breaks a bound, and is never the best
        self.goal = False
        self.cost = 0.0  # of the whole path
        self.twin: int | None = None  # the earlier node whose evaluation this one reuses
        self.data: dict[str, Any] | None = None  # what else the job keeps
        self.action = ""
        self.step = 0

    @property
    def state(self) -> State:
        """A fresh copy on every access, so no callback can change the tree."""
        read = self.reader  # called as a method, it is looked up more slowly
        return read(self.text)

    def path(self) -> list["Node[State]"]:
        """The nodes from the root to this one."""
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
    record: dict[str, Any] = {"state": node.text, "score": node.score}
    has_more = node.error or node.goal or node.cost or node.data or node.metrics or node.cases
    if has_more or node.feedback != "" or node.also or not node.feasible or node.twin is not None:
        blank = Node(None, "")
        for name in _OPTIONAL:
            if getattr(node, name) != getattr(blank, name):
                record[name] = getattr(node, name)
    return record


def from_record(parent: Node | None, record: dict[str, Any], reader: Reader) -> Node:
    node = Node(parent, record["state"], reader)
    node.score = record["score"]
    if len(record) > 2:
        for name in _OPTIONAL:
            if name in record:
                setattr(node, name, record[name])
    return node


def _unpickle(path: list[tuple[int, dict[str, Any]]], reader: Reader = decode) -> Node | None:
    node = None
    for number, record in path:
        node = from_record(node, record, reader)
        node.id = number
    return node


class Tree(Generic[State]):
    """Every node of a run, by id. The root is `tree[0]`. `actions` are those a choice may name."""

    def __init__(
        self,
        maximize: bool = True,
        *,
        goal: float | None = None,
        actions: Sequence[str] = ("",),
        reader: Reader = decode,
        merge_equal: bool = True,
    ) -> None:
        self.objective, self.actions = Objective(maximize, goal), tuple(actions)
        self.maximize, self.sign = maximize, self.objective.merit(1.0)
        self.reader = reader
        self.merge_equal = merge_equal  # or else a state's score depends on the path to it
        self.nodes: list[Node[State]] = []
        self.best: Node[State] | None = None

    def add(self, nodes: list[Node], step: int, action: str) -> None:
        for number, node in enumerate(nodes, len(self.nodes)):
            node.id, node.step, node.action = number, step, action
        self.nodes += nodes
        self.best = self.objective.best(nodes, self.best)

    def mend(self, number: int, record: dict[str, Any]) -> None:
        """Give a failed node the outcome of another evaluation."""
        node = self.nodes[number]
        mended = from_record(node.parent, record, self.reader)
        for name in ("score", *_OPTIONAL):
            setattr(node, name, getattr(mended, name))
        self.best = self.objective.best([node], self.best)

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, number: int) -> Node[State]:
        return self.nodes[number]

    def __iter__(self) -> Iterator[Node[State]]:
        return iter(self.nodes)

    def __repr__(self) -> str:
        return f"Tree({len(self)} nodes, best={self.best})"

    def parents(self, node: Node) -> list[Node]:
        second = None if node.also is None else self.nodes[node.also]
        return [parent for parent in (node.parent, second) if parent is not None]

    def lineage(self, node: Node) -> set[Node]:
        """The node and all that it was made from, through second parents too."""
        found, pending = {node}, [node]
        while pending:
            new = [parent for parent in self.parents(pending.pop()) if parent not in found]
            found.update(new)
            pending += new
        return found

    def contenders(self) -> list[Node[State]]:
        """The nodes that could be the best: one for each state, if equal states are merged."""
        feasible = filter(self.objective.feasible, self.nodes)
        if not self.merge_equal:
            return list(feasible)
        # Of two nodes for one state, the later is the cheaper path.
        return list({node.text: node for node in feasible}.values())

    def top(self, count: int) -> list[Node[State]]:
        """The best distinct evaluated states, best first."""
        return heapq.nlargest(count, self.contenders(), key=lambda n: self.objective.merit(n.score))

    def records(self) -> list[dict[str, Any]]:
        """One flat dict for each node, as `pandas.DataFrame` takes them."""
        return [describe(node) for node in self.nodes]


def describe(node: Node) -> dict[str, Any]:
    figures = {"metrics": node.metrics, "cases": node.cases}
    more: dict[str, Any] = {name: values for name, values in figures.items() if values}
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
