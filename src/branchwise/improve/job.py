"""One `improve` run from the command line: baseline, search, and the winner's confirmation."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from branchwise.engine.drive import drive, in_time
from branchwise.engine.errors import Exhausted, InputError
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.run import Plan, Run
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Step
from branchwise.execution import cluster
from branchwise.improve.ideas import Adviser
from branchwise.improve.measure import confirm as confirmation
from branchwise.improve.measure.evaluators import BrokenBaseline, Commands
from branchwise.improve.measure.preflight import Assembly, stored_identity
from branchwise.improve.measure.significance import MOST_REPEATS
from branchwise.improve.strategies.bridge import Lab
from branchwise.improve.strategies.plugin import MetricHandler, iterate, make_strategy
from branchwise.improve.strategies.types import (
    ContextData,
)
from branchwise.models import clients
from branchwise.policies.adaptive import Adaptive
from branchwise.repo.agents.builtin import Builtin
from branchwise.settings import files, sources, strategies
from branchwise.settings.schema import ImproveSettings
from branchwise.settings.strategies import LinearParams

log = logging.getLogger("branchwise")
DEFAULT_NODES, MAX_GOAL = 20, 200_000
_UNBOUNDED = (
    "An outside agent's own tokens and dollars cannot be bounded from here. Each of its runs "
    "counts as one call; --budget-nodes, --budget-calls and --budget-time do limit it."
)


async def improve(
    place: Path,
    settings: ImproveSettings,
    claim: Callable[[], Path],
    watch: Callable[[Run], AbstractContextManager[object]],
    goal: str | None = None,
) -> None:
    """Start or resume. `goal` is the stored one, which is not to be read again."""
    _check(settings)
    goal = goal or files.given(settings.goal or "", "the goal", MAX_GOAL)
    has_agent = settings.agent_command or settings.agent not in (None, "builtin")
    if not settings.model and (has_agent or settings.agent_model):
        settings = settings.but(model=["none" if has_agent else settings.agent_model])
    settings, stored = clients.with_model(settings), stored_identity(settings.run_dir)
    models = [name for name in settings.model if name != "none"]
    name, params = strategies.chosen(settings)
    parts = await Assembly.inspect(place, settings, stored, partial(clients.client, settings))
    strategy = make_strategy(
        name, params, settings, MetricHandler(goal, parts.site, settings.maximize), models
    )
    tuning = getattr(strategy, "_params", None)
    if not isinstance(tuning, LinearParams):  # a custom strategy's parameters are its own
        tuning = strategies.checked("improve", "adaptive", {} if strategy else params)
    for model in (*models, *tuning.models()):
        parts.client(model)
    agent = parts.agent(models)
    idle = clients.idle_budgets(settings, parts.clients)
    if not isinstance(agent, Builtin):
        log.warning(_UNBOUNDED)
        idle = [] if settings.agent == "claude" else ["tokens", "usd"]
    async with (
        cluster.connected(settings.dask, parts.site.require, settings.retry_time) as where,
        clients.ready(parts.clients),
    ):
        folder, judge = claim(), Commands(parts.site, parts.quiet(), parts.hint)
        problem, identity = await parts.problem(judge, agent, folder, stored, settings.maximize)
        problem.target, problem.patience = settings.target, settings.patience
        identity |= {"objective": goal, "strategy": name, "params": params} | settings.fixed()
        kept = sources.stored(settings) | {"subject": str(place.absolute())}
        plan = Plan(
            "improve",
            identity,
            sources.budget(settings, DEFAULT_NODES, idle),
            kept,
            folder,
            settings.workers or 1,
            settings.seed,
            settings.maximize,
        )
        with _forgotten_if_broken(folder), Run(plan, problem, where) as run, watch(run):
            run.cleanup.callback(problem.workspace.sweep)
            try:
                async with in_time(run):
                    await run.plant()
                    keeper = confirmation.Timekeeper(run, problem, settings.repeats)
                if strategy is not None:
                    stop_reason = await iterate(
                        Lab(run, problem, parts.client, models), strategy, ContextData(goal)
                    )
                else:
                    problem.briefer = partial(_brief, parts, goal, tuning)
                    stop_reason = await drive(run, Adaptive._over(models or [""], endless=True))
            except Exhausted as stop:
                run.end("unchanged", stop.reason)
                return
            verification = await confirmation.confirm(run, problem, judge, keeper)
            status = "improved" if verification.get("confirmed") else "unchanged"
            best = problem.best or run.tree[0]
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
def _forgotten_if_broken(folder: Path) -> Iterator[None]:
    """Nothing was spent, and the mended command must be able to use the same folder."""
    try:
        yield
    except BrokenBaseline:
        (folder / FILE_NAME).unlink()
        with contextlib.suppress(OSError):
            folder.rmdir()
        raise


async def _brief(
    parts: Assembly, goal: str, params: LinearParams, step: Step, scope: Scope
) -> dict[str, Any]:
    """For `adaptive`: one idea for the chosen node, from the chosen model."""
    tree, adviser = scope.run.tree, Adviser(parts.project, goal)
    lessons, ideas = [tree[number] for number in step.choice.context], []
    if name := params.idea_generation_model or step.choice.action:
        ideas = await adviser.propose(
            scope, parts.client(name), tree[step.choice.parent], lessons, 1
        )
    return {
        "idea": ideas[0] if ideas else adviser.own_idea(lessons),
        "goal": goal,
        "tries": params.code_debug_tries,
    }
