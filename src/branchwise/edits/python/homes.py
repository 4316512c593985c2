"""Which of a file's statements one in a reply is meant to replace."""

import ast
from collections.abc import Sequence
from difflib import SequenceMatcher

from branchwise.edits.edit import USE_BLOCKS, Rejected
from branchwise.edits.python.outline import Definition, Function, Statement
from branchwise.engine.text import one_line

_CLEAR_LEAD = 0.2


def first_parameter(statement: Statement) -> str | None:
    node = statement.node
    parameters = node.args.posonlyargs + node.args.args if isinstance(node, Function) else []
    return parameters[0].arg if parameters else None


def is_method(statement: Statement) -> bool:
    return first_parameter(statement) in ("self", "cls")


def is_same(one: Statement, other: Statement) -> bool:
    return ast.dump(one.node) == ast.dump(other.node)


def among(
    old: Sequence[Statement], given: Statement, reply: Sequence[Statement]
) -> Statement | None:
    """Its counterpart in the same body. `reply` holds it and its siblings."""
    if given.key is None:
        return _unnamed(old, given, reply)
    found = [statement for statement in old if statement.key == given.key]
    namesakes = [statement for statement in reply if statement.key == given.key]
    if len(found) <= len(namesakes):
        return dict(zip(namesakes, found, strict=False)).get(given)
    return _likeliest(found, given)


def elsewhere(
    old: Sequence[Statement], given: Statement, reply: Sequence[Statement]
) -> Statement | None:
    """The counterpart of a definition that came without the class or the `if` around it."""
    rewritten = {statement.key for statement in reply if isinstance(statement.node, Function)}
    found = [
        inner
        for outer in old
        if outer.key is None or outer.key not in rewritten
        for inner in outer.walk()
        if inner.parent and inner.key == given.key and isinstance(inner.node, Definition)
        if is_method(inner) == is_method(given)
    ]
    return _likeliest(found, given) if found else None


def _unnamed(
    old: Sequence[Statement], given: Statement, reply: Sequence[Statement]
) -> Statement | None:
    candidates = [statement for statement in old if statement.key is None]
    if same := [statement for statement in candidates if is_same(statement, given)]:
        return same[0]
    changed = [s for s in candidates if not any(is_same(s, other) for other in reply)]
    found = [statement for statement in changed if _opening(statement) == _opening(given)]
    if len(found) > 1 or (found and _likeness(found[0], given) < 0.5):
        raise Rejected(
            f"It is unclear whether `{one_line(given.lines[0])}` is new, or which statement it "
            f"replaces. {USE_BLOCKS}"
        )
    return found[0] if found else None


def _opening(statement: Statement) -> str:
    """What kind of statement it is. For a call, that is the function."""
    node = statement.node
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return ast.unparse(node.value.func)
    return type(node).__name__


def _likeness(one: Statement, other: Statement) -> float:
    ours, theirs = (" ".join(statement.lines).split() for statement in (one, other))
    return SequenceMatcher(None, ours, theirs, autojunk=False).ratio()


def _likeliest(found: list[Statement], given: Statement) -> Statement:
    ranked = sorted(found, key=lambda statement: -_likeness(statement, given))
    if len(ranked) == 1:
        return ranked[0]
    best, second = (_likeness(statement, given) for statement in ranked[:2])
    if best > 0.6 and best - second >= _CLEAR_LEAD:
        return ranked[0]
    places = ", ".join(f"{s.title} at line {s.start + 1}" for s in found[:6])
    raise Rejected(
        f"`{given.name}` could be any of: {places}. Put a method under its `class` line. "
        f"Or: {USE_BLOCKS}"
    )
