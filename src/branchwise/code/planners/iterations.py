"""Plan one iteration at a time, from what the journal held when that iteration began."""

from abc import abstractmethod
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from branchwise.code.metric_context import MetricContext
from branchwise.code.problem import CodeProblem
from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Choice, Planner, Policy, Step
from branchwise.engine.tree import Tree
from branchwise.models.clients import ModelSet


class Iteration(NamedTuple):
    number: int
    scope: Scope
    progress: float  # from 0 to 100; for one that is replayed, as it was then


def iteration_of(step: Step) -> int:
    return int((step.input or {})["key"].partition("/")[0])


def last_iteration(run: Run) -> int:
    """Return the number of the last iteration that has begun an experiment."""
    return max(map(iteration_of, run.planned), default=0)


async def begin_iteration(run: Run, number: int, progress: float | None = None) -> Iteration:
    async def current() -> float:
        run.state.ledger.check()
        return run.state.ledger.progress() if progress is None else progress

    replaying = number <= last_iteration(run)
    scope = Scope(run.state, None, f"run/iteration-{number}", replaying)
    return Iteration(number, scope, await scope.once("iteration", None, current))


@dataclass(frozen=True)
class Past:
    """Hold the notes and results of all earlier iterations."""

    notes: list[Facts]
    experiments: dict[Step, Node | None]  # None while it was still open
    queued: list[Node]  # merges, and the user's own commits


class Proposal(NamedTuple):
    idea: str
    parent: Node
    id: int = 0  # of the idea, where a strategy keeps such


class Iterations(Planner, Policy):
    """Plan an iteration once the last one's experiments have begun and a slot is free.

    A resume plans the last iteration again, from its receipts, to learn what it had yet to begin.
    `only` is for a program that calls for each iteration itself.
    """

    def __init__(
        self,
        problem: CodeProblem,
        context: MetricContext,
        models: ModelSet,
        goal: str,
        params: Any,
        workers: int,
        only: Iteration | None = None,
    ) -> None:
        self.problem, self.run, self.context, self.models = problem, problem.run, context, models
        self.goal, self.params, self.workers, self._only = goal, params, workers, only
        self._number = (only.number if only else last_iteration(self.run) or 1) - 1
        self._waiting: list[tuple[int, Proposal]] = []  # each with its place in the iteration

    @abstractmethod
    def max_open(self, iteration: int) -> int:
        """Return how many experiments may be open once this iteration has begun its own."""

    @abstractmethod
    async def propose(self, iteration: Iteration, past: Past, count: int) -> list[Proposal]: ...

    def due(self) -> bool:
        is_over = self._only is not None and self._number == self._only.number
        return not is_over and len(self.run.open) < self.max_open(self._number + 1)

    async def plan(self) -> None:
        run, number = self.run, self._number + 1
        iteration = self._only or await begin_iteration(run, number)

        async def size() -> int:
            return len(run.tree)

        known = await iteration.scope.once("tree", None, size)
        steps = [step for step in run.planned if iteration_of(step) < number]
        past = Past(
            run.state.notes[: steps[-1].notes_before] if steps else [],
            {step: next((n for n in step.nodes if n.id < known), None) for step in steps},
            [node for step in run.queued for node in step.nodes if node.id < known],
        )
        count = self.max_open(number) - list(past.experiments.values()).count(None)
        begun = len(run.planned) - len(steps)
        proposals = await self.propose(iteration, past, count) if begun < count else []
        self._number, self._waiting = number, list(enumerate(proposals))[begun:]

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        return Choice(self._waiting[0][1].parent.id) if self._waiting else None

    def step_input(self) -> dict[str, Any]:
        place, proposal = self._waiting[0]
        settings = {"goal": self.goal, "tries": self.params.code_debug_tries, "id": proposal.id}
        return {"idea": proposal.idea, "key": f"{self._number}/{place}"} | settings

    def opened(self, choice: Choice) -> None:
        del self._waiting[:1]
