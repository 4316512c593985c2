"""Hold back, from the budget of time, what confirming a winner will need."""

import logging

from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.env.shell import Shell
from branchwise.evaluators.metric.shortlist import MAX_TRIED
from branchwise.evaluators.metric.significance import (
    MIN_REPEATS,
    STEADY_REPEATS,
    USUAL_REPEATS,
    WORKTREES,
    is_steady,
)
from branchwise.repo.git.branches import BrokenBaseline
from branchwise.runs.attempt import attempt

log = logging.getLogger("branchwise")
_MARGIN = 1.5


class TimeReserve:
    """Choose the number of repeats, and keep the ledger's reserve up to date as the best moves."""

    def __init__(self, run: Run, shell: Shell, fixed: int | None) -> None:
        self._run, self._root, self._shell = run, attempt(run.tree[0]), shell
        self._is_fixed, self._is_steady = fixed is not None, is_steady(self._root["samples"])
        self.repeats = fixed or USUAL_REPEATS
        budget = run.plan.budget.seconds
        if budget and not fixed and self._for_one(run.tree[0]) > budget / 4:
            self.repeats = MIN_REPEATS
        if run.steps == 1 and not run.state.ledger.spent.calls:
            self._check()
        run.watch(self._keep)
        self._keep([])

    def _check(self) -> None:
        low, high = min(self._root["samples"]), max(self._root["samples"])
        spread = "is steady" if self._is_steady else f"varies from {low:.6g} to {high:.6g}"
        log.info("The baseline %s.", spread)
        if not self._is_steady and self.repeats < MIN_REPEATS:
            raise BrokenBaseline(
                f"The metric is noisy, so --repeats {self.repeats} could never confirm a gain. "
                f"Give at least {MIN_REPEATS}, or leave it out."
            )
        ledger, needed = self._run.state.ledger, self._for_one(self._run.tree[0])
        if ledger.seconds_left() <= needed:
            raise BrokenBaseline(
                f"--budget-time leaves no time to search: the baseline took {ledger.seconds:.0f} s,"
                f" and confirming a winner needs {needed:.0f} s more. Raise it."
            )

    def _for_one(self, best: Node) -> float:
        """Estimate the seconds that confirming one finalist takes."""
        root = self._root
        repeats = STEADY_REPEATS if self._is_steady and not self._is_fixed else self.repeats
        worktrees = repeats if root.get("by_worktree") else min(repeats, WORKTREES)
        metric = repeats * (root["seconds"] + attempt(best)["seconds"] + 0.02)
        holdout = 2 * root.get("holdout_seconds", 0) * max(self.repeats, MIN_REPEATS)
        rest = 2 * worktrees * root["first_seconds"] + root.get("check_seconds", 0)
        return _MARGIN * (metric + holdout + rest) + 0.5

    def _keep(self, _: list[Node]) -> None:
        """Reserve time for runners-up and the final check too, up to half of the search's."""
        run, budget = self._run, self._run.plan.budget.seconds
        if budget is not None:
            one = self._for_one(run.tree.best or run.tree[0])
            has_final = "final-check" in self._shell.commands  # whose length nobody knows yet
            final = min(self._shell.timeout, budget / 10) if has_final else 0.0
            half = (budget - self._root.get("took", 0)) / 2
            run.state.ledger.kept_seconds = max(one, min(MAX_TRIED * (one + final), half))
