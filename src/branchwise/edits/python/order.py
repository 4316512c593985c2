"""Where a merged statement must stand: below what it needs, and above what needs it."""

import ast
from collections.abc import Sequence

from branchwise.edits.edit import USE_BLOCKS, Rejected
from branchwise.edits.python.outline import MAIN, Function, Statement, loaded


def needs(statement: Statement) -> set[str]:
    """The names that are looked up when it runs, which leaves out the bodies of functions."""
    node = statement.node
    if isinstance(node, Function):
        parts = [node.args, *node.decorator_list, *filter(None, [node.returns])]
        return set().union(*map(loaded, parts))
    if isinstance(node, ast.ClassDef):
        header = map(loaded, [*node.bases, *node.keywords, *node.decorator_list])
        return set().union(*header, *map(needs, statement.children))
    return statement.uses


def _reach(statement: Statement, body: Sequence[Statement]) -> set[str]:
    """What it needs, and all that this may use in turn."""
    found = set(needs(statement))
    while more := {n for other in body if other.binds & found for n in other.uses} - found:
        found |= more
    return found


def settle(body: list[Statement], statement: Statement, before: Statement | None) -> bool:
    """Moves it within `body` if it must, and says whether it did. It may replace `before`."""
    position = body.index(statement)
    others = [other for other in body if other is not statement]

    def floor(names: set[str]) -> int:
        firsts = (next((i for i, o in enumerate(others, 1) if n in o.binds), 0) for n in names)
        return max(firsts, default=0)

    direct, indirect = needs(statement), _reach(statement, others)
    if before:  # what the old one used was in order
        direct, indirect = direct - needs(before), indirect - _reach(before, others)
        if floor(indirect) <= position:
            return False
    callers = set(statement.binds)
    while more := {n for other in others if other.uses & callers for n in other.binds} - callers:
        callers |= more

    def ceiling(names: set[str]) -> int:
        users = (i for i, other in enumerate(others) if needs(other) & names or other.name == MAIN)
        return next(users, len(others))

    if floor(direct) > ceiling(statement.binds):
        raise Rejected(
            f"`{statement.name}` is used above something that it needs, so it is unclear where "
            f"it belongs. {USE_BLOCKS}"
        )
    wanted = min(max(position, floor(indirect)), max(ceiling(callers), floor(direct)))
    body.insert(wanted, body.pop(position))
    return wanted != position
