"""A task's tests of every kind, in the form in which the sandbox runs them."""

import ast
import doctest
import re
import warnings
from dataclasses import dataclass

from branchwise.engine.errors import InputError
from branchwise.engine.text import one_line
from branchwise.execution.sandbox.branchwise_harness.checks import NAME
from branchwise.execution.sandbox.branchwise_harness.rewrite import rewrite
from branchwise.models.replies import parse
from branchwise.solve.program.task import Task

Statement = tuple[str, str, bool]  # its code, how feedback names it, and whether it is a test
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Suite:
    statements: tuple[Statement, ...]
    pytest_tests: int  # as counted by eye; pytest has the last word
    cases: int
    sources: tuple[str, ...]  # the tests as the user wrote them, for finding calls and names

    @property
    def size(self) -> int:
        return sum(is_test for _, _, is_test in self.statements) + self.pytest_tests + self.cases


def build(task: Task) -> Suite:
    statements, sources = _examples(task.task) if task.examples else ([], [])
    pytest_tests = 0
    if task.tests is not None:
        tree = _parsed(task.tests)
        pytest_tests = _count_test_functions(tree)
        try:
            bare = [] if pytest_tests else _statements(tree)
        except RecursionError:
            raise InputError("A test nests too deeply. Split it into several lines.") from None
        if not pytest_tests and not any(is_test for _, _, is_test in bare):
            raise InputError(
                "The test file holds no test. Write `assert` lines, or pytest or unittest tests "
                f"whose names begin with `test` and which import {task.module}."
            )
        statements += bare
        sources.append(task.tests)
    return Suite(tuple(statements), pytest_tests, len(task.cases), tuple(sources))


def _parsed(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "tests", "exec", dont_inherit=True)
            tree = ast.parse(source)
    except SyntaxError as error:
        raise InputError(
            f"The test file does not parse at line {error.lineno}: {error.msg}. Mend that line."
        ) from None
    except (RecursionError, MemoryError, ValueError):
        raise InputError("The test file nests too deeply to parse. Simplify it.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert) and isinstance(node.test, ast.Tuple) and node.test.elts:
            raise InputError(
                f"Line {node.lineno} of the test file asserts a tuple, which is always true. "
                "Remove the parentheses around the condition and its message."
            )
    return tree


def _count_test_functions(tree: ast.Module) -> int:
    classes = [
        n for n in tree.body if isinstance(n, ast.ClassDef) and (n.bases or n.name[:4] == "Test")
    ]
    members = [*tree.body, *(member for each in classes for member in each.body)]
    names = [n.name for n in members if isinstance(n, _FUNCTIONS) and n.name.startswith("test")]
    # Beside bare asserts, a function with such a name is their helper.
    are_helpers = any(isinstance(n, ast.Assert) and _names(n) & set(names) for n in tree.body)
    return 0 if are_helpers else len(names)


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _statements(tree: ast.Module) -> list[Statement]:
    found: list[Statement] = []
    checkers: set[str] = set()  # functions that assert, so that calling one is a test
    for node in tree.body:
        asserts = bool(_names(node) & checkers) or any(
            isinstance(part, ast.Assert | ast.Raise) for part in ast.walk(node)
        )
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            checkers |= {node.name} if asserts else set()
            asserts = False
        label = one_line(ast.unparse(node).removeprefix("assert "), 300)
        found.append((ast.unparse(rewrite(node)), label, asserts))
    return found


def _examples(task: str) -> tuple[list[Statement], list[str]]:
    # An example also ends where its docstring or its Markdown fence does.
    source = re.sub(r"""(?m)^[ \t]*(```|~~~).*$|("{3}|'{3})[ \t]*$""", "\n", task)
    source = re.sub(r"(?m)^([ \t]*>>>)(?=[^\s>])", r"\1 ", source)
    try:
        examples = doctest.DocTestParser().get_examples(source)
    except ValueError:
        raise InputError(
            "A `>>>` example in the task is not laid out as in a doctest. Put its answer on the "
            "next line, indented as far as the `>>>`, and a blank line after it."
        ) from None
    statements: list[Statement] = []
    for example in examples:
        code, wanted = example.source.strip(), example.want.strip().replace("<BLANKLINE>", "")
        if (tree := parse(code)) is None:
            raise InputError(f"The example `>>> {one_line(code)}` is not Python. Mend it.")
        compares = [isinstance(n, ast.Expr) and isinstance(n.value, ast.Compare) for n in tree.body]
        if compares == [True] and wanted in ("", "True"):
            statements += _statements(ast.parse(f"assert {code}"))
        elif not wanted:
            statements += _statements(tree)
        else:
            raises = example.exc_msg and re.split(r"[:\s]", example.exc_msg)[0].split(".")[-1]
            value = _leading_literal(wanted, code)
            call = f"{NAME}.example({code!r}, {value or wanted!r}, {bool(value)}, {raises!r})"
            statements.append((call, one_line(code, 300), True))
    return statements, [example.source for example in examples]


def _leading_literal(wanted: str, code: str) -> str | None:
    """The answer as a Python value, without any prose that follows it with no blank line."""
    lines = wanted.split("\n")
    for answer in (wanted, lines[0]):
        try:
            with warnings.catch_warnings(action="ignore"):
                ast.literal_eval(answer)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        is_prose = len(lines) > 1 and len(lines[1].split()) > 3 and "print" not in code
        return answer if answer == wanted or is_prose else None
    return None
