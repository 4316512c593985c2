"""From settings to an agent."""

import logging
from functools import partial
from typing import TypeVar

from branchwise.engine.errors import InputError
from branchwise.execution.command import Limits
from branchwise.models import clients
from branchwise.models.clients import Roster
from branchwise.repo.agents import external
from branchwise.repo.agents.base import Agent, Project
from branchwise.repo.agents.builtin import Builtin
from branchwise.repo.agents.external import Outside
from branchwise.repo.agents.programs.aider import Aider
from branchwise.repo.agents.programs.base import Program
from branchwise.repo.agents.programs.claude import Claude
from branchwise.repo.agents.programs.codex import Codex
from branchwise.repo.agents.programs.command import OwnCommand
from branchwise.repo.agents.programs.gemini import Gemini
from branchwise.repo.agents.purse import Purse
from branchwise.repo.agents.terminal import Terminal
from branchwise.repo.shell import MOST_OUTPUT
from branchwise.settings.schema import RepositorySettings

log = logging.getLogger("branchwise")
S = TypeVar("S", bound=RepositorySettings)
MAKERS: dict[str, type[Program]] = {"claude": Claude, "codex": Codex, "gemini": Gemini}


def agent_for(
    project: Project, settings: RepositorySettings, models: Roster, debug_model: str | None = None
) -> Agent:
    name = settings.agent or "builtin"
    names = [settings.agent_model] if settings.agent_model else models.names
    if settings.agent_command:
        if settings.agent:
            raise InputError("Give --agent or --agent-command, not both.")
        return _outside(project, settings, "command", OwnCommand(settings.agent_command))
    if name == "builtin":
        if not names:
            raise InputError("The built-in agent needs a model. Give --model, or another --agent.")
        debugger = models(debug_model) if debug_model else None
        terminal = Terminal(project, settings.confines_agent)
        return Builtin(project, terminal, list(map(models, names)), debugger)
    external.require(name)
    if name in MAKERS:
        return _outside(project, settings, name, MAKERS[name](settings.agent_model))
    model, served = next(iter(names), None), None
    if model:
        local = model.partition("/")[0] in ("local", "ollama", "lmstudio")
        if settings.base_url or local or model.endswith(".gguf"):
            served = models(model)
    return _outside(project, settings, name, Aider(project, model, served))


def _outside(
    project: Project, settings: RepositorySettings, name: str, program: Program
) -> Outside:
    purse = Purse(program, settings.workers or 1, settings.price)
    return Outside(project, name, program, purse, Limits(settings.agent_timeout, MOST_OUTPUT))


def with_models(settings: S) -> S:
    """With the default model filled in. An outside agent gets "none"."""
    if not settings.model and (settings.agent_command or settings.agent not in (None, "builtin")):
        return settings.but(model=["none"])
    if not settings.model and settings.agent_model:
        return settings.but(model=[settings.agent_model])
    return clients.with_model(settings)


def roster(settings: RepositorySettings) -> Roster:
    names = [model for model in settings.model if model != "none"]
    return Roster(names, partial(clients.client, settings))


def idle_budgets(agent: Agent, settings: RepositorySettings, models: Roster) -> list[str]:
    """Those that this agent could never use up. The user is warned of an outside one."""
    if not isinstance(agent, Outside):
        return clients.idle_budgets(settings, models.made.values())
    for caution in agent.cautions(settings.confines_commands):
        log.warning(caution)
    return agent.purse.idle_budgets()
