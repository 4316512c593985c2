"""Hosts a strategy that the user's own program drives, one `run` call at a time."""

import asyncio
import contextlib
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

from branchwise.agents.choice import agent_for
from branchwise.code.problem import Improve
from branchwise.config import sources
from branchwise.config.schema import ImproveSettings
from branchwise.engine.budget import Budget
from branchwise.engine.drive import create_root
from branchwise.engine.errors import Exhausted, InputError
from branchwise.engine.objective import Objective
from branchwise.engine.run import Plan, Run
from branchwise.evaluators.metric.evaluator import HandlerEvaluator
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.jobs.improving import preflight
from branchwise.jobs.improving.strategies.bridge import Bridge
from branchwise.jobs.improving.strategies.types import CodingAgentConfig, SearchStrategyConfig
from branchwise.models import clients
from branchwise.models.client import Client
from branchwise.models.model import Model
from branchwise.repo.git.branches import Branches, earlier
from branchwise.runs import folders
from branchwise.runs.experiment import winner

_SIDE_BY_SIDE = 4


class OwnProgram:
    """The engine gets a loop on a thread of its own, until the strategy is closed or collected."""

    def __init__(self, strategy: object, config: SearchStrategyConfig) -> None:
        self._owner, self._name = weakref.ref(strategy), type(strategy).__name__
        self._config = config
        self._bridge: Bridge | None = None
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
            self._closer = weakref.finalize(self._owner(), _close, self._bridge)
        return self._bridge

    async def _open(self) -> Bridge:
        given = self._config
        llm, handler = given.llm, given.problem_handler
        agent = given.coding_agent_config or CodingAgentConfig("builtin")
        if llm is None and agent.agent_type == "builtin":
            llm = Model(agent.model)
        command = agent.agent_specific.get("command") if agent.agent_type == "command" else None
        if agent.agent_type == "command" and not command:
            raise InputError('agent_type="command" needs agent_specific={"command": "..."}.')
        folder = Path(given.run_dir).absolute() if given.run_dir else folders.fresh("improve")
        ours = {"agent": None if command else agent.agent_type, "agent_command": command}
        ours |= {"agent_model": agent.model, "run_dir": folder, "budget_usd": None}
        # The handler judges, so any commands in the configuration are not for this run.
        ours |= dict.fromkeys(["metric", "check", "holdout", "final_check", "build", "profile"])
        ours |= {"from_": None}
        settings = sources.load(ImproveSettings)
        settings = settings.but(**(vars(llm.caller.settings) if llm else {}) | ours)

        def client(name: str) -> Client:
            if llm and name == llm.name:
                return llm.caller.client()
            return clients.client(settings, name)

        stored, models = (
            earlier(folder, "improve"),
            clients.ModelSet([llm.name] if llm else [], client),
        )
        found = await preflight.inspect(Path(), settings, stored)
        worker = agent_for(found.project, settings, models, agent.debug_model)
        repository = found.project.repository
        branches = await Branches.open(repository, found.base, folder, stored, winner(stored))
        identity = {"objective": str(handler.get_problem_context()), "strategy": self._name}
        plan = Plan(
            "improve", identity | {"metric": None} | branches.identity(),
            given.budget or Budget(), {}, folder, settings.workers or _SIDE_BY_SIDE, settings.seed,
            Objective(bool(handler.maximize_scoring)), origin=found.origin(branches.origin),
        )  # fmt: skip
        with contextlib.ExitStack() as stack:
            run = stack.enter_context(Run(plan))
            evaluator = HandlerEvaluator(handler.run, MachineLock.beside(models))
            worktrees = branches.worktrees(found.submodules)
            problem = Improve(run, found, branches, worktrees, evaluator, worker)
            await create_root(run, problem)
            stack.pop_all()  # from here on, `_close` ends it
        return Bridge(problem, models, settings.workers or 1)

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
            bridge.problem.worktrees.sweep()
        return None


def _close(bridge: Bridge) -> None:
    tree, bridge.closed = bridge.run.tree, True
    best = tree.objective.best(tree.nodes[1:])
    with bridge.run:
        bridge.run.end("unverified", bridge.problem.stop_reason or "caller", best=best and best.id)
    bridge.loop.call_soon_threadsafe(bridge.loop.stop)
