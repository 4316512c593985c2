"""Task files: HumanEval's and MBPP's JSONL as published, and our own format."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from branchwise.engine.errors import InputError
from branchwise.settings import files
from branchwise.solve.program import suite
from branchwise.solve.program.task import MAX_TASK, Task

MAX_FILE = 256_000_000


@dataclass(frozen=True)
class BenchTask:
    name: str
    visible: Task  # all that a search gets
    hidden: Task
    reference: str | None


def read(path: Path) -> list[BenchTask]:
    tasks: dict[str, BenchTask] = {}
    for number, line in enumerate(files.read(path, "the task file", MAX_FILE).split("\n"), 1):
        if not line.strip():
            continue
        try:
            task = _task(line)
            if task.name in tasks:
                raise InputError(f"The task_id {task.name!r} is used twice. Make it unique.")
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        tasks[task.name] = task
    if not tasks:
        raise InputError(f"{path} holds no task. Write one JSON object on each line.")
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


def _task(line: str) -> BenchTask:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "it nests too deeply")
        raise InputError(f"It is not JSON ({cause}). Write one object on each line.") from None
    if not isinstance(row, dict):
        raise InputError("It is not a JSON object. Write one object on each line.")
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
    seen = Task(prompt, "\n".join(visible).strip() or None, examples=examples)
    graded = Task(prompt, "\n".join(hidden), examples=False)
    suite.build(graded)
    try:
        suite.build(seen)
    except InputError:
        if not examples:
            raise
        seen = Task(prompt, examples=False)  # a published docstring need not be a doctest
    return BenchTask(name, seen, graded, reference if isinstance(reference, str) else None)
