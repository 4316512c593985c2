"""Read the grades and the spending of a `bench` run from its journals, finished or not."""

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from branchwise.engine.budget import NOTHING, Usage
from branchwise.engine.errors import InputError
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.journal.history import History
from branchwise.engine.values import digest
from branchwise.jobs.bench.table import Grade
from branchwise.runs.stored import Stored

ONE_DRAFT = "one draft"


def folder_of(run_dir: Path, task: int, row: str) -> Path:
    """Return the folder of the `solve` run for one task and row. A model's name may be a path."""
    name = row.replace(" ", "-")
    if (plain := re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII)[:60]) != name:
        name = f"{plain}-{digest(row)[:6]}"
    return run_dir / "tasks" / f"{task}-{name}"


def _graded(run: Stored) -> Iterator[tuple[int, str, Grade, Usage]]:
    for key, receipt in run.history.receipts.items():
        if receipt["what"] != "reference":
            grade, usage = receipt["result"]
            yield int(key.split("/")[1]), receipt["what"], grade, Usage(**usage)


def outcomes(run: Stored) -> dict[str, dict[int, Grade]]:
    """Return each row's grades, by task number."""
    rows = run.identity.get("rows") or [ONE_DRAFT, *run.identity["strategies"]]
    by_row: dict[str, dict[int, Grade]] = {row: {} for row in rows}
    for task, row, grade, _ in _graded(run):
        by_row[row][task] = grade
    return {row: grades for row, grades in by_row.items() if grades}


def plan(run: Stored) -> dict[str, Any]:
    """Return the number of `tasks`, those `left_out`, and the `cost` that the chart shows."""
    noted = [note for note in run.history.notes if note["topic"] == "plan"]
    default = {"tasks": None, "left_out": run.end.get("left_out", []), "cost": "tokens"}
    return noted[-1] if noted else default


def spent(run: Stored) -> Usage:
    """Add up the spending, including that of searches that have no grade yet."""
    graded = {folder_of(run.folder, task, name): usage for task, name, _, usage in _graded(run)}
    total = sum(graded.values(), NOTHING)
    for folder in set((run.folder / "tasks").glob("*")) - graded.keys():
        with contextlib.suppress(OSError, InputError):  # it has only just been made
            total += _usage(folder, (folder / FILE_NAME).stat().st_size)
    return total


@functools.lru_cache(maxsize=256)
def _usage(folder: Path, size: int) -> Usage:
    """Read a run's usage. `size` is in the cache's key, so that a grown journal is read again."""
    return History.read(folder).usage
