"""From settings to an agent."""

from branchwise.engine.errors import InputError
from branchwise.models.clients import Roster
from branchwise.repo.agents import external
from branchwise.repo.agents.base import Agent, Project
from branchwise.repo.agents.builtin import Builtin
from branchwise.repo.agents.external import Outside
from branchwise.settings.schema import ImproveSettings


def agent_for(
    project: Project, settings: ImproveSettings, models: Roster, debug_model: str | None = None
) -> Agent:
    name = settings.agent or "builtin"
    names = [settings.agent_model] if settings.agent_model else models.names
    if settings.agent_command:
        if settings.agent:
            raise InputError("Give --agent or --agent-command, not both.")
        return Outside(project, "command", settings.agent_timeout, settings.agent_command)
    if name == "builtin":
        if not names:
            raise InputError("The built-in agent needs a model. Give --model, or another --agent.")
        debugger = models(debug_model) if debug_model else None
        return Builtin(project, list(map(models, names)), debugger)
    external.require(name)
    model, served = settings.agent_model, None
    if name == "aider" and names:
        model = names[0]
        local = model.partition("/")[0] in ("local", "ollama", "lmstudio")
        if settings.base_url or local or model.endswith(".gguf"):
            served = models(model)
    return Outside(project, name, settings.agent_timeout, model=model, served=served)
