"""Putting a reply's definitions into a file, and keeping all that the reply leaves out."""

import ast
from collections.abc import Iterator, Sequence

from branchwise.edits import omissions
from branchwise.edits.edit import USE_BLOCKS, Rejected
from branchwise.edits.indentation import margin
from branchwise.edits.python import homes, order, wording
from branchwise.edits.python.outline import (
    DOCSTRING,
    MAIN,
    Definition,
    Function,
    Import,
    Statement,
    statements,
)
from branchwise.edits.python.wording import Splice


def compared(old: Sequence[str], new: Sequence[str]) -> "Merge | None":
    """None unless both are Python."""
    gaps = omissions.placeholders(old, new)
    had, given = statements(old), statements(new)
    for filler in ("...  # ... unchanged", "# ... unchanged"):  # a placeholder may be no Python
        if given is None and gaps:
            given = statements(
                [margin(line) + filler if i in gaps else line for i, line in enumerate(new)]
            )
    return Merge(had, given, bool(gaps)) if had and given else None


def leaves_out(old: Sequence[Statement], new: Sequence[Statement]) -> bool:
    """Whether `new` lacks more of `old` than a rewrite has reason to drop."""
    had, has = ([s for s in body if _is_action(s)] for body in (old, new))
    is_subset = all(any(homes.is_same(one, other) for other in had) for one in has)
    if len(has) < len(had) and (is_subset or len(has) * 2 < len(had)):
        return True
    bound = {name for statement in new for name in statement.binds}
    needed = {name for statement in new for name in statement.uses}
    was_needed = {name for statement in old for name in statement.uses}
    for statement in old:
        lost = statement.binds - bound
        twins = [other for other in new if statement.key and other.key == statement.key]
        if isinstance(statement.node, ast.ClassDef) and twins:
            if leaves_out(statement.children, twins[-1].children):
                return True
        elif isinstance(statement.node, Definition) or statement.name in (DOCSTRING, MAIN):
            if len(twins) < sum(other.key == statement.key for other in old):
                return True
        else:
            # An import may go with the code that used it, and so may a script's variable.
            is_setting = statement.key and not twins and (not had or statement.key.isupper())
            if is_setting or lost & needed or lost - was_needed - _temporaries(statement):
                return True
    return False


def _temporaries(statement: Statement) -> set[str]:
    """What a loop or the like binds in passing."""
    return statement.binds if isinstance(statement.node, ast.For | ast.While | ast.With) else set()


def _is_action(statement: Statement) -> bool:
    return not (statement.key or statement.is_filler or isinstance(statement.node, Import))


def _is_example(statement: Statement) -> bool:
    return isinstance(statement.node, ast.Assert) or statement.lines[0].startswith("print(")


