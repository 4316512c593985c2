"""What looks like a test in a user's file, and would check nothing."""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from branchwise.evaluators.program.rewrite import parts
from branchwise.evaluators.program.script import Definition, Function, Script, definitions

_CALLED_FOR_US = ("_", "setup", "teardown", "asyncsetup", "asyncteardown", "pytest_")


class Uncollected(NamedTuple):
    line: int
    why: str  # with the fix
    function: str = ""  # its qualified name, if pytest may yet find it


def find(script: Script) -> list[Uncollected]:
    found = list(_replaced(list(script.body)))
    used: set[str] = set()
    for nodes in script.body.values():
        for node in nodes:
            if isinstance(node, ast.Name):
                used.add(node.id)
            elif isinstance(node, ast.Attribute):
                used.add(node.attr)
            elif isinstance(node, ast.Expr):
                found += _discarded(node)
    for name, function in _functions(script.defined, ""):
        if function.name not in used and _is_meant_as_test(function):
            why = f"nothing runs {name}. Call it, or make it a test that pytest collects."
            found.append(Uncollected(function.lineno, why, name))
            last = function.body[-1]
            if isinstance(last, ast.Return) and isinstance(last.value, ast.Compare):
                found.append(
                    Uncollected(last.lineno, "what a test returns is ignored. Use `assert`.")
                )
    return sorted(found)


def _replaced(body: Sequence[ast.stmt]) -> Iterator[Uncollected]:
    lines: dict[str, int] = {}
    for node in body:
        if isinstance(node, Definition) and "test" in node.name.lower():
            if node.name in lines:
                why = f"{node.name} is not run, as line {node.lineno} defines it again. Rename one."
                yield Uncollected(lines[node.name], why)
            lines[node.name] = node.lineno
        if isinstance(node, ast.ClassDef):
            yield from _replaced(node.body)


def _discarded(node: ast.Expr) -> Iterator[Uncollected]:
    if isinstance(node.value, ast.Compare):
        yield Uncollected(node.lineno, "this comparison checks nothing. Put `assert` before it.")
    elif isinstance(node.value, ast.Constant) and ">>> " in str(node.value.value):
        yield Uncollected(
            node.lineno, "`>>>` examples in a test file are not run. Put them in the task."
        )


def _functions(defined: Sequence[Definition], scope: str) -> Iterator[tuple[str, Function]]:
    for node in defined:
        if isinstance(node, Function):
            yield scope + node.name, node
        inner = "." if isinstance(node, ast.ClassDef) else ".<locals>."
        yield from _functions(list(definitions(node.body)), scope + node.name + inner)


def _is_meant_as_test(function: Function) -> bool:
    is_fixture = any("fixture" in ast.unparse(each) for each in function.decorator_list)
    if is_fixture or function.name.lower().startswith(_CALLED_FOR_US):
        return False
    if function.name.startswith("test"):
        return True
    # One with parameters is more likely a helper for other files, or a method for the program.
    return all(argument.arg == "self" for argument in function.args.args) and any(
        isinstance(node, ast.Assert) or getattr(node, "attr", "").startswith("assert")
        for node in parts(function)
    )
