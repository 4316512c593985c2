"""Choose the coding agent, and the models that go with it, from a run's settings."""

import logging
from dataclasses import replace
from functools import partial

from branchwise.agents.attempt_cost import TYPICAL_REPLIES, likely_cost
from branchwise.agents.base import Agent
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
from branchwise.config.spec import AgentConfig, EnvConfig, ModelConfig
from branchwise.engine.budget import Usage
from branchwise.engine.errors import InputError
from branchwise.env.project import Project
from branchwise.env.shell import MAX_OUTPUT
from branchwise.models import clients
from branchwise.models.clients import ModelSet
from branchwise.process.command import Limits

log = logging.getLogger("branchwise")
MAKERS: dict[str, type[AgentProgram]] = {"claude": Claude, "codex": Codex, "gemini": Gemini}
_OPENING = 5000  # tokens, about those of the built-in agent's first prompt


def agent_for(
    project: Project,
    config: AgentConfig,
    model_config: ModelConfig,
    env: EnvConfig,
    models: ModelSet,
    workers: int,
    debug_model: str | None = None,
) -> Agent:
    """Make the built-in agent, a vendor's agent, or the user's own command."""

    def external(name: str, program: AgentProgram) -> ExternalAgent:
        budget = AgentBudget(program, workers, model_config.price)
        return ExternalAgent(project, name, program, budget, Limits(config.timeout, MAX_OUTPUT))

    name = config.name or "builtin"
    names = [config.model] if config.model else models.names
    if config.command:
        if config.name:
            raise InputError("Give --agent or --agent-command, not both.")
        return external("command", OwnCommand(config.command))
    if name == "builtin":
        if not names:
            raise InputError("The built-in agent needs a model. Give --model, or another --agent.")
        debugger = models(debug_model) if debug_model else None
        terminal = Terminal(project, env.wanted_sandbox != "none")
        return Builtin(project, terminal, list(map(models, names)), debugger)
    agent.require(name)
    if name in MAKERS:
        return external(name, MAKERS[name](config.model))
    model, served = next(iter(names), None), None
    if model:
        local = model.partition("/")[0] in ("local", "ollama", "lmstudio")
        if model_config.base_url or local or model.endswith(".gguf"):
            served = models(model)
    return external(name, Aider(project, model, served))


def with_models(config: ModelConfig, agent_config: AgentConfig) -> ModelConfig:
    """Fill in the default model. With an external agent, that is "none"."""
    if not config.names and (agent_config.command or agent_config.name not in (None, "builtin")):
        return replace(config, names=("none",))
    if not config.names and agent_config.model:
        return replace(config, names=(agent_config.model,))
    return clients.with_model(config)


def model_set(config: ModelConfig) -> ModelSet:
    names = [name for name in config.names if name != "none"]
    return ModelSet(names, partial(clients.client, config))


def likely_attempt(config: AgentConfig, model_config: ModelConfig, models: ModelSet) -> Usage:
    """Estimate the cost of one attempt, where no project has been opened yet."""
    if config.command:
        return Usage(calls=1)
    if config.name in MAKERS:
        budget = AgentBudget(MAKERS[config.name](config.model), 1, model_config.price)
        return replace(budget.likely(TYPICAL_REPLIES), calls=1)
    pricings = (client.connection.pricing for client in models.made.values())
    costs = [likely_cost(_OPENING, TYPICAL_REPLIES, each, reasons=True) for each in pricings]
    return max(costs, key=lambda cost: cost.known_usd, default=Usage(calls=1))


def idle_budgets(agent: Agent, config: ModelConfig, models: ModelSet) -> list[str]:
    """List the budgets that this agent could never use up, and log an external agent's warnings."""
    if not isinstance(agent, ExternalAgent):
        return clients.idle_budgets(config, models.made.values())
    for caution in agent.cautions():
        log.warning(caution)
    return agent.budget.idle_budgets()
