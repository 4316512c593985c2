"""Run `solve --check`, from the snapshot of the repository to the end record."""

from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from pathlib import Path

from branchwise.agents import choice
from branchwise.code.patch_context import Critic
from branchwise.code.patch_problem import Patching
from branchwise.config import files, strategies
from branchwise.config.spec import PatchTask, RunSpec
from branchwise.engine.drive import drive
from branchwise.engine.node import Node
from branchwise.env.sandbox.python import Sandbox
from branchwise.env.shell import Shell
from branchwise.evaluators.program.task import MAX_TASK
from branchwise.jobs.opening import Checkout, RunSetup, bounded, open_run
from branchwise.jobs.policies import policy_for
from branchwise.jobs.solving import DEFAULT_NODES, patch_preflight
from branchwise.jobs.solving.out import Out
from branchwise.jobs.solving.patch_preflight import Preflight
from branchwise.policies import repairing
from branchwise.repo.git.branches import earlier, locate
from branchwise.runs.attempt import attempt, best_of
from branchwise.runs.inbox import Inbox
from branchwise.runs.job import Launch, Watch
from branchwise.runs.stored import Stored


def start(subject: str, spec: RunSpec[PatchTask], launch: Launch) -> Awaitable[None]:
    task = files.given(subject, "the task", MAX_TASK)
    return _command(Path(), task, spec, launch)


async def resume(run: Stored, spec: RunSpec[PatchTask], launch: Launch) -> None:
    top = (await locate(run)).top
    await _command(top / run.identity["folder"], run.objective, spec, launch)


async def _command(place: Path, task: str, spec: RunSpec[PatchTask], launch: Launch) -> None:
    if spec.task.out is None:
        await _solve(place, task, spec, launch, launch.watch)
        return
    with Out(spec.task.out) as out:
        patch = await _solve(place, task, spec, launch, out.watching(launch.watch))
        if patch is not None and launch.folder:
            out.write(patch, launch.folder)


async def _solve(
    place: Path, task: str, spec: RunSpec[PatchTask], launch: Launch, watch: Watch
) -> str | None:
    """Returns the patch of the solution, if there is one."""
    stored = earlier(spec.search.run_dir, "solve")
    strategy, params = strategies.chosen("solve", spec.search)
    strategies.checked("solve", strategy, params)
    found = await patch_preflight.inspect(place, spec, stored)
    spec = replace(spec, model=choice.with_models(spec.model, spec.agent))
    models, repository = choice.model_set(spec.model), found.project.repository
    workers, names = spec.search.workers or 1, models.names or [""]
    agent = choice.agent_for(found.project, spec.agent, spec.model, spec.env, models, workers)
    idle = choice.idle_budgets(agent, spec.model, spec.env, models)
    critic = None
    if strategy == "lats" and models.names:
        critic = Critic(task, found.project.prompts, list(map(models, models.names)))
    solution = next((node for node in stored.tree if node.goal), None)
    setup = RunSetup(
        {"task": task, "strategy": strategy, "params": params},
        bounded(spec.budget, DEFAULT_NODES, idle),
        models.made.values(),
        partial(_require, found.check.shell),
        needs_profiles=True,
        checkout=Checkout(repository, found.base, stored, solution, not found.is_committed),
        actions=repairing.actions(names),
    )
    async with open_run(spec, setup, launch.claim, watch) as (run, branches, profiles):
        assert branches
        own = {name: profiles[name] for name in models.names}
        policy = policy_for("solve", strategy, params, models=names, profiles=own)
        problem = Patching(run, task, found, branches, agent, critic, models)
        stop_reason = await Inbox(run, spec.search.hint).heeded(drive(run, problem, policy))
        best = best_of(run.tree)
        solution = best if best and best.goal else None
        warnings = await _warnings(found, solution) if solution else []
        status = "solved" if solution else "unsolved"
        run.end(status, stop_reason, best=best and best.id, warnings=warnings)
        return await repository.patch(found.base, solution.state["commit"]) if solution else None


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
