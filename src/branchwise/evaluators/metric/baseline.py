"""Measure the starting commit several times, to learn its score, its units and its noise."""

import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, replace

from branchwise.engine.scope import Scope
from branchwise.env import denials
from branchwise.env.permissions import UNRESTRICTED, Permissions
from branchwise.env.project import Project
from branchwise.env.workspace import Workspace
from branchwise.evaluators.metric import timing
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.measure import Measure
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.reading import Reading, cause_and_output, scores_of
from branchwise.evaluators.metric.schema import BaselineSchema, Figures, columns, median
from branchwise.evaluators.metric.scores import SCORE
from branchwise.evaluators.metric.significance import STEADY_REPEATS, is_steady
from branchwise.repo.git.branches import BrokenBaseline
from branchwise.repo.git.repository import SUBMODULE
from branchwise.runs.attempt import Attempt

_NOISY_REPEATS = 5
_SAME_WORK = 0.01  # the least noise that a noisy score is taken to have, as a share of it


class MetricBaseline:
    """Take the readings of `improve`'s starting commit, with which all others are compared."""

    def __init__(self, meter: Meter, project: Project, scope: Scope) -> None:
        self._meter, self._project, self._scope = meter, project, scope
        self._taken: list[Reading] = []

    async def measure(
        self, workspace: Workspace, constraints: Constraints
    ) -> tuple[Reading, Attempt]:
        """Return the median reading, and the statistics that the tree's root stores.

        Raise `BrokenBaseline` if a command fails, or if the readings are not of the same work.
        """
        started, taken = time.monotonic(), self._taken
        await self._take(workspace)
        if objection := constraints.objection(Figures.medians(taken), taken[0].get("units", {})):
            raise BrokenBaseline(objection)
        readings, worktrees = await self._sample(workspace)
        schema = BaselineSchema.of(taken)
        readings = [schema.applied(reading) for reading in readings]
        if unlike := next((reading for reading in readings if reading["error"]), None):
            raise BrokenBaseline(f"The baseline's readings differ. {cause_and_output(unlike)}")
        middle, check_seconds = median(readings), taken[0].get("check_seconds", 0.0)
        overhead = time.monotonic() - started - check_seconds - middle["seconds"] * len(taken)
        goal = self._meter.run.plan.identity.get("objective", "")
        is_timing = timing.is_timing(readings, self._meter.reader, constraints, goal)
        fits_one_gpu = not is_timing and await self._fits_one_gpu(workspace, schema, readings)
        schema = replace(schema, is_timing=is_timing, fits_one_gpu=fits_one_gpu)
        data = Attempt(
            samples=scores_of(readings),
            by_worktree=worktrees == _NOISY_REPEATS,  # `_sample` then gave each reading its own
            check_seconds=check_seconds,
            first_seconds=max(0.0, overhead) / worktrees,  # to check out, set up and build
            yardstick=asdict(schema),  # the stored key of the schema
            case_noise=_ranges([reading.get("cases", {}) for reading in readings]),
            metric_noise=_ranges([reading.get("metrics", {}) for reading in readings]),
        )
        if "holdout" in self._meter.commands:
            taken.append(await self._read(workspace, "holdout"))
            data["holdout_seconds"] = taken[-1]["seconds"]
        # Files that the commands write, such as build output, are kept out of later changes.
        written = {path for reading in taken for path in reading.get("rewritten", ())}
        data["products"] = self._project.policy.outermost_new(written)
        return middle, data

    async def _sample(self, first: Workspace) -> tuple[list[Reading], int]:
        """Return readings that show the noise, and from how many worktrees they are.

        Two builds of the same code can differ in speed, while each is steady in itself. So with a
        setup or a build, a second worktree is measured, and more if the two disagree.
        """
        taken, environment = self._taken, self._meter.environment
        await self._take(first)
        has_build = bool(self._meter.commands.keys() & {"setup", "build"})
        second = environment.open(first.head, fresh=True) if has_build else first
        await self._take(second)
        if has_build and _are_steady(taken[:2]) and not _are_steady(taken):
            while len(taken) <= _NOISY_REPEATS:
                await second.close()
                await self._take(second := environment.open(first.head, fresh=True))
            await second.release()
            return taken[1:], _NOISY_REPEATS
        while len(taken) < (STEADY_REPEATS if self._is_quiet() else _NOISY_REPEATS):
            await self._take(second)
        if has_build:
            await second.release()
        return taken[:], 2 if has_build else 1

    def _is_quiet(self) -> bool:
        """Check whether three readings will do. A timing's load may well show only later."""
        name, unit = self._meter.reader.name or "", self._taken[0].get("units", {}).get(SCORE, "")
        is_quiet = timing.is_quiet(scores_of(self._taken)) and not timing.names_time(name, unit)
        return is_quiet or _are_steady(self._taken)

    async def _fits_one_gpu(
        self, workspace: Workspace, schema: BaselineSchema, readings: Sequence[Reading]
    ) -> bool:
        """Try the metric on one of several GPUs, since it may need them all."""
        meter, scores = self._meter, scores_of(readings)
        if not await meter.turns.could_split_gpus():
            return False
        meter.turns.allow(side_by_side=True, fits_one_gpu=True)
        reading = schema.applied(await meter.read(self._scope, workspace, "metric"))
        meter.turns.allow(side_by_side=False, fits_one_gpu=False)
        if (score := reading["score"]) is None or reading["error"]:
            return False
        if is_steady(scores):
            return is_steady([score, *scores])
        width = max(max(scores) - min(scores), _SAME_WORK * abs(score))
        return min(scores) - 3 * width <= score <= max(scores) + 3 * width

    async def _take(self, workspace: Workspace) -> None:
        self._taken.append(await self._read(workspace, "metric"))

    async def _read(self, workspace: Workspace, name: str) -> Reading:
        is_first = not self._taken
        reading = await self._meter.read(
            self._scope,
            workspace,
            name,
            checked=is_first,
            lists_written=is_first or name == "holdout",
        )
        if self._taken:
            units, altered = self._taken[0].get("units", {}), reading.get("altered", [])
            reading = BaselineSchema(units, altered=altered).applied(reading)
        if reading["error"]:
            cause = cause_and_output(reading)
            if reading.get("status") == 0 and "--maximize" in reading["error"]:
                raise BrokenBaseline(cause)  # Only a flag is wrong.
            if advice := await self._denial(reading, name):
                raise BrokenBaseline(f"The baseline fails when it is confined. {cause}\n{advice}")
            raise BrokenBaseline(f"The baseline is broken. {cause}\n{await self._hint()}")
        return reading

    async def _denial(self, reading: Reading, name: str) -> str:
        """Say what the sandbox denies a command that has failed, if it works without one."""
        meter, shell = self._meter, self._project.shell
        if (
            not shell.confine
            or reading.get("command") in (None, "setup")
            or reading.get("exceeded")
        ):
            return ""
        if not shell.trusts_base:
            return denials.FOR_UNTRUSTED
        task = Measure(meter.reader, ["check" if reading["command"] == "check" else name])

        async def trial(permissions: Permissions) -> str | None:
            tried = await denials.on_start(meter.environment, task, permissions)
            return tried["output"] if tried["error"] else None

        if await trial(UNRESTRICTED) is not None or await trial(shell.permissions) is None:
            return ""
        return await denials.explained(shell, reading["output"], trial)

    async def _hint(self) -> str:
        project = self._project
        hint = (
            "It ran in a fresh worktree of its commit. --link shares a further untracked file or"
            " folder with it, and --setup makes one. --build compiles the code after each edit."
        )
        files, present = await project.repository.files(project.base), dict(project.submodules)
        if any(file.mode == SUBMODULE and path not in present for path, file in files.items()):
            hint += " A submodule is not checked out: git submodule update --init --recursive."
        return hint


def _are_steady(readings: Sequence[Reading]) -> bool:
    return is_steady(scores_of(readings))


def _ranges(rows: list[dict[str, float]]) -> dict[str, float]:
    """Map each value that varies to its range, capped so that JSON can hold it."""
    noisy = {name: values for name, values in columns(rows).items() if not is_steady(values)}
    return {
        name: min(max(values) - min(values), sys.float_info.max) for name, values in noisy.items()
    }
