"""Rewrite the asserts and comparisons in a test file to call the harness's `Checks`.

Editing the text keeps every line number, and is many times faster than unparsing the tree.
"""

import ast
import itertools
from collections.abc import Iterator

from branchwise.env.sandbox.branchwise_harness.checks import NAME

_OPERATORS = {
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in",
}  # fmt: skip
_EXITS = ("sys.exit", "exit", "SystemExit")
_LEAVES = (ast.Name, ast.Constant, ast.JoinedStr)  # Python 3.11 misplaces an f-string's parts
_Located = ast.stmt | ast.expr
# The start and end offsets, whether it goes after other edits at the same offset, and the new text.
_Edit = tuple[int, int, bool, str]


def walk(node: ast.AST) -> list[ast.AST]:
    """List a node and its descendants, like `ast.walk` but much faster."""
    nodes = [node]
    for child in nodes:
        if not isinstance(child, _LEAVES):
            for name in child._fields:
                value = getattr(child, name)
                if isinstance(value, ast.AST):
                    nodes.append(value)
                elif isinstance(value, list):
                    nodes += [item for item in value if isinstance(item, ast.AST)]
    return nodes


def callee_name(call: ast.Call) -> str:
    """Return the name of the function or method that is called."""
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


class Rewriter:
    """Produce the rewritten text of one test file, or of single statements in it."""

    def __init__(self, source: str) -> None:
        self._source = source.encode(errors="replace")  # a tree's columns count bytes
        lengths = map(len, self._source.splitlines(keepends=True))
        self._lines = [0, 0, *itertools.accumulate(lengths)]

    def source_of(self, node: _Located) -> str:
        return self._source[self._start(node) : self._end(node)].decode()

    def module(self, tree: ast.Module) -> str:
        return self._edited(0, len(self._source), walk(tree))

    def statement(self, node: ast.stmt, nodes: list[ast.AST]) -> str:
        """Rewrite one statement as code that compiles alone. `nodes` is `walk(node)`."""
        if "body" not in node._fields and not isinstance(node, ast.Match):
            return self._edited(self._start(node), self._end(node), nodes)
        first = [*getattr(node, "decorator_list", ()), node][0]
        block = self._edited(self._lines[first.lineno], self._end(node), nodes)
        return f"if True:\n{block}" if node.col_offset else block

    def _start(self, node: _Located) -> int:
        return self._lines[node.lineno] + node.col_offset

    def _end(self, node: _Located) -> int:
        return self._lines[node.end_lineno or 0] + (node.end_col_offset or 0)

    def _edited(self, start: int, end: int, nodes: list[ast.AST]) -> str:
        pieces = []
        for first, last, _, text in sorted(self._edits(nodes)):
            pieces += [self._source[start:first].decode(), text]
            start = last
        return "".join(pieces) + self._source[start:end].decode()

    def _edits(self, nodes: list[ast.AST]) -> Iterator[_Edit]:
        explained = set()
        for node in nodes:
            if isinstance(node, ast.Assert):
                if isinstance(node.test, ast.Compare) and len(node.test.ops) == 1:
                    explained.add(node.test)
                    yield from self._comparison(node, node.test)
                else:
                    yield from self._truth(node)
            elif isinstance(node, ast.Compare) and node not in explained:
                yield from self._wrapped("reject_wildcards", [node.left, *node.comparators])
            elif isinstance(node, ast.Call):
                name = callee_name(node)
                if name.startswith("assert"):  # unittest's and NumPy's compare their arguments
                    yield from self._wrapped("reject_wildcards", node.args)
                elif name in _EXITS and self.source_of(node.func) in _EXITS:
                    yield from self._wrapped("count_exit", [node.func])

    def _wrapped(self, method: str, values: list[ast.expr]) -> Iterator[_Edit]:
        for value in values:
            if not isinstance(value, ast.Starred | ast.Constant | ast.GeneratorExp):
                start, end = self._start(value), self._end(value)
                yield start, start, False, f"({NAME}.{method}(("
                yield end, end, False, ")))"

    def _comparison(self, node: ast.Assert, test: ast.Compare) -> Iterator[_Edit]:
        left, right, operator = test.left, test.comparators[0], _OPERATORS[type(test.ops[0])]
        is_answer = isinstance(left, ast.Call | ast.Name | ast.Attribute | ast.Subscript)
        swap = operator == "==" and not is_answer and _calls(right) and not _calls(left)
        yield self._gap(self._start(node), self._start(left), f"assert {NAME}.compare((", "")
        yield self._gap(self._end(left), self._start(right), "", f"), {operator!r}, (")
        yield from self._ending(node, right, f"{self._described(right if swap else left)}, {swap}")

    def _truth(self, node: ast.Assert) -> Iterator[_Edit]:
        test, wanted = node.test, True
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test, wanted = test.operand, False
        yield self._gap(self._start(node), self._start(test), f"assert {NAME}.truth((", "")
        yield from self._ending(node, test, f"{wanted}, {self._described(test)}")

    def _ending(self, node: ast.Assert, last: ast.expr, arguments: str) -> Iterator[_Edit]:
        why = f"), {arguments}), {NAME}.why("
        if node.msg is None:
            yield self._gap(self._end(last), self._end(node), "", f"{why})")
        else:
            yield self._gap(self._end(last), self._start(node.msg), "", f"{why}(")
            yield self._gap(self._end(node.msg), self._end(node), "", "))")

    def _gap(self, start: int, end: int, before: str, after: str) -> _Edit:
        """Replace the text between two expressions, keeping its line breaks."""
        return start, end, True, before + "\n" * self._source.count(b"\n", start, end) + after

    def _described(self, node: ast.expr) -> str:
        text = self.source_of(node)[:300]
        return repr(" ".join(text.split()) if "\n" in text else text)


def _calls(node: ast.expr) -> bool:
    return any(isinstance(child, ast.Call) for child in walk(node))
