"""`adaptive`: the policy picks a node and a model, and the step itself asks for one idea."""

from collections.abc import Collection
from typing import Any

from branchwise.engine.budget import Usage
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Choice, Step
from branchwise.engine.tree import Node
from branchwise.improve.ideas import Adviser
from branchwise.models.clients import Roster
from branchwise.policies.adaptive import Endless
from branchwise.settings.strategies import LinearParams


class OverCommits(Endless):
    """Builds on no node whose commit is lost."""

    def __init__(self, lost: Collection[str]) -> None:
        self._lost = lost

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        super().closed(choice, [n for n in nodes if n.state["commit"] not in self._lost], usage)


async def brief(
    adviser: Adviser, models: Roster, params: LinearParams, step: Step, scope: Scope
) -> dict[str, Any]:
    lessons, ideas = [adviser.tree[number] for number in step.choice.context], []
    if name := params.idea_generation_model or step.choice.action:
        parent = adviser.tree[step.choice.parent]
        ideas = await adviser.propose(scope, models(name), parent, lessons, 1)
    idea = ideas[0] if ideas else adviser.own_idea(lessons)
    return {"idea": idea, "goal": adviser.goal, "tries": params.code_debug_tries}
