"""Send `solve` to the search for a program, for a patch, or to a queue. Only one is imported."""

from collections.abc import Awaitable
from typing import Any, cast

from branchwise.config.spec import PatchTask, RunSpec
from branchwise.engine.errors import InputError
from branchwise.jobs.launch import Job, Launch
from branchwise.repo.github.addresses import is_issue_address
from branchwise.runs.stored import Stored


def start(subject: str | None, spec: RunSpec[Any], launch: Launch) -> Awaitable[None]:
    if subject is None and not getattr(spec.task, "tasks", None):
        raise InputError("Give a task: its text, a file, or - for standard input. Or give --tasks.")
    if subject and is_issue_address(subject) and not isinstance(spec.task, PatchTask):
        raise InputError("To fix an issue, go to its repository and give --check with its tests.")
    return _job_for(spec).start(subject, spec, launch)


def resume(run: Stored, spec: RunSpec[Any], launch: Launch) -> Awaitable[None]:
    return _job_for(spec).resume(run, spec, launch)


def _job_for(spec: RunSpec[object]) -> Job:
    if isinstance(spec.task, PatchTask) and spec.task.tasks:
        from branchwise.jobs.solving.queue import job

        return cast(Job, job)
    if isinstance(spec.task, PatchTask):
        from branchwise.jobs.solving import patch

        return cast(Job, patch)
    from branchwise.jobs.solving import program

    return cast(Job, program)
