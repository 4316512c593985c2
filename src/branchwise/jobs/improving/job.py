"""Start or resume a run of `improve`: check its settings, and open its project and journal."""

from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from pathlib import Path

from branchwise.agents import choice
from branchwise.agents.base import Agent
from branchwise.config import files, strategies
from branchwise.config.spec import ImproveTask, RunSpec
from branchwise.engine.errors import InputError, unknown
from branchwise.engine.journal.records import Facts
from branchwise.evaluators.metric.confirm import Standards
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.evaluator import MetricEvaluator
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.scores import Reader
from branchwise.evaluators.metric.significance import MAX_REPEATS
from branchwise.jobs.improving.dry_run import dry_run
from branchwise.jobs.improving.project import open_project
from branchwise.jobs.improving.search import Search
from branchwise.jobs.improving.strategies import plugin
from branchwise.jobs.improving.strategies.base import REGISTRY
from branchwise.jobs.improving.strategies.plugin import PluginHost
from branchwise.jobs.launch import Launch, from_python
from branchwise.jobs.opening import Checkout, RunSetup, bounded, open_run
from branchwise.jobs.policies import POLICIES
from branchwise.repo.git.branches import earlier, locate
from branchwise.runs.attempt import winner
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
    constraints, reader = Constraints.of(spec.task), Reader.of(spec.task)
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
    is_free_to_choose = strategies.is_left_open(spec.search) and not identity
    setup = RunSetup(
        {"objective": goal, "strategy": name, "params": given},
        bounded(spec.budget, DEFAULT_NODES, idle),
        models.made.values(),
        project.require,
        late_identity=partial(_default_strategy, agent) if is_free_to_choose else None,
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
        standards = Standards(constraints, spec.task.keep, stops_early=spec.task.stop_early)
        evaluator = MetricEvaluator(meter, project, standards, agent.benchmark_lock)
        inbox = Inbox(run, spec.search.hint)
        await evaluator.rejected.enforce()  # before the problem decides whether the search is over
        search = Search(spec, project, branches, evaluator, agent, models, plugin_host, inbox)
        await search.carry_out()


async def _default_strategy(agent: Agent) -> Facts:
    return {"strategy": "conversations" if await agent.can_measure() else "adaptive"}


def _check(task: ImproveTask) -> None:
    examples = {"goal": "'make parse() faster'", "metric": "'python bench.py'"}
    for flag in ["metric"] if task.dry_run else examples:
        if not (getattr(task, flag) or "").strip():
            raise InputError(f"--{flag} is missing. Give one, such as --{flag} {examples[flag]}.")
    if task.maximize == task.minimize and (task.maximize or task.metric_name or task.metric_regex):
        raise InputError("Give either --maximize or --minimize, to say which scores are better.")
    if (task.repeats or 0) > MAX_REPEATS:
        raise InputError(f"--repeats can be at most {MAX_REPEATS}.")
