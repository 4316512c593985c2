"""Find code in a test file that looks like a test but would check nothing.

These are guesses from the syntax, so `preflight` prints them as warnings and refuses no run.
"""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from branchwise.evaluators.program.assert_rewriting import walk
from branchwise.evaluators.program.parsed_file import Definition, Function, ParsedFile, definitions

_HOOK_PREFIXES = ("_", "setup", "teardown", "asyncsetup", "asyncteardown", "pytest_")


class Uncollected(NamedTuple):
    line: int
    message: str  # the problem and its fix
    function: str = ""  # a qualified name; the warning is dropped if pytest collects this function


def find(parsed: ParsedFile) -> list[Uncollected]:
    """List the suspect lines of a test file, in order."""
    warnings = list(_redefined(list(parsed.body)))
    used: set[str] = set()
    for nodes in parsed.body.values():
        for node in nodes:
            if isinstance(node, ast.Name):
                used.add(node.id)
            elif isinstance(node, ast.Attribute):
                used.add(node.attr)
            elif isinstance(node, ast.Expr):
                warnings += _unchecked(node)
    for name, function in _functions(parsed.defined, ""):
        if function.name not in used and _looks_like_test(function):
            message = f"nothing runs {name}. Call it, or make it a test that pytest collects."
            warnings.append(Uncollected(function.lineno, message, name))
            last = function.body[-1]
            if isinstance(last, ast.Return) and isinstance(last.value, ast.Compare):
                warnings.append(
                    Uncollected(last.lineno, "what a test returns is ignored. Use `assert`.")
                )
    return sorted(warnings)


def _redefined(body: Sequence[ast.stmt]) -> Iterator[Uncollected]:
    """Find the tests that a later definition with the same name replaces."""
    lines: dict[str, int] = {}
    for node in body:
        if isinstance(node, Definition) and "test" in node.name.lower():
            if node.name in lines:
                message = (
                    f"{node.name} is not run, as line {node.lineno} defines it again. Rename one."
                )
                yield Uncollected(lines[node.name], message)
            lines[node.name] = node.lineno
        if isinstance(node, ast.ClassDef):
            yield from _redefined(node.body)


def _unchecked(node: ast.Expr) -> Iterator[Uncollected]:
    """Flag a comparison whose result is discarded, or a string that holds doctests."""
    if isinstance(node.value, ast.Compare):
        yield Uncollected(node.lineno, "this comparison checks nothing. Put `assert` before it.")
    elif isinstance(node.value, ast.Constant) and ">>> " in str(node.value.value):
        yield Uncollected(
            node.lineno, "`>>>` examples in a test file are not run. Put them in the task."
        )


def _functions(defined: Sequence[Definition], scope: str) -> Iterator[tuple[str, Function]]:
    """Yield every function, at any depth, with its `__qualname__`."""
    for node in defined:
        if isinstance(node, Function):
            yield scope + node.name, node
        inner = "." if isinstance(node, ast.ClassDef) else ".<locals>."
        yield from _functions(list(definitions(node.body)), scope + node.name + inner)


def _looks_like_test(function: Function) -> bool:
    is_fixture = any("fixture" in ast.unparse(each) for each in function.decorator_list)
    if is_fixture or function.name.lower().startswith(_HOOK_PREFIXES):
        return False
    if function.name.startswith("test"):
        return True
    # One with parameters is more likely a helper for other files, or a method for the program.
    return all(argument.arg == "self" for argument in function.args.args) and any(
        isinstance(node, ast.Assert) or getattr(node, "attr", "").startswith("assert")
        for node in walk(function)
    )
