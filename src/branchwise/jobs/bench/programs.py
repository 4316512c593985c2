"""Run `bench` on a file: one `solve` run for each task and strategy, graded on the hidden tests.

With --cache, strategies that ask the same question for the kth time get the same reply, and each is
charged for it. That pairs the comparison, but a cached reply takes no time.
"""

import logging
from collections.abc import Awaitable
from dataclasses import replace
from pathlib import Path
from typing import Any

from branchwise.config import strategies
from branchwise.config.spec import BenchTask, ProgramTask, RunSpec
from branchwise.engine.budget import Budget, Usage
from branchwise.engine.errors import InputError
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.tasks import together
from branchwise.engine.values import digest
from branchwise.evaluators.program import suite
from branchwise.evaluators.program.grading import Grading
from branchwise.jobs.bench import table, tasks
from branchwise.jobs.bench.comparison import Comparison
from branchwise.jobs.bench.grades import ONE_DRAFT
from branchwise.jobs.bench.table import Cost, Grade
from branchwise.jobs.launch import Launch
from branchwise.jobs.opening import RunSetup, bounded, open_run
from branchwise.jobs.solving import DEFAULT_NODES
from branchwise.jobs.solving import program as solve
from branchwise.models import clients
from branchwise.models.cache import Cache
from branchwise.models.client import Client
from branchwise.runs.stored import Stored

log = logging.getLogger("branchwise")
Spec = RunSpec[BenchTask]


def resume(run: Stored, spec: Spec, launch: Launch) -> Awaitable[None]:
    return start(str(run.moved(Path(run.history.header["config"]["subject"]))), spec, launch)


async def start(subject: str | None, spec: Spec, launch: Launch) -> None:
    if subject is None:
        raise InputError("Give a file of tasks, or --history N with --check COMMAND.")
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
        await _Programs(opened.run, spec, models, [ONE_DRAFT, *names], chosen).compare_sound_tasks()


def _for_row(spec: Spec, name: str) -> RunSpec[ProgramTask]:
    """Derive the spec of the `solve` runs behind one row of the table."""
    budget, candidates = spec.budget, spec.task.candidates
    if name == ONE_DRAFT:
        name, budget, candidates = "sample", replace(budget, nodes=1), 1
    search = replace(spec.search, strategy=(name,), workers=1)
    task = ProgramTask(candidates=candidates)
    return RunSpec("solve", task, spec.model, budget, spec.env, search=search)


class _Programs(Comparison):
    def __init__(
        self,
        run: Run,
        spec: Spec,
        models: list[Client],
        rows: list[str],
        chosen: list[tasks.BenchTask],
    ) -> None:
        super().__init__(run, rows)
        self.spec, self.models, self.tasks = spec, models, chosen

    async def compare_sound_tasks(self) -> None:
        """Compare the rows on the tasks whose own reference solution does not fail."""
        scopes = [self.run.scope.child(number) for number in range(len(self.tasks))]
        failed = await together(map(self._reference_fails, self.tasks, scopes))
        left_out = [task.name for task, fails in zip(self.tasks, failed, strict=True) if fails]
        kept = {n: self.tasks[n].name for n, fails in enumerate(failed) if not fails}
        if not kept:
            raise InputError(
                "Every task's reference solution fails here. Check --python and --timeout."
            )
        await self.compare(kept, left_out, self._cost())

    def _cost(self) -> Cost:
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

    async def attempt(self, task: int, row: str, folder: Path) -> tuple[Grade, Usage]:
        given, spec, place = self.tasks[task], _for_row(self.spec, row), self.run.workers.place
        tests = suite.build(given.visible)
        solution = await solve.search(
            given.visible, tests, spec, self.models, lambda: folder, place=place
        )
        best, ledger = solution.best, solution.run.state.ledger
        is_right = best is not None and not await self._first_failure(given, best.state)
        is_solved = solution.status == "solved"
        return table.grade(is_right, is_solved, ledger.spent, ledger.seconds), ledger.spent
