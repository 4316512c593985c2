"""Run `solve --check`, from the snapshot of the repository to the end record."""

from collections.abc import Awaitable
from dataclasses import replace
from pathlib import Path

from branchwise.agents import choice
from branchwise.code.agent_proposer import AgentProposer
from branchwise.code.critic import PatchCritic
from branchwise.code.infill.patches import InfillProposer
from branchwise.code.patch_steps import PatchSteps
from branchwise.code.problem import CodeProblem
from branchwise.config import files, strategies
from branchwise.config.spec import PatchTask, RunSpec
from branchwise.engine.drive import drive
from branchwise.evaluators.program.task import MAX_TASK
from branchwise.evaluators.tests.evaluator import CheckEvaluator
from branchwise.jobs.launch import Launch, Watch
from branchwise.jobs.opening import Checkout, RunSetup, bounded, open_run
from branchwise.jobs.policies import policy_for
from branchwise.jobs.solving import DEFAULT_NODES
from branchwise.jobs.solving.out import Out
from branchwise.jobs.solving.patch_project import open_project, report_path
from branchwise.policies import repairing
from branchwise.repo.git.branches import earlier, locate
from branchwise.runs.inbox import Inbox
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
    """Search until the check passes, and return the patch if it does."""
    stored = earlier(spec.search.run_dir, "solve")
    strategy, params = strategies.chosen("solve", spec.search)
    strategies.checked("solve", strategy, params)
    project = await open_project(place, spec, stored)
    report, repository = report_path(spec.task, project), project.repository
    spec = replace(spec, model=choice.with_models(spec.model, spec.agent))
    models = choice.model_set(spec.model)
    workers, names = spec.search.workers or 1, models.names or [""]
    agent = choice.agent_for(project, spec.agent, spec.model, spec.env, models, workers)
    idle = choice.idle_budgets(agent, spec.model, models)
    critics = list(map(models, models.names)) if strategy == "lats" else []
    solution = next((node for node in stored.tree if node.goal), None)
    has_uncommitted_work = project.base != await repository.commit_of("HEAD")
    setup = RunSetup(
        {"task": task, "strategy": strategy, "params": params},
        bounded(spec.budget, DEFAULT_NODES, idle),
        models.made.values(),
        project.require,
        needs_profiles=True,
        checkout=Checkout(repository, project.base, stored, solution, has_uncommitted_work),
        origin=project.origin,
        actions=repairing.actions(names),
    )
    async with open_run(spec, setup, launch.claim, watch) as (run, branches, profiles):
        assert branches
        environment = project.environment(branches, run.workers.place)
        evaluator = CheckEvaluator(run, project, environment, report)
        steps = PatchSteps(
            run.tree, project, task,
            AgentProposer(agent, project.policy, environment),
            InfillProposer(run.tree, project, environment, evaluator, models),
        )  # fmt: skip
        annotators = [steps.annotate, PatchCritic(task, project.prompts, critics).annotate]
        problem = CodeProblem(
            run, project, branches, environment, evaluator, steps.plan, annotators, names_root=True
        )
        own = {name: profiles[name] for name in models.names}
        search_policy = policy_for("solve", strategy, params, models=names, profiles=own)
        stop_reason = await Inbox(run, spec.search.hint).poll_during(
            drive(run, problem, search_policy)
        )
        best, is_solved, warnings, _ = await problem.conclude()
        status = "solved" if is_solved else "unsolved"
        run.end(status, stop_reason, best=best and best.id, warnings=warnings)
        if best and is_solved:
            return await repository.patch(project.base, best.state["commit"])
        return None
