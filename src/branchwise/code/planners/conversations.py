"""Plan `conversations`: a few from the baseline in different directions, then from the best.

In one long conversation an agent reads the code once, and the provider's prompt cache pays for most
of the rest. Each later conversation starts afresh, with the notes of earlier ones and the diffs of
gains that the best lacks.
"""

from collections.abc import Sequence
from random import Random
from typing import Any

from branchwise.agents.base import OWN_IDEA
from branchwise.code.conversations import MEASURE, is_conversation, is_kept
from branchwise.code.problem import CodeProblem
from branchwise.engine.node import Node
from branchwise.engine.steps import Choice, Planner, Policy
from branchwise.engine.tree import Tree
from branchwise.runs.attempt import attempt, shortfall

_DIRECTIONS = (
    "",
    "Another agent has the most obvious one. Look for a different algorithm, data structure or"
    " method that could beat it.",
    "Other agents have the most obvious places. Work on the other parts that count, so that your"
    " gains add to theirs. If there are none, try another method.",
)
_OPENING_SHARE = 35  # percent of the budget, after which no conversation starts from the baseline
_OUT_OF_IDEAS = 3  # conversations in a row that leave the best as it is, and measure nothing


class ConversationPlanner(Policy, Planner):
    """Choose where each conversation starts. All that it goes by is in the run."""

    def __init__(self, problem: CodeProblem, models: Sequence[str], goal: str, tries: int) -> None:
        self._run, self._lost = problem.run, problem.branches.lost
        self._models, self._for_the_agent = models, {"goal": goal, "tries": tries}
        self._input: dict[str, Any] = {}
        self._earlier = len(self._run.planned)  # conversations, which a resume does not go by

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        run = self._run
        begun = [step.input or {} for step in run.planned]
        is_opening = all(each["is_opening"] for each in begun) and self._opens_another(len(begun))
        if not is_opening and (self._is_merging() or self._is_out_of_ideas()):
            return None
        at_work = sum(is_conversation(run, step) for step in run.open.values())
        beside = len(begun) if is_opening else at_work
        idea = f"{OWN_IDEA} {_DIRECTIONS[beside % len(_DIRECTIONS)]}".strip()
        self._input = {"is_opening": is_opening, "idea": idea, **self._for_the_agent}
        model = self._models[len(begun) % len(self._models)]
        return Choice(0 if is_opening else self._best(tree).id, model)

    def step_input(self) -> dict[str, Any]:
        return self._input

    def due(self) -> bool:
        return False

    async def plan(self) -> None:
        """Do nothing, since no choice needs a call."""

    def _opens_another(self, begun: int) -> bool:
        is_early = self._run.state.ledger.progress() < _OPENING_SHARE
        return begun < self._run.plan.workers or (begun < len(_DIRECTIONS) and is_early)

    def _is_merging(self) -> bool:
        """Say whether a merge or a commit of the user's is under way, which may become the best."""
        run = self._run
        queued = (s for s in run.open.values() if s.is_queued and not is_conversation(run, s))
        return any((step.input or {})["extra"] != MEASURE for step in queued)

    def _is_out_of_ideas(self) -> bool:
        later = (s for s in self._run.planned[self._earlier :] if not (s.input or {})["is_opening"])
        latest = list(later)[-_OUT_OF_IDEAS:]
        return sum(any(map(_has_declined, step.nodes)) for step in latest) == _OUT_OF_IDEAS

    def _best(self, tree: Tree) -> Node:
        """Return the best that has been kept. Until one is within bounds, that is the nearest."""
        present = (node for node in tree if node.state["commit"] not in self._lost)
        kept = [tree[0], *(node for node in present if is_kept(tree, node))]
        return tree.objective.best(kept) or min(kept, key=shortfall)


def _has_declined(node: Node) -> bool:
    """Say whether an agent changed nothing, and was not worth asking again."""
    is_unchanged = node.parent is not None and node.state["commit"] == node.parent.state["commit"]
    return is_unchanged and attempt(node).get("tries") == 1
