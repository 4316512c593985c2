"""Read a run of `solve --tasks`, which holds an ordinary run of `solve --check` for each task.

The queue's own journal has the tasks, the budget, and the errors that kept a task from running.
Attempts and spending are only in the tasks' journals, so the two can never disagree.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from branchwise.engine.budget import NOTHING, Usage
from branchwise.engine.errors import InputError, unknown
from branchwise.engine.journal.file import FILE_NAME, is_running
from branchwise.engine.journal.history import History
from branchwise.runs.stored import Stored

_MAX_NAME = 60  # characters of a task's id in the name of its folder
_last_read: dict[Path, tuple[object, Stored | None]] = {}  # each with the state of its journal


class Entry(TypedDict):
    """One task, as the queue stores it. It has no field for a solution or for hidden tests."""

    id: str
    text: str
    base: str | None  # the commit to start from, in place of the checkout's files
    check: str | None  # in place of --check
    error: str  # why the task could not be read


@dataclass(frozen=True)
class TaskRun:
    """A task of a queue, as far as it has come."""

    id: str
    folder: Path
    run: Stored | None  # None until it has begun
    error: str = ""  # that ended its latest turn

    @classmethod
    def read(cls, task_id: str, folder: Path, error: str = "") -> "TaskRun":
        return cls(task_id, folder, _read(folder), error)

    @property
    def usage(self) -> Usage:
        return self.run.usage if self.run else NOTHING

    @property
    def in_progress(self) -> Usage:
        return self.run.in_progress if self.run else NOTHING

    @property
    def attempts(self) -> int:
        """Count the attempts that have begun."""
        return self.run.history.charged if self.run else 0


def is_queue(run: Stored) -> bool:
    return "queue" in run.history.header["identity"]


def folder_of(run_dir: Path, number: int, task_id: str) -> Path:
    """Name a task's folder, and so its branches. The number keeps similar ids apart."""
    name = re.sub(r"[^\w-]+", "-", task_id, flags=re.ASCII)[:_MAX_NAME]
    return run_dir / "tasks" / f"{number + 1}-{name}".rstrip("-")


def error_name(number: int) -> str:
    """Name the value under which a queue stores the error of a task's latest turn."""
    return f"error of task {number}"


def task_runs(queue: Stored) -> list[TaskRun]:
    learned = queue.learned
    return [
        TaskRun.read(
            entry["id"],
            folder_of(queue.folder, number, entry["id"]),
            learned.get(error_name(number), entry["error"]),
        )
        for number, entry in enumerate(queue.identity["queue"])
    ]


def one_task(run: Stored, task_id: str | None) -> Stored:
    """Return the run of a queue's task. Any other run is its own one task, and takes no id."""
    if not is_queue(run):
        if task_id is not None:
            raise InputError(f"The run {run.folder.name} has one task. Leave --task out.")
        return run
    tasks = {task.id: task for task in task_runs(run)}
    if task_id is None:
        raise InputError(
            f"The run {run.folder.name} has a queue of tasks. Name one, as in --task"
            f" {next(iter(tasks))}. `branchwise show` lists them."
        )
    if (task := tasks.get(task_id)) is None:
        raise unknown("task", task_id, tasks)
    if task.run is None:
        raise InputError(f"The task {task_id} has not begun. {task.error}".strip())
    return task.run


def queue_of(run: Stored) -> Stored | None:
    """Return the queue that this run is a task of, unless it has been taken out of that."""
    folder = run.folder.resolve().parent.parent
    queue = _read(folder) if run.folder.resolve().parent.name == "tasks" else None
    return queue if queue and is_queue(queue) else None


def base_of_task(run: Stored) -> str | None:
    """Return the commit that a queue's task has named as its start, if it has named one."""
    entries = enumerate(queue.identity["queue"]) if (queue := queue_of(run)) else ()
    own = (e for n, e in entries if folder_of(Path(), n, e["id"]).name == run.folder.resolve().name)
    return next((entry["base"] for entry in own), None)


def _read(folder: Path) -> Stored | None:
    """Read a run if it has begun. Reports ask often, so an unchanged journal is read only once."""
    try:
        file = (folder / FILE_NAME).stat()
        state = file.st_size, file.st_ctime_ns, is_running(folder)
        read_at, run = _last_read.get(folder, (None, None))
        if read_at != state:
            history = History.read(folder)
            run = Stored.read(folder, history) if history.header else None
            _last_read[folder] = state, run
    except FileNotFoundError:
        return None
    return run
