"""Profile the commits that agents start from: by --profile, or else by cProfile if that suits."""

import asyncio
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar, cast

from branchwise.env.project import Project
from branchwise.env.workspace import WorkspaceTask
from branchwise.evaluators.metric import timing
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.profiling.call_graph import is_led_by_a_module
from branchwise.evaluators.metric.profiling.command import Profile, RunProfileCommand
from branchwise.evaluators.metric.profiling.python import ProfilePython
from branchwise.evaluators.metric.profiling.sources import Sources, as_shown
from branchwise.evaluators.metric.reading import cause_and_output
from branchwise.evaluators.metric.schema import unit_of
from branchwise.repo.git.branches import BrokenBaseline
from branchwise.runs.attempt import attempt

T = TypeVar("T")
_MAX_SECONDS = 30.0  # of a profile that the user has not asked for
_SLOWDOWN = 4  # under cProfile, for code that makes many small calls


class Profiler:
    def __init__(self, meter: Meter, project: Project) -> None:
        self._meter, self._project = meter, project
        self._profiles: dict[str, Any] = {}
        self._profiling = asyncio.Lock()

    async def require(self, baseline: str) -> None:
        """Raise `BrokenBaseline` if --profile fails on the starting commit."""
        if "profile" in self._meter.commands:
            profile = await self._by_command(baseline)
            if profile["error"]:
                raise BrokenBaseline(
                    f"{cause_and_output(profile)}\nFix --profile, or leave it out."
                )

    async def describe(self, commit: str, with_source: bool = True) -> str:
        """Return what a model is told of a commit's profile, or nothing if there is none.

        The source of each top function follows the profile, after a blank line and "Source of".
        """
        repository, policy, symbols = self._project.repository, self._project.policy, list[str]()
        if "profile" not in self._meter.commands:
            text = await self._by_cprofile(commit)
        elif (profile := await self._by_command(commit))["error"]:
            text, with_source = cause_and_output(profile), False
        else:
            text, symbols = profile["output"], profile.get("symbols", [])
        if not text:
            return ""
        files = await repository.files(commit)
        sources = Sources(repository, policy, commit, files)
        quoted = await sources.quoted(text, symbols) if with_source else []
        return "\n\n".join([as_shown(text, policy, files).rstrip(), *quoted])

    async def _by_command(self, commit: str) -> Profile:
        return await self._once(commit, self._meter.commands["profile"], RunProfileCommand())

    async def _by_cprofile(self, commit: str) -> str:
        """Profile the metric's Python, unless the baseline's spent no time in editable code."""
        if not self._suits_cprofile():
            return ""
        project = self._project
        fixed = {p for p in project.policy.existing if project.policy.is_protected(p)}
        task = ProfilePython(min(_MAX_SECONDS, project.shell.timeout), frozenset(fixed))
        first = await self._once(self._project.base, None, task)
        if not any(f"  {path}:" in first for path in self._editable_python):
            return ""
        # Once the timed code is fast, loading it would lead the table.
        return await self._once(commit, None, replace(task, with_modules=is_led_by_a_module(first)))

    def _suits_cprofile(self) -> bool:
        shell, seconds = self._project.shell, attempt(self._meter.run.tree[0])["seconds"]
        # A run that is ended early could leave half a file outside, or have paid for nothing.
        reaches_out = not shell.confine or shell.permissions.network or shell.permissions.write
        is_harmless = not reaches_out or seconds * _SLOWDOWN <= _MAX_SECONDS
        return is_harmless and self._is_about_speed() and bool(self._editable_python)

    def _is_about_speed(self) -> bool:
        """Check whether the score looks like a cost of running the code, as a loss does not."""
        meter = self._meter
        asked = f"{meter.run.plan.identity.get('objective', '')} {meter.reader.name or ''}"
        words = timing.words(asked)
        root, unit = attempt(meter.run.tree[0]), unit_of(meter.run.tree)
        if timing.names_time(asked, unit) or any(map(timing.OF_SPEED.fullmatch, words)):
            return True
        is_noisy_timing = meter.schema.is_timing and not timing.is_quiet(root["samples"])
        return is_noisy_timing and not any(map(timing.OF_QUALITY.fullmatch, words))

    @cached_property
    def _editable_python(self) -> list[str]:
        policy = self._project.policy
        return [p for p in policy.existing if p.endswith(".py") and policy.is_editable(p)]

    async def _once(self, commit: str, command: str | None, task: WorkspaceTask[T]) -> T:
        """Profile a commit once. The receipt belongs to no step, so that all steps share it."""
        meter = self._meter

        async def take() -> T:
            workspace = meter.environment.open(commit)
            if meter.environment.is_local:
                await workspace.open()  # A setup needs no turn on the machine.
            async with meter.machine_lock():
                profile = await meter.environment.run(task, workspace)
            await workspace.release()
            return profile

        async with self._profiling:
            if commit not in self._profiles:
                scope = meter.run.scope
                self._profiles[commit] = await scope.once("profile", [commit, command], take)
        return cast(T, self._profiles[commit])
