"""One `solve --check` run, from the snapshot to the last record."""

from collections.abc import Awaitable
from functools import partial
from pathlib import Path

from branchwise.agents import choice
from branchwise.code.patch_context import Critic
from branchwise.code.patch_problem import Patching
from branchwise.config import files, sources, strategies
from branchwise.config.schema import SolveSettings
from branchwise.engine.drive import drive
from branchwise.engine.node import Node
from branchwise.engine.run import Plan, Run
from branchwise.env import cluster
from branchwise.env.sandbox.python import Sandbox
from branchwise.env.shell import Shell
from branchwise.evaluators.program.task import MAX_TASK
from branchwise.jobs.solving import patch_preflight
from branchwise.jobs.solving.out import Out
from branchwise.jobs.solving.patch_preflight import Preflight
from branchwise.jobs.solving.strategies import DEFAULT_NODES, policy_for, profiles
from branchwise.models import clients
from branchwise.policies import repairing
from branchwise.repo.git.branches import Branches, earlier, forgotten_if_broken, locate
from branchwise.runs.attempt import attempt, best_of
from branchwise.runs.inbox import Inbox
from branchwise.runs.job import Launch, Watch
from branchwise.runs.stored import Stored


def start(subject: str, settings: SolveSettings, launch: Launch) -> Awaitable[None]:
    task = files.given(subject, "the task", MAX_TASK)
    return _command(Path(), task, settings, launch)


async def resume(run: Stored, settings: SolveSettings, launch: Launch) -> None:
    top = (await locate(run)).top
    await _command(top / run.identity["folder"], run.objective, settings, launch)


async def _command(place: Path, task: str, settings: SolveSettings, launch: Launch) -> None:
    if settings.out is None:
        await _solve(place, task, settings, launch, launch.watch)
        return
    with Out(settings.out) as out:
        patch = await _solve(place, task, settings, launch, out.watching(launch.watch))
        if patch is not None and launch.folder:
            out.write(patch, launch.folder)


async def _solve(
    place: Path, task: str, settings: SolveSettings, launch: Launch, watch: Watch
) -> str | None:
    """Returns the patch of the solution, if there is one."""
    stored = earlier(settings.run_dir, "solve")
    policy_for(settings)
    found = await patch_preflight.inspect(place, settings, stored)
    settings, (strategy, params) = choice.with_models(settings), strategies.chosen(settings)
    models, repository = choice.model_set(settings), found.project.repository
    agent = choice.agent_for(found.project, settings, models)
    budget = sources.budget(settings, DEFAULT_NODES, choice.idle_budgets(agent, settings, models))
    critic = None
    if strategy == "lats" and models.names:
        critic = Critic(task, found.project.prompts, list(map(models, models.names)))
    required = partial(_require, found.check.shell)
    async with (
        cluster.connected(settings.dask, required, settings.retry_time) as where,
        clients.ready(models.made.values()),
    ):
        names, own = models.names or [""], list(map(models, models.names))
        policy = policy_for(settings, names, await profiles(own))
        folder, solution = launch.claim(), next((n for n in stored.tree if n.goal), None)
        branches = await Branches.open(
            repository, found.base, folder, stored, solution, private=not found.is_committed
        )
        identity = {"task": task, "strategy": strategy, "params": params} | settings.fixed()
        plan = Plan(
            "solve", identity | branches.identity(), budget, sources.stored(settings), folder,
            settings.workers or 1, settings.seed, actions=repairing.actions(names),
            origin={"repository": str(branches.origin)},
        )  # fmt: skip
        with forgotten_if_broken(folder, branches), Run(plan, where) as run, watch(run):
            problem = Patching(run, task, found, branches, agent, critic, models)
            stop_reason = await Inbox(run, settings.hint).heeded(drive(run, problem, policy))
            best = best_of(run.tree)
            solution = best if best and best.goal else None
            warnings = await _warnings(found, solution) if solution else []
            status = "solved" if solution else "unsolved"
            run.end(status, stop_reason, best=best and best.id, warnings=warnings)
            return (
                await repository.patch(found.base, solution.state["commit"]) if solution else None
            )


async def _require(shell: Shell) -> None:
    if shell.confine:
        await Sandbox().require()  # whose message names --unconfined
    await shell.require()


async def _warnings(found: Preflight, solution: Node) -> list[str]:
    repository, commit = found.project.repository, solution.state["commit"]
    warnings = list(attempt(solution)["doubts"])
    if not solution.id:
        return ["The check passes already, so nothing was changed. Add a test that fails."]
    named = found.policy.named(found.policy.commands)
    for path in await repository.paths_changed(found.base, commit):
        if path in named and not found.policy.is_named_by_edit(path):
            warnings.append(f"The patch changes {path}, which the check names.")
    return warnings
