"""A task's tests of every kind, in the form in which the sandbox runs them."""

import ast
import contextlib
import gc
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from branchwise.engine.errors import InputError
from branchwise.evaluators.program import examples, uncollected
from branchwise.evaluators.program.gather import GivenFile
from branchwise.evaluators.program.script import Script, Statement
from branchwise.evaluators.program.task import Task
from branchwise.evaluators.program.uncollected import Uncollected


@dataclass(frozen=True)
class Part:
    """What one process runs: a test file, or the task's examples."""

    file: GivenFile | None
    statements: Sequence[Statement]  # in a pytest file, those of its main block
    for_pytest: str | None = None  # the file, rewritten
    pytest_tests: int = 0  # as counted by eye; pytest has the last word
    uncollected: Sequence[Uncollected] = ()

    @property
    def is_pytest(self) -> bool:
        return self.for_pytest is not None

    @property
    def size(self) -> int:
        return self.pytest_tests + sum(is_test for _, _, is_test in self.statements)


@dataclass(frozen=True)
class Suite:
    parts: tuple[Part, ...]
    size: int
    sources: tuple[str, ...]  # the tests as the user wrote them, for finding calls and names


def build(task: Task) -> Suite:
    given = task.given_files()
    with _without_collection():
        statements, sources = examples.read(task.task) if task.examples else ([], [])
        parts = [_part(file) for file in given]
    found_in = {part.file.folder for part in parts if part.file and part.size}
    for file, part in zip(given, parts, strict=True):
        if not part.size and not (file.folder and file.folder in found_in):
            raise InputError(
                f"{file.folder or title(file)} holds no test. Write `assert` lines, or pytest or "
                f"unittest tests whose names begin with `test` and which import {task.module}."
            )
    if statements:
        parts.insert(0, Part(None, statements))
    size = sum(part.size for part in parts) + len(task.cases)
    return Suite(tuple(parts), size, (*sources, *(file.source for file in given)))


def title(file: GivenFile) -> str:
    return f"The test file {file.name}".rstrip()


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """The garbage collector would go over a large syntax tree again and again as it grows."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _part(file: GivenFile) -> Part:
    script = _parsed(file)
    if file.chosen:
        if not script.defined and any(isinstance(node, ast.Assert) for node in script.body):
            raise InputError(
                f"--tests {file.name}::{file.chosen[0]} matches no test. Bare asserts have no "
                "names, so give the file alone."
            )
        return Part(file, (), script.rewritten(), len(file.chosen))
    suspects = uncollected.find(script)
    if not (count := script.pytest_tests()):
        statements = script.statements()
        if any(is_test for _, _, is_test in statements):
            called = set(script.uncalled_tests())
            suspects = [each for each in suspects if each.function not in called]
            return Part(file, statements, uncollected=suspects)
    return Part(file, script.main_statements(), script.rewritten(), count, suspects)


def _parsed(file: GivenFile) -> Script:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(file.source, "tests", "exec", dont_inherit=True)
            script = Script(file.source, ast.parse(file.source))
    except SyntaxError as error:
        raise InputError(
            f"{title(file)} does not parse at line {error.lineno}: {error.msg}. Mend that line."
        ) from None
    except (RecursionError, MemoryError, ValueError):
        raise InputError(f"{title(file)} nests too deeply to parse. Simplify it.") from None
    for nodes in script.body.values():
        for node in nodes:
            if isinstance(node, ast.Assert) and isinstance(node.test, ast.Tuple) and node.test.elts:
                raise InputError(
                    f"{title(file)} asserts a tuple at line {node.lineno}, which is always true. "
                    "Remove the parentheses around the condition and its message."
                )
    return script
