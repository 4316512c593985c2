"""Run `solve` for a single program: check the input, search, and record the result."""

import contextlib
import os
import shutil
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from branchwise.code.program.problem import Solve
from branchwise.code.program.prompts import ProgramPrompts
from branchwise.config import strategies
from branchwise.config.spec import EnvConfig, ProgramTask, RunSpec
from branchwise.engine.drive import drive, in_time
from branchwise.engine.errors import Exhausted
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.journal.history import History
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.tasks import Place
from branchwise.env.permissions import Permissions
from branchwise.env.sandbox.python import LIMITS, PythonSandbox
from branchwise.evaluators.program import preflight
from branchwise.evaluators.program import suite as suites
from branchwise.evaluators.program.suite import Suite
from branchwise.evaluators.program.task import Task, module_file, read
from branchwise.jobs.launch import Launch, Watch
from branchwise.jobs.opening import RunSetup, bounded, open_run
from branchwise.jobs.policies import policy_for
from branchwise.jobs.solving import DEFAULT_NODES
from branchwise.jobs.solving.out import Out, styled_like
from branchwise.models import clients
from branchwise.models.client import Client
from branchwise.models.prompts import Prompts
from branchwise.policies import repairing
from branchwise.runs.attempt import attempt, merit
from branchwise.runs.inbox import Inbox
from branchwise.runs.stored import Stored

T = TypeVar("T")
DEFAULT_WORKERS = 4
_PATHS = ("project", "tests_path", "home")  # a task's paths, which may move with its run


@dataclass(frozen=True)
class Solution:
    status: str
    best: Node | None
    run: Run


def start(subject: str, spec: RunSpec[ProgramTask], launch: Launch) -> Awaitable[None]:
    return _command(_as_begun(read(subject, spec.task), spec), spec, launch)


def _as_begun(task: Task, spec: RunSpec[ProgramTask]) -> Task:
    """Restore the starting code of a stored run, since `--out` may have overwritten its file."""
    folder = spec.search.run_dir
    if folder is None or not os.path.isfile(folder / FILE_NAME):
        return task
    if spec.task.start and not _rewrites_start(task, spec):
        return task
    history = History.read(folder)
    if not history.header:
        return task
    has_succeeded = any(end["status"] in ("solved", "unverified") for end in history.ends)
    from_module = not spec.task.start and not history.header["config"].get("start")
    if from_module or (spec.task.start and has_succeeded):
        return replace(task, start=history.header["identity"].get("start"))
    return task


def _rewrites_start(task: Task, spec: RunSpec[ProgramTask]) -> bool:
    start = spec.task.start or module_file(task.project, task.module)
    return bool(
        start and spec.task.out and os.path.realpath(start) == os.path.realpath(spec.task.out)
    )


def resume(run: Stored, spec: RunSpec[ProgramTask], launch: Launch) -> Awaitable[None]:
    stored = {name: v for name, v in run.identity.items() if name in Task.__annotations__}
    for name in _PATHS:
        if place := run.history.header["config"].get(name, stored.get(name)):
            stored[name] = str(run.moved(Path(place)))
    if spec.env.python is not None:
        python = str(run.moved(Path(spec.env.python)))
        spec = replace(spec, env=replace(spec.env, python=python))
    return _command(Task(**stored), spec, launch)


async def _command(task: Task, spec: RunSpec[ProgramTask], launch: Launch) -> None:
    if spec.task.out is None:
        await solve(task, spec, launch.claim, launch.watch)
        return
    with Out(spec.task.out) as out:
        solution = await solve(task, spec, launch.claim, out.watching(launch.watch))
        if launch.folder and solution.best and solution.status != "unsolved":
            program = f"{solution.best.state.rstrip()}\n".encode(errors="replace").decode()
            if _rewrites_start(task, spec):
                program = styled_like(out.first, program)
            out.write(program, launch.folder)


def sandbox_for(env: EnvConfig, project: str | None = None) -> PythonSandbox:
    limits = replace(LIMITS, seconds=env.timeout or LIMITS.seconds)
    limits = replace(limits, memory=env.memory or LIMITS.memory)
    return PythonSandbox(env.python, limits, env.wanted_sandbox, project, Permissions.of(env))


