"""One `solve` run, from its checks of the input to its last record."""

import contextlib
import os
import shutil
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from branchwise.code.program.agreement import vote
from branchwise.code.program.data import attempt
from branchwise.code.program.problem import Solve
from branchwise.code.program.prompts import Questions
from branchwise.config import sources, strategies
from branchwise.config.schema import ProgramSettings, SandboxSettings, SolveSettings
from branchwise.engine.drive import drive, in_time
from branchwise.engine.errors import Exhausted
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.journal.history import History
from branchwise.engine.node import Node
from branchwise.engine.run import Plan, Run
from branchwise.engine.tasks import Place
from branchwise.env import cluster
from branchwise.env.sandbox.python import LIMITS, Sandbox
from branchwise.evaluators.program import preflight
from branchwise.evaluators.program import suite as suites
from branchwise.evaluators.program.suite import Suite
from branchwise.evaluators.program.task import Task, module_file, read
from branchwise.jobs.solving.out import Out, styled_like
from branchwise.jobs.solving.strategies import DEFAULT_NODES, policy_for, profiles
from branchwise.models import clients
from branchwise.models.client import Client
from branchwise.models.prompts import Prompts
from branchwise.policies import repairing
from branchwise.runs.inbox import Inbox
from branchwise.runs.job import Launch, Watch
from branchwise.runs.stored import Stored

S = TypeVar("S", bound=ProgramSettings)
DEFAULT_WORKERS = 4
_PLACES = ("project", "tests_path", "home")  # a task's paths, which may move with its run


@dataclass(frozen=True)
class Solution:
    status: str
    best: Node | None
    run: Run


def start(subject: str, settings: SolveSettings, launch: Launch) -> Awaitable[None]:
    return _command(_as_begun(read(subject, settings), settings), settings, launch)


def _as_begun(task: Task, settings: SolveSettings) -> Task:
    """The same command resumes from the code that the run began with, which `--out` may replace."""
    folder = settings.run_dir
    if folder is None or not os.path.isfile(folder / FILE_NAME):
        return task
    if settings.start and not _rewrites_start(task, settings):
        return task
    history = History.read(folder)
    if not history.header:
        return task
    has_succeeded = any(end["status"] in ("solved", "unverified") for end in history.ends)
    from_module = not settings.start and not history.header["config"].get("start")
    if from_module or (settings.start and has_succeeded):
        return replace(task, start=history.header["identity"].get("start"))
    return task


def _rewrites_start(task: Task, settings: SolveSettings) -> bool:
    start = settings.start or module_file(task.project, task.module)
    return bool(
        start and settings.out and os.path.realpath(start) == os.path.realpath(settings.out)
    )


def resume(run: Stored, settings: SolveSettings, launch: Launch) -> Awaitable[None]:
    stored = {name: v for name, v in run.identity.items() if name in Task.__annotations__}
    for name in _PLACES:
        if place := run.history.header["config"].get(name, stored.get(name)):
            stored[name] = str(run.moved(Path(place)))
    if settings.python is not None:
        settings = settings.but(python=str(run.moved(Path(settings.python))))
    return _command(Task(**stored), settings, launch)


async def _command(task: Task, settings: SolveSettings, launch: Launch) -> None:
    if settings.out is None:
        await solve(task, settings, launch.claim, launch.watch)
        return
    with Out(settings.out) as out:
        solution = await solve(task, settings, launch.claim, out.watching(launch.watch))
        if launch.folder and solution.best and solution.status != "unsolved":
            program = f"{solution.best.state.rstrip()}\n".encode(errors="replace").decode()
            if _rewrites_start(task, settings):
                program = styled_like(out.first, program)
            out.write(program, launch.folder)


def sandbox_for(settings: SandboxSettings, project: str | None = None) -> Sandbox:
    limits = replace(LIMITS, seconds=settings.timeout or LIMITS.seconds)
    return Sandbox(settings.python, limits, not settings.unconfined, project)


def pinned(settings: S) -> S:
    """The settings with all that depends on this folder or moment made explicit."""
    python = settings.python
    if python is not None:
        python = os.path.expanduser(python)
        python = os.path.abspath(python) if os.sep in python else shutil.which(python) or python
    return clients.with_model(settings).but(python=python)


async def solve(
    task: Task, settings: SolveSettings, folder: Callable[[], Path | None], watch: Watch
) -> Solution:
    """Start or resume. `folder` is asked for only once the input has proved sound."""
    suite, sandbox = suites.build(task), sandbox_for(settings, task.project)
    policy_for(settings)
    settings = pinned(settings)
    sandbox = replace(sandbox, python=settings.python)
    models = [clients.client(settings, name) for name in settings.model]
    async with cluster.connected(settings.dask, sandbox.require, settings.retry_time) as place:
        if suite.size:
            await preflight.check(sandbox, task, suite, place)
        async with clients.ready(models):
            return await search(task, suite, settings, models, place, folder(), watch)


async def search(
    task: Task,
    suite: Suite,
    settings: ProgramSettings,
    models: Sequence[Client],
    place: Place,
    folder: Path | None,
    watch: Watch = contextlib.nullcontext,
) -> Solution:
    policy = policy_for(settings, settings.model, await profiles(models))
    strategy, params = strategies.chosen(settings)
    questions = Questions(task, suite, Prompts(["branchwise.code"], settings.prompts))
    sandbox = sandbox_for(settings, task.project)
    identity = asdict(task) | settings.fixed()
    identity |= {"strategy": strategy, "params": params, "timeout": sandbox.limits.seconds}
    origin = {name: identity.pop(name) for name in _PLACES}
    budget = sources.budget(settings, DEFAULT_NODES, clients.idle_budgets(settings, models))
    plan = Plan(
        "solve", identity, budget, sources.stored(settings) | origin, folder,
        settings.workers or DEFAULT_WORKERS, settings.seed,
        actions=repairing.actions(settings.model), origin=origin,
    )  # fmt: skip
    with Run(plan, place) as run, watch(run):
        problem = Solve(run, task, suite, sandbox, questions, models, strategy, settings.candidates)
        if settings.candidates > 1 and budget.seconds:
            run.state.ledger.kept_seconds = min(5, budget.seconds / 10)
        stop_reason = await Inbox(run, settings.hint).heeded(drive(run, problem, policy))
        run.state.ledger.kept_seconds = 0
        facts: dict[str, Any] = {}
        scored = (node for node in run.tree if node.score is not None)
        best = max(problem.passing[:1] or scored, key=_merit, default=None)
        if suite.size and len(problem.passing) > 1 and settings.candidates > 1:
            with contextlib.suppress(Exhausted):
                async with in_time(run):
                    best, facts["agreement"] = await vote(problem, run.scope.child("vote"))
        status = ("solved" if suite.size else "unverified") if problem.passing else "unsolved"
        best = best or next((node for node in run.tree if node.state), None)
        run.end(status, stop_reason, best=best and best.id, **facts)
        return Solution(status, best, run)


def _merit(node: Node) -> tuple[float, float]:
    return node.score or 0.0, attempt(node).get("tiebreak", 0.0)
