"""The strategies of `solve`, for a program and for a patch alike."""

from collections.abc import Sequence

from branchwise.engine.steps import Policy
from branchwise.models.client import Client
from branchwise.policies.mcts import LATS
from branchwise.policies.repairing import Repairing
from branchwise.policies.sample import Sample
from branchwise.settings import strategies
from branchwise.settings.schema import ProgramSettings

DEFAULT_NODES = 16


def policy_for(
    settings: ProgramSettings, models: Sequence[str] = ("",), fillers: Sequence[str] = ()
) -> Policy:
    name, params = strategies.chosen(settings)
    given = strategies.checked("solve", name, params)
    if name == "lats":
        return LATS(given.uct_constant, given.expansion_n)
    return Sample() if name == "sample" else Repairing(models, fillers)


async def fillers(clients: Sequence[Client]) -> list[str]:
    return [client.name for client in clients if (await client.described()).fills]
