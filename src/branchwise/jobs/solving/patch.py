"""Run `solve --check`, from the snapshot of the repository to the end record."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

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
from branchwise.engine.tasks import Place
from branchwise.env.project import Start
from branchwise.evaluators.patches.evaluator import PatchEvaluator
from branchwise.evaluators.program.task import MAX_TASK
from branchwise.evaluators.tests.rules import Rules
from branchwise.jobs.launch import Launch, Watch
from branchwise.jobs.opening import Checkout, RunSetup, bounded, open_run
from branchwise.jobs.policies import policy_for
from branchwise.jobs.solving import DEFAULT_NODES, SUCCESSES
from branchwise.jobs.solving.out import Out
from branchwise.jobs.solving.patch_project import (
    Base,
    base_of,
    check_unseen,
    open_project,
    report_path,
    take_checkout,
)
from branchwise.jobs.solving.patch_roles import Roles
from branchwise.models.clients import ModelSet
from branchwise.policies import repairing
from branchwise.repo import github
from branchwise.repo.git.branches import earlier, locate
from branchwise.repo.git.repository import Repository
from branchwise.repo.github.addresses import IssueAddress
from branchwise.runs.inbox import Inbox
from branchwise.runs.stored import Stored


class Task(NamedTuple):
    """What to fix, and where to start."""

    text: str  # or the address of an issue on GitHub
    base: str | None = None  # a commit to start from, in place of the checkout's files
    issue: str | None = None  # the address that the text was read from


class Shared(NamedTuple):
    """What a run takes from the run that it is part of, such as a queue."""

    place: Place
    models: ModelSet  # which have been started
    checkout: Base | None = None  # the user's files, as they were when the outer run began
    answers: str | None = None  # a file that no workspace may hold, from the repository's top
    inbox: Inbox | None = None  # whose hints and stop requests hold for this run too
    max_attempts: int | None = None  # after which it makes way for other runs


def start(subject: str, spec: RunSpec[PatchTask], launch: Launch) -> Awaitable[None]:
    is_issue = github.is_issue_address(subject)
    text = subject if is_issue else files.given(subject, "the task", MAX_TASK)
    return _command(Path(), Task(text), spec, launch)


async def resume(run: Stored, spec: RunSpec[PatchTask], launch: Launch) -> None:
    top = (await locate(run)).top
    await _command(top / run.identity["folder"], Task(run.objective), spec, launch)


async def _command(folder: Path, task: Task, spec: RunSpec[PatchTask], launch: Launch) -> None:
    if spec.task.out is None:
        await search(folder, task, spec, launch.claim, launch.watch)
        return
    with Out(spec.task.out) as out:
        patch = await search(folder, task, spec, launch.claim, out.watching(launch.watch))
        if patch is not None and launch.folder:
            out.write(patch, launch.folder)


async def search(
    folder: Path,
    task: Task,
    spec: RunSpec[PatchTask],
    claim: Callable[[], Path],
    watch: Watch = contextlib.nullcontext,
    shared: Shared | None = None,
) -> str | None:
    """Search for a patch of the project in `folder`, and return it if it has earned success.

    A run that is stored in `spec.search.run_dir` is resumed.
    """
    stored = earlier(spec.search.run_dir, "solve")
    strategy, params = strategies.chosen("solve", spec.search)
    strategies.checked("solve", strategy, params)
    repository = await Repository.find(folder)
    task = await _with_issue(task, stored)
    base = await base_of(repository, stored, task.base) or (shared and shared.checkout)
    base = base or await take_checkout(repository, spec)
    start = Start(
        repository,
        base.commit,
        stored,
        is_sealed=task.base is not None,
        is_from_issue=bool(task.issue),
    )
    project = await open_project(start, spec)
    if shared and shared.answers:
        await check_unseen(project, shared.answers)
    spec = replace(spec, model=choice.with_models(spec.model, spec.agent))
    models = shared.models if shared else choice.model_set(spec.model)
    workers = spec.search.workers or 1
    agent = choice.agent_for(project, spec.agent, spec.model, spec.env, models, workers)
    idle = choice.idle_budgets(agent, spec.model, models)
    rules = Rules(report_path(spec.task, project), spec.task.ignore_test, spec.task.reproduce)
    setup = RunSetup(
        {"task": task.text, "strategy": strategy, "params": params},
        bounded(spec.budget, DEFAULT_NODES, idle),
        models.made.values(),
        project.require,
        needs_profiles=True,
        checkout=Checkout(repository, base.commit, stored, _winner(stored), base.is_private),
        origin=project.origin | ({"issue": task.issue} if task.issue else {}),
        actions=(*repairing.actions(models.names or [""]), FOLLOW_UP),
    )
    place, candidates = shared.place if shared else None, spec.task.candidates
    async with open_run(spec, setup, claim, watch, place) as (run, branches, profiles):
        assert branches
        inbox = Inbox(run, spec.search.hint, shared.inbox if shared else None)
        environment = project.environment(branches, run.workers.place)
        evaluator = PatchEvaluator(run, project, environment, rules, task.text, candidates)
        if run.tree.nodes:
            await evaluator.resume()
        proposer = AgentProposer(agent, project.policy, environment)
        infill = InfillProposer(run.tree, project, environment, evaluator.runner, models)
        steps = PatchSteps(evaluator, task.text, proposer, infill)
        critics = list(map(models, models.names)) if strategy == "lats" else []
        annotators = [steps.annotate, PatchCritic(task.text, project.prompts, critics).annotate]
        problem = CodeProblem(
            run, project, branches, environment, evaluator, steps.plan, annotators,
            names_root=True,
        )  # fmt: skip
        roles, selection = Roles(spec.agent, models, profiles), evaluator.selection
        second_look = SecondLook(
            selection, environment, branches, proposer, roles.reviewers, task.text
        )

        def policy() -> Policy:
            return policy_for("solve", strategy, params, **roles.context(evaluator, candidates))

        patch_search = PatchSearch(
            problem, selection, policy, second_look, roles.arbiter, candidates,
            shared.max_attempts if shared else None,
        )  # fmt: skip
        stop_reason = await inbox.poll_during(patch_search.run())
        return await _end(problem, stop_reason, evaluator.reproduces)


async def _with_issue(task: Task, stored: History) -> Task:
    """Read the issue that a task names. A stored run keeps its text, whatever was added since."""
    identity = stored.header["identity"] if stored.header else {}
    if not github.is_issue_address(task.text):
        return task._replace(issue=identity.get("issue"))
    known = identity.get("issue")
    if known and IssueAddress.parse(known) == IssueAddress.parse(task.text):
        return task._replace(text=identity["task"], issue=known)
    issue = await github.read_issue(task.text, MAX_TASK)
    return task._replace(text=issue.text, issue=issue.url)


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
