"""What `doctor` checks. Each check really does the thing, and an error says how to mend it."""

import time
from collections.abc import Awaitable, Callable
from functools import partial

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.run import Plan, Run
from branchwise.models import clients
from branchwise.models.protocols.dialect import Request
from branchwise.settings.schema import DoctorSettings
from branchwise.solve.job import sandbox_for

Trial = Callable[[], Awaitable[str]]


def checks(settings: DoctorSettings) -> list[tuple[str, bool, Trial]]:
    """Each with its name, and whether branchwise needs it."""
    from branchwise.repo import git
    from branchwise.repo.agents import external

    return [
        ("model", True, partial(_model, settings)),
        ("sandbox", True, partial(_sandbox, settings)),
        ("git", True, git.require),
        *(
            (name, name == settings.agent, partial(external.version, name))
            for name in external.AGENTS
        ),
    ]


async def finding(check: Trial) -> tuple[bool, str]:
    try:
        return True, await check()
    except (InputError, Outage) as error:
        return False, str(error)


async def _model(settings: DoctorSettings) -> str:
    settings = clients.with_model(settings).but(retry_time=5)
    models, findings = [clients.client(settings, name) for name in settings.model], []
    async with clients.ready(models):
        with Run(Plan("doctor", {})) as run:
            for model in models:
                started = time.monotonic()
                await model.complete(run.scope, Request("Say OK.", max_tokens=16))
                findings.append(f"{model.name} answered in {time.monotonic() - started:.1f} s.")
                if model.endpoint.cost(1, 1) is None:
                    findings.append("Its price is unknown, so --budget-usd needs --price.")
    return " ".join(findings)


async def _sandbox(settings: DoctorSettings) -> str:
    sandbox = sandbox_for(settings)
    await sandbox.require()
    python = (await sandbox.interpreter())["python"]
    return f"Programs run {'confined' if sandbox.confined else 'UNCONFINED'} under {python}."
