"""Run `branchwise doctor`, which tries the model, the sandbox, git and each agent for real."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

from branchwise.agents.external import agent
from branchwise.cli import output
from branchwise.config import options, sources
from branchwise.config.spec import EnvConfig, ModelConfig
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.run import Plan, Run
from branchwise.engine.tasks import block_on
from branchwise.env.sandbox import choice
from branchwise.jobs.solving.program import sandbox_for
from branchwise.models import clients
from branchwise.models.request import Request, prompted
from branchwise.repo import git


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    file = flags.pop("config", None)
    values, broken = sources.merged("doctor", flags, file), False
    model, env = options.build(ModelConfig, values), options.build(EnvConfig, values)
    needed = {"model": partial(_model, model), "sandbox": partial(_sandbox, env)}
    agents = {name: partial(agent.version, name) for name in agent.AGENTS}
    for name, check in (needed | {"git": partial(git.require)} | agents).items():
        try:
            mark, finding = "ok", block_on(check())
        except (InputError, Outage) as error:
            is_needed = name not in agents or name == values.get("agent")
            mark, finding = "FAILED" if is_needed else "absent", str(error)
            broken = broken or is_needed
        output.lines([f"{mark:<7} {name:<8} {finding}"])
    return int(broken)


async def _model(config: ModelConfig) -> str:
    config = replace(clients.with_model(config), retry_time=5)
    models, findings = [clients.client(config, name) for name in config.names], []
    async with clients.ready(models):
        with Run(Plan("doctor", {})) as run:
            for model in models:
                started = time.monotonic()
                await model.complete(
                    run.scope, Request(prompted("Say OK."), min_answer=1, max_answer=64)
                )
                seconds, profile = time.monotonic() - started, str(await model.profile(run.scope))
                findings.append(
                    f"{model.name} answered in {seconds:.1f} s{profile and f' ({profile})'}."
                )
                if model.connection.pricing.most_expensive(1, 1) is None:
                    findings.append("Its price is unknown, so --budget-usd needs --price.")
    return " ".join(findings)


async def _sandbox(env: EnvConfig) -> str:
    programs = sandbox_for(env)
    await programs.require()
    name = (await choice.chosen(env.wanted_sandbox)).name
    python = (await programs.interpreter())["python"]
    if name == "none":
        return f"Programs run UNCONFINED under {python}."
    finding = f"Programs run confined by {name}, under {python}."
    try:
        await choice.working(choice.NAMES[0])
    except InputError as error:
        return f"{finding} That is enough, though another sandbox suits more projects. {error}"
    return finding
