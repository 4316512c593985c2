"""Choose who reviews a winner of `improve`, and hold a part of the budget back for that."""

from typing import NamedTuple

from branchwise.agents.attempt_cost import likely_cost
from branchwise.agents.base import Agent
from branchwise.agents.builtin import Builtin
from branchwise.agents.choice import MAKERS
from branchwise.agents.external.agent import ExternalAgent
from branchwise.agents.terminal import Terminal
from branchwise.engine.budget import Budget, Usage, used
from branchwise.engine.scope import Scope
from branchwise.env.project import Project
from branchwise.models.clients import ModelSet
from branchwise.models.prices import Pricing

_OPENING, _MAKERS_OPENING, _REPLIES, _SECONDS = 6000, 20_000, 3, 60  # of a typical review
_USUAL_SHARE, _MAX_SHARE, _MAX_REVIEWS = 0.1, 1 / 3, 10


class Choice(NamedTuple):
    agent: Agent
    name: str
    likely: Usage  # what one review takes


async def chosen(scope: Scope, project: Project, agent: Agent, models: ModelSet) -> Choice | str:
    """Return the first capable model or else a maker's agent, or say why there is neither."""
    for client in map(models, models.names):
        if not (profile := await client.profile(scope)).small:
            builtin = Builtin(project, Terminal(project, project.shell.sandbox != "none"), [client])
            pricing = client.connection.pricing
            return Choice(
                builtin,
                client.name,
                likely_cost(_OPENING, _REPLIES, pricing, bool(profile.reasons)),
            )
    if isinstance(agent, ExternalAgent) and agent.name in MAKERS:
        pricing = Pricing(agent.program.usual_model)
        likely = likely_cost(_MAKERS_OPENING, _REPLIES, pricing, reasons=True)
        return Choice(agent, agent.program.title, likely - Usage(calls=_REPLIES - 1))
    return "That needs a larger model." if models.names else "That needs a --model."


def is_ample(budget: Budget, likely: Usage) -> bool:
    """Say whether the part that may be kept of each limit would pay for a review."""
    review = used(0, likely, _SECONDS)
    return all(review[name] <= _MAX_SHARE * limit for name, limit in budget.limits().items())


def to_keep(budget: Budget, likely: Usage) -> dict[str, float]:
    """Return a tenth of each limit, but one to ten reviews' worth, and at most a third."""
    review, kept = used(0, likely, _SECONDS), {}
    for name, limit in budget.limits().items():
        wanted = min(max(_USUAL_SHARE * limit, review[name]), _MAX_REVIEWS * review[name])
        if amount := type(limit)(min(wanted, _MAX_SHARE * limit)):
            kept[name] = amount
    return kept
