"""Split a long Python file into chunks, and render a selection of them for a prompt."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from branchwise.edits.indentation import margin
from branchwise.edits.python.outline import Definition, Statement, statements
from branchwise.models import fences

MAX_CHUNK = 5000  # characters; a longer definition is split into windows of lines
_WINDOW_LINES = 50
_GAP = "# ... not shown"


@dataclass(frozen=True, eq=False)
class Chunk:
    """Hold one top-level statement or class member, or a window of a very long one."""

    lines: range
    text: str
    statement: Statement | None  # None in a file that does not parse
    headers: tuple[int, ...] = ()  # the `class` and `def` lines that enclose it

    @property
    def title(self) -> str:
        return self.statement.title if self.statement else ""

    @cached_property
    def names(self) -> set[str]:
        """Return the names by which code can refer to this chunk.

        The class's name also refers to its constructor, and to its fields if it has no methods.
        """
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
def chunks(code: str) -> tuple[Chunk, ...]:
    """Split code at its statements, or into windows of lines if it does not parse."""
    lines = fences.split(code)
    if (body := statements(lines)) is None:
        return tuple(_split_lines(lines, range(len(lines)), None, ()))
    return tuple(_split_statements(lines, body, ()))


def _split_statements(
    lines: list[str], body: Sequence[Statement], headers: tuple[int, ...]
) -> Iterator[Chunk]:
    for statement in body:
        span = range(statement.top, statement.end)
        is_definition = isinstance(statement.node, Definition)
        header = range(statement.start, statement.header_end) if is_definition else ()
        if isinstance(statement.node, ast.ClassDef):
            yield from _split_statements(lines, statement.children, (*headers, *header))
        elif len(text := "\n".join(lines[span.start : span.stop])) > MAX_CHUNK:
            yield from _split_lines(lines, span, statement, (*headers, *header))
        else:
            yield Chunk(span, text, statement, headers)


def _split_lines(
    lines: list[str], span: range, statement: Statement | None, headers: tuple[int, ...]
) -> Iterator[Chunk]:
    for start in span[::_WINDOW_LINES]:
        end = min(start + _WINDOW_LINES, span.stop)
        yield Chunk(range(start, end), "\n".join(lines[start:end]), statement, headers)


def render(code: str, chosen: Collection[Chunk]) -> str:
    """Join the chosen chunks in file order, with a comment wherever code is left out."""
    lines, result, position = fences.split(code), list[str](), 0
    for index in sorted({i for chunk in chosen for i in (*chunk.headers, *chunk.lines)}):
        if any(map(str.strip, lines[position:index])):
            result.append(margin(lines[index]) + _GAP)
        else:
            result += lines[position:index]
        result.append(lines[index])
        position = index + 1
    return "\n".join([*result, _GAP] if any(map(str.strip, lines[position:])) else result)


def outline(code: str, chosen: Collection[Chunk], budget: int) -> str:
    """Name the definitions that are not shown: the module's, and those of partly shown classes."""
    members: dict[str, dict[str, None]] = {"": {}}
    for chunk in chunks(code):
        if chunk not in chosen and chunk.statement and isinstance(chunk.statement.node, Definition):
            owner, _, name = chunk.title.rpartition(".")
            members.setdefault(owner, {})[name] = None
            members[""][owner or name] = None
    seen = {"", *(chunk.title.rpartition(".")[0] for chunk in chosen)}
    owners = [owner for owner in members if members[owner] and owner in seen]
    rows = []
    for rank, owner in enumerate(sorted(owners, key=lambda owner: len(members[owner]))):
        row, share = ", ".join(members[owner]), budget // (len(owners) - rank)
        if len(row) > share:
            row = row[:share].rpartition(", ")[0] + ", and more"
        rows.append(f"{owner or 'the module'}: {row}")
        budget -= len(row)
    return "\n".join(rows)
