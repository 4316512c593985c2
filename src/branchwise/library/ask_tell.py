"""Provide `Search`, the ask-and-tell interface for programs that run their own loop."""

import contextlib
import logging
import math
import reprlib
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from types import UnionType
from typing import Any, Generic, Self

from branchwise.engine.ask_tell import AskTell
from branchwise.engine.budget import Budget
from branchwise.engine.errors import Exhausted, InputError
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.scope import CURRENT, Scope
from branchwise.engine.scope_check import search_running
from branchwise.engine.steps import ROOT, Policy, Step
from branchwise.engine.values import State
from branchwise.library import diagnostics
from branchwise.library.arguments import Folder, build_spec
from branchwise.library.evaluation import StoredEvaluation, apply_evaluation, to_stored
from branchwise.library.result import Result, conclude, result_of
from branchwise.library.search import Score

log = logging.getLogger("branchwise")
_CALLS_AT_ONCE = 64  # the caller has workers of its own, and we do not know how many


@dataclass(frozen=True)
class Trial(Generic[State]):
    """Name a node to expand. Pass the trial and the node's children to `Search.tell`."""

    id: int
    node: Node[State]


class Search(Generic[State]):
    """Drive a search by hand: `ask` for a trial, score its node's children, and `tell` them.

    The arguments are those of `search`. Inside a `with`, model calls are budgeted and recorded, and
    a call that the budget cannot pay for ends the block. Thread-safe.

    The start has no score. A model call is replayed with the trial that was last asked for.
    """

    def __init__(
        self,
        start: State | None,
        policy: Policy | None = None,
        budget: Budget | None = None,
        goal: float | None = None,
        *,
        maximize: bool = True,
        run_dir: Folder | None = None,
        seed: int = 0,
        state_type: type[State] | UnionType | None = None,
        merge_equal: bool = True,
    ) -> None:
        spec = build_spec(
            start, policy, budget, goal, run_dir, maximize, seed, state_type, merge_equal
        )
        with contextlib.ExitStack() as stack:
            run = stack.enter_context(Run(replace(spec.plan, workers=_CALLS_AT_ONCE)))
            if not run.tree.nodes:
                step = run.open.get(0) or run.begin(ROOT)
                step.nodes.append(Node(None, spec.space.start, run.tree.reader))
                run.finish(step)
            self._ask_tell = AskTell(run, spec.policy)
            self._cleanup = stack.pop_all()
        diagnostics.watch_idle_budgets(run)
        self._run, self._spec, self._known = run, spec, spec.space.known(run)
        self._lock = threading.RLock()
        self._has_goal = any(node.goal for node in run.tree)
        self._stop_reason: str | None = None

    def __enter__(self) -> Self:
        self._cleanup.enter_context(search_running(self._run.state))
        self._cleanup.callback(CURRENT.set, CURRENT.get())
        CURRENT.set(self._run.scope)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> bool:
        if isinstance(error, Exhausted):
            self._stop_reason = error.reason
        elif error is not None:
            return bool(self._cleanup.__exit__(kind, error, trace))
        self.close()
        return error is not None

    def close(self) -> None:
        """Record the stop reason and release the run's folder. Pending trials stay pending."""
        with self._lock, self._cleanup:
            if not self._run.state.ended.is_set():
                conclude(self._run, self.result)

    def ask(self) -> Trial[State] | None:
        """Return the next trial. After a restart, the trials that were left pending come first.

        Return None if the search is over, or has nothing to try until a pending trial is told.
        """
        with self._lock:
            self._check_open()
            if self._is_solved():
                return None
            try:
                if self._ask_tell.unfinished:
                    self._run.state.ledger.check()
                step = self._ask_tell.ask()
            except Exhausted as stop:
                self._stop_reason = stop.reason
                return None
            if not self._run.open:
                self._stop_reason = "exhausted"
        scope = CURRENT.get()
        if step and isinstance(scope, Scope) and scope.state is self._run.state:
            # The scope belongs to no step, since a call may outlast its trial.
            CURRENT.set(Scope(self._run.state, None, f"trial/{step.number}"))
        return self._trial(step) if step else None

    def tell(self, trial: Trial[State] | int, children: Iterable[tuple[State, Score]]) -> None:
        """Complete a trial with its (state, score) pairs. A repeated call does nothing.

        States beyond the budget of nodes are left out with a warning, and the trial stays pending.
        """
        number = trial.id if isinstance(trial, Trial) else trial
        scored = self._validate(children)
        with self._lock:
            self._check_open()
            if isinstance(number, bool) or number not in range(1, self._run.steps):
                pending = reprlib.repr([each.id for each in self.pending])
                raise InputError(f"There is no trial {number!r}. The pending trials are {pending}.")
            if (step := self._run.open.get(number)) is None:
                return
            before = step.charged
            if self._add_children(step, scored):
                step.outcome = (
                    "" if step.nodes else "only_known_states" if scored else "no_proposals"
                )
                self._ask_tell.tell(step)
            else:
                self._leave_pending(step, step.charged - before)

    @property
    def pending(self) -> list[Trial[State]]:
        """List the trials that were asked for and not told, also before a restart."""
        with self._lock:
            return list(map(self._trial, self._run.open.values()))

    @property
    def result(self) -> Result[State]:
        """Return the result so far. `stop_reason` is "caller" while there is more to try."""
        with self._lock:
            reason = "goal" if self._is_solved() else self._stop_reason or "caller"
            return result_of(self._run, self._spec, reason)

    def _is_solved(self) -> bool:
        return self._has_goal and self._spec.space.first_goal_ends

    def _check_open(self) -> None:
        if self._run.state.ended.is_set():
            raise InputError("This Search is closed. Open another with the same run_dir to resume.")

    def _trial(self, step: Step) -> Trial[State]:
        return Trial(step.number, self._run.tree[step.choice.parent])

    def _validate(
        self, children: Iterable[tuple[State, Score]]
    ) -> list[tuple[str, StoredEvaluation]]:
        """Validate all the pairs first, so that a mistake leaves the trial unchanged."""
        pairs = list(children) if isinstance(children, Iterable) else [children]
        for pair in pairs:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise InputError(
                    f"tell takes a list of (state, score) pairs, not {reprlib.repr(pair)}."
                )
        return [(self._spec.space.write(state), to_stored(score)) for state, score in pairs]

    def _leave_pending(self, step: Step, charged: int) -> None:
        self._run.finish(step, cut=True)
        # An open step's spending is read from its receipts.
        scope = Scope(self._run.state, step)
        scope.receipt(f"{step.number}/told", "evaluate", None, time.monotonic(), charged)
        self._stop_reason = Exhausted("nodes").reason
        log.warning(
            "The budget of nodes has no room for all the states of trial %d. It stays pending, "
            "and takes the rest if it is told again under a larger budget.", step.number,
        )  # fmt: skip

    def _add_children(self, step: Step, scored: list[tuple[str, StoredEvaluation]]) -> bool:
        """Add the children to the step. Return False if the node budget ran out first.

        The time budget is not checked, since the work is already done.
        """
        run, known, ledger = self._run, self._known, self._run.state.ledger
        limit = math.inf if ledger.budget.nodes is None else ledger.budget.nodes
        for text, result in scored:
            name = known.name(node := Node(run.tree[step.choice.parent], text, run.tree.reader))
            if name not in known.first:
                if ledger.nodes >= limit:
                    return False
                apply_evaluation(
                    node, diagnostics.log_evaluation(run.state, result), run.tree.objective
                )
                ledger.nodes += 1
                step.charged += 1
            if known.admits(name, node):
                step.nodes.append(node)
                self._has_goal |= node.goal
        return True
