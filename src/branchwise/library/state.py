"""A search's tree as plain data, which goes to JSON and back."""

from typing import Any

import pydantic

from branchwise.engine.tree import Node, Tree


class SearchNode(pydantic.BaseModel):
    id: int
    parent_id: int | None
    depth: int
    candidate: Any
    score: float | None
    cost: float = 0.0
    feedback: str = ""
    error: str | None = None

    @classmethod
    def _of(cls, node: Node) -> "SearchNode":
        reflection = (node.data or {}).get("reflection", "")
        return cls(
            id=node.id,
            parent_id=node.parent.id if node.parent else None,
            depth=node.depth,
            candidate=node.state,
            score=node.score,
            cost=node.cost,
            feedback=f"{node.feedback}\n{reflection}".strip(),
            error=node.error,
        )


class SearchState(pydantic.BaseModel):
    """`model_dump_json()` writes it, and `SearchState.model_validate_json(text)` reads it."""

    objective: str = ""
    nodes: list[SearchNode] = pydantic.Field(default_factory=list)  # by id
    best_node_id: int | None = None
    goal_reached: bool = False
    stop_reason: str = ""
    maximize: bool = True

    @classmethod
    def _of(
        cls, tree: Tree, best: Node | None, solved: bool, stop_reason: str, objective: str
    ) -> "SearchState":
        return cls(
            objective=objective,
            nodes=list(map(SearchNode._of, tree)),
            best_node_id=best.id if best else None,
            goal_reached=solved,
            stop_reason=stop_reason,
            maximize=tree.maximize,
        )
