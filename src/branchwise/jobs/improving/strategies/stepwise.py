"""Wrap the built-in planners as `SearchStrategy`s, for a program that runs each iteration."""

from branchwise.code.planners.iterations import iteration_of, last_iteration
from branchwise.config import strategies
from branchwise.engine.drive import drive
from branchwise.jobs.improving.strategies.base import SearchStrategy, goal_of
from branchwise.jobs.improving.strategies.bridge import Stopped
from branchwise.jobs.improving.strategies.types import ContextData, SearchStrategyConfig
from branchwise.jobs.policies import policy_for


class Stepwise(SearchStrategy):
    name: str

    def __init__(self, config: SearchStrategyConfig) -> None:
        super().__init__(config)
        self._params = dict(self.params)
        strategies.checked("improve", self.name, self._params)

    def run(self, context: ContextData, budget_progress: float) -> None:
        bridge, stop_reason = self._host.bridge(), "exhausted"
        run, now = bridge.run, bridge.iteration
        if now.number >= last_iteration(run):
            planner = policy_for(
                "improve",
                self.name,
                self._params,
                problem=bridge.problem,
                context=bridge.context,
                models=bridge.models,
                goal=goal_of(context),
                workers=bridge.workers,
                only=now,
            )
            stop_reason = bridge.block(drive(run, bridge.problem, planner))
        known = {result.node_id for result in (*self.history, *self.failures)}
        for step in run.planned:
            if step.nodes and step.nodes[0].id not in known and iteration_of(step) <= now.number:
                self._record(bridge.adopt(step.nodes[0]))
        if stop_reason != "exhausted":
            raise Stopped(stop_reason)


class LinearSearch(Stepwise):
    name = "linear_search"


class TreeSearch(Stepwise):
    name = "llm_tree_search"


BUILT_IN = {kind.name: kind for kind in (LinearSearch, TreeSearch)}
