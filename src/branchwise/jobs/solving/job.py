"""Send `solve` to the search for a program or, with --check, for a patch. Only one is imported."""

from collections.abc import Awaitable
from typing import Any, cast

from branchwise.config.spec import PatchTask, RunSpec
from branchwise.engine.errors import InputError
from branchwise.jobs.launch import Job, Launch
from branchwise.runs.stored import Stored


def start(subject: str | None, spec: RunSpec[Any], launch: Launch) -> Awaitable[None]:
    if subject is None:
        raise InputError("Give a task: its text, a file, or - for standard input. Or give --tasks.")
    return _job_for(spec).start(subject, spec, launch)


def resume(run: Stored, spec: RunSpec[Any], launch: Launch) -> Awaitable[None]:
    return _job_for(spec).resume(run, spec, launch)


def _job_for(spec: RunSpec[object]) -> Job:
    if isinstance(spec.task, PatchTask):
        from branchwise.jobs.solving import patch

        return cast(Job, patch)
    from branchwise.jobs.solving import program

    return cast(Job, program)
