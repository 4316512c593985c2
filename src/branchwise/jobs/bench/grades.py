"""What a `bench` run's journals say of its tasks, whether or not it has finished."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from branchwise.engine.budget import NOTHING, Usage
from branchwise.engine.errors import InputError
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.journal.history import History
from branchwise.jobs.bench.table import Grade
from branchwise.runs.stored import Stored

ONE_DRAFT = "one draft"


def folder_of(run_dir: Path, task: int, strategy: str) -> Path:
    """Of the `solve` run that one grade comes from."""
    return run_dir / "tasks" / f"{task}-{strategy.replace(' ', '-')}"


def _graded(run: Stored) -> Iterator[tuple[int, str, Grade, Usage]]:
    for key, receipt in run.history.receipts.items():
        if receipt["what"] != "reference":
            grade, usage = receipt["result"]
            yield int(key.split("/")[1]), receipt["what"], grade, Usage(**usage)


def outcomes(run: Stored) -> dict[str, dict[int, Grade]]:
    """Each strategy's grades, by the numbers of their tasks."""
    found: dict[str, dict[int, Grade]] = {n: {} for n in (ONE_DRAFT, *run.identity["strategies"])}
    for task, strategy, grade, _ in _graded(run):
        found[strategy][task] = grade
    return {strategy: grades for strategy, grades in found.items() if grades}


def plan(run: Stored) -> dict[str, Any]:
    """How many `tasks` it has, those `left_out`, and the `cost` that its chart shows."""
    noted = [note for note in run.history.notes if note["topic"] == "plan"]
    unnoted = {"tasks": None, "left_out": run.end.get("left_out", []), "cost": "tokens"}
    return noted[-1] if noted else unnoted


def spent(run: Stored) -> Usage:
    """With what the searches that have no grade yet have spent."""
    graded = {folder_of(run.folder, task, name): usage for task, name, _, usage in _graded(run)}
    total = sum(graded.values(), NOTHING)
    for folder in set((run.folder / "tasks").glob("*")) - graded.keys():
        with contextlib.suppress(OSError, InputError):  # it has only just been made
            total += _usage(folder, (folder / FILE_NAME).stat().st_size)
    return total


@functools.lru_cache(maxsize=256)
def _usage(folder: Path, size: int) -> Usage:
    """A journal is read again only once it has grown."""
    return History.read(folder).usage
