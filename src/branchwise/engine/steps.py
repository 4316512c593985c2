"""Define a step of the search, and the interfaces that decide which step comes next.

Every search has a `Policy`. A policy may also be a `Planner` or a `Learner`, and a job may add a
`StepQueue`. The `Problem` in `drive.py` does each step's work.
"""

from abc import abstractmethod
from random import Random
from typing import Any, NamedTuple, Protocol

from branchwise.engine.budget import NOTHING, Usage
from branchwise.engine.node import Node
from branchwise.engine.tree import Tree


class Choice(NamedTuple):
    """Name the node to expand, the action to use, and other nodes that a prompt may show.

    `parent` and `context` hold node ids.

    In the library, `action` names one of a dict of proposers, and an empty one calls them all.
    """

    parent: int
    action: str = ""
    context: tuple[int, ...] = ()


ROOT = Choice(-1, "start")


class Step:
    """Hold one expansion: its choice, its spending, and the nodes that it creates."""

    __slots__ = (
        "charged", "choice", "input", "is_queued", "lost", "nodes",
        "notes_before", "number", "outcome", "stored", "usage",
    )  # fmt: skip

    def __init__(
        self, number: int, choice: Choice, step_input: dict[str, Any] | None, notes_before: int
    ) -> None:
        self.number = number
        self.choice = choice
        self.input = step_input  # details for the problem, from a planner or a queue
        self.is_queued = step_input is not None and "extra" in step_input
        self.notes_before = notes_before  # how many notes the run had when the step began
        self.nodes: list[Node] = []
        self.stored = 0  # how many of `nodes` are in the tree already
        self.usage = NOTHING
        self.lost = NOTHING  # the part of `usage` for calls that gave no result
        self.charged = 0  # nodes charged to the budget
        self.outcome = ""  # why there is no node, if there is none

    @property
    def cost(self) -> Usage:
        """Return the usage without lost calls, so that a kill cannot change what a policy sees."""
        return self.usage if self.lost is NOTHING else self.usage - self.lost


class Policy(Protocol):
    """Decide which node to expand next.

    The engine calls `start` once. For each step it then calls `choose`, `opened` and, when the work
    is done, `closed`. With several workers, several steps are open at once, and they may close in
    any order. The methods are synchronous and do no I/O.

    A policy is never stored. A resume rebuilds it by calling `start`, then `opened` and `closed` in
    their original order, and never `choose`. So only those three may change the policy's state.

    Only `choose` is required. `search` stops a user's policy after 1,000 steps in a row that score
    nothing.
    """

    def start(self, tree: Tree) -> None:
        """Reset the policy for a new search.

        Read only the root and the settings of `tree`, such as `maximize`. On a resume it already
        holds later nodes, which `closed` will report.
        """
        return None

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        """Return the next step, or None if there is nothing to try until an open step ends.

        If no step is open, None ends the search. Take all randomness from `rng`, which is seeded
        from the run's seed and the step's number, so that the search is reproducible.
        """

    def opened(self, choice: Choice) -> None:
        """Note that a step has begun, for example to steer other workers elsewhere."""
        return None

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        """Note that a step has ended.

        `nodes` are its new nodes, failed ones included, and may be empty. `usage` is what its model
        calls cost.
        """
        return None


class Planner:
    """Let a policy prepare its choices with calls, such as asking a model for ideas.

    Inherit from this as well as from `Policy`. When `choose` returns None and `due` is true, the
    engine runs `plan` and then calls `choose` again. A planner must be able to rebuild its state
    from the journal on a resume.
    """

    @abstractmethod
    def due(self) -> bool:
        """Check whether `plan` could give `choose` something to return."""

    @abstractmethod
    async def plan(self) -> None:
        """Prepare more choices. This occupies one worker, and only one call runs at a time."""

    @abstractmethod
    def step_input(self) -> dict[str, Any]:
        """Return the JSON input for the step that `choose` has just returned.

        It is stored in the journal, and the problem reads it as `Step.input`.
        """


class StepQueue(Protocol):
    """Supply steps that the policy did not choose, such as a merge or a user's commit.

    Whenever a worker is free, the engine asks the queue before the policy. The policy's `opened`
    and `closed` are not called for these steps; see `Learner`.
    """

    async def next(self, can_pay: bool) -> tuple[Choice, dict[str, Any]] | None:
        """Return the next step's choice and input, or None if no step is waiting.

        The input must have the key "extra", which marks the step as queued. If `can_pay` is false
        the budget is spent, so return only a step that needs no paid call.
        """


class Learner:
    """Let a policy build on the nodes of queued steps.

    Inherit from this as well as from `Policy`. Other policies are not told about those nodes.
    """

    @abstractmethod
    def learn(self, nodes: list[Node]) -> None:
        """Take in the nodes of a queued step that has ended. A resume replays these calls."""
