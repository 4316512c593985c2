"""Run `improve`: measure the baseline, search, and confirm the winner."""

from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from pathlib import Path

from branchwise.agents import choice
from branchwise.agents.base import Agent
from branchwise.code import review
from branchwise.code.agent_proposer import AgentProposer
from branchwise.code.merges import Merges
from branchwise.code.metric_context import MetricContext
from branchwise.code.metric_steps import MetricSteps
from branchwise.code.planners import adaptive
from branchwise.code.problem import CodeProblem, linked_file_changed
from branchwise.code.queues import InOrder, UserCommits
from branchwise.config import files, strategies
from branchwise.config.spec import ImproveTask, RunSpec
from branchwise.engine.drive import create_root, drive, in_time
from branchwise.engine.errors import Exhausted, InputError, unknown
from branchwise.engine.journal.records import Facts
from branchwise.env.project import Project
from branchwise.evaluators.metric import numbered_cases
from branchwise.evaluators.metric.confirm import Standards
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.evaluator import MetricEvaluator
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.scores import Reader
from branchwise.evaluators.metric.significance import MAX_REPEATS, is_steady
from branchwise.evaluators.metric.time_reserve import TimeReserve
from branchwise.jobs.improving.dry_run import dry_run
from branchwise.jobs.improving.patience import stop_without_progress
from branchwise.jobs.improving.project import open_project
from branchwise.jobs.improving.strategies import plugin
from branchwise.jobs.improving.strategies.base import REGISTRY, goal_of
from branchwise.jobs.improving.strategies.bridge import Bridge
from branchwise.jobs.improving.strategies.plugin import PluginHost
from branchwise.jobs.improving.strategies.types import ContextData
from branchwise.jobs.launch import Launch, from_python
from branchwise.jobs.opening import Checkout, RunSetup, bounded, open_run
from branchwise.jobs.policies import POLICIES, policy_for
from branchwise.models import clients
from branchwise.repo.git.branches import Branches, earlier, locate
from branchwise.runs.attempt import attempt, last_linked, winner
from branchwise.runs.inbox import Inbox
from branchwise.runs.rejections import rejected_nodes
from branchwise.runs.stored import Stored

DEFAULT_NODES, MAX_GOAL = 20, 200_000


def start(subject: str, spec: RunSpec[ImproveTask], launch: Launch) -> Awaitable[None]:
    _check(spec.task)
    if spec.task.dry_run:
        return dry_run(Path(subject), spec, launch)
    goal = files.given(spec.task.goal or "", "the goal", MAX_GOAL)
    spec = replace(spec, model=choice.with_models(spec.model, spec.agent))
    return _improve(Path(subject), goal, spec, launch)


async def resume(run: Stored, spec: RunSpec[ImproveTask], launch: Launch) -> None:
    if "subject" not in run.history.header["config"]:
        raise from_python(run)
    top, origin = (await locate(run)).top, Path(run.identity["repository"])

    def moved(path: Path | None) -> Path | None:
        return top / path.relative_to(origin) if path and path.is_relative_to(origin) else path

    task = replace(spec.task, plugin=moved(spec.task.plugin))
    spec = replace(spec, task=task, model=replace(spec.model, prompts=moved(spec.model.prompts)))
    await _improve(top / run.identity["folder"], run.objective, spec, launch)


async def _improve(place: Path, goal: str, spec: RunSpec[ImproveTask], launch: Launch) -> None:
    stored = earlier(spec.search.run_dir, "improve")
    identity = stored.header["identity"] if stored.header else {}
    name, given = strategies.chosen("improve", spec.search, identity.get("strategy", ""))
    constraints, reader = (
        Constraints.of(spec.task),
        Reader(spec.task.metric_name, spec.task.metric_regex),
    )
    plugin.load(spec.task.plugin, spec.search.seed)
    project, earlier_digest = await open_project(place, spec, stored, name in REGISTRY)
    models, workers = choice.model_set(spec.model), spec.search.workers or 1
    plugin_host = handler = None
    if name in REGISTRY:
        handler = plugin.MetricHandler(goal, project, reader, spec.task.maximize)
        plugin_host = PluginHost(spec, handler, models)
    elif name not in (known := [*POLICIES["improve"], *REGISTRY]):
        raise unknown("strategy", name, known)
    else:
        for model in strategies.checked("improve", name, given).models():
            models(model)
    agent = choice.agent_for(project, spec.agent, spec.model, spec.env, models, workers)
    idle = choice.idle_budgets(agent, spec.model, models)
    best, folder = winner(stored), spec.search.run_dir
    if best and folder and best.id in rejected_nodes(Stored.read(folder)):
        best = None
    setup = RunSetup(
        {"objective": goal, "strategy": name, "params": given},
        bounded(spec.budget, DEFAULT_NODES, idle),
        models.made.values(),
        project.require,
        checkout=Checkout(project.repository, project.base, stored, best),
        config={"subject": str(place.absolute())},
        origin={"learnt": earlier_digest, **project.origin},
        objective=constraints.objective,
        actions=tuple(models.names or [""]),
    )
    async with open_run(spec, setup, launch.claim, launch.watch) as (run, branches, _):
        assert branches
        environment = project.environment(branches, run.workers.place)
        if handler:
            handler.environment = environment
        meter = Meter(run, environment, reader, MachineLock.beside(models))
        standards = Standards(constraints, spec.task.keep)
        evaluator = MetricEvaluator(meter, project, standards, agent.benchmark_lock)
        inbox = Inbox(run, spec.search.hint)
        await evaluator.rejected.enforce()  # before the problem decides whether the search is over
        search = _Search(spec, project, branches, evaluator, agent, models, plugin_host, inbox)
        await search.carry_out()


