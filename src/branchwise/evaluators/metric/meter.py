"""Take readings with receipts, in the baseline's units. An outage is not stored as a failure."""

import contextlib
import re
from collections import Counter
from dataclasses import replace
from functools import cached_property

from branchwise.engine.errors import Outage
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.env.base import Environment
from branchwise.env.shell import CANNOT_RUN
from branchwise.env.workspace import Workspace
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.evaluators.metric.measure import Measure
from branchwise.evaluators.metric.reading import Reading, cause_and_output, with_check
from branchwise.evaluators.metric.schema import BaselineSchema, with_names
from branchwise.evaluators.metric.scores import Reader
from branchwise.evaluators.metric.stopping import EarlyStop
from branchwise.evaluators.metric.turns import Turns
from branchwise.runs.attempt import attempt

_CHEAP = 3.0  # seconds within which the baseline is measured again after any new failure
_MAX_CURVES = 10  # the latest, beside the baseline's


class Meter:
    def __init__(
        self, run: Run, environment: Environment, reader: Reader, machine_lock: MachineLock
    ) -> None:
        self.run, self.environment, self.reader = run, environment, reader
        self.commands = environment.shell.commands
        self.machine_lock = machine_lock if environment.is_local else contextlib.nullcontext
        lock = machine_lock if environment.is_local else None
        self.turns = Turns(lock, environment.shell, run.plan.workers)
        self.stops_early = False
        self.stored_names: dict[str, str] = {}  # of the cases, if the run stores them otherwise
        self._failures: Counter[str] = Counter()  # since the last score, by how they read

    @cached_property
    def schema(self) -> BaselineSchema:
        return BaselineSchema(**attempt(self.run.tree[0])["yardstick"])

    async def read(
        self,
        scope: Scope,
        workspace: Workspace,
        name: str,
        checked: bool = False,
        lists_written: bool = False,
        may_stop: bool = False,
    ) -> Reading:
        """Run a command, after the check if `checked`, unless its reading is on record.

        Once there is a baseline, the reading is in its units, or fails for being unlike it.
        """

        async def validated(*names: str) -> Reading:
            reading = await self.take(
                workspace, *names, lists_written=lists_written, may_stop=may_stop
            )
            if self.run.tree.nodes:
                if self.schema.data_error(reading):
                    await workspace.close()  # Whatever runs here next needs the data back.
                reading = self.schema.applied(reading)
                await self.require_sound_machine(reading)
            return with_names(reading, self.stored_names)

        if not (checked and "check" in self.commands):
            return await scope.once(name, workspace.head, lambda: validated(name))
        if not self.environment.is_local:  # A worker builds once for both commands.
            return await scope.once(name, workspace.head, lambda: validated("check", name))
        check = await scope.once("check", workspace.head, lambda: validated("check"))
        if check["error"]:
            return check
        return with_check(check, await scope.once(name, workspace.head, lambda: validated(name)))

    async def take(
        self, workspace: Workspace, *names: str, lists_written: bool = False, may_stop: bool = False
    ) -> Reading:
        """Run the named commands until one fails, and write no receipt."""
        if self.environment.is_local:
            await workspace.open()  # A setup needs no turn on the machine.
        async with self.turns(names[-1]) as variables:
            task = self.measure(*names, may_stop=may_stop)
            task = replace(task, lists_written=lists_written, variables=variables)
            return await self.environment.run(task, workspace)

    def measure(self, *names: str, may_stop: bool = False) -> Measure:
        """Make the task of one reading. With --stop-early, one that `may_stop` is followed."""
        has_baseline, early_stop = bool(self.run.tree.nodes), None
        if self.stops_early and (may_stop or not has_baseline):
            curves = [note["curve"] for note in self.run.state.notes if note["topic"] == "curve"]
            earlier = [*curves[:1], *curves[1:][-_MAX_CURVES:]] if has_baseline else []
            early_stop = EarlyStop(self.reader, self.run.tree.objective, earlier)
        start = self.schema.test_run if has_baseline and "check" in names else None
        return Measure(self.reader, names, start=start, early_stop=early_stop)

    def remember_curve(self, reading: Reading) -> None:
        """Keep what a finished measurement printed as it went, to hold later ones against it."""
        if "curve" in reading:
            self.run.state.note("curve", curve=reading["curve"])

    async def require_sound_machine(self, reading: Reading) -> None:
        """After a failure, measure the baseline again, less and less often while it works."""
        if reading.get("stopped"):
            return
        if not reading["error"]:
            if reading["score"] is not None:
                self._failures.clear()
            return
        root, ending = attempt(self.run.tree[0]), reading["output"][-200:]
        self._failures[kind := re.sub(r"\d+", "", f"{reading['error']}{ending}")] += 1
        alike, in_a_row = self._failures[kind], self._failures.total()
        cost = root["seconds"] + root.get("check_seconds", 0) + root["first_seconds"]
        is_odd = reading.get("status") in CANNOT_RUN or reading.get("command") == "setup"
        if (alike.bit_count() == 1 and (alike > 1 or is_odd or cost < _CHEAP)) or in_a_row % 8 == 0:
            await self.require_baseline()

    async def require_baseline(self, name: str = "metric", fresh: bool = False) -> Reading:
        """Raise `Outage` unless the baseline still passes its check and gets a score."""
        workspace = self.environment.open(self.environment.shell.base, fresh=fresh)
        reading = await self.take(workspace, *(["check"] if "check" in self.commands else []), name)
        reading = self.schema.applied(reading) if name == "metric" else reading
        await (workspace.close() if reading["error"] else workspace.release())
        if reading["error"] and not fresh and "build" in self.commands:
            return await self.require_baseline(name, fresh=True)  # An old build may be at fault.
        if reading["error"]:
            raise Outage(
                f"The baseline worked before, and fails now. {cause_and_output(reading)}\n"
                "No experiment is at fault. Fix what has changed on the machine, then resume."
            )
        return reading
