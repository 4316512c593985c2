"""Each job's strategies and their parameters, and which of them the settings choose."""

from typing import Annotated, Any, Literal

from pydantic import Field

from branchwise.config.kinds import Count, Names, Number, Strict, Whole, validated
from branchwise.config.schema import SearchSettings
from branchwise.engine.errors import InputError, unknown


class LatsParams(Strict):
    expansion_n: Count = 2
    uct_constant: Annotated[Number, Field(ge=0)] = 1.41


class LinearParams(Strict):
    code_debug_tries: Whole = 5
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
    idea_generation_ensemble_models: Names = Field(default_factory=list)

    def models(self) -> list[str]:
        return super().models() + self.idea_generation_ensemble_models


# The first of each job's is its default.
BUILT_IN: dict[str, dict[str, type[Strict]]] = {
    "solve": {"adaptive": Strict, "lats": LatsParams, "sample": Strict},
    "improve": {
        "adaptive": LinearParams,
        "llm_tree_search": TreeParams,
        "linear_search": LinearParams,
    },
}


def chosen(settings: SearchSettings, stored: str = "") -> tuple[str, dict[str, Any]]:
    """The strategy's name and parameters. The file's parameters belong to the file's type.

    `stored` is the strategy of a run that is resumed, which keeps it if the default has changed.
    """
    given = settings.search_strategy
    named = given.type if given else None
    name = settings.strategy[-1] if settings.strategy else named
    params = given.params if given and named in (None, name) else None
    if not name and settings.job == "improve" and (params or stored == "llm_tree_search"):
        name = "llm_tree_search"
    return name or next(iter(BUILT_IN[settings.job])), dict(params or {})


def checked(job: str, name: str, params: dict[str, Any]) -> Any:
    """A built-in strategy's parameters."""
    if name not in BUILT_IN[job]:
        error = unknown("strategy", name, BUILT_IN[job])
        raise InputError(f"{error} In YAML, a strategy of your own goes under `improve:`.")
    return validated(BUILT_IN[job][name], params, f"The parameter {{}} of {name}")


def without_foreign(job: str, values: dict[str, Any]) -> dict[str, Any]:
    """Settings that are meant for every command, less the strategy that only another one has."""
    ours = BUILT_IN[job]
    theirs = [item for other in BUILT_IN.keys() - {job} for item in BUILT_IN[other].items()]

    def is_foreign(name: str) -> bool:
        from_plugin = job != "improve" and "plugin" in values
        return name not in ours and (from_plugin or name in dict(theirs))

    names, given = values.get("strategy", []), values.get("search_strategy")
    kept = {name: value for name, value in values.items() if not name.endswith("strategy")}
    if own := [name for name in names if not is_foreign(name)]:
        kept["strategy"] = own
    owner = given.type if given and given.type else names[-1] if names else None
    if given and not (owner and is_foreign(owner)):
        if owner is None or owner in ours:  # `adaptive`, or the default, can be either job's
            foreign = {name for _, kind in theirs for name in kind.model_fields}
            params = {name: v for name, v in (given.params or {}).items() if name not in foreign}
            given = given.model_copy(update={"params": params or None})
        kept["search_strategy"] = given
    return kept
