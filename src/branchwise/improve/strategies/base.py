"""The base class of every strategy, and the registry of strategies by name."""

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from branchwise.engine.drive import together
from branchwise.engine.errors import InputError
from branchwise.engine.tree import Node
from branchwise.improve.strategies.bridge import Lab
from branchwise.improve.strategies.types import (
    ContextData,
    ExperimentResult,
    ProblemRunResult,
    SearchStrategyConfig,
)
from branchwise.repo.checkout import Session

S = TypeVar("S", bound="type[SearchStrategy]")
REGISTRY: dict[str, type["SearchStrategy"]] = {}


class Host(Protocol):
    """Whoever calls a strategy's `run`: the command, or the user's own program."""

    def lab(self) -> Lab: ...

    def iterate(self, run: Callable[[float], None], progress: float) -> None: ...

    def close(self) -> None: ...


def register_strategy(name: str) -> Callable[[S], S]:
    """Makes a `SearchStrategy` subclass available under a name."""

    def register(kind: S) -> S:
        if not (isinstance(kind, type) and issubclass(kind, SearchStrategy)):
            raise InputError(f"{kind!r} must be a subclass of SearchStrategy to be registered.")
        REGISTRY[name] = kind
        return kind

    return register


class ExperimentSession:
    """One experiment's branch. Each `implement_solution` or `debug_solution` adds a commit."""

    def __init__(self, lab: Lab, name: str, parent: Node) -> None:
        self._lab, self._name, self._tip = lab, name, parent
        self._copy: Session | None = None
        self.branch_name = lab.new_branch(name)

    @property
    def path(self) -> Path:
        """A worktree at the branch's tip, to read or run things in until this iteration ends."""
        problem, commit = self._lab.problem, self._tip.state["commit"]
        copy = self._copy
        if not (copy and copy.head == commit and copy.worktree and copy.worktree.path.exists()):
            copy = self._copy = problem.session(commit)
        return self._lab.block(copy.used()) / problem.site.folder


class ExperimentWorkspace:
    def __init__(self, lab: Callable[[], Lab]) -> None:
        self._lab = lab

    def create_experiment_session(
        self, branch: str, parent: str | None = None
    ) -> ExperimentSession:
        """`parent` is an earlier experiment's branch. None, or your own branch, is the baseline."""
        lab = self._lab()
        return ExperimentSession(lab, str(branch), lab.block(lab.parent(parent)))

    def switch_branch(self, name: str) -> None:
        """Check a branch out in the user's checkout. Refuses if that holds uncommitted work."""
        lab = self._lab()
        lab.block(lab.problem.project.repository.switch(lab.git_name(name)))


class SearchStrategy(ABC):
    """Subclasses write `run`. The helpers charge the budget and record what a resume needs."""

    _hosted_by: Callable[["SearchStrategy"], Host]  # set by `branchwise.strategies`

    def __init__(self, config: SearchStrategyConfig) -> None:
        self.config, self.params = config, config.params
        self.problem_handler, self.llm = config.problem_handler, config.llm
        self.history: list[ExperimentResult] = []  # scored experiments
        self.failures: list[ExperimentResult] = []
        self.stop_reason: str | None = None  # set once a budget or the handler has ended the search
        self.workspace = ExperimentWorkspace(lambda: self._lab)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if (run := vars(cls).get("run")) is None:
            return

        @functools.wraps(run)
        def hosted(
            self: SearchStrategy, context: ContextData, budget_progress: float = 0.0
        ) -> None:
            self._host.iterate(lambda progress: run(self, context, progress), budget_progress)

        cls.run = hosted  # type: ignore[method-assign]

    @functools.cached_property
    def _host(self) -> Host:
        return type(self)._hosted_by(self)

    @property
    def _lab(self) -> Lab:
        return self._host.lab()

    @abstractmethod
    def run(self, context: ContextData, budget_progress: float) -> None:
        """One iteration. `budget_progress` runs from 0 to 100."""

    def get_experiment_history(self, best_last: bool = False) -> list[ExperimentResult]:
        """The scored experiments, in order of time, or from worst to best."""
        return sorted(self.history, key=self._merit) if best_last else list(self.history)

    def get_best_experiment(self) -> ExperimentResult | None:
        return max(self.history, key=self._merit, default=None)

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
        return _outcome(self._lab.block(self._experiment(solution, context, session, 0)))

    def debug_solution(
        self, solution: str, context: ContextData, error: str, session: ExperimentSession
    ) -> ProblemRunResult:
        """Have the agent mend an error, and measure the result."""
        return _outcome(
            self._lab.block(self._experiment(solution, context, session, 0, str(error)))
        )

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
        node = self._lab.block(self._experiment(solution, context, session, debug_tries))
        self._record(node)
        return _outcome(node)

    def _side_by_side(
        self, plans: Sequence[tuple[str, Node]], context: ContextData, debug_tries: int
    ) -> list[Node]:
        """`_implement_n_debug` for several ideas, each from its own parent."""
        lab, first = self._lab, len(self.history) + len(self.failures) + 1
        sessions = [
            ExperimentSession(lab, str(first + i), parent) for i, (_, parent) in enumerate(plans)
        ]
        work = [
            self._experiment(idea, context, s, debug_tries, alone=False)
            for (idea, _), s in zip(plans, sessions, strict=True)
        ]
        try:
            return lab.block(together(work))
        finally:  # a spent budget may have let some of them finish
            for (_, parent), session in zip(plans, sessions, strict=True):
                if session._tip is not parent:
                    self._record(session._tip)

    def _experiment(
        self,
        idea: str,
        context: ContextData,
        session: ExperimentSession,
        tries: int,
        error: str = "",
        alone: bool = True,
    ) -> Any:
        lab = self._lab
        in_order = alone and threading.get_ident() == lab.thread
        brief = {
            "idea": str(idea),
            "goal": goal_of(context),
            "tries": int(tries),
            "branch": session.branch_name,
        }

        async def work() -> Node:
            session._tip = await lab.experiment(
                session._name, session._tip, brief | ({"error": error} if error else {}), in_order
            )
            session.branch_name = session._tip.state["branch"]
            return session._tip

        return work()

    def _record(self, node: Node) -> None:
        state, ran = node.state, _outcome(node)
        result = ExperimentResult(
            node.id,
            state["idea"],
            node.score,
            state["branch"],
            ran.run_had_error,
            ran.error_message,
            ran.output,
        )
        (self.failures if result.had_error else self.history).append(result)

    def _merit(self, result: ExperimentResult) -> float:
        return (result.score or 0.0) * (1 if self.problem_handler.maximize_scoring else -1)


def goal_of(context: ContextData) -> str:
    return f"{context.problem}\n\n{context.additional_info or ''}".strip()


def _outcome(node: Node) -> ProblemRunResult:
    return ProblemRunResult(
        node.score, (node.data or {})["output"], node.error is not None, node.error or ""
    )
