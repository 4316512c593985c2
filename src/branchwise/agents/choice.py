"""From settings to an agent."""

import logging
from functools import partial
from typing import TypeVar

from branchwise.agents.base import Agent, Project
from branchwise.agents.builtin import Builtin
from branchwise.agents.external import agent
from branchwise.agents.external.agent import ExternalAgent
from branchwise.agents.external.aider import Aider
from branchwise.agents.external.base import AgentProgram
from branchwise.agents.external.budget import AgentBudget
from branchwise.agents.external.claude import Claude
from branchwise.agents.external.codex import Codex
from branchwise.agents.external.command import OwnCommand
from branchwise.agents.external.gemini import Gemini
from branchwise.agents.terminal import Terminal
from branchwise.config.schema import RepositorySettings
from branchwise.engine.errors import InputError
from branchwise.env.shell import MOST_OUTPUT
from branchwise.models import clients
from branchwise.models.clients import ModelSet
from branchwise.process.command import Limits

log = logging.getLogger("branchwise")
S = TypeVar("S", bound=RepositorySettings)
MAKERS: dict[str, type[AgentProgram]] = {"claude": Claude, "codex": Codex, "gemini": Gemini}


def agent_for(
    project: Project, settings: RepositorySettings, models: ModelSet, debug_model: str | None = None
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
    agent.require(name)
    if name in MAKERS:
        return _outside(project, settings, name, MAKERS[name](settings.agent_model))
    model, served = next(iter(names), None), None
    if model:
        local = model.partition("/")[0] in ("local", "ollama", "lmstudio")
        if settings.base_url or local or model.endswith(".gguf"):
            served = models(model)
    return _outside(project, settings, name, Aider(project, model, served))


def _outside(
    project: Project, settings: RepositorySettings, name: str, program: AgentProgram
) -> ExternalAgent:
    budget = AgentBudget(program, settings.workers or 1, settings.price)
    return ExternalAgent(
        project, name, program, budget, Limits(settings.agent_timeout, MOST_OUTPUT)
    )


def with_models(settings: S) -> S:
    """With the default model filled in. An outside agent gets "none"."""
    if not settings.model and (settings.agent_command or settings.agent not in (None, "builtin")):
        return settings.but(model=["none"])
    if not settings.model and settings.agent_model:
        return settings.but(model=[settings.agent_model])
    return clients.with_model(settings)


def model_set(settings: RepositorySettings) -> ModelSet:
    names = [model for model in settings.model if model != "none"]
    return ModelSet(names, partial(clients.client, settings))


def idle_budgets(agent: Agent, settings: RepositorySettings, models: ModelSet) -> list[str]:
    """Those that this agent could never use up. The user is warned of an outside one."""
    if not isinstance(agent, ExternalAgent):
        return clients.idle_budgets(settings, models.made.values())
    for caution in agent.cautions(settings.confines_commands):
        log.warning(caution)
    return agent.budget.idle_budgets()