class _Search:
    """Put the parts of the problem together, and take it from the baseline to the end record."""

    def __init__(
        self,
        spec: RunSpec[ImproveTask],
        project: Project,
        branches: Branches,
        evaluator: MetricEvaluator,
        agent: Agent,
        models: clients.ModelSet,
        plugin_host: PluginHost | None,
        inbox: Inbox,
    ) -> None:
        run, environment = evaluator.meter.run, evaluator.meter.environment
        self._run, self._evaluator, self._models, self._plugin_host = (
            run,
            evaluator,
            models,
            plugin_host,
        )
        self._repeats, self._inbox = spec.task.repeats, inbox
        identity, bounds = run.plan.identity, evaluator.standards.constraints.in_words()
        self._task = ContextData(identity["objective"], bounds)
        self._goal, make_input = goal_of(self._task), None
        if not plugin_host:
            self._params = strategies.checked("improve", identity["strategy"], identity["params"])
            make_input = partial(adaptive.step_input, models, self._goal, self._params)
        proposer = AgentProposer(agent, project.policy, environment)
        self._context = MetricContext(run, project, proposer.summaries, bounds, evaluator.profile)
        steps = MetricSteps(self._context, branches, proposer, make_input)
        annotators = [steps.annotate, evaluator.rejected.annotate]
        self._problem = CodeProblem(
            run, project, branches, environment, evaluator, steps.plan, annotators
        )
        if spec.task.patience:
            stop_without_progress(self._problem, spec.task.patience)

    async def carry_out(self) -> None:
        run, problem, evaluator = self._run, self._problem, self._evaluator
        try:
            async with in_time(run):
                await (self._recheck() if run.tree.nodes else create_root(run, problem))
        except Exhausted as stop:
            if not run.tree.nodes:
                return run.end("unchanged", stop.reason)
        repeats = TimeReserve(run, problem.project.shell, self._repeats).repeats
        is_fixed = self._repeats is not None
        evaluator.standards = replace(evaluator.standards, repeats=repeats, is_fixed=is_fixed)
        stop_reason = await self._inbox.poll_during(self._search(), evaluator.rejected.enforce)
        await evaluator.rejected.enforce()
        while True:
            status, result = await self._conclude()
            self._inbox.drain()  # Advice that came late is for this end, and not for a resume.
            if not await evaluator.rejected.enforce():
                return run.end(status, stop_reason, **result)

    async def _conclude(self) -> tuple[str, Facts]:
        """Confirm and review a winner. Return the run's status and the fields of its end record."""
        problem = self._problem
        best, is_improved, warnings, evidence = await problem.conclude()
        assert best, "the baseline has a score"
        if is_improved:
            await problem.branches.repository.create_branch(
                best.state["branch"], best.state["commit"]
            )
            if self._models.names:
                reviewer = self._models(self._models.names[0])
                warnings += await review.doubts(self._context, reviewer, self._goal, best)
        status = "improved" if is_improved else "unchanged"
        return status, {"best": best.id, "warnings": warnings, **evidence}

    async def _search(self) -> str:
        run, problem, models = self._run, self._problem, self._models
        name, workers, user_commits = (
            run.plan.identity["strategy"],
            run.plan.workers,
            UserCommits(problem),
        )
        if self._plugin_host:
            bridge = Bridge(problem, self._context, models, workers)
            return await self._plugin_host.search(bridge, self._task, user_commits)
        constraints = self._evaluator.standards.constraints
        merges = Merges(problem, constraints, self._goal, self._params.code_debug_tries)
        policy = policy_for(
            "improve", name, run.plan.identity["params"],
            problem=problem, context=self._context, models=models, goal=self._goal, workers=workers,
        )  # fmt: skip
        queue = user_commits if name == "linear_search" else InOrder(user_commits, merges)
        return await drive(run, problem, policy, queue)

    async def _recheck(self) -> None:
        """Before a resume pays for anything, make sure that the baseline still scores as it did."""
        run, meter = self._run, self._evaluator.meter
        await numbered_cases.learn_names(meter)
        if not ((linked := last_linked(run.tree.nodes)) or run.open):
            run.state.ledger.check()
        if linked or not self._problem.stop_reason:
            samples = attempt(run.tree[0])["samples"]
            score = (await meter.require_baseline())["score"] or 0.0
            if linked and is_steady(samples) and not is_steady([score, *samples]):
                raise linked_file_changed(linked)


def _check(task: ImproveTask) -> None:
    examples = {"goal": "'make parse() faster'", "metric": "'python bench.py'"}
    for flag in ["metric"] if task.dry_run else examples:
        if not (getattr(task, flag) or "").strip():
            raise InputError(f"--{flag} is missing. Give one, such as --{flag} {examples[flag]}.")
    if task.maximize == task.minimize:
        raise InputError("Give either --maximize or --minimize, to say which scores are better.")
    if (task.repeats or 0) > MAX_REPEATS:
        raise InputError(f"--repeats can be at most {MAX_REPEATS}.")
