"""The failures that a resumed search finds in its journal."""

import logging

from branchwise.engine.drive import in_time
from branchwise.engine.errors import Exhausted
from branchwise.engine.journal.history import receipts_of
from branchwise.engine.run import Run
from branchwise.engine.tasks import together
from branchwise.library import cautions
from branchwise.library.problem import PROPOSER_FAILED, CallbackProblem

log = logging.getLogger("branchwise")


class OldFailures:
    """Made before the policy starts, which then hears only of how each ended at last."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._nodes = [node for node in run.tree if node.error]
        self._has_proposals = PROPOSER_FAILED in run.outcomes

    def leave(self) -> None:
        """An earlier retry may have been cut short, and its steps are still open."""
        self._restore_calls(set())

    async def retry(self, problem: CallbackProblem) -> str | None:
        """Returns the budget that ran out meanwhile, if one did."""
        run = self._run
        cautions.forget_errors(run.state)
        run.reopen(PROPOSER_FAILED)
        self._restore_calls({node.step for node in self._nodes})
        try:
            async with in_time(run):
                await together(map(problem.fix, self._nodes))
        except Exhausted as stop:
            return stop.reason
        return None

    def _restore_calls(self, steps: set[int]) -> None:
        """A call that was answered is not paid for again because of what went wrong after it."""
        run = self._run
        steps |= {step.number for step in run.open.values() if step.outcome}
        if steps and run.plan.folder:
            receipts = receipts_of(run.plan.folder, steps)
            run.state.restore(r for r in receipts if r["what"] not in ("propose", "evaluate"))

    def mention(self) -> None:
        kinds = {"evaluations": self._nodes, "proposals": self._has_proposals}
        if names := [name for name, found in kinds.items() if found]:
            log.warning(
                "This run holds failed %s from before it was resumed, and they were not tried "
                "again. If their cause is mended, pass retry_failed=True.", " and ".join(names),
            )  # fmt: skip
