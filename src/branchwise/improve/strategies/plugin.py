"""Hosts a strategy for the command: loads it, and calls its `run` until the search ends."""

import contextlib
import os
import random
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from branchwise.engine.drive import block_on, in_time
from branchwise.engine.errors import Exhausted, InputError, Outage, unknown
from branchwise.improve.strategies.base import REGISTRY, SearchStrategy
from branchwise.improve.strategies.bridge import Lab
from branchwise.improve.strategies.types import (
    CodingAgentConfig,
    ContextData,
    ProblemHandler,
    ProblemRunResult,
    SearchStrategyConfig,
)
from branchwise.models.model import Model
from branchwise.repo.shell import Site
from branchwise.settings import files, sources
from branchwise.settings.schema import ImproveSettings

_IDLE_ITERATIONS = 20  # in a row without an experiment, after which a strategy is stopped


class MetricHandler(ProblemHandler):
    def __init__(self, goal: str, site: Site, maximize: bool) -> None:
        self._goal, self._site, self.maximize_scoring = goal, site, maximize

    def run(self, path: str) -> ProblemRunResult:
        root = Path(str(Path(path).absolute()).removesuffix(f"/{self._site.folder}".rstrip("/")))
        reading = block_on(self._site.read("metric", root))
        return ProblemRunResult(
            reading["score"], reading["output"], bool(reading["error"]), reading["error"] or ""
        )

    def get_problem_context(self) -> str:
        return self._goal


@contextlib.contextmanager
def _users_code(what: str, kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (InputError, Outage):
        raise
    except Exception as error:
        ours = str(Path(__file__).parents[2])
        frames = [
            f
            for f in traceback.extract_tb(error.__traceback__)
            if not f.filename.startswith((ours, "<"))
        ]
        frames = [f for f in frames if not f.filename.startswith(os.path.dirname(os.__file__))]
        where = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise kind(f"{what} raised {type(error).__name__}{where}: {error}. Mend it.") from error


def make_strategy(
    name: str,
    params: dict[str, Any],
    settings: ImproveSettings,
    handler: ProblemHandler,
    models: list[str],
) -> SearchStrategy | None:
    """None stands for `adaptive`, which is a policy."""
    random.seed(settings.seed)  # so that a strategy that draws from it replays alike
    if settings.plugin is not None:
        files.read(settings.plugin, "the plugin", sources.MAX_CHARACTERS)
        sys.path.append(str(settings.plugin.parent))
        with _users_code("The plugin", InputError):
            runpy.run_path(str(settings.plugin))
    if name not in REGISTRY:
        if name == "adaptive":
            return None
        raise unknown("strategy", name, [*REGISTRY, "adaptive"])
    agent_type = "command" if settings.agent_command else settings.agent or "builtin"
    agent = CodingAgentConfig(
        agent_type, settings.agent_model, None, {"command": settings.agent_command}
    )
    llm = Model._of(settings, models[0]) if models else None
    with _users_code(f"The strategy {name}", InputError):
        return REGISTRY[name](SearchStrategyConfig(handler, llm, agent, params))


class _Host:
    """The command counts iterations itself, so a call of `run` passes straight through."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab

    def lab(self) -> Lab:
        return self._lab

    def iterate(self, run: Callable[[float], None], progress: float) -> None:
        run(progress)

    def close(self) -> None:
        return None


async def iterate(lab: Lab, strategy: SearchStrategy, context: ContextData) -> str:
    strategy._host = _Host(lab)
    if strategy.config.llm is not None:  # for calls from threads that the strategy starts
        strategy.config.llm._alone = lab.run
    idle = 0
    try:
        async with in_time(lab.run):
            while idle < _IDLE_ITERATIONS:
                progress, before = await lab.next_iteration(), lab.experiments
                with _users_code("The strategy", Outage):
                    await lab.on_thread(partial(strategy.run, context, progress))
                idle = idle + 1 if lab.experiments == before else 0
    except Exhausted as stop:
        return stop.reason
    finally:
        await lab.close()
    return "strategy_stalled"
