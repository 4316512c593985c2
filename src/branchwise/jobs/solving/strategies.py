"""The strategies of `solve`, for a program and for a patch alike."""

from collections.abc import Mapping, Sequence

from branchwise.config import strategies
from branchwise.config.schema import ProgramSettings
from branchwise.engine.steps import Policy
from branchwise.models.client import Client
from branchwise.models.profile import Profile
from branchwise.policies.mcts import LATS
from branchwise.policies.repairing import Repairing
from branchwise.policies.sample import Sample

DEFAULT_NODES = 16


def policy_for(
    settings: ProgramSettings, models: Sequence[str] = ("",), known: Mapping[str, Profile] = {}
) -> Policy:
    """`models` are all that write code, outside agents too, and `known` those with a profile."""
    name, params = strategies.chosen(settings)
    given = strategies.checked("solve", name, params)
    if name == "lats":
        return LATS(given.uct_constant, given.expansion_n)
    if name == "sample":
        return Sample()
    fillers = [model for model, profile in known.items() if profile.fills]
    are_small = all(model in known and known[model].small for model in models)
    return Repairing(models, fillers, are_small)


async def profiles(clients: Sequence[Client]) -> dict[str, Profile]:
    return {client.name: await client.described() for client in clients}
