"""Hosts a strategy that the user's own program drives, one `run` call at a time."""

import asyncio
import contextlib
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

from branchwise.engine.budget import Budget
from branchwise.engine.drive import plant
from branchwise.engine.errors import Exhausted, InputError
from branchwise.engine.objective import Objective
from branchwise.engine.run import Plan, Run
from branchwise.improve import preflight
from branchwise.improve.data import winner
from branchwise.improve.measure.evaluators import HandlerEvaluator
from branchwise.improve.measure.quiet import Quiet
from branchwise.improve.problem import Improve
from branchwise.improve.strategies.bridge import Lab
from branchwise.improve.strategies.types import CodingAgentConfig, SearchStrategyConfig
from branchwise.models import clients
from branchwise.models.client import Client
from branchwise.models.model import Model
from branchwise.repo.agents.choice import agent_for
from branchwise.repo.git.branches import Branches, earlier
from branchwise.runs import folders
from branchwise.settings import sources
from branchwise.settings.schema import ImproveSettings

_SIDE_BY_SIDE = 4


class OwnProgram:
    """The engine gets a loop on a thread of its own, until the strategy is closed or collected."""

    def __init__(self, strategy: object, config: SearchStrategyConfig) -> None:
        self._owner, self._name = weakref.ref(strategy), type(strategy).__name__
        self._config = config
        self._lab: Lab | None = None
        self._inside = False
        self._closer: Callable[[], object] = bool

    def close(self) -> None:
        self._closer()

    def lab(self) -> Lab:
        if self._lab is None:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="branchwise", daemon=True).start()
            opening = asyncio.run_coroutine_threadsafe(self._open(), loop)
            try:
                self._lab = opening.result()
            finally:
                opening.cancel()
            self._closer = weakref.finalize(self._owner(), _close, self._lab)
        return self._lab

    async def _open(self) -> Lab:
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
            clients.Roster([llm.name] if llm else [], client),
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
            evaluator = HandlerEvaluator(handler.run, Quiet.beside(models))
            workspace = branches.workspace(found.submodules)
            problem = Improve(run, found, branches, workspace, evaluator, worker)
            await plant(run, problem)
            stack.pop_all()  # from here on, `_close` ends it
        return Lab(problem, models, settings.workers or 1)

    def iterate(self, run: Callable[[float], None], progress: float) -> str | None:
        if self._inside:  # a subclass calls its parent's `run`
            run(progress)
            return None
        lab, self._inside = self.lab(), True
        try:
            if self._config.problem_handler.stop_condition():
                lab.problem.stop_reason = "stop_condition"
            lab.block(lab.next_iteration(float(progress)))
            with lab.iterating():
                run(lab.iteration.progress)
        except Exhausted as stop:
            return stop.reason
        finally:
            self._inside = False
            lab.block(lab.settle())
            lab.problem.workspace.sweep()
        return None


def _close(lab: Lab) -> None:
    tree, lab.closed = lab.run.tree, True
    best = tree.objective.best(tree.nodes[1:])
    with lab.run:
        lab.run.end("unverified", lab.problem.stop_reason or "caller", best=best and best.id)
    lab.loop.call_soon_threadsafe(lab.loop.stop)
