"""Declare the parameters of the built-in strategies, and find the strategy that a user chose.

`jobs/policies.py` builds the policy behind each name.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from branchwise.config.kinds import Count, Names, Number, Strict, Whole, validated
from branchwise.config.spec import SearchConfig
from branchwise.engine.errors import InputError, unknown


class LatsParams(Strict):
    expansion_n: Count = 2
    uct_constant: Annotated[Number, Field(ge=0)] = 1.41


class ConversationParams(Strict):
    code_debug_tries: Whole = 5

    def models(self) -> list[str]:
        return []


class LinearParams(ConversationParams):
    idea_generation_model: str | None = None

    def models(self) -> list[str]:
        return [self.idea_generation_model] if self.idea_generation_model else []


class TreeParams(LinearParams):
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] = "medium"
    node_expansion_limit: Count = 2
    node_expansion_new_childs_count: Count = 5
    idea_generation_steps: Whole = 1
    first_experiment_factor: Count = 1
    experimentation_per_run: Count | None = None
    exploration_budget_percent: Annotated[Number, Field(ge=0, le=100)] = 30
    idea_generation_ensemble_models: Names = ()

    def models(self) -> list[str]:
        return [*super().models(), *self.idea_generation_ensemble_models]


# Each strategy's parameters, by job and name. A job's first strategy is its default.
PARAMS: dict[str, dict[str, type[Strict]]] = {
    "solve": {"adaptive": Strict, "lats": LatsParams, "sample": Strict},
    "improve": {
        "adaptive": LinearParams,
        "conversations": ConversationParams,
        "llm_tree_search": TreeParams,
        "linear_search": LinearParams,
    },
}


_DEFAULTS = ("adaptive", "conversations", "llm_tree_search")  # that `improve` can choose itself


def is_left_open(search: SearchConfig) -> bool:
    """Say whether the user has given neither a strategy nor parameters."""
    given = search.search_strategy
    return not (search.strategy or (given and (given.type or given.params)))


def chosen(job: str, search: SearchConfig, stored: str = "") -> tuple[str, dict[str, Any]]:
    """Return the strategy's name and parameters. Parameters in YAML apply only to their `type`.

    `stored` is the strategy of a run that is resumed, which keeps it if the default has changed.
    """
    given = search.search_strategy
    named = given.type if given else None
    name = search.strategy[-1] if search.strategy else named
    params = given.params if given and named in (None, name) else None
    if not name and job == "improve" and (params or stored in _DEFAULTS):
        name = "llm_tree_search" if params else stored
    return name or next(iter(PARAMS[job])), dict(params or {})


def checked(job: str, name: str, params: dict[str, Any]) -> Any:
    """Validate the parameters of a built-in strategy."""
    if name not in PARAMS[job]:
        error = unknown("strategy", name, PARAMS[job])
        raise InputError(f"{error} In YAML, a strategy of your own goes under `improve:`.")
    return validated(PARAMS[job][name], params, f"The parameter {{}} of {name}")


def without_foreign(job: str, values: dict[str, Any]) -> dict[str, Any]:
    """Drop another job's strategy, and its parameters, from values that all commands share."""
    ours = PARAMS[job]
    theirs = [item for other in PARAMS.keys() - {job} for item in PARAMS[other].items()]

    def is_foreign(name: str) -> bool:
        from_plugin = job != "improve" and "plugin" in values
        return name not in ours and (from_plugin or name in dict(theirs))

    names, given = values.get("strategy", []), values.get("search_strategy")
    kept = {name: value for name, value in values.items() if not name.endswith("strategy")}
    if own := [name for name in names if not is_foreign(name)]:
        kept["strategy"] = tuple(own)
    owner = given.type if given and given.type else names[-1] if names else None
    if given and not (owner and is_foreign(owner)):
        if owner is None or owner in ours:  # `adaptive`, or the default, can be either job's
            foreign = {name for _, kind in theirs for name in kind.model_fields}
            params = {name: v for name, v in (given.params or {}).items() if name not in foreign}
            given = given.model_copy(update={"params": params or None})
        kept["search_strategy"] = given
    return kept
