"""Turn the `>>>` examples in a task into tests."""

import ast
import doctest
import re
import warnings

from branchwise.engine.errors import InputError
from branchwise.engine.text import one_line
from branchwise.env.sandbox.branchwise_harness.checks import NAME
from branchwise.evaluators.program.parsed_file import ParsedFile, Statement
from branchwise.models.replies import parse

NOT_TESTS = "If the task's `>>>` lines are not tests, give --no-examples."


def read(task: str) -> tuple[list[Statement], list[str]]:
    """Return the examples as statements for the harness, and as the source that the user wrote."""
    # An example also ends where its docstring or its Markdown fence does.
    source = re.sub(r"""(?m)^[ \t]*(```|~~~).*$|("{3}|'{3})[ \t]*$""", "\n", task)
    source = re.sub(r"(?m)^([ \t]*>>>)(?=[^\s>])", r"\1 ", source)
    try:
        examples = doctest.DocTestParser().get_examples(source)
    except ValueError:
        raise InputError(
            "A `>>>` example in the task is not laid out as in a doctest. Put its answer on the "
            f"next line, indented as far as the `>>>`, and a blank line after it. {NOT_TESTS}"
        ) from None
    statements: list[Statement] = []
    for example in examples:
        code, expected = example.source.strip(), example.want.strip().replace("<BLANKLINE>", "")
        if (tree := parse(code)) is None:
            raise InputError(
                f"The example `>>> {one_line(code)}` is not Python. Fix it. {NOT_TESTS}"
            )
        compares = [isinstance(n, ast.Expr) and isinstance(n.value, ast.Compare) for n in tree.body]
        if compares == [True] and expected in ("", "True"):
            statements += ParsedFile(f"assert {code}", ast.parse(f"assert {code}")).statements()
        elif not expected:
            statements += ParsedFile(code, tree).statements()
        else:
            raises = example.exc_msg and re.split(r"[:\s]", example.exc_msg)[0].split(".")[-1]
            value = _leading_literal(expected, code)
            call = f"{NAME}.example({code!r}, {value or expected!r}, {bool(value)}, {raises!r})"
            statements.append((call, one_line(code, 300), True))
    return statements, [example.source for example in examples]


def _leading_literal(expected: str, code: str) -> str | None:
    """Return the expected value if it is a Python literal, dropping any prose right below it."""
    lines = expected.split("\n")
    for answer in (expected, lines[0]):
        try:
            with warnings.catch_warnings(action="ignore"):
                ast.literal_eval(answer)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        is_prose = len(lines) > 1 and len(lines[1].split()) > 3 and "print" not in code
        return answer if answer == expected or is_prose else None
    return None
