"""Run the turns of a queue's tasks, and keep the trouble of one task from the others."""

import asyncio
import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

from branchwise.code.problem import LinkedFileChanged
from branchwise.config.spec import PatchTask, RunSpec
from branchwise.engine.budget import Usage
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.run import Run
from branchwise.engine.tasks import cancel
from branchwise.jobs.solving import patch
from branchwise.jobs.solving.queue.schedule import Schedule, Standing, Turn
from branchwise.jobs.solving.queue.standings import standing_of
from branchwise.jobs.solving.queue.view import progress_line
from branchwise.jobs.task_messages import condensed, of_task
from branchwise.repo.git.branches import Branches
from branchwise.repo.git.repository import Repository
from branchwise.runs.inbox import POLL_SECONDS, Inbox
from branchwise.runs.queue import Entry, TaskRun, error_name, folder_of

log = logging.getLogger("branchwise")
_MAX_OUTAGES_IN_A_ROW = 3  # Then it is no trouble of one task.
_MAX_OUTAGES_OF_A_TASK = 2


class Turns:
    def __init__(
        self, run: Run, folder: Path, spec: RunSpec[PatchTask], shared: patch.Shared, likely: Usage
    ) -> None:
        """`folder` is the project's, and `likely` is what one attempt is likely to cost."""
        self._run, self._folder, self._spec = run, folder, spec
        self._inbox = Inbox(run, spec.search.hint)
        self._shared = shared._replace(inbox=self._inbox)
        self._entries: list[Entry] = run.plan.identity["queue"]
        standings = [self._standing(task) for task in range(len(self._entries))]
        self.schedule = Schedule(run.plan.budget, run.plan.workers, likely, standings)
        self._outages, self._outages_in_a_row = Counter[int](), 0
        self._outage: Outage | None = None  # that has cost a task the rest of its turns
        self._is_halted = False

    async def take_all(self) -> str:
        """Give out turns until none is left, and return the stop reason.

        An outage is raised only once the turns under way have ended, since they are paid for.
        """
        running: set[asyncio.Task[None]] = set()
        try:
            with condensed():
                while True:
                    while turn := self._next():
                        running.add(asyncio.create_task(self._take(turn)))
                    if not running:
                        break
                    ended, running = await asyncio.wait(
                        running, timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED
                    )
                    for each in ended:
                        each.result()
                    self._inbox.drain()
        finally:
            await cancel(running)
        if self._outage:
            raise self._outage
        return "stopped" if self._inbox.is_stopped else self.schedule.stop_reason

    async def remove_worktrees(self) -> None:
        """Remove what a kill has left of tasks that have had no turn since.

        One that lacks its verdict keeps them, since they may hold an agent's finished work.
        """
        repository = await Repository.find(self._folder)
        for task, standing in enumerate(self.schedule.standings):
            if (run := self.task_run(task).run) and not standing.lacks_verdict:
                (await Branches.of(repository, run.history)).worktrees([]).sweep()

    def task_run(self, task: int) -> TaskRun:
        entry, state = self._entries[task], self._run.state
        folder = folder_of(self._run.plan.folder or Path(), task, entry["id"])
        return TaskRun.read(
            entry["id"], folder, state.learned.get(error_name(task), entry["error"])
        )

    def _standing(self, task: int) -> Standing:
        if self._entries[task]["error"]:
            return Standing(is_done=True)
        return standing_of(self.task_run(task).run, self._spec.task.ignore_test)

    def _next(self) -> Turn | None:
        if self._is_halted or self._inbox.is_stopped:
            return None
        return self.schedule.begin(self._run.state.ledger.seconds_left())

    async def _take(self, turn: Turn) -> None:
        self._record_error(turn.task, "")
        try:
            await self._search(turn)
        except Outage as outage:
            self._record_error(turn.task, str(outage))
            stop_reason = "queued" if self._may_retry(turn.task, outage) else "error"
        except Exception as error:
            is_expected = isinstance(error, InputError)
            self._record_error(turn.task, str(error) if is_expected else repr(error))
            stop_reason = "error"
        else:
            run = self.task_run(turn.task).run
            assert run
            stop_reason, self._outages_in_a_row = run.end["stop_reason"], 0
        schedule, ledger = self.schedule, self._run.state.ledger
        standing = self._standing(turn.task)
        schedule.end(turn, replace(standing, outages=self._outages[turn.task]), stop_reason)
        ledger.nodes, ledger.spent = schedule.attempts, schedule.usage
        log.info("%s", progress_line(self.task_run(turn.task), ledger))

    async def _search(self, turn: Turn) -> None:
        entry, spec, run_dir = self._entries[turn.task], self._spec, self.task_run(turn.task).folder
        own = replace(
            spec,
            task=replace(spec.task, check=entry["check"] or spec.task.check, tasks=None, out=None),
            budget=turn.budget,
            search=replace(spec.search, run_dir=run_dir, workers=1, hint=None),
        )
        task = patch.Task(entry["text"], entry["base"])
        shared = self._shared._replace(max_attempts=turn.max_attempts)
        await patch.search(
            self._folder, task, own, lambda: run_dir, lambda _: of_task(entry["id"]), shared
        )

    def _may_retry(self, task: int, outage: Outage) -> bool:
        """Count an outage, and halt the queue if it is likely to meet every task."""
        self._outages[task] += 1
        self._outages_in_a_row += 1
        is_general = self._outages_in_a_row >= _MAX_OUTAGES_IN_A_ROW
        self._is_halted |= is_general or isinstance(outage, LinkedFileChanged)
        if self._is_halted or self._outages[task] >= _MAX_OUTAGES_OF_A_TASK:
            self._outage = outage
            return False
        return True

    def _record_error(self, task: int, error: str) -> None:
        if error or error_name(task) in self._run.state.learned:
            self._run.state.learn(error_name(task), error)
