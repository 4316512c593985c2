"""One `bench` run: a `solve` run for each task and strategy, graded once on the hidden tests."""

import asyncio
import logging
from collections.abc import Awaitable
from functools import partial
from pathlib import Path
from typing import Any, Literal

from branchwise.config import sources
from branchwise.config.schema import BenchSettings
from branchwise.engine.budget import NOTHING, Budget, Usage
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.run import Plan, Run
from branchwise.engine.scope import Scope
from branchwise.engine.tasks import together
from branchwise.engine.values import digest
from branchwise.env import cluster
from branchwise.evaluators.program import suite
from branchwise.evaluators.program.grading import Grading
from branchwise.jobs.bench import table, tasks
from branchwise.jobs.bench.grades import ONE_DRAFT, folder_of
from branchwise.jobs.bench.table import Grade
from branchwise.jobs.bench.tasks import BenchTask
from branchwise.jobs.bench.view import CHART
from branchwise.jobs.solving import program as solve
from branchwise.jobs.solving.strategies import DEFAULT_NODES, policy_for
from branchwise.models import clients
from branchwise.models.cache import Cache
from branchwise.models.client import Client
from branchwise.report.progress import say
from branchwise.runs.job import Launch
from branchwise.runs.stored import Stored

log = logging.getLogger("branchwise")
SCHEMA = BenchSettings


def resume(run: Stored, settings: BenchSettings, launch: Launch) -> Awaitable[None]:
    return start(str(run.moved(Path(run.history.header["config"]["subject"]))), settings, launch)


async def start(subject: str, settings: BenchSettings, launch: Launch) -> None:
    path = Path(subject).absolute()
    chosen = tasks.read(path)[:: settings.every]
    # `sample` is always run, since every other row is compared with it.
    names = list(dict.fromkeys(["sample", *(settings.strategy or ["lats", "adaptive"])]))
    for name in names:
        policy_for(_for_row(settings, name))
    settings = solve.pinned(settings)
    cache = Cache(settings.cache) if settings.cache else None
    models = [clients.client(settings, name, cache) for name in settings.model]
    # Only a digest of the tasks is stored: hidden tests stay out of every journal.
    identity = {"tasks": digest(repr(chosen)), "strategies": names} | settings.fixed()
    identity |= {"budget per task": sources.budget(settings, DEFAULT_NODES).limits()}
    stored = sources.stored(settings) | {"subject": str(path)}
    # Tasks side by side would take each other's time on an embedded model.
    is_alone = settings.budget_time and any(model.server for model in models)
    workers = settings.workers or (1 if is_alone else solve.DEFAULT_WORKERS)
    require = solve.sandbox_for(settings).require
    async with (
        cluster.connected(settings.dask, require, settings.retry_time) as place,
        clients.ready(models),
    ):
        plan = Plan("bench", identity, Budget(), stored, launch.claim(), workers, settings.seed)
        with Run(plan, place) as run:
            await _Bench(run, settings, models, [ONE_DRAFT, *names]).compare(chosen)


def _for_row(settings: BenchSettings, name: str) -> BenchSettings:
    changes: dict[str, object] = {"strategy": [name], "workers": 1}
    if name == ONE_DRAFT:
        changes |= {"strategy": ["sample"], "budget_nodes": 1, "candidates": 1}
    return settings.but(**changes)


class _Bench:
    def __init__(self, run: Run, settings: BenchSettings, models: list[Client], rows: list[str]):
        self.run, self.settings, self.models, self.rows = run, settings, models, rows
        self.folder = run.plan.folder or Path()
        self.turns = asyncio.Semaphore(run.plan.workers)
        self.done, self.usage = 0, NOTHING

    async def compare(self, chosen: list[BenchTask]) -> None:
        scopes = [self.run.scope.child(number) for number in range(len(chosen))]
        faults = await together(map(self._reference_fault, chosen, scopes))
        left_out = [task.name for task, fault in zip(chosen, faults, strict=True) if fault]
        kept = [number for number, fault in enumerate(faults) if not fault]
        if not kept:
            raise InputError(
                "Every task's reference solution fails here. Check --python and --timeout."
            )
        self.run.state.note("plan", tasks=len(kept), left_out=left_out, cost=self._cost())
        say(f"[0/{len(kept)}]")
        results = await together(self._task(n, chosen[n], scopes[n], len(kept)) for n in kept)
        outcomes = {row: {n: each[row] for n, each in enumerate(results)} for row in self.rows}
        try:
            (self.folder / CHART).write_text(table.chart(outcomes, self._cost()))
        except OSError as error:
            raise Outage(f"Cannot write the chart: {error.strerror}.") from None
        facts = {"rows": table.rows(outcomes), "left_out": left_out, "usage": self.usage.record()}
        self.run.end("finished", "exhausted", **facts)

    def _cost(self) -> Literal["tokens", "seconds"]:
        """What is budgeted, or else what the model costs. A cached reply takes no time."""
        settings, is_embedded = self.settings, all(model.server for model in self.models)
        is_timed = settings.budget_time or (is_embedded and settings.budget_tokens is None)
        return "seconds" if is_timed and not settings.cache else "tokens"

    async def _fault(self, task: BenchTask, code: str) -> str | None:
        sandbox = solve.sandbox_for(self.settings)
        check = Grading(sandbox, task.hidden, suite.build(task.hidden), code)
        return next(iter((await self.run.workers.place(check))["failures"]), None)

    async def _reference_fault(self, task: BenchTask, scope: Scope) -> bool:
        async def fails() -> bool:
            async with self.turns:
                return task.reference is not None and bool(await self._fault(task, task.reference))

        if failed := await scope.once("reference", None, fails):
            log.warning("%s is left out: its own reference solution fails here.", task.name)
        return failed

    async def _task(
        self, number: int, task: BenchTask, scope: Scope, total: int
    ) -> dict[str, Grade]:
        outcomes = {}
        async with self.turns:  # one after another, so that each strategy finds the others' replies
            for name in self.rows:
                attempt = partial(self._attempt, number, task, name)
                outcomes[name], usage = await scope.once(name, None, attempt)
                self.usage += Usage(**usage)
        self.done += 1
        right = ", ".join(name for name in self.rows if outcomes[name]["right"]) or "none"
        say(f"[{self.done}/{total}] {task.name}: right: {right}")
        return outcomes

    async def _attempt(
        self, number: int, task: BenchTask, name: str
    ) -> tuple[Grade, dict[str, Any]]:
        folder = folder_of(self.folder, number, name)
        settings, place = _for_row(self.settings, name), self.run.workers.place
        tests = suite.build(task.visible)
        solution = await solve.search(task.visible, tests, settings, self.models, place, folder)
        usage, seconds = solution.run.state.ledger.spent, solution.run.state.ledger.seconds
        right = solution.best is not None and not await self._fault(task, solution.best.state)
        grade = Grade(
            right=right, solved=solution.status == "solved",
            tokens=usage.tokens, calls=usage.calls, usd=usage.usd, seconds=seconds,
        )  # fmt: skip
        return grade, usage.record()
