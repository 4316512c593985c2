"""The built-in strategies as `SearchStrategy`s, for a program that calls for each iteration."""

from branchwise.engine.drive import drive
from branchwise.improve.strategies.base import SearchStrategy, goal_of
from branchwise.improve.strategies.bridge import Stopped
from branchwise.improve.strategies.iterations import Iterations, iteration_of, last_iteration
from branchwise.improve.strategies.linear import LinearPlanner
from branchwise.improve.strategies.tree import TreePlanner
from branchwise.improve.strategies.types import ContextData, SearchStrategyConfig
from branchwise.settings import strategies


class Stepwise(SearchStrategy):
    name: str
    planner: type[Iterations]

    def __init__(self, config: SearchStrategyConfig) -> None:
        super().__init__(config)
        self._params = strategies.checked("improve", self.name, self.params)

    def run(self, context: ContextData, budget_progress: float) -> None:
        lab, stop_reason = self._host.lab(), "exhausted"
        run, now = lab.run, lab.iteration
        if now.number >= last_iteration(run):
            given = lab.problem, lab.models, goal_of(context), self._params, lab.workers, now
            stop_reason = lab.block(drive(run, lab.problem, self.planner(*given)))
        known = {result.node_id for result in (*self.history, *self.failures)}
        for step in run.briefed:
            if step.nodes and step.nodes[0].id not in known and iteration_of(step) <= now.number:
                self._record(lab.adopt(step.nodes[0]))
        if stop_reason != "exhausted":
            raise Stopped(stop_reason)


class LinearSearch(Stepwise):
    name, planner = "linear_search", LinearPlanner


class TreeSearch(Stepwise):
    name, planner = "llm_tree_search", TreePlanner


BUILT_IN = {kind.name: kind for kind in (LinearSearch, TreeSearch)}
