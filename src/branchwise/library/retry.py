"""Retry, or warn about, the failed evaluations and proposals of a resumed search."""

import logging

from branchwise.engine.drive import in_time
from branchwise.engine.errors import Exhausted
from branchwise.engine.journal.history import receipts_of
from branchwise.engine.run import Run
from branchwise.engine.tasks import together
from branchwise.library import diagnostics
from branchwise.library.problem import PROPOSER_FAILED, CallbackProblem

log = logging.getLogger("branchwise")


class OldFailures:
    """Handle the failures from before a resume.

    Use this before the policy starts, so that the policy sees only each step's final outcome.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._nodes = [node for node in run.tree if node.error]
        self._has_proposals = PROPOSER_FAILED in run.outcomes

    def skip(self) -> None:
        """Retry nothing, but restore the receipts of an earlier retry that was interrupted."""
        self._restore_calls(set())

    async def retry(self, problem: CallbackProblem) -> str | None:
        """Try the failures again. Return the stop reason if a budget runs out."""
        run = self._run
        diagnostics.forget_errors(run.state)
        run.reopen(PROPOSER_FAILED)
        self._restore_calls({node.step for node in self._nodes})
        try:
            async with in_time(run):
                await together(map(problem.reevaluate, self._nodes))
        except Exhausted as stop:
            return stop.reason
        return None

    def _restore_calls(self, steps: set[int]) -> None:
        """Restore the failed steps' model replies, so that none is paid for twice."""
        run = self._run
        steps |= {step.number for step in run.open.values() if step.outcome}
        if steps and run.plan.folder:
            receipts = receipts_of(run.plan.folder, steps)
            run.state.restore(r for r in receipts if r["what"] not in ("propose", "evaluate"))

    def warn(self) -> None:
        kinds = {"evaluations": self._nodes, "proposals": self._has_proposals}
        if names := [name for name, found in kinds.items() if found]:
            log.warning(
                "This run holds failed %s from before it was resumed, and they were not tried "
                "again. Once their cause is fixed, pass retry_failed=True.", " and ".join(names),
            )  # fmt: skip
