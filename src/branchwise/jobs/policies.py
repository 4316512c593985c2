"""Map the name of each built-in strategy to the policy that chooses its steps.

`config/strategies.py` declares their parameters. The planners of `improve` are imported when they
are chosen, so that `solve` starts without them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from branchwise.config import strategies
from branchwise.config.strategies import ConversationParams, LatsParams
from branchwise.engine.steps import Policy
from branchwise.models.profile import Profile
from branchwise.policies.continuing import Continuing
from branchwise.policies.escalating import Escalating
from branchwise.policies.mcts import LATS
from branchwise.policies.repairing import Repairing
from branchwise.policies.sample import Sample


def _solving(
    _: object,
    models: Sequence[str],
    profiles: Mapping[str, Profile],
    enough: int = 1,
    close: float | None = None,
) -> Policy:
    """Build the default policy of `solve`.

    Args:
        models: All that write code, cheapest first. An external agent among them has no profile.
        enough: How many attempts are to pass.
        close: The least score from which an agent's attempt is continued. None: the attempts are
            single calls, or infills.
    """
    if close is not None:
        return Escalating(Continuing(models[-1], close), models, enough)
    infillers = [model for model, profile in profiles.items() if profile.fills]
    are_small = all(model in profiles and profiles[model].small for model in models)
    return Escalating(Repairing(models, infillers, are_small), models, enough)


def _lats(params: LatsParams, **_: object) -> Policy:
    return LATS(params.uct_constant, params.expansion_n)


def _sample(params: object, **_: object) -> Policy:
    return Sample()


def _over_commits(params: object, problem: Any, **_: object) -> Policy:
    from branchwise.code.planners.adaptive import CommitPolicy

    return CommitPolicy(problem.branches.lost)


def _conversations(params: ConversationParams, problem: Any, goal: str, **_: object) -> Policy:
    from branchwise.code.planners.conversations import ConversationPlanner

    return ConversationPlanner(problem, problem.run.tree.actions, goal, params.code_debug_tries)


def _tree(params: object, **context: Any) -> Policy:
    from branchwise.code.planners.tree import TreePlanner

    return TreePlanner(params=params, **context)


def _linear(params: object, **context: Any) -> Policy:
    from branchwise.code.planners.linear import LinearPlanner

    return LinearPlanner(params=params, **context)


POLICIES: dict[str, dict[str, Callable[..., Policy]]] = {
    "solve": {"adaptive": _solving, "lats": _lats, "sample": _sample},
    "improve": {
        "adaptive": _over_commits,
        "conversations": _conversations,
        "llm_tree_search": _tree,
        "linear_search": _linear,
    },
}


def policy_for(job: str, name: str, params: dict[str, Any], **context: Any) -> Policy:
    """Validate a strategy's parameters and build its policy.

    The context of `solve` is the arguments of `_solving`. That of `improve` is those of
    `Iterations`: `problem`, `context`, `models`, `goal`, `workers`, and optionally `only`.
    """
    valid = strategies.checked(job, name, params)
    return POLICIES[job][name](valid, **context)
