"""Build a task's test files and examples into the form in which the sandbox runs them."""

import ast
import contextlib
import gc
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from branchwise.engine.errors import InputError
from branchwise.evaluators.program import examples, uncollected
from branchwise.evaluators.program.discovery import GivenFile
from branchwise.evaluators.program.parsed_file import ParsedFile, Statement
from branchwise.evaluators.program.task import Task
from branchwise.evaluators.program.uncollected import Uncollected


@dataclass(frozen=True)
class Part:
    """Hold what one process runs: a test file, or the task's examples."""

    file: GivenFile | None
    statements: Sequence[Statement]  # in a pytest file, those of its main block
    for_pytest: str | None = None  # the file, rewritten
    pytest_tests: int = 0  # an estimate, until pytest has collected them
    uncollected: Sequence[Uncollected] = ()

    @property
    def is_pytest(self) -> bool:
        return self.for_pytest is not None

    @property
    def size(self) -> int:
        return self.pytest_tests + sum(is_test for _, _, is_test in self.statements)


@dataclass(frozen=True)
class Suite:
    """Hold a task's tests. `size` counts its input/output cases too."""

    parts: tuple[Part, ...]
    size: int
    sources: tuple[str, ...]  # the tests as the user wrote them, for finding calls and names


def build(task: Task) -> Suite:
    """Parse and rewrite the task's tests. Raise `InputError` for a file that cannot be used."""
    given = task.given_files()
    with _gc_paused():
        statements, sources = examples.read(task.task) if task.examples else ([], [])
        parts = [_part(file) for file in given]
    folders_with_tests = {part.file.folder for part in parts if part.file and part.size}
    for file, part in zip(given, parts, strict=True):
        if not part.size and not (file.folder and file.folder in folders_with_tests):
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
def _gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which would rescan a large syntax tree as it grows."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _part(file: GivenFile) -> Part:
    parsed = _parse(file)
    if file.chosen:
        if not parsed.defined and any(isinstance(node, ast.Assert) for node in parsed.body):
            raise InputError(
                f"--tests {file.name}::{file.chosen[0]} matches no test. Bare asserts have no "
                "names, so give the file alone."
            )
        return Part(file, (), parsed.rewritten(), len(file.chosen))
    suspects = uncollected.find(parsed)
    if not (count := parsed.pytest_tests()):
        statements = parsed.statements()
        if any(is_test for _, _, is_test in statements):
            called = set(parsed.uncalled_tests())
            suspects = [each for each in suspects if each.function not in called]
            return Part(file, statements, uncollected=suspects)
    return Part(file, parsed.main_statements(), parsed.rewritten(), count, suspects)


def _parse(file: GivenFile) -> ParsedFile:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(file.source, "tests", "exec", dont_inherit=True)
            parsed = ParsedFile(file.source, ast.parse(file.source))
    except SyntaxError as error:
        raise InputError(
            f"{title(file)} does not parse at line {error.lineno}: {error.msg}. Fix that line."
        ) from None
    except (RecursionError, MemoryError, ValueError):
        raise InputError(f"{title(file)} nests too deeply to parse. Simplify it.") from None
    for nodes in parsed.body.values():
        for node in nodes:
            if isinstance(node, ast.Assert) and isinstance(node.test, ast.Tuple) and node.test.elts:
                raise InputError(
                    f"{title(file)} asserts a tuple at line {node.lineno}, which is always true. "
                    "Remove the parentheses around the condition and its message."
                )
    return parsed
