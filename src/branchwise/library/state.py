"""Export a search's tree as pydantic models, which convert to and from JSON."""

from typing import Any

import pydantic

from branchwise.engine.node import Node
from branchwise.engine.tree import Tree
from branchwise.engine.values import as_text, decode


class SearchNode(pydantic.BaseModel):
    id: int
    parent_id: int | None
    depth: int
    candidate: Any
    score: float | None
    cost: float = 0.0
    feedback: str = ""
    error: str | None = None


class SearchState(pydantic.BaseModel):
    """Hold a search's nodes and outcome as plain data.

    `model_dump_json()` writes it, and `SearchState.model_validate_json(text)` reads it.
    """

    objective: str = ""
    nodes: list[SearchNode] = pydantic.Field(default_factory=list)  # by id
    best_node_id: int | None = None
    goal_reached: bool = False
    stop_reason: str = ""
    maximize: bool = True


def state_of(tree: Tree, best: Node | None, solved: bool, stop: str, objective: str) -> SearchState:
    return SearchState(
        objective=objective,
        nodes=list(map(_plain, tree)),
        best_node_id=best.id if best else None,
        goal_reached=solved,
        stop_reason=stop,
        maximize=tree.maximize,
    )


def _plain(node: Node) -> SearchNode:
    data = node.data or {}
    reflection = data.get("reflection", "")
    return SearchNode(
        id=node.id,
        parent_id=node.parent.id if node.parent else None,
        depth=node.depth,
        candidate=data["diff"]
        if "patch" in data
        else decode(node.text),  # a commit shows as its diff
        score=node.score,
        cost=node.cost,
        feedback=f"{as_text(node.feedback)}\n{reflection}".strip(),
        error=node.error,
    )
