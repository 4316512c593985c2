"""Merge a reply's Python statements into a file, and keep whatever the reply leaves out."""

import ast
from collections.abc import Collection, Iterator, Sequence

from branchwise.edits.edit import USE_BLOCKS, Rejected
from branchwise.edits.indentation import margin
from branchwise.edits.placeholders import find_placeholders
from branchwise.edits.python import counterparts, placement, splices
from branchwise.edits.python.outline import (
    DOCSTRING,
    MAIN,
    Definition,
    Function,
    Import,
    Statement,
    statements,
)
from branchwise.edits.python.splices import Splice


def parse_reply(lines: Sequence[str], placeholders: Collection[int]) -> list[Statement] | None:
    """Parse a reply's code, even if the placeholders at these indexes are not valid Python."""

    def parse_with(text: str) -> list[Statement] | None:
        return statements(
            [margin(x) + text if i in placeholders else x for i, x in enumerate(lines)]
        )

    if (parsed := statements(lines)) is not None or not placeholders:
        return parsed
    return parse_with("...  # ... unchanged") or parse_with("# ... unchanged")


def is_incomplete(old: Sequence[Statement], new: Sequence[Statement]) -> bool:
    """Check whether `new` lacks parts of `old` that a full rewrite would have kept."""
    old_actions, new_actions = ([s for s in body if _is_action(s)] for body in (old, new))
    is_subset = all(any(map(action.has_same_code, old_actions)) for action in new_actions)
    dropped = len(old_actions) - len(new_actions)
    if dropped > (0 if is_subset else len(new_actions)):
        return True
    bound = {name for statement in new for name in statement.binds}
    needed = {name for statement in new for name in statement.uses}
    was_needed = {name for statement in old for name in statement.uses}
    for statement in old:
        lost = statement.binds - bound
        same_name = [other for other in new if statement.key and other.key == statement.key]
        if isinstance(statement.node, ast.ClassDef) and same_name:
            if is_incomplete(statement.children, same_name[-1].children):
                return True
        elif isinstance(statement.node, Definition) or statement.name in (DOCSTRING, MAIN):
            if len(same_name) < sum(other.key == statement.key for other in old):
                return True
        else:
            # An import may go with the code that used it, and so may a script's variable.
            is_setting = statement.key and (not old_actions or statement.key.isupper())
            never_used = lost - was_needed - _temporaries(statement)
            if (is_setting and not same_name) or lost & needed or never_used:
                return True
    return False


def _temporaries(statement: Statement) -> set[str]:
    """Return the names assigned inside a `for`, `while` or `with`."""
    return statement.binds if isinstance(statement.node, ast.For | ast.While | ast.With) else set()


def _is_action(statement: Statement) -> bool:
    """Check whether a statement only runs something, as a call or a loop does."""
    return not (statement.key or statement.is_no_op or isinstance(statement.node, Import))


def _is_example(statement: Statement) -> bool:
    return isinstance(statement.node, ast.Assert) or statement.lines[0].startswith("print(")


def merge(old: list[Statement], reply: list[Statement]) -> list[Splice]:
    """Return the changes to the file's lines, from the last to the first."""
    known = {statement.key for statement in old} - {None}
    if not any(
        isinstance(new.node, Definition | Import) or new.key in known or (new.key or "").isupper()
        for new in reply
    ):
        raise Rejected(f"It is neither the whole file nor a definition. {USE_BLOCKS}")
    changes = sorted(_merge_module(old, reply), key=lambda splice: splice[:2])[::-1]
    lines, limit = list(old[0].source), len(old[0].source)
    for start, end, text in changes:
        if end > limit:
            raise Rejected(f"It gives the same definition twice. {USE_BLOCKS}")
        lines[start:end], limit = text, start
    if statements(lines) is None:
        raise Rejected(f"Merged into the file, it is not valid Python. {USE_BLOCKS}")
    return changes


def _merge_module(old: list[Statement], reply: list[Statement]) -> Iterator[Splice]:
    """Merge the reply's top-level statements, some of which may belong inside a class."""
    has_examples = any(map(_is_example, old))
    top_level, new_methods, classes = [], [], []
    for new in reply:
        same_name = [statement for statement in old if statement.key == new.key]
        is_misplaced = new.is_method and not any(other.is_method for other in same_name)
        may_be_nested = isinstance(new.node, Definition) and (
            not same_name or new.margin or is_misplaced
        )
        if may_be_nested and (target := counterparts.nested(old, new, reply)):
            classes += [target.parent] if target.is_method else []
            yield from _merge_statement(target, new)
        elif not same_name and _needs_class(new):
            new_methods.append(new)
        elif has_examples or not _is_example(new):
            top_level.append(new)
    if new_methods:
        classes = classes or [s for s in old if isinstance(s.node, ast.ClassDef)]
        if len(set(classes)) != 1 or classes[0] is None:
            raise Rejected(f"Put the new method `{new_methods[0].name}` under its `class` line.")
        yield from _merge_body(classes[0].children, new_methods)
    if top_level and top_level[0].margin and not isinstance(top_level[0].node, Definition):
        raise Rejected(f"It is a fragment, and its place is unclear. {USE_BLOCKS}")
    yield from _merge_body(old, top_level)


def _needs_class(new: Statement) -> bool:
    is_decorated = isinstance(new.node, Function) and bool(new.node.decorator_list)
    return new.first_parameter == "self" or (is_decorated and bool(new.margin))


def _merge_statement(old: Statement, new: Statement) -> Iterator[Splice]:
    """Replace a statement. Merge a class member by member if the reply gives only part of it."""
    if not isinstance(old.node, ast.ClassDef) or not isinstance(new.node, ast.ClassDef):
        yield from splices.replace(old, new)
        return
    if old.has_same_code(new):
        return
    keeps_header = old.lines[0].strip() == new.lines[0].strip()
    is_partial = (
        find_placeholders(old.lines, new.lines)
        or is_incomplete(old.children, new.children)
        or all(child.is_no_op for child in new.children)
    )
    if (keeps_header and not is_partial) or all(child.is_no_op for child in old.children):
        yield from splices.replace(old, new)
    else:
        yield from splices.replace_class_header(old, new)
        yield from _merge_body(old.children, new.children)


def _merge_body(old: list[Statement], reply: list[Statement]) -> Iterator[Splice]:
    """Merge statements into the body of a module or a class."""
    imports = [new for new in reply if isinstance(new.node, Import)]
    reply = [new for new in reply if not new.is_no_op and new not in imports]
    targets = {new: target for new in reply if (target := counterparts.in_body(old, new, reply))}
    body, inserted = placement.arrange(old, reply, targets)
    yield from splices.add_imports(old, imports)
    for new, target in targets.items():
        if new in inserted:
            yield target.start, target.end, []
        else:
            yield from _merge_statement(target, new)
    above = None
    for statement in body:
        if statement in inserted:
            yield splices.insert(statement, above, old)
        else:
            above = targets.get(statement, statement)
