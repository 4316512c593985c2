"""Export what is needed to write a search strategy for `improve`, or to run one from Python.

A subclass of `SearchStrategy` implements `run`, and has these members:

- `_implement_n_debug` makes one experiment, debugs it, and adds it to `history`, or without a score
  to `failures`. Its `parent` is an earlier branch, or None for the baseline.
- `implement_solution` and `debug_solution` each make one edit and measure it, in a session from
  `workspace.create_experiment_session`. Each costs a node, and is not added to `history`. No branch
  ever moves, so a session's `branch_name` is that of its latest step.
- `checkout_to_best_experiment_branch` changes the user's checkout, and refuses if that holds
  uncommitted work.
- `params`, `llm` and `problem_handler` come from the settings. With `--model none`, `llm` is None.

When a budget ends, those methods raise a `BaseException`, which `run` must let pass. A resume calls
`run` again from the first iteration, and answers the methods and `llm` from the journal. So `run`
must depend only on those answers and on `random`, which is seeded. A strategy that makes no
experiment in 20 iterations is stopped.
"""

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

        `stop_reason` is set once the budget is spent or the handler's `stop_condition()` is true:

            strategy = SearchStrategyFactory.create(
                "linear_search", MyHandler(), Model(), CodingAgentConfig("builtin"),
                budget=Budget(nodes=20),
            )
            while not strategy.stop_reason:
                strategy.run(ContextData("Make orders.py faster."), 0)
            strategy.checkout_to_best_experiment_branch()
            strategy.close()

        Your own agent is `CodingAgentConfig("command", agent_specific={"command": …})`.
        Only the built-in agent uses `debug_model`.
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
