"""Profile the commits that agents start from."""

import asyncio

from branchwise.env.project import Project
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.reading import Reading, cause_and_output
from branchwise.repo.git.branches import BrokenBaseline


class Profiler:
    def __init__(self, meter: Meter, project: Project) -> None:
        self._meter, self._project = meter, project
        self._profiles: dict[str, Reading] = {}
        self._profiling = asyncio.Lock()

    async def require(self, baseline: str) -> None:
        """Raise `BrokenBaseline` if --profile fails on the starting commit."""
        if "profile" in self._meter.commands:
            profile = await self._profiled(baseline)
            if profile["error"]:
                raise BrokenBaseline(
                    f"{cause_and_output(profile)}\nFix --profile, or leave it out."
                )

    async def describe(self, commit: str) -> str:
        """Return what a model is told of a commit's profile, or nothing if there is none."""
        if "profile" not in self._meter.commands:
            return ""
        reading = await self._profiled(commit)
        return cause_and_output(reading) if reading["error"] else reading["output"]

    async def _profiled(self, commit: str) -> Reading:
        """Profile a commit once. The receipt belongs to no step, so that all steps share it."""
        meter = self._meter

        async def take() -> Reading:
            workspace = meter.environment.open(commit)
            reading = await meter.take(workspace, "profile")
            await (workspace.close() if reading["error"] else workspace.release())
            return reading

        async with self._profiling:
            if commit not in self._profiles:
                request = [commit, meter.commands["profile"]]
                self._profiles[commit] = await meter.run.scope.once("profile", request, take)
        return self._profiles[commit]
