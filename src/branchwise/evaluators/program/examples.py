"""The `>>>` examples in a task, as tests."""

import ast
import doctest
import re
import warnings

from branchwise.engine.errors import InputError
from branchwise.engine.text import one_line
from branchwise.env.sandbox.branchwise_harness.checks import NAME
from branchwise.evaluators.program.script import Script, Statement
from branchwise.models.replies import parse

NOT_TESTS = "If the task's `>>>` lines are not tests, give --no-examples."


def read(task: str) -> tuple[list[Statement], list[str]]:
    """Their statements, and their code as it is written."""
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
        code, wanted = example.source.strip(), example.want.strip().replace("<BLANKLINE>", "")
        if (tree := parse(code)) is None:
            raise InputError(
                f"The example `>>> {one_line(code)}` is not Python. Mend it. {NOT_TESTS}"
            )
        compares = [isinstance(n, ast.Expr) and isinstance(n.value, ast.Compare) for n in tree.body]
        if compares == [True] and wanted in ("", "True"):
            statements += Script(f"assert {code}", ast.parse(f"assert {code}")).statements()
        elif not wanted:
            statements += Script(code, tree).statements()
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
