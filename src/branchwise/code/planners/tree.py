"""Plan `llm_tree_search`: a model prunes, expands and selects ideas, or else scores decide.

In each iteration, the model first prunes untried ideas, once `_PRUNE_FROM` percent of the budget is
spent. Then nodes are expanded with new ideas, and each selected idea is run from its nearest scored
ancestor. The parameters are:

- `idea_generation_model` proposes, refines, prunes and selects. The default is --model.
- `idea_generation_ensemble_models` each propose ideas in its place.
- `reasoning_effort` is sent with the calls about ideas.
- `node_expansion_limit` nodes are expanded in an iteration.
- `node_expansion_new_childs_count` ideas are asked for each of them.
- `idea_generation_steps` is the number of rounds in which ideas are refined.
- `experimentation_per_run` is the most experiments open at once. The default is --workers.
- `first_experiment_factor` multiplies that in the first iteration.
- `exploration_budget_percent` is the share of the budget in which a model picks the nodes to
  expand. After that, the scores do.
- `code_debug_tries` is how often an agent may try to fix a failed experiment from its error.
"""

from dataclasses import dataclass

from branchwise.agents.base import OWN_IDEA
from branchwise.code.digest import outcome
from branchwise.code.planners.ideas import Adviser, repeats
from branchwise.code.planners.iterations import Iteration, Iterations, Past, Proposal
from branchwise.code.planners.pool import Idea, Pool
from branchwise.config.strategies import TreeParams
from branchwise.engine.tasks import together
from branchwise.engine.text import one_line
from branchwise.models.client import Client
from branchwise.runs.attempt import summary

_PRUNE_FROM, _MAX_OPTIONS = 20, 20


class TreePlanner(Iterations):
    params: TreeParams

    def max_open(self, iteration: int) -> int:
        factor = self.params.first_experiment_factor if iteration == 1 else 1
        return factor * (self.params.experimentation_per_run or self.workers)

    async def propose(self, iteration: Iteration, past: Past, count: int) -> list[Proposal]:
        params, tree = self.params, self.run.tree
        pool = Pool(tree, past, self.problem.branches.lost)
        adviser = Adviser(self.context, self.goal, params.reasoning_effort)
        exploring, chosen = iteration.progress < params.exploration_budget_percent, []
        if names := self.models.names or params.models():
            in_turn = names[(iteration.number - 1) % len(names)]
            guide = self.models(params.idea_generation_model or in_turn)
            ensemble = list(map(self.models, params.idea_generation_ensemble_models)) or [guide]
            guided = _Guided(iteration, pool, params, adviser, guide, ensemble)
            await guided.prune()
            await guided.expand(exploring)
            chosen = await guided.select(count)
        if not chosen:  # the agent finds its own ideas, on the best few nodes or later the best
            parents = pool.scored()[: params.node_expansion_limit if exploring else 1]
            turn = max(pool.ideas)
            chosen = [pool.add(OWN_IDEA, parents[(turn + i) % len(parents)]) for i in range(count)]
        return [Proposal(idea.text, idea.base, idea.id) for idea in chosen]


@dataclass(frozen=True)
class _Guided:
    """Prune, expand and select ideas with models, for one iteration."""

    iteration: Iteration
    pool: Pool
    params: TreeParams
    adviser: Adviser
    guide: Client
    ensemble: list[Client]

    async def prune(self) -> None:
        untried = self.pool.untried()
        if self.iteration.progress >= _PRUNE_FROM and (limit := len(untried) // 5):
            for idea in await self._choose("prune", untried[-_MAX_OPTIONS:], limit, []):
                idea.untried = False
                self.iteration.scope.state.note("pruned", id=idea.id)

    async def expand(self, exploring: bool) -> None:
        pool, limit = self.pool, self.params.node_expansion_limit
        parents = pool.scored()[:limit]
        if exploring:
            options = pool.scored()[: _MAX_OPTIONS // 2] + pool.untried()[: _MAX_OPTIONS // 2]
            parents = await self._choose("expand", options, limit, parents)
        children = await together(map(self._child_ideas, parents))
        for parent, texts in zip(parents, children, strict=True):
            for idea in (pool.add(t, parent) for t in texts if not repeats(t, pool.texts())):
                self.iteration.scope.state.note(
                    "idea", id=idea.id, text=idea.text, builds_on=idea.base.id, parent=parent.id
                )

    async def select(self, count: int) -> list[Idea]:
        untried = self.pool.untried()[: max(_MAX_OPTIONS, count)]
        chosen = await self._choose("select", untried, count, [])
        return chosen + [idea for idea in untried if idea not in chosen][: count - len(chosen)]

    async def _child_ideas(self, parent: Idea) -> list[str]:
        """Ask the ensemble for child ideas of `parent`, and the guide to refine them."""
        scope, propose = self.iteration.scope.child(f"idea-{parent.id}"), self.adviser.propose
        count, known = self.params.node_expansion_new_childs_count, self.pool.texts()
        lead = "" if parent.node else parent.text
        proposed = await together(
            propose(scope.child(number), client, parent.base, known, count, lead=lead)
            for number, client in enumerate(self.ensemble)
        )
        # In turns, so that every model contributes even if only `count` ideas are kept.
        in_turns = (each[i] for i in range(count) for each in proposed if i < len(each))
        ideas = list(dict.fromkeys(in_turns))
        for _ in range(self.params.idea_generation_steps if ideas else 0):
            refined = await propose(scope, self.guide, parent.base, known, count, ideas, lead)
            ideas = refined or ideas
        return ideas[:count]

    async def _choose(
        self, purpose: str, options: list[Idea], count: int, fallback: list[Idea]
    ) -> list[Idea]:
        if len(options) <= count and purpose != "prune":
            return options
        shown = {idea.id: _described(idea) for idea in options}
        scope, best = self.iteration.scope, self.pool.scored()[0].base
        ids = await self.adviser.choose(scope, self.guide, best, purpose, shown, count)
        return fallback if ids is None else [self.pool.ideas[number] for number in ids]


def _described(idea: Idea) -> str:
    untried = f"{one_line(idea.text, 240)} (untried; builds on a score of {idea.base.score})"
    return f"{one_line(summary(idea.node), 240)} ({outcome(idea.node)})" if idea.node else untried
