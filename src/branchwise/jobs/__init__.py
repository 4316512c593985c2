"""Start and resume jobs by name, for the commands and for Python callers.

A job's modules are imported only when it runs, and its view only when a report needs it.
"""

import importlib
import os
from collections.abc import Awaitable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.journal.records import Facts
from branchwise.engine.run import Run
from branchwise.engine.tasks import block_on
from branchwise.jobs.launch import Job, Launch, Watch, from_python
from branchwise.report.format import reference
from branchwise.report.progress import say, show_progress, when_slow
from branchwise.runs import folders
from branchwise.runs.queue import queue_of
from branchwise.runs.stored import Stored
from branchwise.runs.view import View

__all__ = ["improve", "resume", "solve"]
# Any other run was started through the library.
_PACKAGES = {"solve": "jobs.solving", "improve": "jobs.improving", "bench": "jobs.bench"}


def solve(task: str | os.PathLike[str] | None = None, **settings: Any) -> dict[str, Any]:
    """Run `branchwise solve`. The settings are its YAML keys. Returns what --json prints."""
    return _start("solve", task, settings)


def improve(repo: str | os.PathLike[str] = ".", **settings: Any) -> dict[str, Any]:
    """Run `branchwise improve`. The settings are its YAML keys. Returns what --json prints."""
    return _start("improve", repo, settings)


def resume(run: str | os.PathLike[str] | None = None, **settings: Any) -> dict[str, Any]:
    """Run `branchwise resume` on a run's folder or name, or else on the latest run."""
    from branchwise.config import options

    folder, flags = folders.find(_as_flag(run)), _flags(settings)
    free = sorted(options.resumable())
    for name in flags.keys() - free:
        raise InputError(f"A resume cannot set {name}. It can set: {', '.join(free)}.")
    return _run_to_end(*relaunch(folder, flags, _quiet))


def _start(name: str, subject: object, settings: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(subject, str | os.PathLike | None):
        raise InputError(f"{name} takes text or a path first, not {subject!r}.")
    flags = _flags(settings)
    file = flags.pop("config", None)
    return _run_to_end(*launch(name, _as_flag(subject), flags, file, _quiet))


def _flags(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert keyword arguments to flags. `from_` stands for --from, which Python reserves."""
    given = {name: value for name, value in settings.items() if value is not None}
    return {name.removesuffix("_"): _as_flag(value) for name, value in given.items()}


def _as_flag(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_as_flag, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _run_to_end(started: Launch, work: Awaitable[None]) -> dict[str, Any]:
    async def finished() -> None:
        await work

    early = None
    try:
        block_on(finished())
    except Outage as error:
        early = failed(error)
    if started.preview:
        return started.preview.result
    stored = stored_by(started, early)
    return view_of(stored).result(stored) if stored else never_begun(early)


def failed(error: Outage) -> Facts:
    """Make the end record of a job that an outage stopped."""
    return {"status": "failed", "stop_reason": "error", "error": str(error)}


def never_begun(early: Facts | None) -> dict[str, Any]:
    """Make the JSON result of a job that ended before it had a run."""
    return (early or {}) | {"run_dir": None, "nodes": 0, "best": None}


def stored_by(started: Launch, early: Facts | None) -> Stored | None:
    """Read the run, if it began. `early` replaces its end record, which a full disk may lose."""
    try:
        stored = Stored.read(started.folder) if started.folder else None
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


def _show_progress(run: Run) -> AbstractContextManager[None]:
    return show_progress(_view(run.plan.job, run.plan.identity), run)


def _quiet(run: Run) -> AbstractContextManager[None]:
    return when_slow(run, _view(run.plan.job, run.plan.identity).noun)


def launch(
    name: str,
    subject: str | None,
    flags: Mapping[str, Any],
    file: str | None,
    watch: Watch = _show_progress,
) -> tuple[Launch, Awaitable[None]]:
    """Load a command's spec. Returns its launch, and the work for the caller to await."""
    from branchwise.config import sources

    job: Job = _module(name, "job")
    spec = sources.load(name, flags, file)
    started = Launch(name, spec.search.run_dir, watch)
    return started, job.start(subject, spec, started)


def relaunch(
    folder: Path, flags: Mapping[str, Any], watch: Watch = _show_progress
) -> tuple[Launch, Awaitable[None]]:
    """Do as `launch` does, with the spec that the run in this folder has stored."""
    from branchwise.config import sources

    run = Stored.read(folder)
    if run.job not in _PACKAGES:
        raise from_python(run)
    if queue := queue_of(run):
        raise InputError(
            "That run is a task of a queue, and shares its budget. Resume the queue: branchwise"
            f" resume {reference(queue.folder)}"
        )
    job: Job = _module(run.job, "job")
    stored = dict(run.history.header["config"])
    stored.pop("dask", None)  # the cluster may be gone, so a resume must name one again
    if "base_url" in flags and "api_key_env" not in flags and stored.get("api_key_env"):
        say(f"The key in {stored['api_key_env']} now goes to {flags['base_url']}.")
    spec = sources.resumed(run.job, stored, flags, run.moved)
    spec = replace(spec, search=replace(spec.search, run_dir=folder))
    started = Launch(run.job, folder, watch)
    return started, job.resume(run, spec, started)
