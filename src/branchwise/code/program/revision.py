"""Turn a model's reply into the next version of a program, for repairs in `solve`."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from branchwise import edits
from branchwise.agents.context.chunks import MAX_CHUNK, chunks
from branchwise.edits import Edit, Rejected
from branchwise.edits.edit import USE_BLOCKS
from branchwise.edits.placeholders import find_placeholders
from branchwise.edits.python.outline import Definition, Function, Statement, statements
from branchwise.models import fences
from branchwise.models.replies import extract_code

_FILE = "solution.py"


def is_long(program: str) -> bool:
    """Check whether a program is too long to show to a model whole."""
    return len(program) > edits.SMALL_FILE


def revised(program: str, reply: str, tested: Collection[str], is_users: bool) -> str | None:
    """Apply a reply to a program. Return None if the reply holds no code.

    `tested` are the names that the tests use. A model may replace a short program that it wrote
    itself. Its code is merged into a long program, or into the user's, so that nothing is lost.
    """
    parsed = edits.parse(reply, [_FILE], _FILE)
    changes = [replace(edit, path=_FILE) for edit in parsed if _is_the_program(edit.path)]
    for edit in parsed:
        if not edit.is_whole_file and not _is_the_program(edit.path):
            raise Rejected(f"It edits {edit.path}, and only the program can change.")
    if not all(edit.is_whole_file for edit in changes):
        return edits.applied_to(program, changes)
    if (code := extract_code(reply, tested)) is None and not changes:
        return None
    if code and not (is_users or is_long(program) or _is_partial(program, code, tested)):
        return code
    if parsed and not changes:
        raise Rejected(f"It gives {parsed[0].path}, and only the program can change.")
    result = edits.applied_to(program, changes or [Edit(_FILE, None, fences.split(code or ""))])
    if is_long(program):
        _refuse_shrinking(program, result)
    return result


def _is_the_program(path: str) -> bool:
    is_test = re.fullmatch(r"conftest|tests?|test_.*|.*_test", PurePosixPath(path).stem)
    return path.endswith(".py") and not is_test


def _is_partial(program: str, code: str, tested: Collection[str]) -> bool:
    """Check whether the code depends on parts of the program that it does not repeat."""
    old_lines, new_lines = fences.split(program), fences.split(code)
    if find_placeholders(old_lines, new_lines):
        return True
    old, new = statements(old_lines), statements(new_lines)
    if not old or not new:
        return False
    is_script = not tested and any(statement.uses for statement in old if not statement.binds)
    only_defines = all(statement.binds for statement in new)
    if any(statement.is_method for statement in new) or (is_script and only_defines):
        return True
    nodes = [node for statement in new for node in ast.walk(statement.node)]
    needed = {name for statement in new for name in statement.uses} - _bound(new, nodes)
    if any(statement.binds & needed for statement in old):
        return True
    wanted = {*tested, "__init__", *(n.attr for n in nodes if isinstance(n, ast.Attribute))}
    defined = _definitions(new)
    missing = [statement for title, statement in _definitions(old).items() if title not in defined]
    if any(
        statement.name in wanted and _owner(statement) in {"", *defined} for statement in missing
    ):
        return True
    # Without tests the entry point is unknown. The code is a helper if an omitted function uses it.
    return not tested and any(statement.uses & defined.keys() for statement in missing)


def _bound(body: Sequence[Statement], nodes: Sequence[ast.AST]) -> set[str]:
    """Return the names that code defines or assigns, at any depth."""
    names = {name for statement in body for inner in statement.walk() for name in inner.binds}
    names |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return names | {n.arg for n in nodes if isinstance(n, ast.arg)}


def _owner(statement: Statement) -> str:
    return statement.title.rpartition(".")[0]


def _definitions(body: Sequence[Statement]) -> dict[str, Statement]:
    """Index functions, classes and methods by their qualified names."""
    by_name = {s.title: s for s in body if isinstance(s.node, Definition)}
    classes = [s for s in by_name.values() if isinstance(s.node, ast.ClassDef)]
    return by_name | {title: s for c in classes for title, s in _definitions(c.children).items()}


def _refuse_shrinking(program: str, result: str) -> None:
    """Refuse a much shorter version of a long function, of which the model saw only parts."""

    def sizes(code: str) -> Counter[str]:
        totals: Counter[str] = Counter()
        for chunk in chunks(code):
            if chunk.statement and isinstance(chunk.statement.node, Function):
                totals[chunk.title] += len(chunk.text)
        return totals

    after = sizes(result)
    for title, size in sizes(program).items():
        if size > MAX_CHUNK and 0 < after[title] < size * 0.8:
            raise Rejected(f"The new `{title}` leaves out much of the old one. {USE_BLOCKS}")
