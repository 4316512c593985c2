"""Hosts a strategy that the user's own program drives, one `run` call at a time."""

import asyncio
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

from branchwise.engine.budget import Budget
from branchwise.engine.errors import Exhausted, InputError
from branchwise.engine.run import Plan, Run
from branchwise.engine.scope import CURRENT
from branchwise.improve.measure.evaluators import Handler
from branchwise.improve.measure.preflight import Assembly, stored_identity
from branchwise.improve.strategies.base import SearchStrategy
from branchwise.improve.strategies.bridge import Lab
from branchwise.improve.strategies.types import CodingAgentConfig
from branchwise.models import clients
from branchwise.models.client import Client
from branchwise.models.model import Model
from branchwise.runs import folders
from branchwise.settings import sources
from branchwise.settings.schema import ImproveSettings

_SIDE_BY_SIDE = 4


class OwnProgram:
    """The engine gets a loop on a thread of its own, until the strategy is closed or collected."""

    def __init__(self, strategy: SearchStrategy) -> None:
        self._strategy = weakref.proxy(strategy)
        self._owner = weakref.ref(strategy)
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
        given = self._strategy.config
        llm, handler = given.llm, given.problem_handler
        agent = given.coding_agent_config or CodingAgentConfig("builtin")
        if llm is None and agent.agent_type == "builtin":
            llm = Model(agent.model)
        command = agent.agent_specific.get("command") if agent.agent_type == "command" else None
        if agent.agent_type == "command" and not command:
            raise InputError('agent_type="command" needs agent_specific={"command": "..."}.')
        folder = Path(given.run_dir).absolute() if given.run_dir else folders.fresh("improve")
        ours = {
            "agent": None if command else agent.agent_type,
            "agent_command": command,
            "agent_model": agent.model,
        }
        # The handler judges, so any commands in the configuration are not for this run.
        ours |= dict.fromkeys(["metric", "check", "holdout"]) | {"run_dir": folder}
        settings = sources.load(ImproveSettings).but(
            **(vars(llm._settings) if llm else {}) | ours | {"budget_usd": None}
        )

        def client(name: str) -> Client:
            return llm._client if llm and name == llm.name else clients.client(settings, name)

        stored, models = stored_identity(folder), [llm.name] if llm else []
        parts = await Assembly.inspect(Path(), settings, stored, client)
        worker, maximize = parts.agent(models, agent.debug_model), bool(handler.maximize_scoring)
        problem, identity = await parts.problem(
            Handler(handler.run, parts.quiet()), worker, folder, stored, maximize
        )
        identity |= {
            "objective": str(handler.get_problem_context()),
            "strategy": self._strategy.__class__.__name__,
        }
        plan = Plan(
            "improve",
            identity,
            given.budget or Budget(),
            {},
            folder,
            settings.workers or _SIDE_BY_SIDE,
            settings.seed,
            maximize,
        )
        run = Run(plan, problem)
        run.cleanup.callback(problem.workspace.sweep)
        try:
            await run.plant()
        except BaseException as error:
            run.__exit__(None, error, None)
            raise
        return Lab(run, problem, parts.client, models)

    def iterate(self, run: Callable[[float], None], progress: float) -> None:
        if self._inside:  # a subclass calls its parent's `run`
            return run(progress)
        lab, strategy = self.lab(), self._strategy
        self._inside, lab.thread, outer = True, threading.get_ident(), CURRENT.get()
        try:
            if strategy.problem_handler.stop_condition():
                lab.problem.stop_reason = "stop_condition"
            progress = lab.block(lab.next_iteration(float(progress)))
            CURRENT.set(lab.scope)
            run(progress)
        except Exhausted as stop:
            strategy.stop_reason = stop.reason
        finally:
            self._inside = False
            CURRENT.set(outer)
            lab.block(lab.settle())
            lab.problem.workspace.sweep()


def _close(lab: Lab) -> None:
    best, lab.closed = lab.problem.best, True
    with lab.run:
        lab.run.end("unverified", lab.problem.stop_reason or "caller", best=best and best.id)
    lab.loop.call_soon_threadsafe(lab.loop.stop)
