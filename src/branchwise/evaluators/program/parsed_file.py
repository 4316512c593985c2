"""Work out from a test file's syntax which of its statements and functions are tests."""

import ast
from collections.abc import Iterator, Sequence

from branchwise.engine.text import one_line
from branchwise.evaluators.program.assert_rewriting import Rewriter, callee_name, walk

Statement = tuple[str, str, bool]  # its code, how feedback names it, and whether it is a test
Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef


def definitions(body: Sequence[ast.AST]) -> Iterator[Definition]:
    """Yield the functions and classes of one scope, including those under `if`, `try` and so on."""
    for node in body:
        if isinstance(node, Definition):
            yield node
        elif not isinstance(node, ast.Assert | ast.expr):
            yield from definitions(list(ast.iter_child_nodes(node)))


def names(nodes: Sequence[ast.AST]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name)}


class ParsedFile:
    """Find the tests in one file, and rewrite them for the harness."""

    def __init__(self, source: str, tree: ast.Module) -> None:
        self._tree, self._rewriter = tree, Rewriter(source)
        self.body = {node: walk(node) for node in tree.body}  # each statement and its descendants
        self.defined = list(definitions(tree.body))
        self._tests = [n for n in self.defined if isinstance(n, Function) and n.name[:4] == "test"]

    def pytest_tests(self) -> int:
        """Estimate how many tests pytest will collect. A run replaces this with the real count."""
        tests = {node.name for node in self._tests}
        asserts = (nodes for node, nodes in self.body.items() if isinstance(node, ast.Assert))
        if tests and any(not tests.isdisjoint(names(nodes)) for nodes in asserts):
            return 0  # beside bare asserts, a function with such a name is their helper
        classes = [node for node in self.defined if isinstance(node, ast.ClassDef)]
        used = self._used() if classes else set()
        return len(tests) + sum(_tests_of_class(node, node.name in used) for node in classes)

    def rewritten(self) -> str:
        return self._rewriter.module(self._tree)

    def statements(self) -> list[Statement]:
        """List the statements of a file of bare asserts, then a call to each uncalled test."""
        statements = self._statements(self.body, set())
        return statements + [(f"{name}()", f"{name}()", True) for name in self.uncalled_tests()]

    def uncalled_tests(self) -> list[str]:
        used = self._used() if self._tests else set()
        return [
            node.name
            for node in self._tests
            if isinstance(node, ast.FunctionDef) and not node.args.args and node.name not in used
        ]

    def main_statements(self) -> list[Statement]:
        """List the tests under `if __name__ == "__main__":`, which pytest would leave out."""
        blocks = [n for n in self.body if isinstance(n, ast.If) and self._runs_as_main(n)]
        if not blocks:
            return []
        # A test that pytest runs need not be run again, unless it is given arguments here.
        run_already = {node.name for node in self._tests if not node.args.args}
        classes = (node for node in self.defined if isinstance(node, ast.ClassDef))
        run_already |= {node.name for node in classes if _tests_of_class(node, is_used=True)}
        body = {
            node: walk(node)
            for block in blocks
            for node in block.body
            if not _only_calls(node, run_already)
        }
        statements = self._statements(body, run_already)
        while statements and not statements[-1][2]:
            statements.pop()
        return statements

    def _runs_as_main(self, node: ast.If) -> bool:
        test = self._rewriter.source_of(node.test)
        return "__name__" in test and "__main__" in test and "!=" not in test

    def _used(self) -> set[str]:
        return {name for nodes in self.body.values() for name in names(nodes)}

    def _asserting_names(self, left_out: set[str]) -> set[str]:
        """Name the functions and classes that assert, directly or through one another."""
        own = [(n.name, walk(n)) for n in self.defined if n.name not in left_out]
        asserting = {name for name, nodes in own if any(map(_is_check, nodes))}
        uses = [(name, names(nodes)) for name, nodes in own]
        while more := {name for name, used in uses if used & asserting} - asserting:
            asserting |= more
        return asserting

    def _statements(
        self, body: dict[ast.stmt, list[ast.AST]], run_already: set[str]
    ) -> list[Statement]:
        statements, asserting = [], self._asserting_names(run_already)
        for node, nodes in body.items():
            is_test = isinstance(node, ast.Assert) or (
                not isinstance(node, Definition) and _has_check(nodes, asserting)
            )
            label = one_line(self._rewriter.source_of(node).removeprefix("assert "), 300)
            statements.append((self._rewriter.statement(node, nodes), label, is_test))
        return statements


def _tests_of_class(node: ast.ClassDef, is_used: bool) -> int:
    is_named = node.name.startswith("Test")
    if not is_named and not node.bases:
        return 0
    members = list(definitions(node.body))
    own = sum(isinstance(each, Function) and each.name.startswith("test") for each in members)
    own += sum(
        _tests_of_class(each, is_used=False) for each in members if isinstance(each, ast.ClassDef)
    )
    inherits = is_named and bool(node.bases) and not is_used
    return own or int(inherits)


def _has_check(nodes: list[ast.AST], asserting: set[str]) -> bool:
    return any(map(_is_check, nodes)) or not asserting.isdisjoint(names(nodes))


def _is_check(node: ast.AST) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):  # an imported helper
        return callee_name(node.value).startswith(("check", "expect", "verify"))
    if isinstance(node, ast.Call):
        return callee_name(node).startswith("assert") or callee_name(node) == "raises"
    if isinstance(node, ast.Raise):  # `raise SystemExit(pytest.main())` checks nothing
        return "main" not in [getattr(part, "attr", None) for part in walk(node)]
    return isinstance(node, ast.Assert)


def _only_calls(node: ast.stmt, functions: set[str]) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Name(name))):
            return name in functions
    return False
