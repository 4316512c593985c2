"""Define the search tree, which only grows."""

import heapq
from collections.abc import Iterator, Sequence
from typing import Any, Generic

from branchwise.engine.node import Node, copy_outcome, describe, from_record
from branchwise.engine.objective import Objective
from branchwise.engine.values import Reader, State, decode


class Tree(Generic[State]):
    """Hold every node of a run, by id. The root is `tree[0]`.

    `actions` are the actions that a `Choice` may name.
    """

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
        self.merge_equal = merge_equal  # False if a state's score depends on the path to it
        self.nodes: list[Node[State]] = []
        self.best: Node[State] | None = None

    def add(self, nodes: list[Node], step: int, action: str) -> None:
        for number, node in enumerate(nodes, len(self.nodes)):
            node.id, node.step, node.action = number, step, action
        self.nodes += nodes
        self.best = self.objective.best(nodes, self.best)

    def replace_outcome(self, number: int, record: dict[str, Any]) -> None:
        """Give a node the outcome of its re-evaluation."""
        node = self.nodes[number]
        copy_outcome(from_record(node.parent, record, self.reader), node)
        if node is self.best:
            self.best = self.objective.best(self.nodes)
        else:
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
        """Return the node and all its ancestors, following second parents too."""
        seen, pending = {node}, [node]
        while pending:
            new = [parent for parent in self.parents(pending.pop()) if parent not in seen]
            seen.update(new)
            pending += new
        return seen

    def contenders(self) -> list[Node[State]]:
        """List the feasible nodes, with one for each state if equal states are merged."""
        feasible = filter(self.objective.feasible, self.nodes)
        if not self.merge_equal:
            return list(feasible)
        # Of two nodes for one state, the later is the cheaper path.
        return list({node.text: node for node in feasible}.values())

    def top(self, count: int) -> list[Node[State]]:
        """Return the best distinct evaluated states, best first."""
        return heapq.nlargest(count, self.contenders(), key=lambda n: self.objective.merit(n.score))

    def records(self) -> list[dict[str, Any]]:
        """Return one flat dict for each node, as `pandas.DataFrame` takes them."""
        return [describe(node) for node in self.nodes]
