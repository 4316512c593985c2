"""Load a user's strategy from --plugin, and call its `run` until the search ends."""

import contextlib
import os
import random
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from branchwise.config import files, sources, strategies
from branchwise.config.spec import ImproveTask, RunSpec
from branchwise.engine.drive import in_time
from branchwise.engine.errors import Exhausted, InputError, Outage
from branchwise.engine.scope import Scope
from branchwise.engine.steps import StepQueue
from branchwise.engine.tasks import block_on
from branchwise.env.project import Project
from branchwise.evaluators.metric.measure import Measure
from branchwise.evaluators.metric.reading import Reading
from branchwise.evaluators.metric.scores import Reader
from branchwise.jobs.improving.strategies.base import COMMAND_HOST, REGISTRY
from branchwise.jobs.improving.strategies.bridge import Bridge
from branchwise.jobs.improving.strategies.types import (
    CodingAgentConfig,
    ContextData,
    ProblemHandler,
    ProblemRunResult,
    SearchStrategyConfig,
)
from branchwise.models.caller import Caller
from branchwise.models.clients import ModelSet
from branchwise.models.model import CommandModel

_IDLE_ITERATIONS = 20  # in a row without an experiment, after which a strategy is stopped


class MetricHandler(ProblemHandler):
    """A handler that scores a folder with the command's --build and --metric."""

    def __init__(self, goal: str, project: Project, reader: Reader, maximize: bool) -> None:
        self._goal, self.environment, self.maximize_scoring = goal, project.environment(), maximize
        self._measure = Measure(reader, ["metric"])

    def run(self, path: str) -> ProblemRunResult:
        folder = self.environment.shell.folder
        root = Path(str(Path(path).absolute()).removesuffix(f"/{folder}".rstrip("/")))
        reading = block_on(self._read(root))
        error = reading["error"] or ""
        return ProblemRunResult(reading["score"], reading["output"], bool(error), error)

    async def _read(self, root: Path) -> Reading:
        workspace = self.environment.open(self.environment.shell.base)
        await workspace.borrow(root)
        return await self._measure(workspace)

    def get_problem_context(self) -> str:
        return self._goal


@contextlib.contextmanager
def _users_code(what: str, kind: type[Exception]) -> Iterator[None]:
    """Raise an error in the user's code again as `kind`, with its file and line."""
    try:
        yield
    except (InputError, Outage):
        raise
    except Exception as error:
        library_paths = (str(Path(__file__).parents[3]), "<", os.path.dirname(os.__file__))
        trace = traceback.extract_tb(error.__traceback__)
        frames = [frame for frame in trace if not frame.filename.startswith(library_paths)]
        where = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise kind(f"{what} raised {type(error).__name__}{where}: {error}. Fix it.") from error


def load(plugin: Path | None, seed: int) -> None:
    """Run the plugin's file, which registers its strategies."""
    random.seed(seed)  # so that a strategy that draws from it replays alike
    if plugin is not None:
        files.read(plugin, "the plugin", sources.MAX_CHARACTERS)
        sys.path.append(str(plugin.parent))
        with _users_code("The plugin", InputError):
            runpy.run_path(str(plugin))


class PluginHost:
    """The `Host` of a strategy under the command, which counts the iterations itself."""

    def __init__(
        self, spec: RunSpec[ImproveTask], handler: ProblemHandler, models: ModelSet
    ) -> None:
        self._bridge: Bridge | None = None  # until the search begins
        name, params = strategies.chosen("improve", spec.search)
        agent_type = "command" if spec.agent.command else spec.agent.name or "builtin"
        specific = {"command": spec.agent.command}
        agent, llm = CodingAgentConfig(agent_type, spec.agent.model, None, specific), None
        if models.names:
            llm = CommandModel(Caller(spec.model, models.names[0], self._scope))
        building = COMMAND_HOST.set((REGISTRY[name], self))
        try:
            with _users_code(f"The strategy {name}", InputError):
                self._strategy = REGISTRY[name](SearchStrategyConfig(handler, llm, agent, params))
        finally:
            COMMAND_HOST.reset(building)

    def _scope(self) -> Scope | None:
        """Return the scope that pays for model calls from threads that the strategy starts."""
        return self._bridge.run.scope if self._bridge else None

    def bridge(self) -> Bridge:
        if self._bridge is None:
            raise InputError("A strategy has a workspace only in `run`. Move that call there.")
        return self._bridge

    def iterate(self, run: Callable[[float], None], progress: float) -> None:
        run(progress)

    def close(self) -> None:
        return None

    async def search(self, bridge: Bridge, context: ContextData, queue: StepQueue) -> str:
        self._bridge, idle = bridge, 0
        try:
            async with in_time(bridge.run):
                while idle < _IDLE_ITERATIONS:
                    await bridge.catch_up(queue)
                    await bridge.next_iteration()
                    run, before = partial(self._strategy.run, context), bridge.experiments
                    with _users_code("The strategy", Outage):
                        await bridge.on_thread(partial(run, bridge.iteration.progress))
                    idle = idle + 1 if bridge.experiments == before else 0
        except Exhausted as stop:
            return stop.reason
        finally:
            await bridge.close()
        return "strategy_stalled"
