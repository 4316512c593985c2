"""Finish a search of `improve`: merge the wins that are left, and drop what gains nothing.

Its steps need no call, and the budget of nodes does not count them.
"""

import asyncio
import contextlib
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from branchwise.code.changes import FINISHING, is_clean_merge, is_finishing
from branchwise.code.dropping import Dropping
from branchwise.code.merges import Merges
from branchwise.code.problem import CodeProblem
from branchwise.engine.drive import carry_out
from branchwise.engine.errors import Exhausted
from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.steps import Choice
from branchwise.engine.tasks import cancel
from branchwise.evaluators.base import Evaluator
from branchwise.evaluators.metric import timing
from branchwise.evaluators.metric.evaluator import MetricEvaluator
from branchwise.evaluators.metric.schema import unit_of
from branchwise.evaluators.metric.significance import is_steady
from branchwise.repo.earlier import earlier_changes
from branchwise.runs import messages
from branchwise.runs.attempt import attempt

T = TypeVar("T")

# A user's own strategy is in neither list, since its result must be one of its own experiments.
_MERGING = ("conversations", "adaptive", "llm_tree_search")
_DROPPING = (*_MERGING, "linear_search")
_CHEAP_SECONDS = 10.0  # for a build, a check and one run of the metric
_MAX_TRIALS = 16
_SHARE_OF_RESERVE = 0.25  # of the time that is kept for confirming a winner, which has a margin
_POLL = 0.2  # seconds


class _Limits:
    """Cut work short when the user asks for a stop, or when the confirmation needs the time."""

    def __init__(self, run: Run) -> None:
        self._run, self._ledger, self._notes = run, run.state.ledger, len(run.state.notes)
        reserve = self._ledger.kept_seconds or self._ledger.seconds_left()
        self._kept = 0.0 if run.plan.budget.seconds is None else (1 - _SHARE_OF_RESERVE) * reserve

    async def apply(self, work: Coroutine[Any, Any, T], share: float = 1.0) -> T | None:
        """Give the work a share of the time that is left. Return None if it was cut short."""
        ledger, before = self._ledger, self._ledger.kept_seconds
        ledger.kept_seconds = self._kept
        end = ledger.seconds + share * ledger.seconds_left()
        task = asyncio.create_task(work)
        try:
            with contextlib.suppress(Exhausted):
                while ledger.seconds < end and not self._is_stopped():
                    if (await asyncio.wait([task], timeout=min(_POLL, end - ledger.seconds)))[0]:
                        return task.result()
            return None
        finally:
            await cancel([task])
            ledger.kept_seconds = before

    def _is_stopped(self) -> bool:
        folder, taken = self._run.plan.folder, self._run.state.notes[self._notes :]
        waiting = filter(None, map(messages.read, messages.waiting(folder) if folder else ()))
        return any(message["topic"] == "stop" for message in (*taken, *waiting))


@dataclass(frozen=True)
class Finishing:
    problem: CodeProblem
    metric: MetricEvaluator
    judge: Evaluator  # that also holds a change to the baseline's behaviour

    async def carry_out(self, stop_reason: str) -> None:
        """Add the nodes of the finishing pass. A repeated call does only what is new."""
        run = self.problem.run
        strategy, limits = run.plan.identity["strategy"], _Limits(run)
        if strategy not in _DROPPING or self.problem.stop_reason == "linked":
            return
        for step in list(run.open.values()):
            if is_finishing(step) or is_clean_merge(step):
                await limits.apply(carry_out(run, self.problem, step))
        merges = Merges(self.problem, self.metric.standards.constraints, "", 0)
        while strategy in _MERGING and (merge := await limits.apply(merges.next(can_pay=False))):
            await limits.apply(self._add(*merge))
        if (trials := self._affordable_trials()) and (stop_reason != "stopped" or self._is_cheap()):
            await self._drop(limits, trials)

    async def evidence(self, winner: Node) -> Facts:
        """Return more fields of the end record for a confirmed winner."""
        run, branches = self.problem.run, self.problem.branches
        whole = attempt(winner).get("replaces", winner.id)
        facts = {"parts": run.state.learned.get(_parts_of(whole))}
        if run.plan.identity.get("from"):
            commits = branches.base, winner.state["commit"]
            facts["earlier"] = await earlier_changes(branches.repository, *commits)
        return {name: value for name, value in facts.items() if value}

    async def _drop(self, limits: _Limits, trials: int) -> None:
        run = self.problem.run
        leader = await limits.apply(self.metric.leader(self.problem.finalists()))
        replaced = {(step.input or {}).get("replaces") for step in run.queued}
        if not leader or leader.id in replaced or "replaces" in attempt(leader):
            return
        dropping = Dropping(self.problem, self.metric, self.judge, leader)
        await limits.apply(dropping.try_parts(trials), share=0.5)
        if shares := dropping.shares():
            run.state.learn(_parts_of(leader.id), shares)
        if step_input := await dropping.step_input():
            await limits.apply(self._add(Choice(leader.id, "drop"), step_input))

    async def _add(self, choice: Choice, step_input: Facts) -> None:
        run = self.problem.run
        step = run.begin(choice, step_input | {FINISHING: True}, is_free=True)
        if "commit" in step_input:
            await self.problem.environment.worktrees.hold(step.number, step_input["commit"])
        await carry_out(run, self.problem, step)

    def _affordable_trials(self) -> int:
        """Keep the cost of dropping in proportion to that of the search."""
        run, meter = self.problem.run, self.metric.meter
        samples, experiments = attempt(run.tree[0])["samples"], run.state.ledger.nodes
        is_timed = timing.names_time(
            meter.reader.name or meter.reader.regex or "", unit_of(run.tree)
        )
        is_timed |= meter.schema.is_timing and not timing.is_quiet(samples)
        if self._is_cheap() and (is_steady(samples) or is_timed):
            return _MAX_TRIALS
        if is_steady(samples):  # Each trial is one run.
            return min(_MAX_TRIALS, max(2, experiments))
        return min(_MAX_TRIALS, max(0, experiments - 2) if self._is_cheap() else experiments // 4)

    def _is_cheap(self) -> bool:
        root = attempt(self.problem.run.tree[0])
        seconds = root["first_seconds"] + root.get("check_seconds", 0) + root["seconds"]
        return seconds < _CHEAP_SECONDS


def _parts_of(number: int) -> str:
    return f"parts of {number}"
