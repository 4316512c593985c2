"""Find the statement in a file that a statement in a reply replaces.

The name decides. Among several of one name, or without a name, the code must be clearly similar.
Anything ambiguous is refused.
"""

import ast
from collections.abc import Sequence
from difflib import SequenceMatcher

from branchwise.edits.edit import USE_BLOCKS, Rejected
from branchwise.edits.python.outline import Definition, Function, Statement
from branchwise.engine.text import one_line

_MIN_SIMILARITY, _MIN_LEAD = 0.6, 0.2  # of the most similar candidate, and over the next one


def in_body(
    body: Sequence[Statement], new: Statement, reply: Sequence[Statement]
) -> Statement | None:
    """Search the body of a module or a class. `reply` holds `new` and its siblings."""
    candidates = [old for old in body if old.key == new.key]
    if new.key is None:
        return _unnamed(candidates, new, reply)
    repeats = [other for other in reply if other.key == new.key]
    if len(candidates) <= len(repeats):
        return dict(zip(repeats, candidates, strict=False)).get(new)
    return _unique(candidates, new)


def nested(
    body: Sequence[Statement], new: Statement, reply: Sequence[Statement]
) -> Statement | None:
    """Search for a definition that the reply gives without the class or `if` around it."""
    rewritten = {other.key for other in reply if isinstance(other.node, Function)}
    candidates = [
        inner
        for outer in body
        if outer.key not in rewritten
        for inner in outer.walk()
        if inner.parent and inner.key == new.key and isinstance(inner.node, Definition)
        if inner.is_method == new.is_method
    ]
    return _unique(candidates, new) if candidates else None


def _unnamed(
    candidates: list[Statement], new: Statement, reply: Sequence[Statement]
) -> Statement | None:
    """Match a call, a loop or the like. Refuse one whose counterpart is unclear."""
    if same := next(filter(new.has_same_code, candidates), None):
        return same
    changed = [old for old in candidates if not any(map(old.has_same_code, reply))]
    alike = [old for old in changed if _kind(old) == _kind(new)]
    if len(alike) > 1 or (alike and _similarity(alike[0], new) < 0.5):
        raise Rejected(
            f"It is unclear whether `{one_line(new.lines[0])}` is new, or which statement it "
            f"replaces. {USE_BLOCKS}"
        )
    return alike[0] if alike else None


def _kind(statement: Statement) -> str:
    """Name the function that a statement calls, or else the statement's type."""
    node = statement.node
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return ast.unparse(node.value.func)
    return type(node).__name__


def _similarity(one: Statement, other: Statement) -> float:
    ours, theirs = (" ".join(statement.lines).split() for statement in (one, other))
    return SequenceMatcher(None, ours, theirs, autojunk=False).ratio()


def _unique(candidates: list[Statement], new: Statement) -> Statement:
    if len(candidates) == 1:
        return candidates[0]
    best, second = sorted(candidates, key=lambda old: -_similarity(old, new))[:2]
    similarity = _similarity(best, new)
    if similarity > _MIN_SIMILARITY and similarity - _similarity(second, new) >= _MIN_LEAD:
        return best
    places = ", ".join(f"{old.title} at line {old.start + 1}" for old in candidates[:6])
    raise Rejected(
        f"`{new.name}` could be any of: {places}. Put a method under its `class` line. "
        f"Or: {USE_BLOCKS}"
    )
