"""Define `SearchStrategy`, which users subclass, and the registry of strategies by name."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol, TypeVar

from branchwise.engine.errors import InputError
from branchwise.engine.node import Node
from branchwise.engine.objective import Objective
from branchwise.env.workspace import Workspace
from branchwise.jobs.improving.strategies.bridge import Bridge
from branchwise.jobs.improving.strategies.program import OwnProgram
from branchwise.jobs.improving.strategies.types import (
    ContextData,
    ExperimentResult,
    ProblemRunResult,
    SearchStrategyConfig,
)
from branchwise.repo.git import branches
from branchwise.runs.attempt import attempt

S = TypeVar("S", bound="type[SearchStrategy]")
REGISTRY: dict[str, type["SearchStrategy"]] = {}


class Host(Protocol):
    """The caller of a strategy's `run`: the command, or the user's own program."""

    def bridge(self) -> Bridge: ...

    def iterate(self, run: Callable[[float], None], progress: float) -> str | None:
        """Run one iteration. Returns the stop reason, if the search has ended."""

    def close(self) -> None: ...


# Set while the command builds a strategy of this class, whose `__init__` may swap its config.
COMMAND_HOST: ContextVar[tuple[type, Host]] = ContextVar("branchwise_host")


def register_strategy(name: str) -> Callable[[S], S]:
    """Register a `SearchStrategy` subclass under a name."""

    def register(kind: S) -> S:
        if not (isinstance(kind, type) and issubclass(kind, SearchStrategy)):
            raise InputError(f"{kind!r} must be a subclass of SearchStrategy to be registered.")
        REGISTRY[name] = kind
        return kind

    return register


class ExperimentSession:
    """A chain of commits. Each `implement_solution` or `debug_solution` adds one."""

    def __init__(self, bridge: Bridge, name: str, parent: Node) -> None:
        self._bridge, self._name, self._tip = bridge, name, parent
        self._copy: Workspace | None = None
        self.branch_name = self._first_name = bridge.new_branch(name)

    @property
    def path(self) -> Path:
        """Return a worktree at the last commit. It lasts until this iteration ends."""
        problem, commit = self._bridge.problem, self._tip.state["commit"]
        copy = self._copy
        if not (copy and copy.head == commit and copy.worktree and copy.worktree.path.exists()):
            copy = self._copy = problem.environment.open(commit)
        return self._bridge.block(copy.root()) / copy.shell.folder

    def extend(self, idea: str, context: ContextData, tries: int = 0, error: str = "") -> Node:
        step_input = {"idea": str(idea), "goal": goal_of(context), "tries": int(tries)}
        step_input |= {"branch": self._first_name} | ({"error": error} if error else {})
        self._tip = self._bridge.experiment(self._name, self._tip, step_input)
        self.branch_name = self._tip.state["branch"]
        return self._tip


class ExperimentWorkspace:
    def __init__(self, bridge: Callable[[], Bridge]) -> None:
        self._bridge = bridge

    def create_experiment_session(
        self, branch: str, parent: str | None = None
    ) -> ExperimentSession:
        """Start a session from an experiment's branch. None, or your own, means the baseline."""
        bridge = self._bridge()
        return ExperimentSession(bridge, str(branch), bridge.block(bridge.parent(parent)))

    def switch_branch(self, name: str) -> None:
        """Check a branch out in the user's checkout. Refuses if that holds uncommitted work."""
        bridge = self._bridge()
        bridge.block(branches.switch(bridge.problem.project.repository, bridge.git_name(name)))


class SearchStrategy(ABC):
    """The base class of a strategy for `improve`. A subclass implements `run`.

    The helper methods charge the budget, and record what a resume needs.
    """

    def __init__(self, config: SearchStrategyConfig) -> None:
        self.config, self.params = config, config.params
        self.problem_handler, self.llm = config.problem_handler, config.llm
        self.history: list[ExperimentResult] = []  # scored experiments
        self.failures: list[ExperimentResult] = []
        self._out_of_bounds: set[int] = set()
        self.stop_reason: str | None = None  # set once a budget or the handler has ended the search
        kind, host = COMMAND_HOST.get((None, None))
        self._host = host if host and kind is type(self) else OwnProgram(self, config)
        self.workspace = ExperimentWorkspace(self._host.bridge)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if (run := vars(cls).get("run")) is None:
            return

        @functools.wraps(run)
        def hosted(
            self: SearchStrategy, context: ContextData, budget_progress: float = 0.0
        ) -> None:
            stop = self._host.iterate(functools.partial(run, self, context), budget_progress)
            self.stop_reason = stop or self.stop_reason

        cls.run = hosted  # type: ignore[method-assign]

    @abstractmethod
    def run(self, context: ContextData, budget_progress: float) -> None:
        """Run one iteration. `budget_progress` goes from 0 to 100."""

    def get_experiment_history(self, best_last: bool = False) -> list[ExperimentResult]:
        """Return the scored experiments, in order of time, or from worst to best."""
        return sorted(self.history, key=self._merit) if best_last else list(self.history)

    def get_best_experiment(self) -> ExperimentResult | None:
        allowed = (each for each in self.history if each.node_id not in self._out_of_bounds)
        return max(allowed, key=self._merit, default=None)

    def checkout_to_best_experiment_branch(self) -> None:
        if (best := self.get_best_experiment()) is None:
            raise InputError("No experiment has a score yet, so there is no branch to check out.")
        self.workspace.switch_branch(best.branch_name)

    def close(self) -> None:
        """End the run, so that another process may resume it. Exiting does this too."""
        self._host.close()

    def implement_solution(
        self, solution: str, context: ContextData, session: ExperimentSession
    ) -> ProblemRunResult:
        """Have the agent carry an idea out, and measure the result."""
        return _outcome(session.extend(solution, context))

    def debug_solution(
        self, solution: str, context: ContextData, error: str, session: ExperimentSession
    ) -> ProblemRunResult:
        """Have the agent fix an error, and measure the result."""
        return _outcome(session.extend(solution, context, error=str(error)))

    def _implement_n_debug(
        self,
        solution: str,
        context: ContextData,
        debug_tries: int,
        branch: str,
        parent: str | None = None,
    ) -> ProblemRunResult:
        """Implement, debug up to `debug_tries` times, and record the experiment."""
        session = self.workspace.create_experiment_session(branch, parent)
        node = session.extend(solution, context, debug_tries)
        self._record(node)
        return _outcome(node)

    def _record(self, node: Node) -> None:
        state, ran = node.state, _outcome(node)
        failure = ran.run_had_error, ran.error_message, ran.output
        result = ExperimentResult(node.id, state["idea"], node.score, state["branch"], *failure)
        result.feedbacks = node.feedback
        (self.failures if result.had_error else self.history).append(result)
        if not node.feasible:
            self._out_of_bounds.add(node.id)

    def _merit(self, result: ExperimentResult) -> float:
        return Objective(self.problem_handler.maximize_scoring).merit(result.score)


def goal_of(context: ContextData) -> str:
    return f"{context.problem}\n\n{context.additional_info or ''}".strip()


def _outcome(node: Node) -> ProblemRunResult:
    error = node.error or ""
    return ProblemRunResult(node.score, attempt(node).get("output", ""), bool(error), error)
