"""Run `bench`: one `solve` run for each task and strategy, graded once on the hidden tests."""

import asyncio
import logging
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from branchwise.config import strategies
from branchwise.config.spec import BenchTask, ProgramTask, RunSpec
from branchwise.engine.budget import NOTHING, Budget, Usage
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.tasks import together
from branchwise.engine.values import digest
from branchwise.evaluators.program import suite
from branchwise.evaluators.program.grading import Grading
from branchwise.jobs.bench import table, tasks
from branchwise.jobs.bench.grades import ONE_DRAFT, folder_of
from branchwise.jobs.bench.table import Grade
from branchwise.jobs.bench.view import CHART
from branchwise.jobs.launch import Launch
from branchwise.jobs.opening import RunSetup, bounded, open_run
from branchwise.jobs.solving import DEFAULT_NODES
from branchwise.jobs.solving import program as solve
from branchwise.models import clients
from branchwise.models.cache import Cache
from branchwise.models.client import Client
from branchwise.report.progress import say
from branchwise.runs.stored import Stored

log = logging.getLogger("branchwise")
Spec = RunSpec[BenchTask]


def resume(run: Stored, spec: Spec, launch: Launch) -> Awaitable[None]:
    return start(str(run.moved(Path(run.history.header["config"]["subject"]))), spec, launch)


async def start(subject: str | None, spec: Spec, launch: Launch) -> None:
    if subject is None:
        raise InputError("Give a file of tasks.")
    path = Path(subject).absolute()
    chosen = tasks.read(path)[:: spec.task.every]
    # `sample` is always run, since every other row is compared with it.
    names = list(dict.fromkeys(["sample", *(spec.task.strategies or ["lats", "adaptive"])]))
    for name in names:
        strategies.checked("solve", *strategies.chosen("solve", _for_row(spec, name).search))
    spec = solve.pinned(spec)
    cache = Cache(spec.task.cache) if spec.task.cache else None
    models = [clients.client(spec.model, name, cache) for name in spec.model.names]
    # Only a digest of the tasks is stored: hidden tests stay out of every journal.
    identity: dict[str, Any] = {"tasks": digest(repr(chosen)), "strategies": names}
    identity["budget per task"] = bounded(spec.budget, DEFAULT_NODES).limits()
    # Parallel tasks would use up each other's time budget on an embedded model.
    is_serial = spec.budget.seconds and any(model.server for model in models)
    setup = RunSetup(
        identity,
        Budget(),  # the spec's budget is for each task
        models,
        solve.sandbox_for(spec.env).require,
        config={"subject": str(path)},
        default_workers=1 if is_serial else solve.DEFAULT_WORKERS,
    )
    async with open_run(spec, setup, launch.claim) as opened:
        await _Bench(opened.run, spec, models, [ONE_DRAFT, *names]).compare(chosen)


def _for_row(spec: Spec, name: str) -> RunSpec[ProgramTask]:
    """Derive the spec of the `solve` runs behind one row of the table."""
    budget, candidates = spec.budget, spec.task.candidates
    if name == ONE_DRAFT:
        name, budget, candidates = "sample", replace(budget, nodes=1), 1
    search = replace(spec.search, strategy=(name,), workers=1)
    task = ProgramTask(candidates=candidates)
    return RunSpec("solve", task, spec.model, budget, spec.env, search=search)


class _Bench:
    def __init__(self, run: Run, spec: Spec, models: list[Client], rows: list[str]):
        self.run, self.spec, self.models, self.rows = run, spec, models, rows
        self.folder = run.plan.folder or Path()
        self.turns = asyncio.Semaphore(run.plan.workers)
        self.done, self.usage = 0, NOTHING

    async def compare(self, chosen: list[tasks.BenchTask]) -> None:
        scopes = [self.run.scope.child(number) for number in range(len(chosen))]
        failed = await together(map(self._reference_fails, chosen, scopes))
        left_out = [task.name for task, fails in zip(chosen, failed, strict=True) if fails]
        kept = [number for number, fails in enumerate(failed) if not fails]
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
        """Choose the chart's cost axis. Seconds mean nothing when replies may be cached."""
        spec, is_embedded = self.spec, all(model.server for model in self.models)
        is_timed = spec.budget.seconds or (is_embedded and spec.budget.tokens is None)
        return "seconds" if is_timed and not spec.task.cache else "tokens"

    async def _first_failure(self, task: tasks.BenchTask, code: str) -> str | None:
        sandbox = solve.sandbox_for(self.spec.env)
        check = Grading(sandbox, task.hidden, suite.build(task.hidden), code)
        return next(iter((await self.run.workers.place(check))["failures"]), None)

    async def _reference_fails(self, task: tasks.BenchTask, scope: Scope) -> bool:
        async def fails() -> bool:
            async with self.turns:
                return task.reference is not None and bool(
                    await self._first_failure(task, task.reference)
                )

        if failed := await scope.once("reference", None, fails):
            log.warning("%s is left out: its own reference solution fails here.", task.name)
        return failed

    async def _task(
        self, number: int, task: tasks.BenchTask, scope: Scope, total: int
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
        self, number: int, task: tasks.BenchTask, name: str
    ) -> tuple[Grade, dict[str, Any]]:
        folder = folder_of(self.folder, number, name)
        spec, place = _for_row(self.spec, name), self.run.workers.place
        tests = suite.build(task.visible)
        solution = await solve.search(
            task.visible, tests, spec, self.models, lambda: folder, place=place
        )
        usage, seconds = solution.run.state.ledger.spent, solution.run.state.ledger.seconds
        right = solution.best is not None and not await self._first_failure(
            task, solution.best.state
        )
        grade = Grade(
            right=right, solved=solution.status == "solved",
            tokens=usage.tokens, calls=usage.calls, usd=usage.usd, seconds=seconds,
        )  # fmt: skip
        return grade, usage.record()
