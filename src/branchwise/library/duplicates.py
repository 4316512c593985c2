"""Detect duplicate states, so that a search evaluates each state only once."""

from collections.abc import Callable

from branchwise.engine.node import Node

PathCost = Callable[[Node, Node], float]


class SeenStates:
    """Index the states that a search has seen, and decide whether a duplicate gets a node.

    A duplicate gets one if its path is cheaper or, with `depth_matters`, shallower.
    """

    def __init__(self, merge_equal: bool, path_cost: PathCost | None, depth_matters: bool) -> None:
        self._merge_equal, self._path_cost = merge_equal, path_cost
        self._depth_matters = depth_matters
        self.first: dict[str, Node] = {}  # each state's first node, by its name
        self._duplicates: dict[str, list[Node]] = {}  # each state's later nodes

    def prefix(self, parent: Node | None) -> str:
        """Return the prefix of a child's name. Nodes with the same name share an evaluation."""
        return "" if self._merge_equal or parent is None else f"{parent.id}/"

    def name(self, node: Node) -> str:
        return self.prefix(node.parent) + node.text

    def recall(self, nodes: list[Node]) -> None:
        """Index nodes that are already in the tree."""
        for node in nodes:
            if self.first.setdefault(name := self.name(node), node) is not node:
                self._duplicates.setdefault(name, []).append(node)

    def price(self, node: Node) -> None:
        if self._path_cost is not None and node.score is not None and node.parent is not None:
            node.cost = self._path_cost(node.parent, node)

    def admits(self, name: str, node: Node) -> bool:
        """Decide whether a node joins the tree.

        A node with a new name always does, and must have been evaluated. A duplicate is given the
        first node's evaluation, and joins only if its path is better.
        """
        if (first := self.first.setdefault(name, node)) is node:
            if self._path_cost is not None:
                self.price(node)
            return True
        if first.score is None or not (self._path_cost or self._depth_matters):
            return False
        for field in ("score", "feedback", "goal", "metrics", "cases", "feasible"):
            setattr(node, field, getattr(first, field))
        node.duplicate_of = first.id  # -1 if the step that evaluated it is still open
        self.price(node)
        if any(self._beats(other, node) for other in (first, *self._duplicates.get(name, ()))):
            return False
        self._duplicates.setdefault(name, []).append(node)
        return True

    def _beats(self, other: Node, node: Node) -> bool:
        is_deeper = self._depth_matters and other.depth > node.depth
        return other.cost <= node.cost and not is_deeper
