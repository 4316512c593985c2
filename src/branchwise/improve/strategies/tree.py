"""A tree of ideas, in which a model prunes, expands and selects, and scores stand in for it."""

from dataclasses import dataclass

from branchwise.engine.drive import together
from branchwise.engine.scope import Scope
from branchwise.engine.text import one_line
from branchwise.engine.tree import Node
from branchwise.improve.ideas import Adviser, described
from branchwise.improve.strategies.base import SearchStrategy, goal_of, register_strategy
from branchwise.improve.strategies.types import ContextData, SearchStrategyConfig
from branchwise.models.client import Client
from branchwise.settings import strategies

_PRUNE_FROM, _MOST_OPTIONS = 20, 20


@dataclass(eq=False)
class _Idea:
    id: int
    text: str
    parent: "_Idea | None"
    node: Node | None = None  # its experiment, once it has been tried
    pruned: bool = False

    @property
    def footing(self) -> Node:
        """Its own experiment if that has a score, or else the nearest ancestor's."""
        idea = self
        while idea.parent and (idea.node is None or idea.node.score is None):
            idea = idea.parent
        assert idea.node is not None
        return idea.node


@register_strategy("llm_tree_search")
class TreeSearch(SearchStrategy):
    def __init__(self, settings: SearchStrategyConfig) -> None:
        super().__init__(settings)
        self._params = strategies.checked("improve", "llm_tree_search", self.params)
        self._ideas: list[_Idea] = []

    def run(self, context: ContextData, budget_progress: float) -> None:
        lab, params = self._lab, self._params
        count = (params.experimentation_per_run or 1) * (
            1 if self._ideas else params.first_experiment_factor
        )
        self._ideas = self._ideas or [_Idea(0, "The baseline", None, lab.run.tree[0])]
        adviser = Adviser(lab.problem.project, goal_of(context), params.reasoning_effort)
        chosen = lab.block(self._plan(adviser, budget_progress, count))
        plans = [(idea.text, idea.footing) for idea in chosen]
        for idea, node in zip(
            chosen, self._side_by_side(plans, context, params.code_debug_tries), strict=True
        ):
            idea.node = node

    async def _plan(self, adviser: Adviser, progress: float, count: int) -> list[_Idea]:
        lab, params = self._lab, self._params
        names = params.models() if params.idea_generation_model else lab.models or params.models()
        if not names:
            return self._left_to_the_agent(adviser, progress, count)
        guide = lab.client(
            names[0 if params.idea_generation_model else (lab.iteration - 1) % len(names)]
        )
        ensemble = [lab.client(name) for name in params.idea_generation_ensemble_models] or [guide]
        if progress >= _PRUNE_FROM and (most := len(self._untried()) // 5):
            worst = self._untried()[-_MOST_OPTIONS:]
            for idea in await self._choose(adviser, guide, "prune", worst, most, fallback=[]):
                idea.pruned = True
                lab.run.note("pruned", id=idea.id)
        scored = self._scored()
        parents = scored[: params.node_expansion_limit]
        if progress < params.exploration_budget_percent:
            options = scored[: _MOST_OPTIONS // 2] + self._untried()[: _MOST_OPTIONS // 2]
            parents = await self._choose(
                adviser, guide, "expand", options, params.node_expansion_limit, parents
            )
        grown = await together(
            self._sprout(adviser, lab.scope.child(f"idea-{p.id}"), guide, ensemble, p)
            for p in parents
        )
        for parent, texts in zip(parents, grown, strict=True):
            known = {idea.text for idea in self._ideas if idea.footing is parent.footing}
            for text in texts:
                if text not in known:
                    idea = self._add(text, parent)
                    lab.run.note("idea", id=idea.id, text=text, builds_on=parent.footing.id)
        untried = self._untried()[: max(_MOST_OPTIONS, count)]
        chosen = await self._choose(adviser, guide, "select", untried, count, [])
        chosen += [idea for idea in untried if idea not in chosen][: count - len(chosen)]
        return chosen or self._left_to_the_agent(adviser, progress, count)

    async def _sprout(
        self, adviser: Adviser, scope: Scope, guide: Client, ensemble: list[Client], parent: _Idea
    ) -> list[str]:
        count, lessons = self._params.node_expansion_new_childs_count, self._lessons()
        lead = "" if parent.node else parent.text
        proposed = await together(
            adviser.propose(scope.child(number), client, parent.footing, lessons, count, lead=lead)
            for number, client in enumerate(ensemble)
        )
        # In turns, so that every model is heard even if only `count` ideas are kept.
        ideas = list(
            dict.fromkeys(each[i] for i in range(count) for each in proposed if i < len(each))
        )
        for _ in range(self._params.idea_generation_steps if ideas else 0):
            ideas = (
                await adviser.propose(scope, guide, parent.footing, lessons, count, ideas, lead)
                or ideas
            )
        return ideas[:count]

    async def _choose(
        self,
        adviser: Adviser,
        guide: Client,
        purpose: str,
        options: list[_Idea],
        count: int,
        fallback: list[_Idea],
    ) -> list[_Idea]:
        if len(options) <= count and purpose != "prune":
            return list(options)
        shown = {
            idea.id: described(idea.node)
            if idea.node
            else f"{one_line(idea.text, 240)} (untried; builds on a score of {idea.footing.score})"
            for idea in options
        }
        ids = await adviser.choose(self._lab.scope, guide, purpose, shown, count)
        return fallback if ids is None else [self._ideas[number] for number in ids]

    def _left_to_the_agent(self, adviser: Adviser, progress: float, count: int) -> list[_Idea]:
        """Without a model's ideas: the best few nodes take turns, and later only the best."""
        exploring = progress < self._params.exploration_budget_percent
        parents = self._scored()[: self._params.node_expansion_limit if exploring else 1]
        turn = len(self._ideas) - 1
        text = adviser.own_idea(self._lessons())
        return [self._add(text, parents[(turn + i) % len(parents)]) for i in range(count)]

    def _add(self, text: str, parent: _Idea) -> _Idea:
        self._ideas.append(idea := _Idea(len(self._ideas), text, parent))
        return idea

    def _worth(self, idea: _Idea) -> float:
        score = idea.footing.score
        return float("-inf") if score is None else score * self._lab.run.tree.sign

    def _scored(self) -> list[_Idea]:
        """The baseline and the experiments with a score, best first."""
        return sorted(
            (i for i in self._ideas if i.node is i.footing), key=self._worth, reverse=True
        )

    def _untried(self) -> list[_Idea]:
        """Those that build on the best scores first."""
        return sorted(
            (i for i in self._ideas if not i.node and not i.pruned), key=self._worth, reverse=True
        )

    def _lessons(self) -> list[Node]:
        tried = sorted(
            (idea.node for idea in self._ideas[1:] if idea.node), key=lambda node: node.id
        )
        best = [idea.footing for idea in self._scored()[:2] if idea.id]
        return list(dict.fromkeys(best + tried[-4:]))
