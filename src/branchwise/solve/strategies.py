"""The strategies of `solve`, for a program and for a patch alike."""

from branchwise.engine.steps import Policy
from branchwise.policies.adaptive import Endless
from branchwise.policies.mcts import LATS
from branchwise.policies.sample import Sample
from branchwise.settings import strategies
from branchwise.settings.schema import ProgramSettings

DEFAULT_NODES = 16


def policy_for(settings: ProgramSettings) -> Policy:
    name, params = strategies.chosen(settings)
    given = strategies.checked("solve", name, params)
    if name == "lats":
        return LATS(given.uct_constant, given.expansion_n)
    return Sample() if name == "sample" else Endless()
