"""Start or resume a run of `improve`: check its settings, and open its project and journal."""

from collections.abc import Awaitable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from branchwise.agents import choice
from branchwise.agents.base import Agent
from branchwise.config import files, strategies
from branchwise.config.spec import ImproveTask, RunSpec
from branchwise.engine.errors import InputError, unknown
from branchwise.engine.journal.history import History
from branchwise.engine.journal.records import Facts
from branchwise.engine.run import Run
from branchwise.env.project import Project
from branchwise.evaluators.metric.confirm import Standards
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.evaluator import MetricEvaluator
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.scores import Reader
from branchwise.evaluators.metric.significance import MAX_REPEATS, MIN_REPEATS
from branchwise.jobs.improving import benchmark_view
from branchwise.jobs.improving.dry_run import dry_run
from branchwise.jobs.improving.goal_only import GoalOnly
from branchwise.jobs.improving.project import known_benchmark, open_project, with_benchmark
from branchwise.jobs.improving.search import Search
from branchwise.jobs.improving.strategies import plugin
from branchwise.jobs.improving.strategies.base import REGISTRY
from branchwise.jobs.improving.strategies.plugin import PluginHost
from branchwise.jobs.launch import Launch, from_python
from branchwise.jobs.opening import Checkout, RunSetup, bounded, open_run
from branchwise.jobs.policies import POLICIES
from branchwise.models.clients import ModelSet
from branchwise.repo.git.branches import earlier, locate
from branchwise.runs.attempt import winner
from branchwise.runs.benchmark import TOPIC
from branchwise.runs.inbox import Inbox
from branchwise.runs.rejections import rejected_nodes
from branchwise.runs.stored import Stored

DEFAULT_NODES, MAX_GOAL = 20, 200_000
_STAND_IN = "echo 0"  # for the metric, until a benchmark has been written


def start(subject: str | None, spec: RunSpec[ImproveTask], launch: Launch) -> Awaitable[None]:
    _check(spec.task)
    if spec.task.dry_run:
        return dry_run(Path(subject or "."), spec, launch)
    goal = files.given(spec.task.goal or "", "the goal", MAX_GOAL)
    spec = replace(spec, model=choice.with_models(spec.model, spec.agent))
    return _improve(Path(subject or "."), goal, spec, launch)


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
    plugin.load(spec.task.plugin, spec.search.seed)
    with_metric = replace(spec, task=replace(spec.task, metric=spec.task.metric or _STAND_IN))
    project, of_earlier_run = await open_project(place, with_metric, stored, name in REGISTRY)
    benchmark = None if spec.task.metric else await known_benchmark(project, spec.task, stored)
    if benchmark and benchmark.written_in and benchmark.maximize:
        spec = replace(spec, task=replace(spec.task, maximize=True))
    constraints, reader = Constraints.of(spec.task), Reader.of(spec.task)
    models = choice.model_set(spec.model)
    goal_only = None if spec.task.metric or benchmark else GoalOnly(spec, project, models)
    if not spec.task.metric:
        project = with_benchmark(project, benchmark)
    plugin_host = handler = None
    if name in REGISTRY:
        handler = plugin.MetricHandler(goal, project, reader, spec.task.maximize)
        plugin_host = PluginHost(spec, handler, models)
    elif name not in (known := [*POLICIES["improve"], *REGISTRY]):
        raise unknown("strategy", name, known)
    else:
        for model in strategies.checked("improve", name, given).models():
            models(model)
    agent = _agent_for(project, spec, models)
    idle = choice.idle_budgets(agent, spec.model, models)
    best, folder = winner(stored), spec.search.run_dir
    if best and folder and best.id in rejected_nodes(Stored.read(folder)):
        best = None
    inherited = {TOPIC: asdict(benchmark)} if benchmark else {}
    is_free_to_choose = strategies.is_left_open(spec.search) and not identity
    setup = RunSetup(
        {"objective": goal, "strategy": name, "params": given},
        bounded(spec.budget, DEFAULT_NODES, idle),
        models.made.values(),
        project.require,
        preflight=partial(goal_only.require, agent) if goal_only else None,
        late_identity=partial(_default_strategy, agent) if is_free_to_choose else None,
        checkout=Checkout(project.repository, project.base, stored, best),
        config={"subject": str(place.absolute())},
        origin=of_earlier_run | project.origin | inherited,
        objective=constraints.objective,
        actions=tuple(models.names or [""]),
    )
    async with open_run(spec, setup, launch.claim, launch.watch) as (run, branches, _):
        assert branches and run.plan.folder
        inbox = Inbox(run, spec.search.hint)
        if goal_only:
            if not (benchmark := await goal_only.write(agent, run, branches, inbox)):
                return
            project = with_benchmark(project, benchmark)
            agent = _agent_for(project, spec, models)
        if benchmark:
            benchmark_view.show(benchmark, run.plan.folder, is_new=not run.tree.nodes)
            _forget_failed_baseline(run, stored)
        environment = project.environment(branches, run.workers.place)
        if handler:
            handler.environment = environment
        meter = Meter(run, environment, reader, MachineLock.beside(models))
        standards = Standards(constraints, spec.task.keep, stops_early=spec.task.stop_early)
        evaluator = MetricEvaluator(meter, project, standards, agent.benchmark_lock)
        await evaluator.rejected.enforce()  # before the problem decides whether the search is over
        search = Search(spec, project, branches, evaluator, agent, models, plugin_host, inbox)
        await search.carry_out()


def _agent_for(project: Project, spec: RunSpec[ImproveTask], models: ModelSet) -> Agent:
    workers = spec.search.workers or 1
    return choice.agent_for(project, spec.agent, spec.model, spec.env, models, workers)


def _forget_failed_baseline(run: Run, stored: History) -> None:
    """Have a baseline that was never accepted measured anew, and not replayed to the same end."""
    for key, receipt in stored.receipts.items():
        if receipt["step"] == 0:
            run.state.recall(key)


async def _default_strategy(agent: Agent) -> Facts:
    return {"strategy": "conversations" if await agent.can_measure() else "adaptive"}


def _check(task: ImproveTask) -> None:
    if not (task.dry_run or (task.goal or "").strip()):
        raise InputError("--goal is missing. Give one, such as --goal 'make parse() faster'.")
    if not (task.metric or "").strip():
        _check_without_metric(task)
    if task.maximize == task.minimize and (task.maximize or task.metric_name or task.metric_regex):
        raise InputError("Give either --maximize or --minimize, to say which scores are better.")
    if (task.repeats or 0) > MAX_REPEATS:
        raise InputError(f"--repeats can be at most {MAX_REPEATS}.")


def _check_without_metric(task: ImproveTask) -> None:
    give = "Give one, such as --metric 'python bench.py'"
    if task.metric is not None:
        raise InputError(f"--metric is empty. {give}, or leave the flag out.")
    if task.dry_run:
        raise InputError(
            f"--metric is missing, and --dry-run calls no model, so none can write it. {give}."
        )
    if task.metric_name or task.metric_regex:
        flag = "--metric-name" if task.metric_name else "--metric-regex"
        raise InputError(f"{flag} reads the output of --metric, which is missing. {give}.")
    if (task.repeats or MIN_REPEATS) < MIN_REPEATS:
        raise InputError(
            f"A model's benchmark may be noisy, and --repeats {task.repeats} could then never"
            f" confirm a gain. Give at least {MIN_REPEATS}, or leave it out."
        )