def pinned(spec: RunSpec[T]) -> RunSpec[T]:
    """Resolve the default model and the interpreter's path, so that a resume uses the same."""
    python = spec.env.python
    if python is not None:
        python = os.path.expanduser(python)
        python = os.path.abspath(python) if os.sep in python else shutil.which(python) or python
    return replace(spec, model=clients.with_model(spec.model), env=replace(spec.env, python=python))


async def solve(
    task: Task, spec: RunSpec[ProgramTask], claim: Callable[[], Path | None], watch: Watch
) -> Solution:
    """Start or resume a search. `claim` and `watch` are as for `open_run`."""
    suite = suites.build(task)
    strategies.checked("solve", *strategies.chosen("solve", spec.search))
    spec = pinned(spec)
    models = [clients.client(spec.model, name) for name in spec.model.names]
    return await search(task, suite, spec, models, claim, watch)


async def search(
    task: Task,
    suite: Suite,
    spec: RunSpec[ProgramTask],
    models: Sequence[Client],
    claim: Callable[[], Path | None],
    watch: Watch = contextlib.nullcontext,
    place: Place | None = None,
) -> Solution:
    """Search with clients that are made already, which `bench` shares among its runs."""
    strategy, params = strategies.chosen("solve", spec.search)
    prompts = ProgramPrompts(task, suite, Prompts(["branchwise.code"], spec.model.prompts))
    sandbox, candidates = sandbox_for(spec.env, task.project), spec.task.candidates
    identity = asdict(task)
    identity |= {"strategy": strategy, "params": params, "timeout": sandbox.limits.seconds}
    paths = {name: identity.pop(name) for name in _PATHS}
    budget = bounded(spec.budget, DEFAULT_NODES, clients.idle_budgets(spec.model, models))
    setup = RunSetup(
        identity,
        budget,
        models,
        sandbox.require,
        preflight=partial(preflight.check, sandbox, task, suite) if suite.size else None,
        needs_profiles=True,
        config=paths,
        origin=paths,
        default_workers=DEFAULT_WORKERS,
        actions=repairing.actions(spec.model.names),
    )
    async with open_run(spec, setup, claim, watch, place) as (run, _, profiles):
        names = clients.cheapest_first(models)
        policy = policy_for(
            "solve", strategy, params, models=names, profiles=profiles, enough=candidates
        )
        problem = Solve(run, task, suite, sandbox, prompts, models, strategy, candidates)
        if candidates > 1 and budget.seconds:
            run.state.ledger.kept_seconds = min(5, budget.seconds / 10)
        stop_reason = await Inbox(run, spec.search.hint).poll_during(drive(run, problem, policy))
        run.state.ledger.kept_seconds = 0
        extra: dict[str, Any] = {}
        scored = (node for node in run.tree if node.score is not None)
        best = max(problem.passing[:1] or scored, key=merit, default=None)
        if suite.size and len(problem.passing) > 1:
            best, extra = await _chosen(problem, candidates)
        status = ("solved" if suite.size else "unverified") if problem.passing else "unsolved"
        best = best or next((node for node in run.tree if node.state), None)
        run.end(status, stop_reason, best=best and best.id, **extra)
        return Solution(status, best, run)


async def _chosen(problem: Solve, candidates: int) -> tuple[Node, dict[str, Any]]:
    """Choose among several passing programs. Return the node, and the facts of any vote."""
    run, comparison, passing = problem.run, problem.comparison, problem.passing
    best, vote = comparison.leader(passing)
    if candidates > 1 or any("answers" in attempt(node) for node in passing):
        writer = (problem.clients[0], problem.prompts.calls()) if candidates > 1 else None
        with contextlib.suppress(Exhausted):
            async with in_time(run):
                best, vote = await comparison.vote(passing, run.scope.child("vote"), writer)
    return best, {"agreement": vote} if vote["inputs"] and vote["programs"] > 1 else {}
