"""Holds back, from the budget of time, what confirming a winner will need."""

import logging

from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.evaluators.metric.commands import Commands
from branchwise.evaluators.metric.shortlist import MOST_TRIED
from branchwise.evaluators.metric.significance import (
    LEAST_REPEATS,
    STEADY_REPEATS,
    USUAL_REPEATS,
    WORKTREES,
    is_steady,
)
from branchwise.repo.git.branches import BrokenBaseline
from branchwise.runs.experiment import experiment

log = logging.getLogger("branchwise")
_MARGIN = 1.5


class TimeReserve:
    def __init__(self, run: Run, commands: Commands, fixed: int | None) -> None:
        self._run, self._root, self._commands = run, experiment(run.tree[0]), commands
        self.fixed, self.steady = fixed is not None, is_steady(self._root["samples"])
        self.repeats = fixed or USUAL_REPEATS
        budget = run.plan.budget.seconds
        if budget and not fixed and self._for_one(run.tree[0]) > budget / 4:
            self.repeats = LEAST_REPEATS
        if run.steps == 1 and not run.state.ledger.spent.calls:
            self._check()
        run.watch(self._keep)
        self._keep([])

    def _check(self) -> None:
        low, high = min(self._root["samples"]), max(self._root["samples"])
        spread = "is steady" if self.steady else f"varies from {low:.6g} to {high:.6g}"
        log.info("The baseline %s.", spread)
        if not self.steady and self.repeats < LEAST_REPEATS:
            raise BrokenBaseline(
                f"The metric is noisy, so --repeats {self.repeats} could never confirm a gain. "
                f"Give at least {LEAST_REPEATS}, or leave it out."
            )
        ledger, needed = self._run.state.ledger, self._for_one(self._run.tree[0])
        if ledger.seconds_left() <= needed:
            raise BrokenBaseline(
                f"--budget-time leaves no time to search: the baseline took {ledger.seconds:.0f} s,"
                f" and confirming a winner needs {needed:.0f} s more. Raise it."
            )

    def _for_one(self, best: Node) -> float:
        root = self._root
        repeats = STEADY_REPEATS if self.steady and not self.fixed else self.repeats
        worktrees = repeats if root.get("by_worktree") else min(repeats, WORKTREES)
        metric = repeats * (root["seconds"] + experiment(best)["seconds"] + 0.02)
        holdout = 2 * root.get("holdout_seconds", 0) * max(self.repeats, LEAST_REPEATS)
        rest = 2 * worktrees * root["first_seconds"] + root.get("check_seconds", 0)
        return _MARGIN * (metric + holdout + rest) + 0.5

    def _keep(self, _: list[Node]) -> None:
        """Runners-up and the final check get their time, unless the search would lose half."""
        run, budget = self._run, self._run.plan.budget.seconds
        if budget is not None:
            one = self._for_one(run.tree.best or run.tree[0])
            has_final = "final-check" in self._commands.commands  # whose length nobody knows yet
            final = min(self._commands.timeout, budget / 10) if has_final else 0.0
            half = (budget - self._root.get("took", 0)) / 2
            run.state.ledger.kept_seconds = max(one, min(MOST_TRIED * (one + final), half))
