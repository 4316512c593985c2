"""One `improve` run from the command line: baseline, search, and the winner's confirmation."""

import contextlib
import logging
from collections.abc import Awaitable, Iterator
from functools import partial
from pathlib import Path

from branchwise.engine.drive import drive, in_time, plant
from branchwise.engine.errors import Exhausted, InputError, unknown
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.objective import Objective
from branchwise.engine.run import Plan, Run
from branchwise.execution import cluster
from branchwise.improve.branches import Branches, earlier, locate
from branchwise.improve.ideas import Adviser
from branchwise.improve.measure import preflight
from branchwise.improve.measure.confirm import Timekeeper, confirm
from branchwise.improve.measure.evaluators import BrokenBaseline, CommandEvaluator, quiet_beside
from branchwise.improve.measure.significance import MOST_REPEATS
from branchwise.improve.problem import Improve
from branchwise.improve.strategies import adaptive, plugin
from branchwise.improve.strategies.base import REGISTRY
from branchwise.improve.strategies.bridge import Lab
from branchwise.improve.strategies.stepwise import BUILT_IN
from branchwise.improve.strategies.types import ContextData
from branchwise.models import clients
from branchwise.repo.agents.builtin import Builtin
from branchwise.repo.agents.choice import agent_for
from branchwise.runs.job import Launch, from_python
from branchwise.runs.stored import Stored
from branchwise.settings import files, sources, strategies
from branchwise.settings.schema import ImproveSettings

log = logging.getLogger("branchwise")
SCHEMA = ImproveSettings
DEFAULT_NODES, MAX_GOAL = 20, 200_000
_UNBOUNDED = (
    "An outside agent's own tokens and dollars cannot be bounded from here. Each of its runs "
    "counts as one call; --budget-nodes, --budget-calls and --budget-time do limit it."
)


def start(subject: str, settings: ImproveSettings, launch: Launch) -> Awaitable[None]:
    _check(settings)
    goal = files.given(settings.goal or "", "the goal", MAX_GOAL)
    if not settings.model and (settings.agent_command or settings.agent not in (None, "builtin")):
        settings = settings.but(model=["none"])
    elif not settings.model and settings.agent_model:
        settings = settings.but(model=[settings.agent_model])
    return _improve(Path(subject), goal, clients.with_model(settings), launch)


async def resume(run: Stored, settings: ImproveSettings, launch: Launch) -> None:
    if "subject" not in run.history.header["config"]:
        raise from_python(run)
    top, origin = (await locate(run)).top, Path(run.identity["repository"])
    for name, path in (("plugin", settings.plugin), ("prompts", settings.prompts)):
        if path and path.is_relative_to(origin):
            settings = settings.but(**{name: top / path.relative_to(origin)})
    await _improve(top / run.identity["folder"], run.objective, settings, launch)


async def _improve(place: Path, goal: str, settings: ImproveSettings, launch: Launch) -> None:
    stored, (name, given) = earlier(settings.run_dir), strategies.chosen(settings)
    found = await preflight.inspect(place, settings, stored)
    names = [model for model in settings.model if model != "none"]
    models = clients.Roster(names, partial(clients.client, settings))
    workers = settings.workers or 1
    plugin.load(settings)
    hosted = params = None
    if name in REGISTRY:
        handler = plugin.MetricHandler(goal, found.commands, settings.maximize)
        hosted = plugin.Hosted(settings, handler, models)
    elif name not in (known := [*strategies.BUILT_IN["improve"], *REGISTRY]):
        raise unknown("strategy", name, known)
    else:
        params = strategies.checked("improve", name, given)
        for model in params.models():
            models(model)
    agent = agent_for(found.project, settings, models)
    idle = clients.idle_budgets(settings, models.made.values())
    if not isinstance(agent, Builtin):
        log.warning(_UNBOUNDED)
        idle = [] if settings.agent == "claude" else ["tokens", "usd"]
    async with (
        cluster.connected(settings.dask, found.commands.require, settings.retry_time) as where,
        clients.ready(models.made.values()),
    ):
        folder = launch.claim()
        branches = await Branches.open(found.project.repository, found.base, folder, stored)
        identity = {"objective": goal, "strategy": name, "params": given} | settings.fixed()
        plan = Plan(
            "improve", identity | branches.identity(),
            sources.budget(settings, DEFAULT_NODES, idle),
            sources.stored(settings) | {"subject": str(place.absolute())},
            folder, workers, settings.seed, Objective(settings.maximize, settings.target),
            tuple(names or [""]), origin={"repository": str(branches.origin)},
        )  # fmt: skip
        with _forgotten_if_broken(folder, branches), Run(plan, where) as run, launch.watch(run):
            evaluator = CommandEvaluator(run, found.commands, quiet_beside(models), found.hint)
            adviser = Adviser(found.project, run.tree, goal)
            briefer = params and partial(adaptive.brief, adviser, models, params)
            problem = Improve(run, found, branches, evaluator, agent, settings.patience, briefer)
            try:
                async with in_time(run):
                    await plant(run, problem)
            except Exhausted as stop:
                return run.end("unchanged", stop.reason)
            keeper = Timekeeper(run, settings.repeats)
            if hosted:
                stop_reason = await hosted.search(Lab(problem, models, workers), ContextData(goal))
            elif name in BUILT_IN:
                planner = BUILT_IN[name].planner(problem, models, goal, params, workers)
                stop_reason = await drive(run, problem, planner)
            else:
                stop_reason = await drive(run, problem, adaptive.OverCommits(branches.lost))
            verification = await confirm(run, evaluator, problem.checkout, keeper)
            status = "improved" if verification.get("confirmed") else "unchanged"
            best = run.tree.objective.best(run.tree.nodes[1:]) or run.tree[0]
            run.end(status, stop_reason, best=best.id, verification=verification)


def _check(settings: ImproveSettings) -> None:
    for flag, example in (("goal", "'make parse() faster'"), ("metric", "'python bench.py'")):
        if not (getattr(settings, flag) or "").strip():
            raise InputError(f"--{flag} is missing. Give one, such as --{flag} {example}.")
    if settings.maximize == settings.minimize:
        raise InputError("Give either --maximize or --minimize, to say which scores are better.")
    if (settings.repeats or 0) > MOST_REPEATS:
        raise InputError(f"--repeats can be at most {MOST_REPEATS}.")


@contextlib.contextmanager
def _forgotten_if_broken(folder: Path, branches: Branches) -> Iterator[None]:
    """Nothing was spent, and the mended command must be able to use the same folder."""
    try:
        yield
    except BrokenBaseline:
        (folder / FILE_NAME).unlink()
        branches.give_up()
        with contextlib.suppress(OSError):
            folder.rmdir()
        raise
