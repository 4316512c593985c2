"""Read a `bench` task file: HumanEval or MBPP as published, or our own format.

HumanEval's visible tests are the docstring's examples, unless `visible_tests` is added. MBPP's is
the first of `test_list`, all of which are hidden tests.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from branchwise.config import files, json_rows
from branchwise.engine.errors import InputError
from branchwise.evaluators.program import suite
from branchwise.evaluators.program.discovery import MAX_CODE
from branchwise.evaluators.program.task import MAX_TASK, Task


@dataclass(frozen=True)
class BenchTask:
    """One task of the file. Stored runs hold a digest of its `repr`, so its names must stay."""

    name: str
    visible: Task  # all that a search gets
    hidden: Task
    reference: str | None


def read(path: Path) -> list[BenchTask]:
    tasks: dict[str, BenchTask] = {}
    for place, row in json_rows.read(path):
        try:
            task = _task(row)
            if task.name in tasks:
                raise InputError(f"The task_id {task.name!r} is used twice. Make it unique.")
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        tasks[task.name] = task
    return list(tasks.values())


def _text(row: dict[str, Any], name: str) -> str:
    value = row.get(name)
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"The field {name!r} is missing, empty or not text. Add it.")
    return value


def _lines(row: dict[str, Any], name: str, required: bool = False) -> list[str]:
    value = row.get(name) or []
    is_list = isinstance(value, list) and all(isinstance(line, str) for line in value)
    if not is_list or (required and not value):
        raise InputError(f"The field {name!r} is missing, or not a list of `assert` lines. Add it.")
    return value


def _task(row: dict[str, Any]) -> BenchTask:
    name = str(row["task_id"]) if type(row.get("task_id")) is int else _text(row, "task_id")
    prompt = _text(row, "text" if "text" in row and "prompt" not in row else "prompt")
    visible, examples, reference = _lines(row, "visible_tests"), False, row.get("code")
    if "test_list" in row:  # MBPP: the first test gives the function's name; all of them grade
        tests = _lines(row, "test_list", required=True)
        setup = [*_lines(row, "test_imports"), str(row.get("test_setup_code") or "")]
        visible, hidden = [*setup, tests[0]], [*setup, *tests]
    elif "entry_point" in row:  # HumanEval
        hidden = [_text(row, "test"), f"check({_text(row, 'entry_point')})"]
        examples = "visible_tests" not in row
        reference = "canonical_solution" in row and prompt + _text(row, "canonical_solution")
    else:
        hidden = _lines(row, "hidden_tests", required=True)
        if "visible_tests" not in row:
            raise InputError("The field 'visible_tests' is missing. Add it, even if it is [].")
    prompt = files.checked(prompt, "the prompt", MAX_TASK).strip("\n")
    start = None
    if row.get("start") is not None:
        start = files.checked(_text(row, "start"), "the starting code", MAX_CODE)
    seen = Task(prompt, "\n".join(visible).strip() or None, start=start, examples=examples)
    graded = Task(prompt, "\n".join(hidden), examples=False)
    suite.build(graded)
    try:
        suite.build(seen)
    except InputError:
        if not examples:
            raise
        # A published docstring need not be a valid doctest.
        seen = Task(prompt, start=start, examples=False)
    return BenchTask(name, seen, graded, reference if isinstance(reference, str) else None)
