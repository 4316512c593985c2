"""Run `bench --history`: one `solve --check` for each past fix and row, graded by its own tests."""

import contextlib
import logging
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from branchwise.agents import choice
from branchwise.config.spec import HistoryTask, PatchTask, RunSpec
from branchwise.engine.budget import Budget, Usage
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.run import Run
from branchwise.engine.text import dollars, one_line, plural
from branchwise.env.project import Project, Start, stored_base
from branchwise.evaluators.tests.rules import Rules
from branchwise.jobs import task_messages
from branchwise.jobs.bench import commits, rows, table
from branchwise.jobs.bench.commits import Commit
from branchwise.jobs.bench.comparison import Comparison
from branchwise.jobs.bench.past_fix import PastFix
from branchwise.jobs.bench.table import Grade
from branchwise.jobs.launch import Launch
from branchwise.jobs.opening import Checkout, RunSetup, bounded, open_run
from branchwise.jobs.solving import DEFAULT_NODES, SUCCESSES, patch
from branchwise.jobs.solving.patch_project import open_project, report_path
from branchwise.models import clients
from branchwise.models.cache import Cache
from branchwise.models.clients import ModelSet
from branchwise.repo import cleaning
from branchwise.repo.git.branches import Branches, BrokenBaseline, earlier, locate
from branchwise.repo.git.repository import Repository
from branchwise.report.progress import say
from branchwise.runs.stored import Stored

log = logging.getLogger("branchwise")
Spec = RunSpec[HistoryTask]


async def start(subject: str | None, spec: Spec, launch: Launch) -> None:
    if subject is not None:
        raise InputError("Give a file of tasks or --history, not both.")
    await _bench(Path(), spec, launch)


async def resume(run: Stored, spec: Spec, launch: Launch) -> None:
    await _bench((await locate(run)).top / run.identity["folder"], spec, launch)


async def _bench(folder: Path, spec: Spec, launch: Launch) -> None:
    repository, stored = await Repository.find(folder), earlier(spec.search.run_dir, "bench")
    head = await stored_base(repository, stored) or await repository.head()
    spec = rows.with_models(spec)
    specs = rows.rows_of(spec)
    project = await _project(repository, head, next(iter(specs.values())))
    models = _models(spec, specs, project)
    budget = bounded(spec.budget, DEFAULT_NODES)
    setup = RunSetup(
        {"rows": list(specs), "budget per task": budget.limits(), "every": spec.task.every},
        Budget(),  # the spec's budget is for each task and row
        {client for each in models.values() for client in each.made.values()},
        project.require,
        checkout=Checkout(repository, head, stored, None),
    )
    async with open_run(spec, setup, launch.claim) as (run, branches, _):
        assert branches and spec.task.history
        run.state.cleanup.callback(branches.worktrees([]).sweep)
        say(_extent(spec.task.history, len(specs), budget))
        with task_messages.condensed():
            await _History(run, branches, specs, models).replay(spec.task.history, spec.task.every)


async def _project(repository: Repository, base: str, spec: RunSpec[PatchTask]) -> Project:
    project = await open_project(Start(repository, base, is_sealed=True), spec)
    report_path(spec.task, project)
    return project


def _models(
    spec: Spec, specs: dict[str, RunSpec[PatchTask]], project: Project
) -> dict[str, ModelSet]:
    """Give each row its models, and refuse an agent that cannot start before any row is paid."""
    replies = Cache(spec.task.cache) if spec.task.cache else None
    client, models = cache(partial(clients.client, spec.model, cache=replies)), {}
    for name, row in specs.items():
        models[name] = ModelSet([each for each in row.model.names if each != "none"], client)
        choice.agent_for(project, row.agent, row.model, row.env, models[name], workers=1)
    return models


def _extent(tasks: int, count: int, budget: Budget) -> str:
    whole = f" The budgets add up to {dollars(budget.usd * tasks * count)}." if budget.usd else ""
    return f"{plural(count, 'row')} will each attempt {plural(tasks, 'task')}.{whole}"


class _History(Comparison):
    def __init__(
        self,
        run: Run,
        branches: Branches,
        specs: dict[str, RunSpec[PatchTask]],
        models: dict[str, ModelSet],
    ) -> None:
        super().__init__(run, list(specs))
        self._branches, self._specs, self._models = branches, specs, models
        self._repository = branches.repository
        self._tasks: list[Commit] = []
        self._fixes: dict[Commit, PastFix] = {}

    async def replay(self, wanted: int, every: int) -> None:
        candidates = commits.candidates(self._repository, self._branches.base, every)
        self._tasks, passed_over = await commits.chosen(self.run, candidates, wanted, self._examine)
        await self.compare(dict(enumerate(each.name for each in self._tasks)), passed_over, None)

    async def _examine(self, commit: Commit) -> None:
        with task_messages.of_task(commit.id[:7]):
            fix = await self._fix_of(commit)
            with contextlib.closing(fix):
                await fix.examine()
        self._fixes[commit] = fix

    async def _fix_of(self, commit: Commit) -> PastFix:
        spec = self._specs[self.rows[0]]
        project = await _project(self._repository, commit.parent, spec)
        branches = replace(self._branches, part=commit.id[:12])
        rules = Rules(report_path(spec.task, project), spec.task.ignore_test, reproduce=True)
        environment = project.environment(branches, self.run.workers.place)
        return PastFix(commit.id, project, environment, rules)

    async def attempt(self, task: int, row: str, folder: Path) -> tuple[Grade, Usage]:
        commit = self._tasks[task]
        run = await self._search(commit, row, folder)
        with task_messages.of_task(commit.id[:7]):
            if run.best and run.best.id:
                is_right = await self._is_right(
                    commit, run.end.get("commit") or run.best.state["commit"]
                )
            else:
                errors = (node.error for node in run.history.tree if node.error)
                cause = one_line(next(errors, f"It stopped at {run.end['stop_reason']}."), 200)
                log.warning("%s gave no patch. %s", row, cause)
                is_right = False
        is_solved = run.status in SUCCESSES
        return table.grade(is_right, is_solved, run.usage, run.history.seconds), run.usage

    async def _is_right(self, commit: Commit, result: str) -> bool:
        if commit not in self._fixes:  # It was examined before a resume.
            self._fixes[commit] = await self._fix_of(commit)
        with contextlib.closing(self._fixes[commit]) as fix:
            return await fix.is_right(result)

    async def _search(self, commit: Commit, row: str, folder: Path) -> Stored:
        spec, top = self._specs[row], self._repository.top
        spec = replace(spec, search=replace(spec.search, run_dir=folder))
        shared = patch.Shared(self.run.workers.place, self._models[row])
        task = patch.Task(commit.message, base=commit.parent)
        try:
            await patch.search(
                top / self._repository.folder, task, spec, lambda: folder,
                lambda _: task_messages.of_task(commit.id[:7]), shared,
            )  # fmt: skip
        except BrokenBaseline as error:  # which would have the whole bench deleted
            raise Outage(
                f"A search could start before {commit.name}, and now cannot. {error}\n"
                "The run is kept. Fix that, then resume."
            ) from None
        return Stored.read(folder)

    async def graded(self, folder: Path) -> None:
        await cleaning.discard(self._repository, folder)
