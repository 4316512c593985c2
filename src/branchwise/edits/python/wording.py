"""The lines with which a reply's statement enters a file."""

import ast
from collections.abc import Iterator, Sequence
from itertools import takewhile

from branchwise.edits import omissions
from branchwise.edits.edit import USE_BLOCKS, Rejected
from branchwise.edits.indentation import Indenter
from branchwise.edits.python.homes import first_parameter, is_same
from branchwise.edits.python.outline import DOCSTRING, Definition, Function, Import, Statement

Splice = tuple[int, int, list[str]]  # a range of the file's lines, and what takes its place


def _indented(given: Statement, start: int, end: int, like: Statement) -> list[str]:
    """Some of its lines at the margin of `like`. Those within a string stay, but for docstrings."""
    docstrings = {inner.node.lineno for inner in given.walk() if inner.name == DOCSTRING}
    fixed = {
        index
        for node in ast.walk(given.node)
        if isinstance(node, ast.Constant | ast.JoinedStr) and node.lineno not in docstrings
        if any(quotes in given.source[node.lineno - 1] for quotes in ('"""', "'''"))
        for index in range(node.lineno, node.end_lineno or 0)
    }
    indent = Indenter({given.margin: like.margin}, given.source, like.source)
    return [given.source[i] if i in fixed else indent(given.source[i]) for i in range(start, end)]


def _docstring(statement: Statement) -> Statement | None:
    return next((child for child in statement.children[:1] if child.name == DOCSTRING), None)


def _comments(given: Statement, like: Statement) -> list[str]:
    """Those directly above it, without placeholders."""
    lines = _indented(given, given.top, given.start, like)
    gaps = omissions.placeholders(["code"] * (len(lines) + 1), lines)
    return [line for index, line in enumerate(lines) if index not in gaps]


def _is_stub(old: Statement, given: Statement) -> bool:
    """Whether it only shows that the old function is still there."""
    if not isinstance(old.node, Function) or not isinstance(given.node, Function):
        return False
    is_empty = all(child.is_filler or child.name == DOCSTRING for child in given.children)
    return is_empty and ast.dump(old.node.args) == ast.dump(given.node.args)


def _returns(statement: Statement) -> bool:
    return any(isinstance(inner.node, ast.Return) for inner in statement.walk())


def in_place_of(old: Statement, given: Statement) -> Iterator[Splice]:
    """A definition keeps its decorators and its docstring if the reply shows none."""
    if _is_stub(old, given):
        return
    omissions.refuse_placeholders(old.lines, given.lines)
    if _returns(old) and not _returns(given):  # a placeholder below may stand for its end
        below = next(filter(str.strip, given.source[given.end :]), "")
        omissions.refuse_placeholders([], [below])
    if is_same(old, given) and not any("#" in line for line in given.lines):
        return
    for statement in (old, given):
        line, node = statement.source[statement.node.lineno - 1], statement.node
        after = statement.source[(node.end_lineno or 0) - 1].encode()[node.end_col_offset :]
        if line.encode()[: node.col_offset].strip() or after.strip().startswith(b";"):
            raise Rejected(f"`{given.title}` shares its line with other code. {USE_BLOCKS}")
    lines, start = _indented(given, given.start, given.end, old), old.start
    if isinstance(old.node, Definition) and isinstance(given.node, Definition):
        docstring, header = _docstring(old), given.header_end - given.start
        has_room = docstring and docstring.start >= old.header_end and header < len(lines)
        if docstring and has_room and not _docstring(given):
            lines[header:header] = docstring.lines
        if not given.node.decorator_list and first_parameter(old) == first_parameter(given):
            start = old.node.lineno - 1
    yield start, old.end, lines


def class_header(old: Statement, given: Statement) -> Iterator[Splice]:
    """A bare `class Name:` only says where methods belong."""
    node = given.node
    assert isinstance(node, ast.ClassDef)
    if old.children[0].start < old.header_end:
        raise Rejected(f"The class `{old.name}` is all on one line. {USE_BLOCKS}")
    if node.decorator_list:
        yield old.start, old.node.lineno - 1, _indented(given, given.start, node.lineno - 1, old)
    is_elided = any(isinstance(base, ast.Constant) for base in node.bases)
    has_own_line = given.children[0].start >= given.header_end
    if (node.bases or node.keywords) and has_own_line and not is_elided:
        lines = _indented(given, node.lineno - 1, given.header_end, old)
        yield old.node.lineno - 1, old.header_end, lines


def inserted(given: Statement, above: Statement | None, body: Sequence[Statement]) -> Splice:
    omissions.refuse_placeholders([], given.lines)
    lines = _comments(given, body[0]) + _indented(given, given.start, given.end, body[0])
    neighbour = above or body[0]
    is_set_apart = isinstance(given.node, Definition) or isinstance(neighbour.node, Definition)
    gap = [""] * (1 if body[0].parent else 2) if is_set_apart else []
    if above is None:
        return _first_line(body), _first_line(body), lines + gap
    return above.end, above.end, (gap or ([""] if isinstance(above.node, Import) else [])) + lines


def _first_line(body: Sequence[Statement]) -> int:
    """Comments at the very top are the file's, such as a shebang or a licence."""
    return body[0].top or body[0].start


def imports(body: Sequence[Statement], given: Sequence[Statement]) -> Iterator[Splice]:
    """Adds what is not yet imported, below the imports that open the file."""
    present = {key for s in body for key in _imported(s)}
    head = list(takewhile(lambda s: isinstance(s.node, Import) or s.name == DOCSTRING, body))
    added = []
    for statement in given:
        node = statement.node
        assert isinstance(node, Import)
        missing = [alias for key, alias in _imported(statement).items() if key not in present]
        if not missing:
            continue
        if isinstance(node, ast.Import):
            line = body[0].margin + ast.unparse(ast.Import(missing))
        else:
            line = body[0].margin + ast.unparse(ast.ImportFrom(node.module, missing, node.level))
        if outdated := _imported_otherwise(body, statement):
            yield outdated.start, outdated.end, [line]
        elif line.startswith("from __future__ "):
            at = body[0].end if body[0].name == DOCSTRING else _first_line(body)
            yield at, at, [line]
        else:
            added.append(line)
    if added and head:
        gap = [""] if head[-1].name == DOCSTRING else []
        yield head[-1].end, head[-1].end, gap + added
    elif added:
        yield _first_line(body), _first_line(body), [*added, "", ""]


def _imported_otherwise(body: Sequence[Statement], given: Statement) -> Statement | None:
    """An import of just the same names, from another place."""
    for old in body:
        if isinstance(old.node, ast.ImportFrom) and old.binds == given.binds != {"*"}:
            return None if _imported(old).keys() & _imported(given).keys() else old
    return None


def _imported(statement: Statement) -> dict[tuple[object, ...], ast.alias]:
    node = statement.node
    if not isinstance(node, Import):
        return {}
    origin = (node.module, node.level) if isinstance(node, ast.ImportFrom) else ()
    return {(*origin, alias.name, alias.asname): alias for alias in node.names}
