"""The states that a search has met: which need no evaluation, and which are worth a node."""

from collections.abc import Callable

from branchwise.engine.node import Node

PathCost = Callable[[Node, Node], float]


class Known:
    """With `depth_matters`, a shallower path to a known state is worth a node, as a cheaper is."""

    def __init__(self, merge_equal: bool, path_cost: PathCost | None, depth_matters: bool) -> None:
        self._merge_equal, self._path_cost = merge_equal, path_cost
        self._depth_matters = depth_matters
        self.first: dict[str, Node] = {}  # each state's first node, by its name
        self._rivals: dict[str, list[Node]] = {}  # and its later ones

    def prefix(self, parent: Node | None) -> str:
        """A child's name is this and its text. Nodes of one name share an evaluation."""
        return "" if self._merge_equal or parent is None else f"{parent.id}/"

    def name(self, node: Node) -> str:
        return self.prefix(node.parent) + node.text

    def recall(self, nodes: list[Node]) -> None:
        """Nodes that are in the tree already."""
        for node in nodes:
            if self.first.setdefault(name := self.name(node), node) is not node:
                self._rivals.setdefault(name, []).append(node)

    def price(self, node: Node) -> None:
        if self._path_cost is not None and node.score is not None and node.parent is not None:
            node.cost = self._path_cost(node.parent, node)

    def admits(self, name: str, node: Node) -> bool:
        """A node of a new name has just been evaluated. One of a known name gets the evaluation
        of the first, and is admitted only if its path is better."""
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
        if any(self._beats(rival, node) for rival in (first, *self._rivals.get(name, ()))):
            return False
        self._rivals.setdefault(name, []).append(node)
        return True

    def _beats(self, rival: Node, node: Node) -> bool:
        is_deeper = self._depth_matters and rival.depth > node.depth
        return rival.cost <= node.cost and not is_deeper
