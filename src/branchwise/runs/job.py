"""What the commands need of a job. Each job's `job.py` is a `Job`."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from branchwise.config.schema import SearchSettings
from branchwise.engine.errors import InputError
from branchwise.engine.run import Run
from branchwise.runs import folders
from branchwise.runs.stored import Stored

Watch = Callable[[Run], AbstractContextManager[object]]


class Preview(NamedTuple):
    """What a job has to say when it stores no run."""

    result: dict[str, Any]
    lines: list[str]


class Launch:
    """One attempt at a job. `folder` is None until its input has passed every check."""

    def __init__(self, job: str, run_dir: Path | None, watch: Watch) -> None:
        self._job, self._run_dir, self.watch = job, run_dir, watch
        self.folder: Path | None = None
        self.preview: Preview | None = None

    def claim(self) -> Path:
        self.folder = self._run_dir or folders.fresh(self._job)
        return self.folder


class Job(Protocol):
    SCHEMA: type[SearchSettings]

    def start(self, subject: str, settings: Any, launch: Launch) -> Awaitable[None]:
        """`subject` is the command's one argument. A folder that holds a run is resumed."""

    def resume(self, run: Stored, settings: Any, launch: Launch) -> Awaitable[None]:
        """With nothing but what the run has stored."""


def from_python(run: Stored) -> InputError:
    return InputError(
        f"The run in {run.folder} was started from Python. To resume it, make the same call with "
        "the same run_dir."
    )
