"""`solve` looks for a program, or with --check for a patch. Only the kind in use is loaded."""

from collections.abc import Awaitable

from branchwise.config.schema import FOR_A_PATCH, FOR_A_PROGRAM, SolveSettings
from branchwise.engine.errors import InputError
from branchwise.runs.job import Launch
from branchwise.runs.stored import Stored

SCHEMA = SolveSettings


def start(subject: str, settings: SolveSettings, launch: Launch) -> Awaitable[None]:
    if settings.check is None:
        from branchwise.jobs.solving import program

        _refuse(FOR_A_PATCH, settings, "works only with --check. Add that, or leave it out")
        return program.start(subject, settings, launch)
    from branchwise.jobs.solving import patch

    if not settings.check.strip():
        raise InputError("--check is empty. Give a command, such as --check 'pytest -q'.")
    _refuse(FOR_A_PROGRAM, settings, "is for a single program, and not for --check. Leave one out")
    return patch.start(subject, settings, launch)


def resume(run: Stored, settings: SolveSettings, launch: Launch) -> Awaitable[None]:
    if settings.check is None:
        from branchwise.jobs.solving import program

        return program.resume(run, settings, launch)
    from branchwise.jobs.solving import patch

    return patch.resume(run, settings, launch)


def _refuse(names: tuple[str, ...], settings: SolveSettings, why: str) -> None:
    for name in names:
        if getattr(settings, name) != SCHEMA.options()[name].default:
            raise InputError(f"--{name.replace('_', '-')} {why}.")
