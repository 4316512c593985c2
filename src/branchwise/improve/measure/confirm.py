"""The end of an `improve` run: time kept for measuring the winner again, and that measurement."""

import logging
from collections.abc import Callable
from typing import Any

from branchwise.engine.drive import in_time
from branchwise.engine.errors import Exhausted
from branchwise.engine.run import Run
from branchwise.engine.tree import Node
from branchwise.improve.data import experiment
from branchwise.improve.measure.evaluators import BrokenBaseline, CommandEvaluator
from branchwise.improve.measure.significance import (
    LEAST_REPEATS,
    STEADY_REPEATS,
    USUAL_REPEATS,
    is_steady,
)
from branchwise.repo.checkout import Checkout

log = logging.getLogger("branchwise")
_MARGIN = 1.5
_DOUBTS = {
    "metric": "The gain does not stand out from the noise.",
    "holdout": "The gain does not hold on the holdout.",
}


class Timekeeper:
    """Holds back, from the budget of time, what the confirmation of the best node will need."""

    def __init__(self, run: Run, fixed: int | None) -> None:
        self._run, self._root = run, experiment(run.tree[0])
        self.fixed, self.steady = fixed is not None, is_steady(self._root["samples"])
        self.repeats = fixed or USUAL_REPEATS
        budget = run.plan.budget.seconds
        if budget and not fixed and self._needed(run.tree[0]) > budget / 4:
            self.repeats = LEAST_REPEATS
        run.watch(self._keep)
        self._keep([])
        if run.steps > 1 or run.account.ledger.spent.calls:
            return
        low, high = min(self._root["samples"]), max(self._root["samples"])
        spread = "is steady" if self.steady else f"varies from {low:.6g} to {high:.6g}"
        log.info("The baseline %s.", spread)
        if not self.steady and self.repeats < LEAST_REPEATS:
            raise BrokenBaseline(
                f"The metric is noisy, so --repeats {fixed} could never confirm a gain. "
                f"Give at least {LEAST_REPEATS}, or leave it out."
            )
        if run.account.ledger.seconds_left() <= 0:
            raise BrokenBaseline(
                "--budget-time leaves no time to search: the baseline took"
                f" {run.account.ledger.seconds:.0f} s, and confirming a winner needs"
                f" {run.account.ledger.kept_seconds:.0f} s more. Raise it."
            )

    def _needed(self, best: Node) -> float:
        root = self._root
        repeats = STEADY_REPEATS if self.steady and not self.fixed else self.repeats
        pair = root["seconds"] + experiment(best)["seconds"] + 0.02
        holdout = 2 * root.get("holdout_seconds", 0) * max(self.repeats, LEAST_REPEATS)
        return float(_MARGIN * (repeats * pair + holdout + root["first_seconds"] * 2) + 0.5)

    def _keep(self, _: list[Node]) -> None:
        run = self._run
        if run.plan.budget.seconds is not None:
            run.account.ledger.kept_seconds = self._needed(run.tree.best or run.tree[0])


async def confirm(
    run: Run, evaluator: CommandEvaluator, checkout: Callable[[Node], Checkout], keeper: Timekeeper
) -> dict[str, Any]:
    winner, facts = run.tree.best, dict[str, Any](confirmed=False)
    if winner is None or not winner.id:
        return facts
    log.info("Measuring experiment %d again, interleaved with the baseline.", winner.id)
    run.account.ledger.kept_seconds = 0
    # Keyed by the winner alone, so that a resume cannot roll the dice a second time.
    scope = run.scope.child(f"confirm-{winner.id}")
    sides = checkout(run.tree[0]), checkout(winner)
    common = {"objective": run.tree.objective, "seed": run.plan.seed}
    earlier = [experiment(run.tree[0])["samples"], [winner.score]]
    enough = keeper.repeats >= LEAST_REPEATS  # fewer will do only for a metric known to be steady
    repeats, fixed, least = keeper.repeats, keeper.fixed, max(keeper.repeats, LEAST_REPEATS)
    rules: dict[str, dict[str, Any]] = {
        "metric": {"repeats": repeats, "fixed": fixed, "earlier": earlier},
        "holdout": {"repeats": least, "fixed": fixed and enough, "earlier": [[], []]},
    }
    try:
        async with in_time(run):
            for name in rules:
                if name not in sides[0].shell.commands:
                    continue
                result = await evaluator.compare(scope, *sides, name, common | rules[name])
                if "error" in result:
                    return facts | {"doubt": result["error"]}
                facts[name] = result
                if not result["confirmed"]:
                    return facts | {"doubt": _DOUBTS[name]}
    except Exhausted:
        return facts | {"doubt": "Time ran out before it could be measured again."}
    return facts | {"confirmed": True}
