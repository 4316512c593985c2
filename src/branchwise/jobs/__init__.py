"""The jobs by name, for the commands and for Python. Only the one in use is loaded."""

import importlib
import os
from collections.abc import Awaitable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from branchwise.config.option import spelt
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.journal.records import Facts
from branchwise.engine.run import Run
from branchwise.engine.tasks import block_on
from branchwise.report.progress import narrated, say, when_slow
from branchwise.runs import folders
from branchwise.runs.job import Job, Launch, Watch
from branchwise.runs.stored import Stored
from branchwise.runs.view import View

__all__ = ["improve", "resume", "solve"]
_PACKAGES = {
    "solve": "jobs.solving",
    "improve": "jobs.improving",
    "bench": "jobs.bench",
    "search": "library",
}


def solve(task: str | os.PathLike[str], **settings: Any) -> dict[str, Any]:
    """`branchwise solve`. The settings are its YAML keys, and the result is what --json prints."""
    return _start("solve", task, settings)


def improve(repo: str | os.PathLike[str] = ".", **settings: Any) -> dict[str, Any]:
    """`branchwise improve`, as `solve` is."""
    return _start("improve", repo, settings)


def resume(run: str | os.PathLike[str] | None = None, **settings: Any) -> dict[str, Any]:
    """`branchwise resume`: a run's folder or name, or else the latest."""
    folder, flags = folders.find(_as_typed(run)), _flags(settings)
    options = _module(Stored.read(folder).job, "job").SCHEMA.options()
    free = sorted(spelt(name) for name, option in options.items() if option.resume == "flag")
    for name in flags.keys() - free:
        raise InputError(f"A resume cannot set {name}. It can set: {', '.join(free)}.")
    return _carry_out(*relaunch(folder, flags, _quiet))


def _start(name: str, subject: str | os.PathLike[str], settings: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(subject, str | os.PathLike):
        raise InputError(f"{name} takes text or a path first, not {subject!r}.")
    flags = _flags(settings)
    file = flags.pop("config", None)
    return _carry_out(*launch(name, os.fspath(subject), flags, file, _quiet))


def _flags(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {spelt(name): _as_typed(value) for name, value in settings.items() if value is not None}


def _as_typed(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_as_typed, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _carry_out(attempt: Launch, work: Awaitable[None]) -> dict[str, Any]:
    async def finished() -> None:
        await work

    early = None
    try:
        block_on(finished())
    except Outage as error:
        early = failed(error)
    if attempt.preview:
        return attempt.preview.result
    stored = stored_by(attempt, early)
    return view_of(stored).result(stored) if stored else never_begun(early)


def failed(error: Outage) -> Facts:
    return {"status": "failed", "stop_reason": "error", "error": str(error)}


def never_begun(early: Facts | None) -> dict[str, Any]:
    return (early or {}) | {"run_dir": None, "nodes": 0, "best": None}


def stored_by(attempt: Launch, early: Facts | None) -> Stored | None:
    """Its run, if it began. `early` is how it ended, which a full disk leaves no record of."""
    try:
        stored = Stored.read(attempt.folder) if attempt.folder else None
    except InputError:
        if early is None:
            raise
        return None
    return replace(stored, end=early) if stored and early else stored


def _module(job: str, part: str) -> Any:
    return importlib.import_module(f"branchwise.{_PACKAGES.get(job, 'library')}.{part}")


def view_of(run: Stored) -> View:
    return _view(run.job, run.identity)


def _view(job: str, identity: Facts) -> View:
    return cast(View, _module(job, "view").VIEW).of(identity)


def _narrated(run: Run) -> AbstractContextManager[None]:
    return narrated(_view(run.plan.job, run.plan.identity), run)


def _quiet(run: Run) -> AbstractContextManager[None]:
    return when_slow(run, _view(run.plan.job, run.plan.identity).noun)


def launch(
    name: str, subject: str, flags: Mapping[str, Any], file: str | None, watch: Watch = _narrated
) -> tuple[Launch, Awaitable[None]]:
    from branchwise.config import sources

    job: Job = _module(name, "job")
    settings = sources.load(job.SCHEMA, flags, file)
    attempt = Launch(name, settings.run_dir, watch)
    return attempt, job.start(subject, settings, attempt)


def relaunch(
    folder: Path, flags: Mapping[str, Any], watch: Watch = _narrated
) -> tuple[Launch, Awaitable[None]]:
    from branchwise.config import sources

    run = Stored.read(folder)
    job: Job = _module(run.job, "job")
    stored = dict(run.history.header["config"])
    stored.pop("dask", None)  # a cluster comes and goes, so a resume names its own
    if "base_url" in flags and "api_key_env" not in flags and stored.get("api_key_env"):
        say(f"The key in {stored['api_key_env']} now goes to {flags['base_url']}.")
    settings = sources.resumed(job.SCHEMA, stored, flags)
    paths = {name: run.moved(v) for name, v in vars(settings).items() if isinstance(v, Path)}
    attempt = Launch(run.job, folder, watch)
    return attempt, job.resume(run, settings.but(**paths, run_dir=folder), attempt)
