"""One `improve` run from the command line: baseline, search, and the winner's confirmation."""

from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from branchwise.agents import choice
from branchwise.agents.base import Agent
from branchwise.code import review
from branchwise.code.merges import Merges
from branchwise.code.planners import adaptive
from branchwise.code.problem import Improve
from branchwise.code.queues import InOrder, Tries
from branchwise.config import files, strategies
from branchwise.config.spec import ImproveTask, RunSpec
from branchwise.engine.drive import create_root, drive, in_time
from branchwise.engine.errors import Exhausted, InputError, Outage, unknown
from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.evaluators.metric import kept
from branchwise.evaluators.metric.conclusion import choose_winner
from branchwise.evaluators.metric.confirm import Standards
from branchwise.evaluators.metric.evaluator import CommandEvaluator
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.significance import MOST_REPEATS, is_steady
from branchwise.evaluators.metric.time_reserve import TimeReserve
from branchwise.jobs.improving import caveats, preflight
from branchwise.jobs.improving.dry_run import dry_run
from branchwise.jobs.improving.preflight import Preflight
from branchwise.jobs.improving.strategies import plugin
from branchwise.jobs.improving.strategies.base import REGISTRY, goal_of
from branchwise.jobs.improving.strategies.bridge import Bridge
from branchwise.jobs.improving.strategies.plugin import Hosted
from branchwise.jobs.improving.strategies.types import ContextData
from branchwise.jobs.opening import Checkout, RunSetup, bounded, open_run
from branchwise.jobs.policies import POLICIES, policy_for
from branchwise.models import clients
from branchwise.repo.git.branches import Branches, earlier, locate
from branchwise.runs.experiment import experiment, last_linked, winner
from branchwise.runs.inbox import Inbox
from branchwise.runs.job import Launch, from_python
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
    began = stored.header["identity"] if stored.header else {}
    name, given = strategies.chosen("improve", spec.search, began.get("strategy", ""))
    found = await preflight.inspect(place, spec, stored)
    models, workers = choice.model_set(spec.model), spec.search.workers or 1
    plugin.load(spec.task.plugin, spec.search.seed)
    hosted = None
    if name in REGISTRY:
        handler = plugin.MetricHandler(goal, found.commands, spec.task.maximize)
        hosted = Hosted(spec, handler, models)
    elif name not in (known := [*POLICIES["improve"], *REGISTRY]):
        raise unknown("strategy", name, known)
    else:
        for model in strategies.checked("improve", name, given).models():
            models(model)
    agent = choice.agent_for(found.project, spec.agent, spec.model, spec.env, models, workers)
    idle = choice.idle_budgets(agent, spec.model, spec.env, models)
    setup = RunSetup(
        {"objective": goal, "strategy": name, "params": given},
        bounded(spec.budget, DEFAULT_NODES, idle),
        models.made.values(),
        found.commands.require,
        checkout=Checkout(found.project.repository, found.base, stored, winner(stored)),
        config={"subject": str(place.absolute())},
        origin=found.origin(),
        objective=found.constraints.objective,
        actions=tuple(models.names or [""]),
    )
    async with open_run(spec, setup, launch.claim, launch.watch) as (run, branches, _):
        assert branches
        search = _Search(run, found, branches, models, spec, goal)
        # A stored run that began without reviews pays for none.
        await search.carry_out(agent, hosted, reviews=not began or "reviews" in began)


