"""A step, and the two parties to it: the policy chooses it and the problem carries it out."""

from abc import abstractmethod
from random import Random
from typing import Any, NamedTuple, Protocol

from branchwise.engine.budget import NOTHING, Usage
from branchwise.engine.node import Node
from branchwise.engine.tree import Tree


class Choice(NamedTuple):
    """Where to work, how, and which other nodes a prompt may read. Nodes go by id."""

    parent: int
    action: str = ""
    context: tuple[int, ...] = ()


ROOT = Choice(-1, "start")


class Step:
    """One transaction: a choice, its calls, and the nodes that come of them."""

    __slots__ = (
        "charged", "choice", "input", "is_queued", "lost", "nodes",
        "notes_before", "number", "outcome", "stored", "usage",
    )  # fmt: skip

    def __init__(
        self, number: int, choice: Choice, step_input: dict[str, Any] | None, notes_before: int
    ) -> None:
        self.number = number
        self.choice = choice
        self.input = step_input  # what a planner tells the problem, beyond the choice
        self.is_queued = (
            step_input is not None and "extra" in step_input
        )  # the policy did not choose it
        self.notes_before = notes_before  # how many the run had when it began
        self.nodes: list[Node] = []
        self.stored = 0  # how many of them are in the tree already
        self.usage = NOTHING
        self.lost = NOTHING  # the part of `usage` that bought no result
        self.charged = 0  # against the budget of nodes
        self.outcome = ""  # why there is no node, if there is none

    @property
    def cost(self) -> Usage:
        """What a policy is told. Without lost calls, or a kill would change the search."""
        return self.usage if self.lost is NOTHING else self.usage - self.lost


class Policy(Protocol):
    """Decides where to work next. Its methods are plain functions that do no I/O.

    A resume calls `start`, then `opened` and `closed` in their original order, and never
    `choose`. So only those three may change the policy's state.
    """

    def start(self, tree: Tree) -> None:
        """Forget any earlier search. Of `tree`, read only the root and `maximize` here."""
        return None

    def choose(self, tree: Tree, rng: Random) -> Choice | None:
        """The next step, or None if there is nothing to try until an open step ends."""

    def opened(self, choice: Choice) -> None:
        """A step has begun."""
        return None

    def closed(self, choice: Choice, nodes: list[Node], usage: Usage) -> None:
        """A step has ended with these new nodes, failed ones included, and at this cost."""
        return None


class Planner:
    """For a policy whose choices take calls to prepare. Its state comes from the journal."""

    @abstractmethod
    def due(self) -> bool:
        """Asked when `choose` has nothing: whether `plan` could change that."""

    @abstractmethod
    async def plan(self) -> None:
        """Takes up a worker, while the open steps go on."""

    @abstractmethod
    def step_input(self) -> dict[str, Any]:
        """For the step that `choose` has just named."""


class StepQueue(Protocol):
    """Steps that no policy chooses. They go before the policy's own."""

    async def next(self, can_pay: bool) -> tuple[Choice, dict[str, Any]] | None:
        """Its brief holds `extra`. Unless the budget `can_pay`, it must need no call."""


class Learner:
    """For a policy that would build on the nodes of extra steps. No other is told of them."""

    @abstractmethod
    def learn(self, nodes: list[Node]) -> None: ...
