"""The built-in strategies as `SearchStrategy`s, for a program that calls for each iteration."""

from branchwise.code.planners.iterations import Iterations, iteration_of, last_iteration
from branchwise.code.planners.linear import LinearPlanner
from branchwise.code.planners.tree import TreePlanner
from branchwise.config import strategies
from branchwise.engine.drive import drive
from branchwise.jobs.improving.strategies.base import SearchStrategy, goal_of
from branchwise.jobs.improving.strategies.bridge import Stopped
from branchwise.jobs.improving.strategies.types import ContextData, SearchStrategyConfig


class Stepwise(SearchStrategy):
    name: str
    planner: type[Iterations]

    def __init__(self, config: SearchStrategyConfig) -> None:
        super().__init__(config)
        self._params = strategies.checked("improve", self.name, self.params)

    def run(self, context: ContextData, budget_progress: float) -> None:
        bridge, stop_reason = self._host.bridge(), "exhausted"
        run, now = bridge.run, bridge.iteration
        if now.number >= last_iteration(run):
            given = (
                bridge.problem,
                bridge.models,
                goal_of(context),
                self._params,
                bridge.workers,
                now,
            )
            stop_reason = bridge.block(drive(run, bridge.problem, self.planner(*given)))
        known = {result.node_id for result in (*self.history, *self.failures)}
        for step in run.planned:
            if step.nodes and step.nodes[0].id not in known and iteration_of(step) <= now.number:
                self._record(bridge.adopt(step.nodes[0]))
        if stop_reason != "exhausted":
            raise Stopped(stop_reason)


class LinearSearch(Stepwise):
    name, planner = "linear_search", LinearPlanner


class TreeSearch(Stepwise):
    name, planner = "llm_tree_search", TreePlanner


BUILT_IN = {kind.name: kind for kind in (LinearSearch, TreeSearch)}
