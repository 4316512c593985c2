"""One idea at a time, always built on the best so far."""

from branchwise.improve.ideas import Adviser
from branchwise.improve.strategies.base import SearchStrategy, goal_of, register_strategy
from branchwise.improve.strategies.types import ContextData, SearchStrategyConfig
from branchwise.settings import strategies


@register_strategy("linear_search")
class LinearSearch(SearchStrategy):
    def __init__(self, settings: SearchStrategyConfig) -> None:
        super().__init__(settings)
        self._params = strategies.checked("improve", "linear_search", self.params)

    def run(self, context: ContextData, budget_progress: float) -> None:
        lab = self._lab
        tree, adviser = lab.run.tree, Adviser(lab.problem.project, goal_of(context))
        # Only what this strategy has seen: on a resume, the tree is ahead of the replay.
        made = [
            tree[number] for number in sorted(r.node_id for r in (*self.history, *self.failures))
        ]
        scored = [node for node in (tree[0], *made) if node.score is not None]
        best = max(scored, key=lambda node: (node.score or 0.0) * tree.sign, default=tree[0])
        lessons = list(dict.fromkeys([best] * bool(best.id) + made[-3:]))
        ideas = []
        if names := self._params.models() or lab.models:
            client = lab.client(names[len(made) % len(names)])
            ideas = lab.block(adviser.propose(lab.scope, client, best, lessons, 1))
        idea = ideas[0] if ideas else adviser.own_idea(lessons)
        parent = best.state["branch"] if best.id else None
        self._implement_n_debug(
            idea, context, self._params.code_debug_tries, str(len(made) + 1), parent
        )
