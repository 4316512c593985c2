"""Map the name of each built-in strategy to the policy that chooses its steps.

`config/strategies.py` declares their parameters. The planners of `improve` are imported when they
are chosen, so that `solve` starts without them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from branchwise.config import strategies
from branchwise.config.strategies import LatsParams
from branchwise.engine.steps import Policy
from branchwise.models.profile import Profile
from branchwise.policies.mcts import LATS
from branchwise.policies.repairing import Repairing
from branchwise.policies.sample import Sample


def _repairing(_: object, models: Sequence[str], profiles: Mapping[str, Profile]) -> Policy:
    """`models` are all that write code. An external agent among them has no profile."""
    infillers = [model for model, profile in profiles.items() if profile.fills]
    are_small = all(model in profiles and profiles[model].small for model in models)
    return Repairing(models, infillers, are_small)


def _lats(params: LatsParams, **_: object) -> Policy:
    return LATS(params.uct_constant, params.expansion_n)


def _sample(params: object, **_: object) -> Policy:
    return Sample()


def _over_commits(params: object, problem: Any, **_: object) -> Policy:
    from branchwise.code.planners.adaptive import CommitPolicy

    return CommitPolicy(problem.branches.lost)


def _tree(params: object, **context: Any) -> Policy:
    from branchwise.code.planners.tree import TreePlanner

    return TreePlanner(params=params, **context)


def _linear(params: object, **context: Any) -> Policy:
    from branchwise.code.planners.linear import LinearPlanner

    return LinearPlanner(params=params, **context)


POLICIES: dict[str, dict[str, Callable[..., Policy]]] = {
    "solve": {"adaptive": _repairing, "lats": _lats, "sample": _sample},
    "improve": {"adaptive": _over_commits, "llm_tree_search": _tree, "linear_search": _linear},
}


def policy_for(job: str, name: str, params: dict[str, Any], **context: Any) -> Policy:
    """Validate a strategy's parameters and build its policy.

    The context of `solve` is `models` and `profiles`. That of `improve` is the arguments of
    `Iterations`: `problem`, `context`, `models`, `goal`, `workers`, and optionally `only`.
    """
    valid = strategies.checked(job, name, params)
    return POLICIES[job][name](valid, **context)
