"""`Search`: for programs that keep their own loop, and ask where to work."""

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
from branchwise.engine.steps import ROOT, Policy, Step
from branchwise.engine.strays import watching
from branchwise.engine.values import State
from branchwise.library import cautions
from branchwise.library.judgements import Judgement, judge, judgement
from branchwise.library.result import Result, conclude, result_of
from branchwise.library.search import Score
from branchwise.library.terms import Folder, agree

log = logging.getLogger("branchwise")
_CALLS_AT_ONCE = 64  # the caller has workers of its own, and we do not know how many


@dataclass(frozen=True)
class Trial(Generic[State]):
    """A node whose children are wanted."""

    id: int
    node: Node[State]


class Search(Generic[State]):
    """`ask` for a trial, make and score its node's children, and `tell` them. Thread-safe.

    The arguments are those of `search`. Inside its `with`, model calls are budgeted and recorded,
    and the one for which the budget has no room ends the block.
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
        terms = agree(start, policy, budget, goal, run_dir, maximize, seed, state_type, merge_equal)
        with contextlib.ExitStack() as stack:
            run = stack.enter_context(Run(replace(terms.plan, workers=_CALLS_AT_ONCE)))
            if not run.tree.nodes:
                step = run.open.get(0) or run.begin(ROOT)
                step.nodes.append(Node(None, terms.space.start, run.tree.reader))
                run.finish(step)
            self._search = AskTell(run, terms.policy)
            self._cleanup = stack.pop_all()
        cautions.watch_idle_budgets(run)
        self._run, self._terms, self._known = run, terms, terms.space.known(run)
        self._lock = threading.RLock()
        self._has_goal = any(node.goal for node in run.tree)
        self._stop_reason: str | None = None

    def __enter__(self) -> Self:
        self._cleanup.enter_context(watching(self._run.state))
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
        """Record why it stopped, and let go of the folder. Open trials stay open there."""
        with self._lock, self._cleanup:
            if not self._run.state.ended.is_set():
                conclude(self._run, self.result)

    def ask(self) -> Trial[State] | None:
        """None if the search is over, or has nothing to try until a pending trial is told.

        After a restart, the trials that were left open come first.
        """
        with self._lock:
            self._check_open()
            if self._is_solved():
                return None
            try:
                if self._search.unfinished:
                    self._run.state.ledger.check()
                step = self._search.ask()
            except Exhausted as stop:
                self._stop_reason = stop.reason
                return None
            if not self._run.open:
                self._stop_reason = "exhausted"
        scope = CURRENT.get()
        if step and isinstance(scope, Scope) and scope.state is self._run.state:
            # Of no step, since a call may outlast the trial after which it was made.
            CURRENT.set(Scope(self._run.state, None, f"trial/{step.number}"))
        return self._trial(step) if step else None

    def tell(self, trial: Trial[State] | int, children: Iterable[tuple[State, Score]]) -> None:
        """Give a trial its node's children, each with its score. Telling it again does nothing."""
        number = trial.id if isinstance(trial, Trial) else trial
        told = self._read(children)
        with self._lock:
            self._check_open()
            if isinstance(number, bool) or number not in range(1, self._run.steps):
                pending = reprlib.repr([each.id for each in self.pending])
                raise InputError(f"There is no trial {number!r}. Those pending are {pending}.")
            if (step := self._run.open.get(number)) is None:
                return
            before = step.charged
            if self._take(step, told):
                step.outcome = "" if step.nodes else "only_known_states" if told else "no_proposals"
                self._search.tell(step)
            else:
                self._cut(step, step.charged - before)

    @property
    def pending(self) -> list[Trial[State]]:
        """The trials that were asked for and not told, those from before a restart included."""
        with self._lock:
            return list(map(self._trial, self._run.open.values()))

    @property
    def result(self) -> Result[State]:
        """As it stands. `stop_reason` is "caller" while there is more to try."""
        with self._lock:
            reason = "goal" if self._is_solved() else self._stop_reason or "caller"
            return result_of(self._run, self._terms, reason)

    def _is_solved(self) -> bool:
        return self._has_goal and self._terms.space.first_goal_ends

    def _check_open(self) -> None:
        if self._run.state.ended.is_set():
            raise InputError("This Search is closed. Open another with the same run_dir to go on.")

    def _trial(self, step: Step) -> Trial[State]:
        return Trial(step.number, self._run.tree[step.choice.parent])

    def _read(self, children: Iterable[tuple[State, Score]]) -> list[tuple[str, Judgement]]:
        """All of them first, so that a mistake leaves the trial as it was."""
        pairs = list(children) if isinstance(children, Iterable) else [children]
        for pair in pairs:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise InputError(
                    f"tell takes a list of (state, score) pairs, and {reprlib.repr(pair)} is none."
                )
        return [(self._terms.space.write(state), judgement(score)) for state, score in pairs]

    def _cut(self, step: Step, charged: int) -> None:
        self._run.finish(step, cut=True)
        # An open step's spending is read from its receipts.
        scope = Scope(self._run.state, step)
        scope.receipt(f"{step.number}/told", "evaluate", None, time.monotonic(), charged)
        self._stop_reason = Exhausted("nodes").reason
        log.warning(
            "The budget of nodes has no room for all the states of trial %d. It stays pending, "
            "and takes the rest if it is told again under a larger budget.", step.number,
        )  # fmt: skip

    def _take(self, step: Step, told: list[tuple[str, Judgement]]) -> bool:
        """Whether the budget of nodes had room for all. Time does not matter: the work is done."""
        run, known, ledger = self._run, self._known, self._run.state.ledger
        most = math.inf if ledger.budget.nodes is None else ledger.budget.nodes
        for text, result in told:
            name = known.name(node := Node(run.tree[step.choice.parent], text, run.tree.reader))
            if name not in known.first:
                if ledger.nodes >= most:
                    return False
                judge(node, cautions.heeded(run.state, result), run.tree.objective)
                ledger.nodes += 1
                step.charged += 1
            if known.admits(name, node):
                step.nodes.append(node)
                self._has_goal |= node.goal
        return True
