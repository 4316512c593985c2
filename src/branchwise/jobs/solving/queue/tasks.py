"""Read the tasks of a queue: a folder of text files, or SWE-bench's instances.

Only the fields of an `Entry` are kept. An instance's true fix, its hidden tests and its hints go no
further than this file.
"""

import logging
import mimetypes
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from branchwise.config import files, json_rows
from branchwise.engine.errors import InputError
from branchwise.engine.text import one_line, some
from branchwise.evaluators.program.task import MAX_TASK
from branchwise.runs.queue import Entry

log = logging.getLogger("branchwise")
MAX_TASKS = 10_000
_MAX_ID, _MAX_COMMAND = 200, 100_000  # characters
_ANSWERS = ("patch", "test_patch", "golden_patch")  # fields of SWE-bench's instances
# What people, editors and file managers leave in a folder beside its tasks.
_NO_TASK = re.compile(r"(?i)readme(\.\w+)?|desktop\.ini|thumbs\.db|.*(~|#|\.bak|\.orig)|~\$.*")


class TaskList(NamedTuple):
    entries: list[Entry]
    has_answers: bool = False  # The file also holds true fixes or hidden tests.


def read(path: Path, check: str | None) -> TaskList:
    """Read the tasks. One that is unusable gets an `error`, so that it stops no other.

    `check` is the command of --check, which a task needs unless it has its own.
    """
    tasks = _from_folder(path) if path.is_dir() else _from_json(path)
    if len(tasks.entries) > MAX_TASKS:
        raise InputError(f"{path} holds over {MAX_TASKS:,} tasks. Split it.")
    if all(entry["error"] for entry in tasks.entries):
        raise InputError(tasks.entries[0]["error"])
    for entry in tasks.entries:
        if not (entry["error"] or entry["check"] or check):
            raise InputError(
                f"The task {entry['id']} has no check of its own. Give --check, such as --check"
                " 'pytest -q'."
            )
    return tasks


def _from_folder(folder: Path) -> TaskList:
    """Take each file as a task, and name it after the file."""
    try:
        listed = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise InputError(f"Cannot read the tasks in {folder}: {error.strerror}.") from None
    paths = sorted((path for path in listed if path.is_file()), key=_natural_order)
    if others := [path.name for path in paths if not _is_task(path)]:
        log.warning("Skipped, since they are not tasks in plain text: %s", some(others))
    paths = list(filter(_is_task, paths))
    if not paths:
        raise InputError(
            f"{folder} holds no task. Put a text file there for each one, or name a file of JSON."
        )
    stems, entries = Counter(path.stem for path in paths), []
    for path in paths[: MAX_TASKS + 1]:
        entry = _entry(path.stem if stems[path.stem] == 1 else path.name)
        try:
            entry["text"] = files.read(path, "the task", MAX_TASK).strip("\n").rstrip()
            if not entry["text"]:
                raise InputError(f"{path} is empty. Describe the task there.")
        except InputError as error:
            entry["error"] = str(error)
        entries.append(entry)
    return TaskList(entries)


def _is_task(path: Path) -> bool:
    kind, packing = mimetypes.guess_type(f"file{path.suffix}")
    is_other_kind = packing or (kind and not kind.startswith("text/")) or path.suffix == ".jsonl"
    return not (is_other_kind or _NO_TASK.fullmatch(path.name))


def _natural_order(path: Path) -> list[int | str]:
    """Sort `2.md` before `10.md`."""
    parts = enumerate(re.split(r"([0-9]+)", path.name.casefold()))
    return [*(int(part) if place % 2 else part for place, part in parts)]


def _from_json(path: Path) -> TaskList:
    rows = [(place, _with_plain_keys(row)) for place, row in json_rows.read(path)]
    entries = dict[str, Entry]()
    for place, row in rows:
        task_id = row.get("instance_id")
        if type(task_id) not in (str, int) or not 0 < len(str(task_id).strip()) <= _MAX_ID:
            raise InputError(f"{place}: The field 'instance_id' must hold a short name. Add one.")
        entry = _entry(str(task_id).strip())
        if entries.setdefault(entry["id"], entry) is not entry:
            raise InputError(f"{place}: The id {one_line(entry['id'])} is used twice. Change one.")
        try:
            entry["base"] = _text(row, "base_commit", _MAX_ID)
            entry["check"] = _text(row, "check", _MAX_COMMAND)
            entry["text"] = _text(row, "problem_statement", MAX_TASK) or ""
            if not entry["text"]:
                raise InputError("The field 'problem_statement' is missing or empty. Add it.")
        except InputError as error:
            entry["error"] = f"{place}: {error}"
    has_answers = any(row.get(name) for _, row in rows for name in _ANSWERS)
    return TaskList(list(entries.values()), has_answers)


def _with_plain_keys(row: dict[str, Any]) -> dict[str, Any]:
    """Read `Base Commit` as `base_commit`, since a field that is missed changes what is solved."""
    return {re.sub(r"[\s-]+", "_", key.strip().lower()): value for key, value in row.items()}


def _entry(task_id: str) -> Entry:
    return Entry(id=task_id, text="", base=None, check=None, error="")


def _text(row: dict[str, Any], name: str, limit: int) -> str | None:
    if not isinstance(value := row.get(name), str | None):
        raise InputError(f"The field {name!r} is not text. Put it in quotes.")
    text = files.checked(value or "", f"the field {name!r}", limit)
    return text.replace("\r\n", "\n").strip() or None
