"""Plan `linear_search`: try one idea at a time, always on top of the best node so far."""

from branchwise.agents.base import OWN_IDEA, planned
from branchwise.code.planners.ideas import Adviser
from branchwise.code.planners.iterations import Iteration, Iterations, Past, Proposal
from branchwise.config.strategies import LinearParams
from branchwise.runs.attempt import shortfall


class LinearPlanner(Iterations):
    params: LinearParams

    def max_open(self, iteration: int) -> int:
        return 1

    async def propose(self, iteration: Iteration, past: Past, count: int) -> list[Proposal]:
        tree, made = self.run.tree, list(filter(None, past.experiments.values()))
        lost = self.problem.branches.lost
        present = (
            node for node in [tree[0], *made, *past.queued] if node.state["commit"] not in lost
        )
        scored = [node for node in present if node.score is not None]
        # Until one is within bounds, the best is the nearest to them.
        best = tree.objective.best(scored) or min(reversed(scored), key=shortfall, default=tree[0])
        known = [(step.input or {})["idea"] for step in past.experiments]
        adviser, ideas = Adviser(self.context, self.goal), []
        if names := self.params.models() or self.models.names:
            client = self.models(names[len(made) % len(names)])
            ideas = await adviser.propose(iteration.scope, client, best, planned(known), 1)
        return [Proposal(ideas[0] if ideas else OWN_IDEA, best)]
