"""`doctor`. Each check really does the thing, and an error says how to mend it."""

import time
from functools import partial
from typing import Any

from branchwise.agents.external import agent
from branchwise.cli import output
from branchwise.config import sources
from branchwise.config.schema import DoctorSettings
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.run import Plan, Run
from branchwise.engine.tasks import block_on
from branchwise.jobs.solving.program import sandbox_for
from branchwise.models import clients
from branchwise.models.request import Request, prompted
from branchwise.repo import git


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    file = flags.pop("config", None)
    settings, broken = sources.load(DoctorSettings, flags, file), False
    needed = {"model": partial(_model, settings), "sandbox": partial(_sandbox, settings)}
    agents = {name: partial(agent.version, name) for name in agent.AGENTS}
    for name, check in (needed | {"git": partial(git.require)} | agents).items():
        try:
            mark, finding = "ok", block_on(check())
        except (InputError, Outage) as error:
            is_needed = name not in agents or name == settings.agent
            mark, finding = "FAILED" if is_needed else "absent", str(error)
            broken = broken or is_needed
        output.lines([f"{mark:<7} {name:<8} {finding}"])
    return int(broken)


async def _model(settings: DoctorSettings) -> str:
    settings = clients.with_model(settings).but(retry_time=5)
    models, findings = [clients.client(settings, name) for name in settings.model], []
    async with clients.ready(models):
        with Run(Plan("doctor", {})) as run:
            for model in models:
                started = time.monotonic()
                await model.complete(run.scope, Request(prompted("Say OK."), least=1, most=64))
                seconds, profile = time.monotonic() - started, str(await model.profile(run.scope))
                findings.append(
                    f"{model.name} answered in {seconds:.1f} s{profile and f' ({profile})'}."
                )
                if model.connection.tariff.most_expensive(1, 1) is None:
                    findings.append("Its price is unknown, so --budget-usd needs --price.")
    return " ".join(findings)


async def _sandbox(settings: DoctorSettings) -> str:
    sandbox = sandbox_for(settings)
    await sandbox.require()
    python = (await sandbox.interpreter())["python"]
    return f"Programs run {'confined' if sandbox.confined else 'UNCONFINED'} under {python}."
