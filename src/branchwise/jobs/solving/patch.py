"""Run `solve --check`, from the snapshot of the repository to the end record."""

from collections.abc import Awaitable
from dataclasses import replace
from pathlib import Path

from branchwise.agents import choice
from branchwise.code.agent_proposer import AgentProposer
from branchwise.code.critic import PatchCritic
from branchwise.code.infill.patches import InfillProposer
from branchwise.code.patch_search import PatchSearch
from branchwise.code.patch_steps import FOLLOW_UP, PatchSteps
from branchwise.code.problem import CodeProblem
from branchwise.code.second_look import SecondLook
from branchwise.config import files, strategies
from branchwise.config.spec import PatchTask, RunSpec
from branchwise.engine.journal.history import History
from branchwise.engine.node import Node
from branchwise.engine.steps import Policy
from branchwise.evaluators.patches.evaluator import PatchEvaluator
from branchwise.evaluators.program.task import MAX_TASK
from branchwise.evaluators.tests.rules import Rules
from branchwise.jobs.launch import Launch, Watch
from branchwise.jobs.opening import Checkout, RunSetup, bounded, open_run
from branchwise.jobs.policies import policy_for
from branchwise.jobs.solving import DEFAULT_NODES, SUCCESSES
from branchwise.jobs.solving.out import Out
from branchwise.jobs.solving.patch_project import open_project, report_path
from branchwise.jobs.solving.patch_roles import Roles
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
    """Search for a patch, and return it if it has earned success."""
    stored = earlier(spec.search.run_dir, "solve")
    strategy, params = strategies.chosen("solve", spec.search)
    strategies.checked("solve", strategy, params)
    project = await open_project(place, spec, stored)
    repository, given = project.repository, spec.task
    rules = Rules(report_path(given, project), given.ignore_test, given.reproduce)
    spec = replace(spec, model=choice.with_models(spec.model, spec.agent))
    models, workers = choice.model_set(spec.model), spec.search.workers or 1
    agent = choice.agent_for(project, spec.agent, spec.model, spec.env, models, workers)
    idle = choice.idle_budgets(agent, spec.model, models)
    critics = list(map(models, models.names)) if strategy == "lats" else []
    has_uncommitted_work = project.base != await repository.commit_of("HEAD")
    setup = RunSetup(
        {"task": task, "strategy": strategy, "params": params},
        bounded(spec.budget, DEFAULT_NODES, idle),
        models.made.values(),
        project.require,
        needs_profiles=True,
        checkout=Checkout(repository, project.base, stored, _winner(stored), has_uncommitted_work),
        origin=project.origin,
        actions=(*repairing.actions(models.names or [""]), FOLLOW_UP),
    )
    async with open_run(spec, setup, launch.claim, watch) as (run, branches, profiles):
        assert branches
        inbox = Inbox(run, spec.search.hint)
        environment = project.environment(branches, run.workers.place)
        evaluator = PatchEvaluator(run, project, environment, rules, task, given.candidates)
        if run.tree.nodes:
            await evaluator.resume()
        proposer = AgentProposer(agent, project.policy, environment)
        infill = InfillProposer(run.tree, project, environment, evaluator.runner, models)
        steps = PatchSteps(evaluator, task, proposer, infill)
        annotators = [steps.annotate, PatchCritic(task, project.prompts, critics).annotate]
        problem = CodeProblem(
            run, project, branches, environment, evaluator, steps.plan, annotators,
            names_root=True,
        )  # fmt: skip
        roles, selection = Roles(spec.agent, models, profiles), evaluator.selection
        second_look = SecondLook(selection, environment, branches, proposer, roles.reviewers, task)

        def policy() -> Policy:
            context = roles.context(evaluator, given.candidates)
            return policy_for("solve", strategy, params, **context)

        search = PatchSearch(
            problem, selection, policy, second_look, roles.arbiter, given.candidates
        )
        stop_reason = await inbox.poll_during(search.run())
        return await _end(problem, stop_reason, evaluator.reproduces)


def _winner(stored: History) -> Node | None:
    successes = (end for end in reversed(stored.ends) if end["status"] in SUCCESSES)
    return next((stored.tree[end["best"]] for end in successes), None)


async def _end(problem: CodeProblem, stop_reason: str, reproduces: bool) -> str | None:
    """Record the verdict, and return the patch of a success."""
    best, is_success, warnings, facts = await problem.conclude()
    run, project, patch, status = problem.run, problem.project, None, "unsolved"
    if best and is_success:
        status = "self_tested" if reproduces else "solved"
        facts["branch"], facts["commit"] = await _on_branch(problem, best, facts["commit"])
        patch = await project.repository.patch(project.base, facts["commit"])
    run.end(status, stop_reason, best=best and best.id, warnings=warnings, **facts)
    return patch


async def _on_branch(problem: CodeProblem, best: Node, commit: str) -> tuple[str, str]:
    """Give a branch to a fix that is returned with another attempt's test, unless it has one."""
    if commit == best.state["commit"]:
        return best.state["branch"], commit
    repository, name = problem.project.repository, f"{best.state['branch']}-tested"
    made = (await repository.branches(name)).get(name)
    if made and await repository.tree_of(made) == await repository.tree_of(commit):
        return name, made
    return await problem.branches.create(name, commit, problem.run.tree), commit
