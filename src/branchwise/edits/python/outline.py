"""Parse Python source into statements that know their names and their lines."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from branchwise.edits.indentation import margin, width
from branchwise.models import replies

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Import = ast.Import | ast.ImportFrom
Assignment = ast.Assign | ast.AnnAssign
DOCSTRING, MAIN = "the docstring", "the main block"
_VARIANT = re.compile(r"\.(setter|deleter)$|\.register\b.*|\boverload$")


@dataclass(eq=False)
class Statement:
    """Locate one statement in its source. Line indexes count from 0."""

    node: ast.stmt
    source: Sequence[str] = field(repr=False)  # the lines of the whole file
    parent: "Statement | None" = field(default=None, repr=False)

    @cached_property
    def start(self) -> int:
        """Return the index of the first line, which may be a decorator."""
        parts = [self.node, *getattr(self.node, "decorator_list", ())]
        return min(part.lineno for part in parts) - 1

    @cached_property
    def end(self) -> int:
        """Return the index after the last line, counting comments indented under it."""
        end = self.node.end_lineno or self.node.lineno
        for index in range(end, len(self.source)):
            line = self.source[index]
            if line.lstrip().startswith("#") and width(line) > width(self.source[self.start]):
                end = index + 1
            elif line.strip():
                break
        return end

    @property
    def top(self) -> int:
        """Return the index of the first line, counting the comments directly above it."""
        top = self.start
        while top and self.source[top - 1].startswith(f"{self.margin}#"):
            top -= 1
        return top

    @property
    def header_end(self) -> int:
        """Return the index after the line with a definition's colon."""
        end = self.children[0].start
        while end > self.node.lineno and self.source[end - 1].strip()[:1] in ("", "#"):
            end -= 1
        return max(end, self.node.lineno)

    @property
    def lines(self) -> list[str]:
        return list(self.source[self.start : self.end])

    @property
    def margin(self) -> str:
        return margin(self.source[self.start])

    @cached_property
    def children(self) -> list["Statement"]:
        """Return the statements nested directly in this one, from all its branches."""
        return [Statement(node, self.source, self) for node in _child_statements(self.node)]

    @cached_property
    def name(self) -> str | None:
        node = self.node
        if isinstance(node, Definition):
            return node.name
        if isinstance(node, Assignment):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            return " = ".join(map(ast.unparse, targets))
        if isinstance(node, ast.If) and ast.unparse(node.test).startswith("__name__ =="):
            return MAIN
        is_text = isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", 0), str)
        above = self.source[self.parent.header_end if self.parent else 0 : self.start]
        return DOCSTRING if is_text and all(x.strip()[:1] in ("", "#") for x in above) else None

    @cached_property
    def key(self) -> str | None:
        """Return the name, with a suffix that tells a property's setter or an overload apart."""
        decorators = map(ast.unparse, getattr(self.node, "decorator_list", ()))
        variants = [match[0] for text in decorators if (match := _VARIANT.search(text))]
        return self.name and " ".join([self.name, *variants])

    @property
    def title(self) -> str:
        """Return the qualified name, such as `Stack.push`."""
        outer = self.parent.title if self.parent else ""
        return ".".join(filter(None, [outer, self.name]))

    @cached_property
    def binds(self) -> set[str]:
        """Return the names that the statement defines, imports or assigns."""
        node = self.node
        if isinstance(node, Definition):
            return {node.name}
        if isinstance(node, Import):
            return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
        if isinstance(node, Assignment):
            return set(re.findall(r"\w+", self.name or "")) - self.uses
        return {name for child in self.children for name in child.binds}

    @cached_property
    def uses(self) -> set[str]:
        return names_read(self.node)

    @property
    def is_no_op(self) -> bool:
        """Check whether the statement is `pass` or `...`."""
        value = getattr(self.node, "value", None) if isinstance(self.node, ast.Expr) else None
        return isinstance(self.node, ast.Pass) or getattr(value, "value", None) is Ellipsis

    @property
    def first_parameter(self) -> str | None:
        node = self.node
        parameters = node.args.posonlyargs + node.args.args if isinstance(node, Function) else []
        return parameters[0].arg if parameters else None

    @property
    def is_method(self) -> bool:
        return self.first_parameter in ("self", "cls")

    def has_same_code(self, other: "Statement") -> bool:
        return ast.dump(self.node) == ast.dump(other.node)

    def walk(self) -> Iterator["Statement"]:
        yield self
        for child in self.children:
            yield from child.walk()


def _child_statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from _child_statements(child)


def names_read(node: ast.AST) -> set[str]:
    names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Load)}


def statements(lines: Sequence[str]) -> list[Statement] | None:
    """Parse the top-level statements, which may all be indented. Return None on a syntax error."""
    text = "\n".join(lines).removeprefix("\ufeff")
    if tree := replies.parse(text):
        return [Statement(node, lines) for node in tree.body]
    if not (tree := replies.parse(f"if 1:\n{text}")) or len(tree.body) > 1:
        return None
    return [
        Statement(node, lines) for node in _child_statements(ast.increment_lineno(tree, -1).body[0])
    ]
