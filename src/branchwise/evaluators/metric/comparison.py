"""Measure a winner against the baseline, and decide whether its gain is confirmed.

The readings are interleaved and come from fresh worktrees, so that neither drift nor a leftover
file favours one side. The test is sequential: it ends once a gain is shown, or is out of reach.
"""

from random import Random
from typing import Any, Protocol

from branchwise.engine.tasks import together
from branchwise.evaluators.metric.findings import Design, Findings
from branchwise.evaluators.metric.reading import Reading
from branchwise.evaluators.metric.schema import BaselineSchema
from branchwise.evaluators.metric.significance import (
    STEADY_REPEATS,
    WORKTREES,
)


class WorkspacePair(Protocol):
    """Take readings of the baseline and the winner, each in numbered fresh worktrees."""

    async def read(self, name: str, is_winner: bool, worktree: int, first: bool = False) -> Reading:
        """Run the command `name`. `first` marks the winner's first reading of the metric."""

    async def remove(self, worktree: int) -> None: ...


class _Failed(Exception):
    def __init__(self, is_winner: bool, reading: Reading) -> None:
        self.is_winner, self.reading = is_winner, reading


async def compare(workspaces: WorkspacePair, design: Design) -> dict[str, Any]:
    """Run a comparison, and return its result as it is stored.

    If a command fails, the result has `error`, and `blame` is "baseline", "setup" or "winner".
    """
    try:
        return await _Comparison(workspaces, design).run()
    except _Failed as failure:
        side = "winner" if failure.is_winner else "baseline"
        error = f"The {side} failed when measured again. {failure.reading['error']}"
        is_setup = failure.is_winner and failure.reading.get("command") == "setup"
        return {"confirmed": False, "error": error, "blame": "setup" if is_setup else side}


class _Comparison:
    def __init__(self, workspaces: WorkspacePair, design: Design) -> None:
        self._workspaces, self._design, self._findings = workspaces, design, Findings(design)
        self._rng = Random(design.seed)

    async def run(self) -> dict[str, Any]:
        findings = self._findings
        while True:
            await self._read_more()
            if findings.needs_more_worktrees():  # then each worktree gives one reading
                findings.by_worktree = True
                del findings.old[WORKTREES:], findings.new[WORKTREES:]
            elif findings.is_over():
                count = len(findings.new)
                worktrees = count if findings.by_worktree else min(count, WORKTREES)
                return findings.result() | {"worktrees": worktrees}

    async def _read_more(self) -> None:
        """Read the next pair, or as many as can run side by side before the next decision."""
        design, findings = self._design, self._findings
        count = len(findings.new)
        until = min(each for each in (STEADY_REPEATS, *findings.looks) if each > count)
        numbers = range(count, min(until, count + min(design.width, WORKTREES)))
        asked = [
            (is_winner, number)
            for number in numbers
            for is_winner in self._rng.sample([False, True], 2)  # going first favours neither
        ]
        if design.width > 1:
            taken = await together(self._read(*each) for each in asked)
        else:
            taken = [await self._read(*each) for each in asked]
        readings = dict(zip(asked, taken, strict=True))
        for number in numbers:
            findings.old.append(readings[False, number])
            findings.new.append(readings[True, number])
            if findings.by_worktree and number >= WORKTREES:
                await self._workspaces.remove(number)
        if design.schema:
            self._apply_schema(design.schema, since=count)
        elif len(findings.old) > 1:  # one reading cannot show what varies in the baseline
            self._apply_schema(BaselineSchema.of(findings.old), since=0)

    async def _read(self, is_winner: bool, number: int) -> Reading:
        name = self._design.name
        worktree = number if self._findings.by_worktree else number % WORKTREES
        first = is_winner and name == "metric" and not number
        if (reading := await self._workspaces.read(name, is_winner, worktree, first))["error"]:
            raise _Failed(is_winner, reading)
        return reading

    def _apply_schema(self, schema: BaselineSchema, since: int) -> None:
        """Convert the readings from index `since` on, and fail if one does not fit the schema."""
        for is_winner, side in ((False, self._findings.old), (True, self._findings.new)):
            side[since:] = map(schema.applied, side[since:])
            if failure := next((reading for reading in side[since:] if reading["error"]), None):
                raise _Failed(is_winner, failure)
