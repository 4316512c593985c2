"""What scores a commit: the user's commands, or their Python handler."""

import asyncio
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.scope import CURRENT, Scope
from branchwise.engine.text import clip
from branchwise.engine.values import as_score
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.env.shell import KEPT_OUTPUT, Reading, failed
from branchwise.env.workspace import Workspace
from branchwise.evaluators.metric.constraints import Breach, Constraints
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.evaluators.metric.meter import Meter, cause_and_output
from branchwise.evaluators.metric.schema import BaselineSchema, Figures, columns
from branchwise.evaluators.metric.scores import SCORE
from branchwise.evaluators.metric.significance import STEADY_REPEATS, is_steady
from branchwise.evaluators.metric.units import involves_time
from branchwise.repo.git.branches import BrokenBaseline
from branchwise.runs.experiment import Experiment, experiment

_NOISY_REPEATS = 5  # of the baseline
_SECOND_LOOKS = 2  # at an apparent new best, so that one lucky reading does not lead the search


class Evaluator(Protocol):
    async def baseline(self, scope: Scope, workspace: Workspace) -> tuple[Reading, Experiment]:
        """Its reading, and what else to keep on the root."""

    async def prepare(self, workspace: Workspace) -> Reading | None:
        """Before an edit is paid for. Returns the failure that any edit here would meet."""

    async def measure(self, scope: Scope, workspace: Workspace) -> tuple[Reading, Experiment]: ...

    async def profile(self, commit: str) -> str:
        """What `--profile` prints there."""


class CommandEvaluator:
    def __init__(
        self, meter: Meter, constraints: Constraints, hint: str, benchmark_lock: BenchmarkLock
    ) -> None:
        self._meter, self._constraints, self._hint, self._benchmark_lock = (
            meter,
            constraints,
            hint,
            benchmark_lock,
        )
        self._tree, self._names = meter.run.tree, meter.commands.commands
        self._profiles: dict[str, Reading] = {}
        self._profiling = asyncio.Lock()

    async def baseline(self, scope: Scope, workspace: Workspace) -> tuple[Reading, Experiment]:
        started, taken = time.monotonic(), list[Reading]()

        async def sound(place: Workspace, name: str = "metric") -> Reading:
            reading = await self._meter.read(scope, place, name, checked=not taken)
            reading = (
                BaselineSchema(taken[0].get("units", {})).applied(reading) if taken else reading
            )
            if reading["error"]:
                cause = cause_and_output(reading)
                raise BrokenBaseline(f"The baseline is broken. {cause}\n{self._hint}")
            return reading

        taken.append(await sound(workspace))
        first, units = Figures.medians(taken), taken[0].get("units", {})
        if objection := self._constraints.objection(first, units):
            raise BrokenBaseline(objection)
        readings, worktrees = await self._sample(workspace, taken, sound)
        schema = BaselineSchema.of(taken)
        readings = [schema.applied(reading) for reading in readings]
        if unlike := next((reading for reading in readings if reading["error"]), None):
            raise BrokenBaseline(f"The baseline's readings differ. {cause_and_output(unlike)}")
        median, scores = _median(readings), [reading["score"] or 0.0 for reading in readings]
        facts = Experiment(samples=scores, by_worktree=worktrees > 2)
        facts["check_seconds"] = taken[0].get("check_seconds", 0.0)
        spare = time.monotonic() - started - facts["check_seconds"] - median["seconds"] * len(taken)
        facts["first_seconds"] = max(0.0, spare) / worktrees
        if "holdout" in self._names:
            facts["holdout_seconds"] = (await sound(workspace, "holdout"))["seconds"]
        if "profile" in self._names and (profile := await self._profiled(workspace.head))["error"]:
            raise BrokenBaseline(f"{cause_and_output(profile)}\nMend --profile, or leave it out.")
        facts["yardstick"] = asdict(schema)
        facts["case_noise"] = _ranges([reading.get("cases", {}) for reading in readings])
        facts["metric_noise"] = _ranges([reading.get("metrics", {}) for reading in readings])
        figures = Figures.medians(readings)
        return median, facts | _breach(self._constraints.breaches(figures, figures, units))

    async def _sample(
        self, workspace: Workspace, taken: list[Reading], sound: Callable[[Workspace], Any]
    ) -> tuple[list[Reading], int]:
        """The readings that show the baseline's noise, and from how many worktrees they are."""

        def are_steady(readings: list[Reading]) -> bool:
            return is_steady([reading["score"] or 0.0 for reading in readings])

        def another() -> Workspace:
            return Workspace(workspace.worktrees, workspace.shell, workspace.head, fresh=True)

        taken.append(await sound(workspace))
        second = another() if self._names.keys() & {"setup", "build"} else workspace
        taken.append(await sound(second))
        if second is not workspace and are_steady(taken[:2]) and not are_steady(taken):
            while len(taken) <= _NOISY_REPEATS:
                await second.close()
                taken.append(await sound(second := another()))
            await second.release()
            return taken[1:], _NOISY_REPEATS
        while len(taken) < (STEADY_REPEATS if are_steady(taken) else _NOISY_REPEATS):
            taken.append(await sound(second))
        if second is not workspace:
            await second.release()
        return taken, 1 if second is workspace else 2

    async def prepare(self, workspace: Workspace) -> Reading | None:
        """The setup runs before the edit, so its failure is the machine's or the parent's."""
        if self._meter.run.workers.remote or not await workspace.set_up():
            return None
        await workspace.close()
        if failure := await workspace.set_up():
            await self._meter.require_baseline()
        return failure

    async def measure(self, scope: Scope, workspace: Workspace) -> tuple[Reading, Experiment]:
        tree, constraints, root = self._tree, self._constraints, experiment(self._tree[0])
        async with self._without_agents(root):
            readings = [await self._meter.read(scope, workspace, "metric", checked=True)]
            if self._is_noisy(root) and tree.objective.better(readings[0]["score"], tree.best):
                while len(readings) <= _SECOND_LOOKS and not readings[-1]["error"]:
                    readings.append(await self._meter.read(scope, workspace, "metric"))
        if readings[-1]["error"]:
            return readings[-1], {}
        new, old, units = Figures.medians(readings), Figures.of(tree[0]), self._meter.units()
        breaches = constraints.breaches(new, old, units)
        breaches += constraints.regressions(
            new, old, units.get(SCORE, ""), root.get("case_noise", {})
        )
        facts = Experiment(samples=[reading["score"] or 0.0 for reading in readings])
        return _median(readings), facts | _breach(breaches)

    async def profile(self, commit: str) -> str:
        if "profile" not in self._names:
            return ""
        reading = await self._profiled(commit)
        return cause_and_output(reading) if reading["error"] else reading["output"]

    async def _profiled(self, commit: str) -> Reading:
        """Its receipt belongs to no step, so that every step on that commit shares it."""
        meter = self._meter

        async def take() -> Reading:
            workspace = Workspace(meter.worktrees, meter.commands, commit)
            reading = await meter.take(workspace, "profile")
            await (workspace.close() if reading["error"] else workspace.release())
            return reading

        async with self._profiling:
            if commit not in self._profiles:
                request = [commit, self._names["profile"]]
                self._profiles[commit] = await meter.run.scope.once("profile", request, take)
        return self._profiles[commit]

    def _without_agents(self, root: Experiment) -> AbstractAsyncContextManager[None]:
        """Beside an agent's commands, a timing can hide a true gain or show a false one."""
        run, unit = self._meter.run, self._meter.units().get(SCORE, "")
        may_be_timing = self._is_noisy(root) or involves_time(unit)
        if run.workers.remote or not may_be_timing:
            return nullcontext()
        readings = (1 + _SECOND_LOOKS) * root["seconds"]
        seconds = root["first_seconds"] + root.get("check_seconds", 0) + readings
        return self._benchmark_lock.exclusive(run.state.ledger, 1.5 * seconds + 1)

    def _is_noisy(self, root: Experiment) -> bool:
        bounded = (
            root.get("metric_noise", {}).get(bound.name) for bound in self._constraints.bounds
        )
        return not is_steady(root["samples"]) or any(bounded)


