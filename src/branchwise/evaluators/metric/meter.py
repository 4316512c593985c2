"""Readings with receipts, here or on a cluster. An outage is never recorded as a failure."""

import re
import weakref
from collections import Counter
from functools import cached_property
from typing import cast

from branchwise.engine.errors import Outage
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.env.shell import CANNOT_RUN, Reading
from branchwise.env.workspace import Workspace
from branchwise.evaluators.metric import upgrade
from branchwise.evaluators.metric.commands import Commands
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.evaluators.metric.remote import Measuring
from branchwise.evaluators.metric.schema import BaselineSchema, renamed
from branchwise.evaluators.metric.workspace_pair import after, take
from branchwise.repo.git.packs import GitPack
from branchwise.repo.git.worktrees import Worktrees
from branchwise.runs.experiment import experiment

_CHEAP = 3.0  # seconds within which the baseline is measured again after any new failure


def cause_and_output(reading: Reading) -> str:
    output = reading["output"].rstrip()
    return f"{reading['error']}\nIts output:\n{output}" if output else str(reading["error"])


class Meter:
    def __init__(
        self, run: Run, commands: Commands, worktrees: Worktrees, machine_lock: MachineLock
    ) -> None:
        self.run, self.commands, self.worktrees, self.machine_lock = (
            run,
            commands,
            worktrees,
            machine_lock,
        )
        self._failures: Counter[str] = Counter()  # since the last score, by how they read
        self._sent: weakref.WeakSet[Workspace] = weakref.WeakSet()
        self._stored_names: dict[str, str] | None = None  # of the cases, in an upgraded run

    @cached_property
    def schema(self) -> BaselineSchema:
        return BaselineSchema(**experiment(self.run.tree[0]).get("yardstick", {}))

    @property
    def is_outdated(self) -> bool:
        """Say whether `require_baseline` has yet to bring a stored yardstick up to date."""
        return self._stored_names is None and upgrade.is_outdated(experiment(self.run.tree[0]))

    def units(self) -> dict[str, str]:
        return self.schema.units

    async def read(
        self, scope: Scope, workspace: Workspace, name: str, checked: bool = False
    ) -> Reading:
        """Once there is a baseline, the reading is in its units, or fails for being unlike it."""

        async def vetted(*names: str) -> Reading:
            reading = await self.take(workspace, *names)
            if self.run.tree.nodes:
                reading = self.schema.applied(reading)
                await self._suspect_the_machine(reading)
            if self._stored_names and "cases" in reading:
                return renamed(reading, [self._stored_names[case] for case in reading["cases"]])
            return reading

        if not (checked and "check" in self.commands.commands):
            return await upgrade.once(scope, name, workspace.head, lambda: vetted(name))
        if self.run.workers.remote:
            return await upgrade.once(scope, name, workspace.head, lambda: vetted("check", name))
        check: Reading | None = await scope.once("check", workspace.head, lambda: vetted("check"))
        if check and check["error"]:
            return check
        return after(check, await upgrade.once(scope, name, workspace.head, lambda: vetted(name)))

    async def take(self, workspace: Workspace, *names: str) -> Reading:
        """With no receipt. The commands run until one fails."""
        if not self.run.workers.remote:
            return await take(self.commands, workspace, names, self.machine_lock)
        fresh = workspace.fresh and workspace not in self._sent
        self._sent.add(workspace)
        parcel = await GitPack.of(self.worktrees, workspace.head)
        measuring = Measuring(self.commands, parcel, names, fresh)
        return cast(Reading, await self.run.workers.place(measuring))

    async def _suspect_the_machine(self, reading: Reading) -> None:
        """Less and less often, for as long as the baseline proves sound."""
        if not reading["error"]:
            if reading["score"] is not None:
                self._failures.clear()
            return
        root, ending = experiment(self.run.tree[0]), reading["output"][-200:]
        self._failures[look := re.sub(r"\d+", "", f"{reading['error']}{ending}")] += 1
        alike, in_a_row = self._failures[look], self._failures.total()
        cost = root["seconds"] + root.get("check_seconds", 0) + root["first_seconds"]
        is_odd = reading.get("status") in CANNOT_RUN or reading.get("command") == "setup"
        if (alike.bit_count() == 1 and (alike > 1 or is_odd or cost < _CHEAP)) or in_a_row % 8 == 0:
            await self.require_baseline()

    async def require_baseline(self, name: str = "metric", fresh: bool = False) -> Reading:
        """Raises `Outage` unless the baseline still passes its check and gets a score."""
        commit = self.run.tree[0].state["commit"]
        workspace = Workspace(self.worktrees, self.commands, commit, fresh)
        checks = ["check"] if "check" in self.commands.commands else []
        reading = await self.take(workspace, *checks, name)
        if name == "metric" and not reading["error"] and self.is_outdated:
            await self._upgrade(workspace, reading)
        reading = self.schema.applied(reading) if name == "metric" else reading
        await (workspace.close() if reading["error"] else workspace.release())
        if reading["error"] and not fresh and "build" in self.commands.commands:
            return await self.require_baseline(name, fresh=True)  # the warm worktree may be spoilt
        if reading["error"]:
            raise Outage(
                f"The baseline worked before, and fails now. {cause_and_output(reading)}\n"
                "No experiment is at fault. Mend what has changed on the machine, then resume."
            )
        return reading

    async def _upgrade(self, baseline: Workspace, first: Reading) -> None:
        """Replace the stored yardstick. A second reading shows whether the cases' names vary."""
        root, readings = experiment(self.run.tree[0]), [first]
        if len(first["labels"]) > 1 and not (again := await self.take(baseline, "metric"))["error"]:
            readings.append(again)
        self.schema = upgrade.schema(root, self.commands.reader, readings)
        self._stored_names = upgrade.stored_names(root, self.schema.cases)
