"""Send `bench` to a file of tasks or, with --history, to past fixes. Only one is imported."""

from collections.abc import Awaitable
from typing import Any, cast

from branchwise.config.spec import HistoryTask, RunSpec
from branchwise.jobs.launch import Job, Launch
from branchwise.runs.stored import Stored


def start(subject: str | None, spec: RunSpec[Any], launch: Launch) -> Awaitable[None]:
    return _job_for(spec).start(subject, spec, launch)


def resume(run: Stored, spec: RunSpec[Any], launch: Launch) -> Awaitable[None]:
    return _job_for(spec).resume(run, spec, launch)


def _job_for(spec: RunSpec[object]) -> Job:
    if isinstance(spec.task, HistoryTask):
        from branchwise.jobs.bench import history

        return cast(Job, history)
    from branchwise.jobs.bench import programs

    return cast(Job, programs)
