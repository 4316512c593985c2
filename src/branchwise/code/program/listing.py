"""A long Python file as pieces, and a listing of some of them."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from branchwise.edits.indentation import margin
from branchwise.edits.python.outline import Definition, Statement, statements
from branchwise.models import fences

LONGEST_PIECE = 5000  # characters; a longer definition is shown a stretch at a time
_STRETCH = 50  # lines
_GAP = "# ... not shown"


@dataclass(frozen=True, eq=False)
class Piece:
    lines: range
    text: str
    statement: Statement | None  # None in a file that does not parse
    context: tuple[int, ...] = ()  # the `class` and `def` lines that it stands under

    @property
    def title(self) -> str:
        return self.statement.title if self.statement else ""

    @cached_property
    def names(self) -> set[str]:
        """Those by which code may refer to it. A constructor goes by its class's."""
        if self.statement is None:
            return set(re.findall(r"(?:def|class) (\w+)", self.text))
        owner, names = self.statement.parent, self.statement.binds
        is_constructor = names & {"__init__", "__new__", "__post_init__"}
        if owner and (is_constructor or not isinstance(self.statement.node, Definition)):
            return names | (owner.binds if is_constructor or not _has_methods(owner) else set())
        return names


def _has_methods(owner: Statement) -> bool:
    return any(isinstance(child.node, Definition) for child in owner.children)


@lru_cache(maxsize=8)
def pieces(code: str) -> tuple[Piece, ...]:
    lines = fences.split(code)
    if (body := statements(lines)) is None:
        return tuple(_stretches(lines, range(len(lines)), None, ()))
    return tuple(_pieces(lines, body, ()))


def _pieces(
    lines: list[str], body: Sequence[Statement], context: tuple[int, ...]
) -> Iterator[Piece]:
    for statement in body:
        span = range(statement.top, statement.end)
        is_definition = isinstance(statement.node, Definition)
        header = range(statement.start, statement.header_end) if is_definition else ()
        if isinstance(statement.node, ast.ClassDef):
            yield from _pieces(lines, statement.children, (*context, *header))
        elif len(text := "\n".join(lines[span.start : span.stop])) > LONGEST_PIECE:
            yield from _stretches(lines, span, statement, (*context, *header))
        else:
            yield Piece(span, text, statement, context)


def _stretches(
    lines: list[str], span: range, statement: Statement | None, context: tuple[int, ...]
) -> Iterator[Piece]:
    for start in span[::_STRETCH]:
        end = min(start + _STRETCH, span.stop)
        yield Piece(range(start, end), "\n".join(lines[start:end]), statement, context)


def listing(code: str, chosen: Collection[Piece]) -> str:
    """The pieces as they stand in the file, with a comment wherever something is left out."""
    lines, result, position = fences.split(code), list[str](), 0
    for index in sorted({i for piece in chosen for i in (*piece.context, *piece.lines)}):
        if any(map(str.strip, lines[position:index])):
            result.append(margin(lines[index]) + _GAP)
        else:
            result += lines[position:index]
        result.append(lines[index])
        position = index + 1
    return "\n".join([*result, _GAP] if any(map(str.strip, lines[position:])) else result)


def outline(code: str, chosen: Collection[Piece], room: int) -> str:
    """The names of what is not shown. Classes that are partly shown list their methods first."""
    members: dict[str, dict[str, None]] = {"": {}}
    for piece in pieces(code):
        if piece not in chosen and piece.statement and isinstance(piece.statement.node, Definition):
            owner, _, name = piece.title.rpartition(".")
            members.setdefault(owner, {})[name] = None
            members[""][owner or name] = None
    seen = {"", *(piece.title.rpartition(".")[0] for piece in chosen)}
    owners = [owner for owner in members if members[owner] and owner in seen]
    rows = []
    for rank, owner in enumerate(sorted(owners, key=lambda owner: len(members[owner]))):
        row, share = ", ".join(members[owner]), room // (len(owners) - rank)
        if len(row) > share:
            row = row[:share].rpartition(", ")[0] + ", and more"
        rows.append(f"{owner or 'the module'}: {row}")
        room -= len(row)
    return "\n".join(rows)