class Merge:
    def __init__(self, old: list[Statement], new: list[Statement], has_gaps: bool) -> None:
        self.old, self.new, self.has_gaps = old, new, has_gaps

    @property
    def is_whole(self) -> bool:
        """Whether the reply can take the file's place."""
        return not (self.has_gaps or self.new[0].margin or leaves_out(self.old, self.new))

    def splices(self) -> list[Splice]:
        """The changes to the file's lines, from the last to the first."""
        known = {statement.key for statement in self.old} - {None}
        if not any(
            isinstance(s.node, Definition | Import) or s.key in known or (s.key or "").isupper()
            for s in self.new
        ):
            raise Rejected(f"It is neither the whole file nor a definition. {USE_BLOCKS}")
        found = sorted(self._at_the_top(), key=lambda splice: splice[:2])[::-1]
        lines, limit = list(self.old[0].source), len(self.old[0].source)
        for start, end, text in found:
            if end > limit:
                raise Rejected(f"It gives the same definition twice. {USE_BLOCKS}")
            lines[start:end], limit = text, start
        if statements(lines) is None:
            raise Rejected(f"It does not fit into the file as Python. {USE_BLOCKS}")
        return found

    def _at_the_top(self) -> Iterator[Splice]:
        """Methods may come without their class."""
        names = {statement.key for statement in self.old}
        has_examples = any(map(_is_example, self.old))
        outermost, strays, classes = [], [], []
        for given in self.new:
            is_inner = isinstance(given.node, Definition) and (
                given.key not in names or bool(given.margin) or self._is_misplaced(given)
            )
            if is_inner and (home := homes.elsewhere(self.old, given, self.new)):
                classes += [home.parent] if homes.is_method(home) else []
                yield from _replaced(home, given)
            elif is_inner and given.key not in names and self._is_new_method(given):
                strays.append(given)
            elif has_examples or not _is_example(given):
                outermost.append(given)
        if strays:
            classes = classes or [s for s in self.old if isinstance(s.node, ast.ClassDef)]
            if len(set(classes)) != 1 or classes[0] is None:
                raise Rejected(f"Put the new method `{strays[0].name}` under its `class` line.")
            yield from _body(classes[0].children, strays)
        if outermost and outermost[0].margin and not isinstance(outermost[0].node, Definition):
            raise Rejected(f"It is a fragment, and its place is unclear. {USE_BLOCKS}")
        yield from _body(self.old, outermost)

    def _is_misplaced(self, given: Statement) -> bool:
        """Whether it is a method, and the function that shares its name is none."""
        namesakes = (statement for statement in self.old if statement.key == given.key)
        return homes.is_method(given) and not any(map(homes.is_method, namesakes))

    def _is_new_method(self, given: Statement) -> bool:
        is_decorated = isinstance(given.node, Function) and bool(given.node.decorator_list)
        return homes.first_parameter(given) == "self" or (is_decorated and bool(given.margin))


def _replaced(old: Statement, given: Statement) -> Iterator[Splice]:
    if not isinstance(old.node, ast.ClassDef) or not isinstance(given.node, ast.ClassDef):
        yield from wording.in_place_of(old, given)
        return
    if homes.is_same(old, given):
        return
    keeps_header = old.lines[0].strip() == given.lines[0].strip()
    is_partial = (
        omissions.placeholders(old.lines, given.lines)
        or leaves_out(old.children, given.children)
        or all(child.is_filler for child in given.children)
    )
    if (keeps_header and not is_partial) or all(child.is_filler for child in old.children):
        yield from wording.in_place_of(old, given)
    else:
        yield from wording.class_header(old, given)
        yield from _body(old.children, given.children)


def _body(old: list[Statement], reply: list[Statement]) -> Iterator[Splice]:
    """Merges the statements of a module or a class."""
    reply = [statement for statement in reply if not statement.is_filler]
    imports = [statement for statement in reply if isinstance(statement.node, Import)]
    reply = [statement for statement in reply if statement not in imports]
    replaces = {given: home for given in reply if (home := homes.among(old, given, reply))}
    body = _arranged(old, reply, replaces)
    added = [given for given in reply if given not in replaces]
    if old[0].parent is None:
        for given in added * 2:  # moving one may displace another
            order.settle(body, given, None)
        added += [given for given, home in replaces.items() if order.settle(body, given, home)]
    yield from wording.imports(old, imports)
    for given, home in replaces.items():
        if given in added:
            yield home.start, home.end, []
        else:
            yield from _replaced(home, given)
    above = None
    for statement in body:
        if statement in added:
            yield wording.inserted(statement, above, old)
        else:
            above = replaces.get(statement, statement)


def _arranged(
    old: list[Statement], reply: list[Statement], replaces: dict[Statement, Statement]
) -> list[Statement]:
    """The merged body. What is new goes beside its neighbour in the reply."""
    heirs = {home: given for given, home in replaces.items()}
    body = [heirs.get(statement, statement) for statement in old]
    for index, given in enumerate(reply):
        if given in replaces:
            continue
        later = (other for other in reply[index:] if other in replaces and other.name != DOCSTRING)
        if given.name == DOCSTRING:
            position = 0
        elif following := next(later, None):
            position = body.index(following)
        elif index and reply[index - 1].name != DOCSTRING and given.name != MAIN:
            position = body.index(reply[index - 1]) + 1
        else:
            position = len(body)
        body.insert(position, given)
    return body
