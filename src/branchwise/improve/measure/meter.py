"""Readings with receipts, here or on a cluster. An outage is never recorded as a failure."""

import re
import weakref
from collections import Counter
from functools import cached_property
from typing import cast

from branchwise.engine.errors import Outage
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.improve.data import experiment
from branchwise.improve.measure import upgrade
from branchwise.improve.measure.commands import Commands
from branchwise.improve.measure.quiet import Quiet
from branchwise.improve.measure.remote import Measuring
from branchwise.improve.measure.rig import after, take
from branchwise.improve.measure.yardstick import Yardstick, renamed
from branchwise.repo.checkout import Checkout
from branchwise.repo.git.parcels import Parcel
from branchwise.repo.git.worktrees import Workspace
from branchwise.repo.shell import CANNOT_RUN, Reading

_CHEAP = 3.0  # seconds within which the baseline is measured again after any new failure


def cause_and_output(reading: Reading) -> str:
    output = reading["output"].rstrip()
    return f"{reading['error']}\nIts output:\n{output}" if output else str(reading["error"])


class Meter:
    def __init__(self, run: Run, commands: Commands, workspace: Workspace, quiet: Quiet) -> None:
        self.run, self.commands, self.workspace, self.quiet = run, commands, workspace, quiet
        self._failures: Counter[str] = Counter()  # since the last score, by how they read
        self._sent: weakref.WeakSet[Checkout] = weakref.WeakSet()
        self._stored_names: dict[str, str] | None = None  # of the cases, in an upgraded run

    @cached_property
    def yardstick(self) -> Yardstick:
        return Yardstick(**experiment(self.run.tree[0]).get("yardstick", {}))

    @property
    def is_outdated(self) -> bool:
        """Say whether `require_baseline` has yet to bring a stored yardstick up to date."""
        return self._stored_names is None and upgrade.is_outdated(experiment(self.run.tree[0]))

    def units(self) -> dict[str, str]:
        return self.yardstick.units

    async def read(
        self, scope: Scope, checkout: Checkout, name: str, checked: bool = False
    ) -> Reading:
        """Once there is a baseline, the reading is in its units, or fails for being unlike it."""

        async def vetted(*names: str) -> Reading:
            reading = await self.take(checkout, *names)
            if self.run.tree.nodes:
                reading = self.yardstick.applied(reading)
                await self._suspect_the_machine(reading)
            if self._stored_names and "cases" in reading:
                return renamed(reading, [self._stored_names[case] for case in reading["cases"]])
            return reading

        if not (checked and "check" in self.commands.commands):
            return await upgrade.once(scope, name, checkout.head, lambda: vetted(name))
        if self.run.workers.remote:
            return await upgrade.once(scope, name, checkout.head, lambda: vetted("check", name))
        check: Reading | None = await scope.once("check", checkout.head, lambda: vetted("check"))
        if check and check["error"]:
            return check
        return after(check, await upgrade.once(scope, name, checkout.head, lambda: vetted(name)))

    async def take(self, checkout: Checkout, *names: str) -> Reading:
        """With no receipt. The commands run until one fails."""
        if not self.run.workers.remote:
            return await take(self.commands, checkout, names, self.quiet)
        fresh = checkout.fresh and checkout not in self._sent
        self._sent.add(checkout)
        parcel = await Parcel.of(self.workspace, checkout.head)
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
        checkout = Checkout(self.workspace, self.commands, commit, fresh)
        checks = ["check"] if "check" in self.commands.commands else []
        reading = await self.take(checkout, *checks, name)
        if name == "metric" and not reading["error"] and self.is_outdated:
            await self._upgrade(checkout, reading)
        reading = self.yardstick.applied(reading) if name == "metric" else reading
        await (checkout.close() if reading["error"] else checkout.release())
        if reading["error"] and not fresh and "build" in self.commands.commands:
            return await self.require_baseline(name, fresh=True)  # the warm worktree may be spoilt
        if reading["error"]:
            raise Outage(
                f"The baseline worked before, and fails now. {cause_and_output(reading)}\n"
                "No experiment is at fault. Mend what has changed on the machine, then resume."
            )
        return reading

    async def _upgrade(self, baseline: Checkout, first: Reading) -> None:
        """Replace the stored yardstick. A second reading shows whether the cases' names vary."""
        root, readings = experiment(self.run.tree[0]), [first]
        if len(first["labels"]) > 1 and not (again := await self.take(baseline, "metric"))["error"]:
            readings.append(again)
        self.yardstick = upgrade.yardstick(root, self.commands.reader, readings)
        self._stored_names = upgrade.stored_names(root, self.yardstick.cases)
