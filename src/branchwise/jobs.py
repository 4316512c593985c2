"""Starts or resumes any job from its settings."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from branchwise.engine.errors import InputError
from branchwise.report.progress import narrated, say
from branchwise.runs import folders
from branchwise.runs.stored import Stored
from branchwise.settings import sources
from branchwise.settings.schema import BenchSettings, ImproveSettings, SolveSettings

SCHEMAS: dict[str, Any] = {
    "solve": SolveSettings,
    "improve": ImproveSettings,
    "bench": BenchSettings,
}


class Launch:
    """One attempt at a job. `folder` is None until its input has passed every check."""

    def __init__(self, job: str, settings: Any) -> None:
        self.job, self.settings = job, settings
        self.folder: Path | None = None

    def claim(self) -> Path:
        self.folder = self.settings.run_dir or folders.fresh(self.job)
        return self.folder


Work = Callable[[], Any]


def start(job: str, subject: str, settings: Any) -> tuple[Launch, Work]:
    """`subject` is the command's one argument: a task, a repository or a task file."""
    launch = Launch(job, settings)
    if job == "solve":
        from branchwise.solve import job as solve
        from branchwise.solve import task

        given = task.read(subject, settings)
        return launch, lambda: solve.solve(given, settings, launch.claim, narrated)
    if job == "bench":
        from branchwise.bench.job import bench

        return launch, lambda: bench(Path(subject).absolute(), settings, launch.claim, _tell)
    from branchwise.improve.job import improve

    return launch, lambda: improve(Path(subject), settings, launch.claim, narrated)


def resume(folder: Path, flags: Mapping[str, Any]) -> tuple[Launch, Work]:
    run = Stored.read(folder)
    stored = dict(run.history.header["config"])
    subject = stored.pop("subject", None)
    if subject is None and run.job != "solve":
        raise InputError(
            f"The run in {folder} was started from Python. To resume it, make the same call "
            "with the same run_dir."
        )
    stored.pop("dask", None)  # a cluster comes and goes, so a resume names its own
    if "base_url" in flags and "api_key_env" not in flags and stored.get("api_key_env"):
        say(f"The key in {stored['api_key_env']} now goes to {flags['base_url']}.")
    settings = sources.resumed(SCHEMAS[run.job], stored | {"run_dir": folder}, flags)
    if run.job == "bench":
        return start(run.job, subject, settings)
    launch = Launch(run.job, settings)
    if run.job == "improve":
        from branchwise.improve.job import improve

        return launch, lambda: improve(
            Path(subject), settings, launch.claim, narrated, run.objective
        )
    from branchwise.solve import job as solve

    task = solve.stored_task(run.identity)
    return launch, lambda: solve.solve(task, settings, launch.claim, narrated)


def _tell(done: int, total: int, news: str) -> None:
    say(f"[{done}/{total}] {news}".rstrip())
