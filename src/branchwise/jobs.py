"""The jobs by name. This is the one place that knows them all, and it loads only the one in use."""

import importlib
from collections.abc import Awaitable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, cast

from branchwise.engine.journal.records import Facts
from branchwise.engine.run import Run
from branchwise.report.progress import narrated, say
from branchwise.runs.job import Job, Launch
from branchwise.runs.stored import Stored
from branchwise.runs.view import View

_PACKAGES = {"solve": "solve", "improve": "improve", "bench": "bench", "search": "library"}


def _module(job: str, part: str) -> Any:
    return importlib.import_module(f"branchwise.{_PACKAGES.get(job, 'library')}.{part}")


def view_of(run: Stored) -> View:
    return _view(run.job, run.identity)


def _view(job: str, identity: Facts) -> View:
    return cast(View, _module(job, "view").VIEW).of(identity)


def _narrated(run: Run) -> AbstractContextManager[None]:
    return narrated(_view(run.plan.job, run.plan.identity), run)


def launch(
    name: str, subject: str, flags: Mapping[str, Any], file: str | None
) -> tuple[Launch, Awaitable[None]]:
    from branchwise.settings import sources

    job: Job = _module(name, "job")
    settings = sources.load(job.SCHEMA, flags, file)
    attempt = Launch(name, settings.run_dir, _narrated)
    return attempt, job.start(subject, settings, attempt)


def relaunch(folder: Path, flags: Mapping[str, Any]) -> tuple[Launch, Awaitable[None]]:
    from branchwise.settings import sources

    run = Stored.read(folder)
    job: Job = _module(run.job, "job")
    stored = dict(run.history.header["config"])
    stored.pop("dask", None)  # a cluster comes and goes, so a resume names its own
    if "base_url" in flags and "api_key_env" not in flags and stored.get("api_key_env"):
        say(f"The key in {stored['api_key_env']} now goes to {flags['base_url']}.")
    settings = sources.resumed(job.SCHEMA, stored, flags)
    paths = {name: run.moved(v) for name, v in vars(settings).items() if isinstance(v, Path)}
    attempt = Launch(run.job, folder, _narrated)
    return attempt, job.resume(run, settings.but(**paths, run_dir=folder), attempt)