def _median(readings: Sequence[Reading]) -> Reading:
    score, metrics, cases, _ = Figures.medians(readings)
    seconds = statistics.median(reading["seconds"] for reading in readings)
    return readings[-1] | {"score": score, "metrics": metrics, "cases": cases, "seconds": seconds}


def _ranges(rows: list[dict[str, float]]) -> dict[str, float]:
    noisy = {name: values for name, values in columns(rows).items() if not is_steady(values)}
    return {name: min(max(values) - min(values), 1e308) for name, values in noisy.items()}


def _breach(breaches: list[Breach]) -> Experiment:
    if not breaches:
        return {}
    causes = " ".join(breach.cause for breach in breaches[:5])
    return Experiment(breach=causes, shortfall=sum(breach.share for breach in breaches))


class HandlerEvaluator:
    """A `ProblemHandler`'s `run`. Its baseline may fail, since there may be no program yet."""

    def __init__(self, run: Callable[[str], Any], machine_lock: MachineLock) -> None:
        self._run, self._machine_lock = run, machine_lock

    async def baseline(self, scope: Scope, workspace: Workspace) -> tuple[Reading, Experiment]:
        return await self.measure(scope, workspace)

    async def prepare(self, workspace: Workspace) -> None:
        return None

    async def measure(self, scope: Scope, workspace: Workspace) -> tuple[Reading, Experiment]:
        work = partial(self._measure, scope, workspace)
        return await scope.once("metric", workspace.head, work), {}

    async def profile(self, commit: str) -> str:
        return ""

    async def _measure(self, scope: Scope, workspace: Workspace) -> Reading:
        path: Path = await workspace.used() / workspace.shell.folder
        started = time.monotonic()
        CURRENT.set(scope.child("handler"))
        try:
            async with self._machine_lock():
                result = await asyncio.to_thread(self._run, str(path))
            output, score = clip(str(result.output or ""), KEPT_OUTPUT), as_score(result.score)
        except (InputError, Outage):
            raise
        except Exception as error:
            return failed(f"The handler raised {error!r}.")
        if result.run_had_error:
            return failed(str(result.error_message or "The handler reported an error."), output)
        if score is None:
            return failed(f"The handler's score is {result.score!r}, not a finite number.", output)
        return Reading(score=score, error=None, output=output, seconds=time.monotonic() - started)
