"""Decide which task of a queue makes the next attempt, and how much it may spend on that.

A turn is one attempt, with the checks and the verdict that follow it. Its allowance is set aside
until it ends, so the tasks together cannot pass the budget. Nothing here is stored: a resume
derives it all from the tasks' journals.

Time is not shared out. Only --agent-timeout and --timeout keep one task from using it all.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from branchwise.engine.budget import NOTHING, Budget, Usage, used

_PAID = ("calls", "tokens", "usd")
_HOPE = 0.25  # is added to each task's progress, so that one with none is still tried again
_LEAST_PARTS = 4  # into which the budget is divided, so that one bad task cannot take it all
_ROOM = 4  # times the usual cost of an attempt. An agent is cut short at half of its allowance.


@dataclass(frozen=True)
class Standing:
    """How far a task has come."""

    begun: int = 0  # attempts
    finished: int = 0
    usage: Usage = NOTHING
    seconds: float = 0.0
    progress: float = 0.0  # of its best attempt: 0 is the starting code, and 1 passes
    misses: int = 0  # attempts since the one that made that progress
    outages: int = 0  # that have ended its turns
    lacks_verdict: bool = False  # It was stopped in the middle of a turn.
    is_done: bool = False


@dataclass(frozen=True)
class Turn:
    task: int
    budget: Budget  # for the task's run, with what that has spent already
    max_attempts: int
    allowance: Mapping[str, float] = field(default_factory=dict)  # by the budget's names
    is_new_attempt: bool = False


class Schedule:
    def __init__(
        self, budget: Budget, workers: int, likely: Usage, standings: Sequence[Standing]
    ) -> None:
        """`likely` stands in for the cost of an attempt until one has finished."""
        self._budget, self._workers, self._likely = budget, workers, likely
        self.standings = list(standings)
        self._waiting = {task for task, each in enumerate(standings) if not each.is_done}
        self._running: dict[int, Turn] = {}
        self._cut_at: dict[int, Mapping[str, float]] = {}  # allowances that were too small
        self._spent_budget: str | None = None

    @property
    def stop_reason(self) -> str:
        """Say why there is no further turn."""
        return f"budget_{self._spent_budget}" if self._waiting else "exhausted"

    @property
    def usage(self) -> Usage:
        return sum((each.usage for each in self.standings), NOTHING)

    @property
    def attempts(self) -> int:
        return sum(each.begun for each in self.standings)

    def begin(self, seconds_left: float) -> Turn | None:
        """Give out the next turn, or return None if none can begin until another has ended."""
        if len(self._running) >= self._workers:
            return None
        if seconds_left <= 0:
            self._spent_budget = "seconds"
        starting = sum(turn.is_new_attempt for turn in self._running.values())
        nodes_left = self._budget.limits().get("nodes", math.inf) - self.attempts - starting
        for task in sorted(self._waiting, key=self._order):
            standing = self.standings[task]
            is_open = standing.begun > standing.finished
            can_work = not self._spent_budget and (is_open or nodes_left > 0)
            if can_work or standing.lacks_verdict:
                is_new = can_work and not is_open
                return self._begin(task, is_new, nodes_left, max(0, seconds_left))
        if self._waiting and not self._running:
            self._spent_budget = self._spent_budget or "nodes"
        return None

    def end(self, turn: Turn, standing: Standing, stop_reason: str) -> None:
        """Take in the end of a turn. The task waits for another if it was queued or cut short."""
        limit = stop_reason.removeprefix("budget_")
        if limit in _PAID:
            self._cut_at[turn.task] = turn.allowance
            if turn.allowance[limit] >= self._unspent()[limit]:
                self._spent_budget = self._spent_budget or limit
        elif limit == "seconds":
            self._spent_budget = limit
        else:
            self._cut_at.pop(turn.task, None)
        del self._running[turn.task]
        self.standings[turn.task] = standing
        if limit in (*_PAID, "seconds", "queued"):
            self._waiting.add(turn.task)

    def _order(self, task: int) -> tuple[bool, float, int]:
        """Put the tasks without an attempt first, and then the closest that still make progress."""
        standing = self.standings[task]
        setbacks = standing.outages + (task in self._cut_at)
        promise = (_HOPE + standing.progress) / (1 + standing.misses + setbacks)
        has_had_one = standing.finished or (task in self._cut_at and standing.usage.calls)
        return bool(has_had_one), -promise, task

    def _begin(self, task: int, is_new: bool, nodes_left: float, seconds: float) -> Turn | None:
        if (allowance := self._allowance(task)) is None:
            return None
        standing = self.standings[task]
        spent = used(standing.begun, standing.usage, standing.seconds)
        more = {"nodes": max(0, nodes_left), "seconds": seconds, **allowance}
        limits = {name: spent[name] + more[name] for name in self._budget.limits()}
        budget = Budget(**limits)  # type: ignore[arg-type]
        self._running[task] = Turn(task, budget, standing.begun + is_new, allowance, is_new)
        self._waiting.remove(task)
        return self._running[task]

    def _allowance(self, task: int) -> dict[str, float] | None:
        """Return a fair part of what is left, or None if it is better to wait for more."""
        allowance, unfinished = {}, len(self._waiting) + len(self._running)
        parts = min(unfinished, max(_LEAST_PARTS, self._workers))
        for name, unspent in self._unspent().items():
            free = max(0, unspent - sum(turn.allowance[name] for turn in self._running.values()))
            least = max(self._room(name, unspent), 2 * self._cut_at.get(task, {}).get(name, 0))
            if self._running and (free < least or not free):
                return None
            wanted = max(least, unspent / parts)
            allowance[name] = min(free, wanted if name == "usd" else math.ceil(wanted))
        return allowance

    def _room(self, name: str, unspent: float) -> float:
        """Return the least with which an attempt can be expected to finish."""
        costs = [_paid(s.usage)[name] / s.finished for s in self.standings if s.finished]
        if costs:
            return _ROOM * statistics.median(costs)
        return min(_ROOM * _paid(self._likely)[name], unspent / 2)

    def _unspent(self) -> dict[str, float]:
        """Return what the ended turns have left of the budget."""
        spent, limits = _paid(self.usage), self._budget.limits()
        return {name: limits[name] - spent[name] for name in _PAID if name in limits}


def _paid(usage: Usage) -> dict[str, float]:
    return used(0, usage, 0)
