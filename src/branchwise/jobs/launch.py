"""Define the interface between the commands and a job. Each job's `job.py` is a `Job`."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from branchwise.config.spec import RunSpec
from branchwise.engine.errors import InputError
from branchwise.engine.run import Run
from branchwise.runs import folders
from branchwise.runs.stored import Stored

Watch = Callable[[Run], AbstractContextManager[object]]


class Preview(NamedTuple):
    """The output of a job that stores no run, such as a dry run."""

    result: dict[str, Any]
    lines: list[str]


class Launch:
    """One start or resume of a job. `folder` is None until the input has passed every check."""

    def __init__(self, job: str, run_dir: Path | None, watch: Watch) -> None:
        self._job, self._run_dir, self.watch = job, run_dir, watch
        self.folder: Path | None = None
        self.preview: Preview | None = None

    def claim(self) -> Path:
        """Choose the run's folder, and remember it for the report."""
        self.folder = self._run_dir or folders.fresh(self._job)
        return self.folder


class Job(Protocol):
    def start(self, subject: str | None, spec: RunSpec[Any], launch: Launch) -> Awaitable[None]:
        """Run the job on the command's argument, if any. Resume if the folder holds a run."""

    def resume(self, run: Stored, spec: RunSpec[Any], launch: Launch) -> Awaitable[None]:
        """Resume the job from only what the run has stored."""


def from_python(run: Stored) -> InputError:
    """Make the error for a resume of a run whose callbacks only its own program has."""
    return InputError(
        f"The run in {run.folder} was started from Python. To resume it, make the same call with "
        "the same run_dir."
    )
