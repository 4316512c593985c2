"""Read a file of tasks: JSON Lines, or one JSON array or object."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from branchwise.config import files
from branchwise.engine.errors import InputError

MAX_FILE = 256_000_000
_FORMS = "Write one JSON object on each line, or one array of them."


def read(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Return the file's objects, each after its place for a message, such as "a.json, item 2"."""
    rows = [(f"{path}, {place}", row) for place, row in _values(path)]
    if not rows:
        raise InputError(f"{path} holds no task. {_FORMS}")
    for place, row in rows:
        if not isinstance(row, dict):
            raise InputError(f"{place}: It is not a JSON object. {_FORMS}")
    return rows


def _values(path: Path) -> Iterator[tuple[str, Any]]:
    content = files.read(path, "the task file", MAX_FILE)
    if content.lstrip().startswith("["):
        for number, row in enumerate(_decoded(content, path, 1), 1):
            yield f"item {number}", row
        return
    if content.lstrip().partition("\n")[0].strip() == "{":  # one object, indented
        yield "line 1", _decoded(content, path, 1)
        return
    for number, line in enumerate(content.split("\n"), 1):
        if line.strip():
            yield f"line {number}", _decoded(line, path, number)


def _decoded(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", "it nests too deeply, or has too long a number")
        raise InputError(f"{path}, line {line}: It is not JSON ({cause}). {_FORMS}") from None
