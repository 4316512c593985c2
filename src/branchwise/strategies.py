"""Export what is needed to write a search strategy for `improve`, or to run one from Python."""

import os
from typing import Any

from branchwise.config import sources
from branchwise.config.strategies import chosen
from branchwise.engine.budget import Budget
from branchwise.engine.errors import InputError, unknown
from branchwise.jobs.improving.strategies.base import REGISTRY, SearchStrategy, register_strategy
from branchwise.jobs.improving.strategies.stepwise import BUILT_IN
from branchwise.jobs.improving.strategies.types import (
    CodingAgentConfig,
    ContextData,
    ExperimentResult,
    ProblemHandler,
    ProblemRunResult,
    SearchStrategyConfig,
)
from branchwise.models.model import Model

__all__ = [
    "CodingAgentConfig", "ContextData", "ExperimentResult", "ProblemHandler", "ProblemRunResult",
    "SearchStrategy", "SearchStrategyConfig", "SearchStrategyFactory", "register_strategy",
]  # fmt: skip


class SearchStrategyFactory:
    @staticmethod
    def create(
        strategy_type: str | None = None,
        problem_handler: ProblemHandler | None = None,
        llm: Model | None = None,
        coding_agent_config: CodingAgentConfig | None = None,
        params: dict[str, Any] | None = None,
        *,
        budget: Budget | None = None,
        run_dir: str | os.PathLike[str] | None = None,
    ) -> SearchStrategy:
        """Create a strategy for the current repository.

        Its first `run` starts or resumes a run. A missing type or parameters come from
        `search_strategy` in branchwise.yaml.
        """
        flags = {"strategy": strategy_type} if strategy_type else {}
        name, configured = chosen("improve", sources.load("improve", flags).search)
        known = {**BUILT_IN, **REGISTRY}
        if name not in known:
            raise unknown("strategy", name, known)
        if problem_handler is None:
            raise InputError("A strategy needs a problem_handler, to score its experiments.")
        given = configured if params is None else dict(params)
        return known[name](
            SearchStrategyConfig(problem_handler, llm, coding_agent_config, given, budget, run_dir)
        )
