"""Order the statements of a merged body: each goes below what it needs, and above its users."""

import ast
from collections.abc import Sequence

from branchwise.edits.edit import USE_BLOCKS, Rejected
from branchwise.edits.python.outline import DOCSTRING, MAIN, Function, Statement, names_read


def arrange(
    old: list[Statement], reply: list[Statement], targets: dict[Statement, Statement]
) -> tuple[list[Statement], list[Statement]]:
    """Return the merged body, and those of the reply's statements that are new or have moved.

    `targets` maps a statement of the reply to the old one that it replaces. A new statement starts
    out beside its neighbour in the reply.
    """
    replacements = {target: new for new, target in targets.items()}
    body = [replacements.get(statement, statement) for statement in old]
    inserted = [new for new in reply if new not in targets]
    for new in inserted:
        index = reply.index(new)
        later = (other for other in reply[index:] if other in targets and other.name != DOCSTRING)
        if new.name == DOCSTRING:
            position = 0
        elif following := next(later, None):
            position = body.index(following)
        elif index and reply[index - 1].name != DOCSTRING and new.name != MAIN:
            position = body.index(reply[index - 1]) + 1
        else:
            position = len(body)
        body.insert(position, new)
    if old[0].parent is None:
        for new in inserted * 2:  # twice, since moving one may displace another
            _move(body, new, None)
        inserted += [new for new, target in targets.items() if _move(body, new, target)]
    return body, inserted


def _needs(statement: Statement) -> set[str]:
    """Return the names that are read when a statement runs. Function bodies do not run yet."""
    node = statement.node
    if isinstance(node, Function):
        parts = [node.args, *node.decorator_list, *filter(None, [node.returns])]
        return set().union(*map(names_read, parts))
    if isinstance(node, ast.ClassDef):
        header = map(names_read, [*node.bases, *node.keywords, *node.decorator_list])
        return set().union(*header, *map(_needs, statement.children))
    return statement.uses


def _indirect_needs(statement: Statement, body: Sequence[Statement]) -> set[str]:
    """Return the names that a statement needs, and all that those may use in turn."""
    names = set(_needs(statement))
    while more := {n for other in body if other.binds & names for n in other.uses} - names:
        names |= more
    return names


def _move(body: list[Statement], statement: Statement, replaced: Statement | None) -> bool:
    """Move a statement within `body` if its dependencies require it. Return whether it moved."""
    position = body.index(statement)
    others = [other for other in body if other is not statement]

    def earliest(names: set[str]) -> int:
        firsts = (next((i for i, o in enumerate(others, 1) if n in o.binds), 0) for n in names)
        return max(firsts, default=0)

    direct, indirect = _needs(statement), _indirect_needs(statement, others)
    if replaced:  # the old statement's dependencies were already in order
        direct, indirect = direct - _needs(replaced), indirect - _indirect_needs(replaced, others)
        if earliest(indirect) <= position:
            return False
    callers = set(statement.binds)
    while more := {n for other in others if other.uses & callers for n in other.binds} - callers:
        callers |= more

    def latest(names: set[str]) -> int:
        users = (i for i, other in enumerate(others) if _needs(other) & names or other.name == MAIN)
        return next(users, len(others))

    if earliest(direct) > latest(statement.binds):
        raise Rejected(
            f"`{statement.name}` is used above something that it needs, so it is unclear where "
            f"it belongs. {USE_BLOCKS}"
        )
    wanted = min(max(position, earliest(indirect)), max(latest(callers), earliest(direct)))
    body.insert(wanted, body.pop(position))
    return wanted != position