class _Search:
    """From the baseline to the end record."""

    def __init__(
        self,
        run: Run,
        found: Preflight,
        branches: Branches,
        models: clients.ModelSet,
        spec: RunSpec[ImproveTask],
        goal: str,
    ) -> None:
        self._run, self._found, self._branches, self._task = run, found, branches, spec.task
        self._models, self._context = models, ContextData(goal, found.constraints.in_words())
        self._goal, worktrees = goal_of(self._context), branches.worktrees(found.submodules)
        self._meter = Meter(run, found.commands, worktrees, MachineLock.beside(models))
        self._inbox = Inbox(run, spec.search.hint)

    async def carry_out(self, agent: Agent, hosted: Hosted | None, reviews: bool) -> None:
        run, found, task, meter = self._run, self._found, self._task, self._meter
        name, given = run.plan.identity["strategy"], run.plan.identity["params"]
        params = None if hosted else strategies.checked("improve", name, given)
        evaluator = CommandEvaluator(meter, found.constraints, found.hint, agent.benchmark_lock)
        problem = Improve(
            run, found, self._branches, meter.worktrees,
            evaluator, agent, task.patience,
            params and partial(adaptive.step_input, self._models, self._goal, params),
        )  # fmt: skip
        try:
            async with in_time(run):
                await (self._recheck(problem) if run.tree.nodes else create_root(run, problem))
        except Exhausted as stop:
            if not run.tree.nodes:
                return run.end("unchanged", stop.reason)
        supervisor = TimeReserve(run, found.commands, task.repeats)
        stop_reason = await self._inbox.heeded(self._search(problem, hosted, name, params))
        if problem.spoilt:
            raise _spoilt(problem.spoilt)
        standards = Standards(found.constraints, supervisor.repeats, supervisor.fixed, task.keep)
        best, verification = await choose_winner(meter, standards, run.ends, self._branches.lost)
        doubts = []
        if verification["confirmed"] and reviews and self._models.names:
            reader = self._models(self._models.names[0])
            doubts = await review.doubts(problem.metric_context, reader, self._goal, best)
        await self._end(stop_reason, best, verification, doubts)

    async def _search(self, problem: Improve, hosted: Hosted | None, name: str, params: Any) -> str:
        run, workers, tries = self._run, self._run.plan.workers, Tries(problem)
        if hosted:
            return await hosted.search(Bridge(problem, self._models, workers), self._context, tries)
        merges = Merges(problem, self._found.constraints, self._goal, params.code_debug_tries)
        queue = tries if name == "linear_search" else InOrder(tries, merges)
        context = {"problem": problem, "models": self._models, "goal": self._goal}
        policy = policy_for(
            "improve", name, run.plan.identity["params"], **context, workers=workers
        )
        return await drive(run, problem, policy, queue)

    async def _recheck(self, problem: Improve) -> None:
        """Before a resume pays for anything, the baseline must still work, on the same data."""
        run, linked = self._run, last_linked(self._run.tree.nodes)
        if not (linked or run.open):
            run.state.ledger.check()
        if linked or not problem.stop_reason:
            samples = experiment(run.tree[0])["samples"]
            score = (await self._meter.require_baseline())["score"] or 0.0
            if linked and is_steady(samples) and not is_steady([score, *samples]):
                raise _spoilt(linked)

    async def _end(
        self, stop_reason: str, best: Node, verification: Facts, doubts: list[str]
    ) -> None:
        self._inbox.drain()  # a stop that came late is for this end, and not for the next resume
        run, found, facts = self._run, self._found, {"best": best.id, "verification": verification}
        if not verification["confirmed"]:
            warnings = caveats.of_no_gain(found, run.tree)
            return run.end("unchanged", stop_reason, warnings=warnings, **facts)
        await found.project.repository.create_branch(best.state["branch"], best.state["commit"])
        warnings = await caveats.of_winner(found, best, verification) + doubts
        if self._task.keep:
            facts["kept"] = kept.unpack(run.plan.folder or Path(), best.id)
            if not facts["kept"]:
                warnings.append("--keep matches no file that the winner's build or metric wrote.")
        run.end("improved", stop_reason, warnings=warnings, **facts)


def _spoilt(path: str) -> Outage:
    return Outage(
        f"An agent changed {path} through --link. That is your own copy, and later scores would"
        " be void. Restore it, then resume."
    )


def _check(task: ImproveTask) -> None:
    examples = {"goal": "'make parse() faster'", "metric": "'python bench.py'"}
    for flag in ["metric"] if task.dry_run else examples:
        if not (getattr(task, flag) or "").strip():
            raise InputError(f"--{flag} is missing. Give one, such as --{flag} {examples[flag]}.")
    if task.maximize == task.minimize:
        raise InputError("Give either --maximize or --minimize, to say which scores are better.")
    if (task.repeats or 0) > MOST_REPEATS:
        raise InputError(f"--repeats can be at most {MOST_REPEATS}.")
