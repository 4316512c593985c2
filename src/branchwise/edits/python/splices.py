"""Write out the line changes that replace or insert one Python statement, or add imports."""

import ast
from collections.abc import Iterator, Sequence
from itertools import takewhile

from branchwise.edits.edit import USE_BLOCKS, Rejected
from branchwise.edits.indentation import Indenter
from branchwise.edits.placeholders import find_placeholders, refuse_placeholders
from branchwise.edits.python.outline import DOCSTRING, Definition, Function, Import, Statement

Splice = tuple[int, int, list[str]]  # a range of the file's lines, and what takes its place


def _indented(new: Statement, start: int, end: int, like: Statement) -> list[str]:
    """Indent some lines as `like` is. Leave multi-line strings alone, except docstrings."""
    docstrings = {inner.node.lineno for inner in new.walk() if inner.name == DOCSTRING}
    in_strings = {
        index
        for node in ast.walk(new.node)
        if isinstance(node, ast.Constant | ast.JoinedStr) and node.lineno not in docstrings
        if any(quotes in new.source[node.lineno - 1] for quotes in ('"""', "'''"))
        for index in range(node.lineno, node.end_lineno or 0)
    }
    indent = Indenter({new.margin: like.margin}, new.source, like.source)
    return [new.source[i] if i in in_strings else indent(new.source[i]) for i in range(start, end)]


def _docstring(statement: Statement) -> Statement | None:
    return next((child for child in statement.children[:1] if child.name == DOCSTRING), None)


def _comments(new: Statement, like: Statement) -> list[str]:
    """Return the comments directly above a statement, without placeholders."""
    lines = _indented(new, new.top, new.start, like)
    placeholders = find_placeholders(["code"] * (len(lines) + 1), lines)
    return [line for index, line in enumerate(lines) if index not in placeholders]


def _is_stub(old: Statement, new: Statement) -> bool:
    """Check whether the reply only repeats a function's signature, with an empty body."""
    if not isinstance(old.node, Function) or not isinstance(new.node, Function):
        return False
    is_empty = all(child.is_no_op or child.name == DOCSTRING for child in new.children)
    return is_empty and ast.dump(old.node.args) == ast.dump(new.node.args)


def _returns(statement: Statement) -> bool:
    return any(isinstance(inner.node, ast.Return) for inner in statement.walk())


def replace(old: Statement, new: Statement) -> Iterator[Splice]:
    """Replace a statement. Keep the old decorators and docstring if the reply gives none."""
    if _is_stub(old, new):
        return
    refuse_placeholders(old.lines, new.lines)
    if _returns(old) and not _returns(new):  # a placeholder below may stand for its end
        below = next(filter(str.strip, new.source[new.end :]), "")
        refuse_placeholders([], [below])
    if old.has_same_code(new) and not any("#" in line for line in new.lines):
        return
    for statement in (old, new):
        line, node = statement.source[statement.node.lineno - 1], statement.node
        after = statement.source[(node.end_lineno or 0) - 1].encode()[node.end_col_offset :]
        if line.encode()[: node.col_offset].strip() or after.strip().startswith(b";"):
            raise Rejected(f"`{new.title}` shares its line with other code. {USE_BLOCKS}")
    lines, start = _indented(new, new.start, new.end, old), old.start
    if isinstance(old.node, Definition) and isinstance(new.node, Definition):
        docstring, header = _docstring(old), new.header_end - new.start
        are_multiline = docstring and docstring.start >= old.header_end and header < len(lines)
        if docstring and are_multiline and not _docstring(new):
            lines[header:header] = docstring.lines
        if not new.node.decorator_list and old.first_parameter == new.first_parameter:
            start = old.node.lineno - 1
    yield start, old.end, lines


def replace_class_header(old: Statement, new: Statement) -> Iterator[Splice]:
    """Replace a class's decorators and bases, if the reply gives any."""
    node = new.node
    assert isinstance(node, ast.ClassDef)
    if old.children[0].start < old.header_end:
        raise Rejected(f"The class `{old.name}` is all on one line. {USE_BLOCKS}")
    if node.decorator_list:
        yield old.start, old.node.lineno - 1, _indented(new, new.start, node.lineno - 1, old)
    is_elided = any(isinstance(base, ast.Constant) for base in node.bases)
    has_own_line = new.children[0].start >= new.header_end
    if (node.bases or node.keywords) and has_own_line and not is_elided:
        lines = _indented(new, node.lineno - 1, new.header_end, old)
        yield old.node.lineno - 1, old.header_end, lines


def insert(new: Statement, above: Statement | None, body: Sequence[Statement]) -> Splice:
    """Insert a statement below `above`, or at the start of `body` if that is None."""
    refuse_placeholders([], new.lines)
    lines = _comments(new, body[0]) + _indented(new, new.start, new.end, body[0])
    neighbour = above or body[0]
    is_set_apart = isinstance(new.node, Definition) or isinstance(neighbour.node, Definition)
    gap = [""] * (1 if body[0].parent else 2) if is_set_apart else []
    if above is None:
        return _first_line(body), _first_line(body), lines + gap
    return above.end, above.end, (gap or ([""] if isinstance(above.node, Import) else [])) + lines


def _first_line(body: Sequence[Statement]) -> int:
    """Find where a body starts. A shebang or licence at the top of the file stays above it."""
    return body[0].top or body[0].start


def add_imports(body: Sequence[Statement], new: Sequence[Statement]) -> Iterator[Splice]:
    """Add what is not yet imported, below the imports that open the file."""
    present = {key for s in body for key in _imported(s)}
    head = list(takewhile(lambda s: isinstance(s.node, Import) or s.name == DOCSTRING, body))
    added = []
    for statement in new:
        node = statement.node
        assert isinstance(node, Import)
        missing = [alias for key, alias in _imported(statement).items() if key not in present]
        if not missing:
            continue
        if isinstance(node, ast.Import):
            line = body[0].margin + ast.unparse(ast.Import(missing))
        else:
            line = body[0].margin + ast.unparse(ast.ImportFrom(node.module, missing, node.level))
        if outdated := _outdated_import(body, statement):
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


def _outdated_import(body: Sequence[Statement], new: Statement) -> Statement | None:
    """Find an import of the same names from another module."""
    for old in body:
        if isinstance(old.node, ast.ImportFrom) and old.binds == new.binds != {"*"}:
            return None if _imported(old).keys() & _imported(new).keys() else old
    return None


def _imported(statement: Statement) -> dict[tuple[object, ...], ast.alias]:
    """Index the names in an import by their module, name and alias."""
    node = statement.node
    if not isinstance(node, Import):
        return {}
    origin = (node.module, node.level) if isinstance(node, ast.ImportFrom) else ()
    return {(*origin, alias.name, alias.asname): alias for alias in node.names}
