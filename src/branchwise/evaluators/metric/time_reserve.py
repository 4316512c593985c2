"""Choose how often to measure at most, and hold back the time that confirming a winner needs."""

import logging
import math

from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.env.shell import Shell
from branchwise.evaluators.metric.noise import OWN_NOISE
from branchwise.evaluators.metric.significance import (
    MIN_REPEATS,
    MOST_REPEATS,
    STEADY_REPEATS,
    USUAL_REPEATS,
    WORKTREES,
    is_steady,
)
from branchwise.evaluators.metric.timing import is_quiet
from branchwise.repo.git.branches import BrokenBaseline
from branchwise.report.format import number
from branchwise.runs.attempt import Attempt, attempt

log = logging.getLogger("branchwise")
MAX_TRIED = 3  # finalists
_MARGIN = 1.5
_FINAL_SECONDS, _SEARCH_SECONDS = 600, 60  # beyond which a comparison gets only the usual pairs
_MOST_PAIRS = 30  # in the search


def most_repeats(root: Attempt, budget: float | None) -> int:
    """Return how many pairs the last test may take. A quick metric may go on for longer."""
    seconds = min(_FINAL_SECONDS, (budget or math.inf) / 4)
    pair = 2 * (root["seconds"] + root["first_seconds"] + root.get("holdout_seconds", 0)) + 0.02
    return max(USUAL_REPEATS, min(MOST_REPEATS, int(seconds / _MARGIN / pair)))


def reading_seconds(root: Attempt) -> float:
    return root["seconds"] + (root["first_seconds"] if root.get("by_worktree") else 0) + 0.01


def most_pairs(root: Attempt, budget: float | None) -> int:
    """Return how many pairs one comparison of the search may take."""
    seconds = min(_SEARCH_SECONDS, (budget or math.inf) / 20)
    return max(OWN_NOISE, min(_MOST_PAIRS, int(seconds / 2 / reading_seconds(root))))


class TimeReserve:
    """Choose the number of repeats, and keep the ledger's reserve up to date as the best moves."""

    def __init__(self, run: Run, shell: Shell, fixed: int | None) -> None:
        self._run, self._root, self._shell = run, attempt(run.tree[0]), shell
        self._is_fixed, self._is_steady = fixed is not None, is_steady(self._root["samples"])
        budget = run.plan.budget.seconds
        self.repeats = fixed or most_repeats(self._root, budget)
        is_usual = not fixed and self.repeats == USUAL_REPEATS
        if budget and is_usual and self._for_one(run.tree[0]) > budget / 4:
            self.repeats = MIN_REPEATS
        if run.steps == 1 and not run.state.ledger.spent.calls:
            self._check()
        run.watch(self._keep)
        self._keep([])

    def _check(self) -> None:
        low, high = min(self._root["samples"]), max(self._root["samples"])
        spread = "is steady" if self._is_steady else f"varies from {number(low)} to {number(high)}"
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
        most = self.repeats if self._is_fixed else min(self.repeats, USUAL_REPEATS)
        repeats = most if self._is_fixed or is_quiet(root["samples"]) else self.repeats
        if self._is_steady and not self._is_fixed:
            repeats = STEADY_REPEATS
        is_each_fresh = root.get("by_worktree") or repeats > most
        worktrees = repeats if is_each_fresh else min(repeats, WORKTREES)
        metric = repeats * (root["seconds"] + attempt(best)["seconds"] + 0.02)
        holdout = 2 * root.get("holdout_seconds", 0) * max(most, MIN_REPEATS)
        rest = 2 * worktrees * root["first_seconds"] + root.get("check_seconds", 0)
        return _MARGIN * (metric + holdout + rest) + 0.5

    def _keep(self, _: list[Node]) -> None:
        """Reserve time for a race, runners-up and the final check, up to half of the search's."""
        run, budget = self._run, self._run.plan.budget.seconds
        if budget is not None:
            one = self._for_one(run.tree.best or run.tree[0])
            has_final = "final-check" in self._shell.commands  # whose length nobody knows yet
            final = min(self._shell.timeout, budget / 10) if has_final else 0.0
            half = (budget - self._root.get("took", 0)) / 2
            race = 0.0 if self._is_steady else one
            run.state.ledger.kept_seconds = max(one, min(MAX_TRIED * (one + final) + race, half))
