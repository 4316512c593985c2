"""Host a strategy that the user's own program drives, one `run` call at a time."""

import asyncio
import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from branchwise.agents.choice import agent_for
from branchwise.code.agent_proposer import AgentProposer
from branchwise.code.metric_context import MetricContext
from branchwise.code.metric_steps import MetricSteps
from branchwise.code.problem import CodeProblem
from branchwise.config import sources
from branchwise.config.spec import ImproveTask, RunSpec
from branchwise.engine.budget import Budget
from branchwise.engine.drive import create_root
from branchwise.engine.errors import Exhausted, InputError
from branchwise.engine.objective import Objective
from branchwise.evaluators.metric.handler import HandlerEvaluator
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.jobs.improving.project import open_project
from branchwise.jobs.improving.strategies.bridge import Bridge
from branchwise.jobs.improving.strategies.types import CodingAgentConfig, SearchStrategyConfig
from branchwise.jobs.opening import Checkout, RunSetup, open_run
from branchwise.models import clients
from branchwise.models.client import Client
from branchwise.models.model import Model
from branchwise.repo.git.branches import earlier
from branchwise.runs import folders
from branchwise.runs.attempt import winner

_DEFAULT_WORKERS = 4


class OwnProgram:
    """A `Host` that runs the engine on a thread, until the strategy is closed or collected."""

    def __init__(self, strategy: object, config: SearchStrategyConfig) -> None:
        self._owner, self._name = weakref.ref(strategy), type(strategy).__name__
        self._config = config
        self._bridge: Bridge | None = None
        self._opened = contextlib.AsyncExitStack()
        self._inside = False
        self._closer: Callable[[], object] = bool

    def close(self) -> None:
        self._closer()

    def bridge(self) -> Bridge:
        if self._bridge is None:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="branchwise", daemon=True).start()
            opening = asyncio.run_coroutine_threadsafe(self._open(), loop)
            try:
                self._bridge = opening.result()
            finally:
                opening.cancel()
            self._closer = weakref.finalize(self._owner(), _close, self._bridge, self._opened)
        return self._bridge

    async def _open(self) -> Bridge:
        given = self._config
        llm, handler = given.llm, given.problem_handler
        agent = given.coding_agent_config or CodingAgentConfig("builtin")
        if llm is None and agent.agent_type == "builtin":
            llm = Model(agent.model)
        spec = _spec_for(agent, llm, given.run_dir)
        folder, workers = spec.search.run_dir, spec.search.workers or 1

        def client(name: str) -> Client:
            if llm and name == llm.name:
                return llm.caller.client()
            return clients.client(spec.model, name)

        stored = earlier(folder, "improve")
        models = clients.ModelSet([llm.name] if llm else [], client)
        project, of_earlier_run = await open_project(Path(), spec, stored, has_own_strategy=True)
        editor = agent_for(
            project, spec.agent, spec.model, spec.env, models, workers, agent.debug_model
        )
        goal = str(handler.get_problem_context())
        setup = RunSetup(
            {"objective": goal, "strategy": self._name, "metric": None},
            given.budget or Budget(),
            checkout=Checkout(project.repository, project.base, stored, winner(stored)),
            origin=of_earlier_run | project.origin,
            stores_spec=False,
            default_workers=_DEFAULT_WORKERS,
            objective=Objective(bool(handler.maximize_scoring)),
        )
        async with contextlib.AsyncExitStack() as stack:
            run, branches, _ = await stack.enter_async_context(
                open_run(spec, setup, lambda: folder)
            )
            assert branches
            environment = project.environment(branches)
            evaluator = HandlerEvaluator(run.tree, handler.run, MachineLock.beside(models))
            proposer = AgentProposer(editor, project.policy, environment)
            context = MetricContext(run, project, proposer.summaries)
            steps = MetricSteps(context, branches, proposer)
            problem = CodeProblem(
                run, project, branches, environment, evaluator, steps.plan, [steps.annotate]
            )
            await create_root(run, problem)
            self._opened = stack.pop_all()  # from here on, `_close` ends the run
        return Bridge(problem, context, models, workers)

    def iterate(self, run: Callable[[float], None], progress: float) -> str | None:
        if self._inside:  # a subclass calls its parent's `run`
            run(progress)
            return None
        bridge, self._inside = self.bridge(), True
        try:
            if self._config.problem_handler.stop_condition():
                bridge.problem.stop_reason = "stop_condition"
            bridge.block(bridge.next_iteration(float(progress)))
            with bridge.iterating():
                run(bridge.iteration.progress)
        except Exhausted as stop:
            return stop.reason
        finally:
            self._inside = False
            bridge.block(bridge.settle())
            bridge.problem.environment.close()
        return None


def _spec_for(
    agent: CodingAgentConfig, llm: Model | None, run_dir: str | os.PathLike[str] | None
) -> RunSpec[ImproveTask]:
    """Load the configured spec, and override it with what the user's program has given."""
    command = agent.agent_specific.get("command") if agent.agent_type == "command" else None
    if agent.agent_type == "command" and not command:
        raise InputError('agent_type="command" needs agent_specific={"command": "..."}.')
    folder = Path(run_dir).absolute() if run_dir else folders.fresh("improve")
    spec, name = sources.load("improve"), None if command else agent.agent_type
    # The handler scores the experiments, so the configured commands are not for this run.
    unused = ["metric", "check", "holdout", "final_check", "build", "profile", "from_"]
    return replace(
        spec,
        task=replace(spec.task, **dict.fromkeys(unused)),
        model=replace(llm.caller.config if llm else spec.model, needs_price=False),
        agent=replace(spec.agent, name=name, command=command, model=agent.model),
        search=replace(spec.search, run_dir=folder),
    )


def _close(bridge: Bridge, opened: contextlib.AsyncExitStack) -> None:
    """End the run without waiting for the loop, since a finalizer may run on the loop's thread."""
    tree, bridge.closed = bridge.run.tree, True
    best = tree.objective.best(tree.nodes[1:])
    with bridge.run:
        bridge.run.end("unverified", bridge.problem.stop_reason or "caller", best=best and best.id)
    closing = asyncio.run_coroutine_threadsafe(opened.aclose(), bridge.loop)
    closing.add_done_callback(lambda _: bridge.loop.call_soon_threadsafe(bridge.loop.stop))
