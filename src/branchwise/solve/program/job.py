"""One `solve` run, from its checks of the input to its last record."""

import contextlib
import os
import shutil
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from branchwise.engine.drive import drive, in_time
from branchwise.engine.errors import Exhausted, InputError, Outage
from branchwise.engine.run import Plan, Run
from branchwise.engine.steps import Policy
from branchwise.engine.tasks import Place
from branchwise.engine.tree import Node
from branchwise.execution import cluster
from branchwise.execution.sandbox.python import LIMITS, Sandbox
from branchwise.models import clients
from branchwise.models.client import Client
from branchwise.policies.adaptive import Endless
from branchwise.policies.mcts import LATS
from branchwise.policies.sample import Sample
from branchwise.runs.job import Launch, Watch
from branchwise.runs.stored import Stored
from branchwise.settings import files, sources, strategies
from branchwise.settings.schema import ProgramSettings, SandboxSettings, SolveSettings
from branchwise.solve.program import suite as suites
from branchwise.solve.program.agreement import vote
from branchwise.solve.program.checks import Grading, Marks
from branchwise.solve.program.data import attempt
from branchwise.solve.program.problem import Solve
from branchwise.solve.program.prompts import Questions
from branchwise.solve.program.task import Task, read

S = TypeVar("S", bound=ProgramSettings)
DEFAULT_NODES, DEFAULT_WORKERS = 16, 4
SCHEMA = SolveSettings


@dataclass(frozen=True)
class Solution:
    status: str
    best: Node | None
    run: Run


def start(subject: str, settings: SolveSettings, launch: Launch) -> Awaitable[None]:
    return _command(read(subject, settings), settings, launch)


def resume(run: Stored, settings: SolveSettings, launch: Launch) -> Awaitable[None]:
    task = Task(**{name: v for name, v in run.identity.items() if name in Task.__annotations__})
    if task.project is not None:
        project = run.history.header["config"].get("project", task.project)
        tests = task.tests_path and str(run.moved(settings.tests[0]))
        task = replace(task, project=str(run.moved(Path(project))), tests_path=tests)
    if settings.python is not None:
        settings = settings.but(python=str(run.moved(Path(settings.python))))
    return _command(task, settings, launch)


async def _command(task: Task, settings: SolveSettings, launch: Launch) -> None:
    out = settings.out
    if out and (out.is_dir() or not os.access(out if out.exists() else out.parent, os.W_OK)):
        raise InputError(f"Cannot write --out {out}. Name a file in a folder that is writable.")
    solution = await solve(task, settings, launch.claim, launch.watch)
    if out and solution.best and solution.status != "unsolved":
        try:
            files.write(out, f"{solution.best.state.rstrip()}\n")
        except OSError as error:
            raise Outage(f"Cannot write --out {out}: {error.strerror}.") from None


def sandbox_for(settings: SandboxSettings, project: str | None = None) -> Sandbox:
    limits = replace(LIMITS, seconds=settings.timeout or LIMITS.seconds)
    return Sandbox(settings.python, limits, not settings.unconfined, project)


def policy_for(settings: ProgramSettings) -> Policy:
    name, params = strategies.chosen(settings)
    given = strategies.checked("solve", name, params)
    if name == "lats":
        return LATS(given.uct_constant, given.expansion_n)
    return Sample() if name == "sample" else Endless()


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
            _check_tests(await place(Grading(sandbox, task, suite, "")), task)
        async with clients.ready(models):
            return await search(task, settings, models, place, folder(), watch)


async def search(
    task: Task,
    settings: ProgramSettings,
    models: Sequence[Client],
    place: Place,
    folder: Path | None,
    watch: Watch = contextlib.nullcontext,
) -> Solution:
    suite, policy = suites.build(task), policy_for(settings)
    strategy, params = strategies.chosen(settings)
    questions = Questions(task, suite, settings.prompts)
    sandbox = sandbox_for(settings, task.project)
    identity = asdict(task) | settings.fixed()
    identity |= {"strategy": strategy, "params": params, "timeout": sandbox.limits.seconds}
    origin = {name: identity.pop(name) for name in ("project", "tests_path")}
    budget = sources.budget(settings, DEFAULT_NODES, clients.idle_budgets(settings, models))
    plan = Plan(
        "solve", identity, budget, sources.stored(settings) | origin, folder,
        settings.workers or DEFAULT_WORKERS, settings.seed,
        actions=tuple(settings.model), origin=origin,
    )  # fmt: skip
    with Run(plan, place) as run, watch(run):
        reflects = strategy == "lats"
        problem = Solve(run, task, suite, sandbox, questions, models, reflects, settings.candidates)
        if settings.candidates > 1 and budget.seconds:
            run.account.ledger.kept_seconds = min(5, budget.seconds / 10)
        stop_reason = await drive(run, problem, policy)
        run.account.ledger.kept_seconds = 0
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


def _check_tests(marks: Marks, task: Task) -> None:
    """Judges the tests by what they make of an empty program."""
    if marks["missing"]:
        raise InputError(
            f"The tests import {marks['missing'][0]}, which the sandbox's Python lacks. The "
            f"program is the module `{task.module}`; --module gives it another name, and lets it "
            "see the project in this folder. For a package, give a --python that has it."
        )
    if not marks["total"]:
        raise InputError("Every test is skipped, so none could verify a program. Enable some.")
    if not marks["failures"]:
        raise InputError(
            "The tests pass with an empty program, so they cannot verify one. "
            f"Make them call the program, which is the module `{task.module}`."
        )
