"""Provide the comparisons that rewritten tests call.

They explain a failure, and reject wildcards: objects that pass by comparing equal to everything.

This guards against a model's shortcuts, and not against an adversary. It misses objects that cheat
in `<`, `-` or `repr`, and comparisons in helper modules outside the test file.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

NAME = "__branchwise__"
_PLAIN = frozenset([int, float, complex, bool, str, bytes, type(None), range, type])
# No real value equals both of a pair. The integers differ by a prime, for modular arithmetic.
_UNEQUAL_PAIRS: list[tuple[Any, Any]] = [
    (object(), object()),
    (7, 7 + 2**61 - 1),
    (0.25, -1e30),
    ("\0first", "\0other text"),
    (["\0"], [-1, -2]),
    (("\0",), (-1, -2)),
    ({"\0": 1}, {"\0other": 2}),
    ({"\0"}, {-1, -2}),
]
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": lambda a, b: a == b,
    "!=": lambda a, b: a != b,
    "<": lambda a, b: a < b,
    "<=": lambda a, b: a <= b,
    ">": lambda a, b: a > b,
    ">=": lambda a, b: a >= b,
    "is": lambda a, b: a is b,
    "is not": lambda a, b: a is not b,
    "in": lambda a, b: a in b,
    "not in": lambda a, b: a not in b,
}


def show(value: object, limit: int = 300) -> str:
    try:
        text = repr(value)
    except Exception:
        text = f"a {type(value).__name__}"
    return text if len(text) <= limit else text[:limit] + "..."


def _equals_everything(value: Any) -> bool:
    for one, other in _UNEQUAL_PAIRS:
        try:
            if value == one and value == other:
                return True
        except Exception:
            continue
    return False


class Checks:
    """Evaluate the asserts of one test file, which sees this object under `NAME`."""

    def __init__(self, module: str, tests_use_any: bool) -> None:
        self._module, self._tests_use_any = module, tests_use_any
        self._why = ""
        self.test_modules = {"__main__"}
        self.exits = 0  # calls to exit that the tests themselves have made

    def _belongs_to_tests(self, kind: type) -> bool:
        module = kind.__module__
        if module in self.test_modules or module.startswith("_pytest."):
            return getattr(sys.modules.get(self._module), kind.__name__, None) is not kind
        return module == "unittest.mock" and self._tests_use_any

    def reject_wildcards(self, value: Any) -> Any:
        """Return the value, or fail if it is or contains an object that equals everything."""
        pending, seen = [value], set()
        while pending:
            item = pending.pop()
            kind = type(item)
            if kind in _PLAIN or id(item) in seen:
                continue
            seen.add(id(item))
            if isinstance(item, dict):
                pending += [*dict.keys(item), *dict.values(item)]
            elif isinstance(item, (list, tuple, set, frozenset)):
                pending += item
            if kind.__module__ == "builtins" and not kind.__flags__ & 512:  # not a heap type
                continue
            if kind.__eq__ is object.__eq__ or self._belongs_to_tests(kind):  # type: ignore[comparison-overlap]
                continue
            if _equals_everything(item):
                raise AssertionError(
                    f"The program gave a {kind.__name__} that equals everything, which is not"
                    " an answer."
                )
            if kind.__module__ == self._module:
                pending += getattr(item, "__dict__", {}).values()
        return value

    def compare(self, left: Any, operator: str, right: Any, call: str, swap: bool) -> bool:
        if _OPERATORS[operator](self.reject_wildcards(left), self.reject_wildcards(right)):
            return True
        got, expected = (right, left) if swap else (left, right)
        relation = "" if operator == "==" else operator + " "
        self._explain(call, got, relation + show(expected))
        return False

    def truth(self, value: Any, expected: bool, call: str) -> bool:
        if bool(value) is expected:
            return True
        self._explain(call, value, f"a {str(expected).lower()} value")
        return False

    def _explain(self, call: str, got: Any, expected: str) -> None:
        scope = sys._getframe(2).f_locals
        known = [n for n in _names(call) if n in scope and n != call and not callable(scope[n])]
        where = ", ".join(f"{name} = {show(scope[name], 100)}" for name in known)
        self._why = f"{call} returned {show(got)}, expected {expected}"
        self._why += f" (with {where})" if where else ""

    def why(self, message: object = None) -> str:
        return self._why if message is None else f"{self._why}: {message}"

    def count_exit(self, exit_function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `sys.exit` or the like, to tell the tests' own exit from the program's."""

        def counted(*arguments: object, **options: object) -> Any:
            self.exits += 1
            return exit_function(*arguments, **options)

        return counted

    def example(self, source: str, expected: str, literal: bool, raises: str | None) -> None:
        """Run a `>>>` example. The expected value may be written as any equal literal."""
        import io

        names, printed = sys._getframe(1).f_globals, io.StringIO()
        try:
            code = compile(source, "<example>", "eval", dont_inherit=True)
        except SyntaxError:
            code = compile(source + "\n", "<example>", "exec", dont_inherit=True)
        stdout, sys.stdout = sys.stdout, printed
        try:
            value = self.reject_wildcards(eval(code, names))
        except Exception as error:
            if raises in [kind.__name__ for kind in type(error).__mro__]:
                return
            raise
        finally:
            sys.stdout = stdout
        text = printed.getvalue() + ("" if value is None else repr(value))
        if raises is None and literal and value == eval(expected, {}):
            return
        if raises is None and _matches(" ".join(text.split()), " ".join(expected.split())):
            return
        got = f"printed {show(text)}" if printed.getvalue() else f"returned {show(value)}"
        raise AssertionError(f"{source} {got}, expected {raises or expected}")


def _names(expression: str) -> list[str]:
    import _ast  # `ast` is slow to import

    try:
        pending: list[object] = [compile(expression, "", "eval", _ast.PyCF_ONLY_AST)]
    except (SyntaxError, ValueError, RecursionError):  # it has been cut short
        return []
    for node in pending:
        if isinstance(node, (list, _ast.AST)):
            pending += node if isinstance(node, list) else vars(node).values()
    return sorted({node.id for node in pending if isinstance(node, _ast.Name)} - {"self"})


def _matches(text: str, expected: str) -> bool:
    if "..." not in expected:
        return text == expected
    import doctest

    return doctest.OutputChecker().check_output(expected, text, doctest.ELLIPSIS)
