"""Measurements for a worker that shares no disk with us: each carries its commit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from branchwise.improve.measure.commands import Commands
from branchwise.improve.measure.comparison import Design, compare
from branchwise.improve.measure.rig import FreshWorktrees, take
from branchwise.repo.checkout import Checkout
from branchwise.repo.git.parcels import Parcel, station_with
from branchwise.repo.shell import Reading, failed


@dataclass(frozen=True)
class Measuring:
    commands: Commands
    parcel: Parcel
    names: Sequence[str]  # of the commands, which run until one fails
    fresh: bool

    async def __call__(self) -> Reading:
        async with station_with(self.parcel) as station:
            if self.fresh:
                station.workspace.sweep()
            checkout = Checkout(station.workspace, self.commands, self.parcel.commit)
            reading = await take(self.commands, checkout, self.names)
            reading["rewritten"] = await (await checkout.open()).rewritten()
            await (checkout.close() if reading.get("tampered") else checkout.release())
            return reading

    def failed(self, cause: str) -> Reading:
        return failed(cause)


@dataclass(frozen=True)
class Comparing:
    """Both sides in one job, since machines differ. The files to keep come back as `archive`."""

    commands: Commands
    baseline: Parcel
    winner: Parcel
    design: Design
    keep: Sequence[str]

    async def __call__(self) -> dict[str, Any]:
        async with station_with(self.baseline, self.winner) as station:
            workspace, archive = station.workspace, station.folder / "kept.zip"
            workspace.sweep()  # the search is over
            commits = self.baseline.commit, self.winner.commit
            rig = FreshWorktrees(self.commands, workspace, commits, self.keep, archive)
            facts = await compare(rig, self.design)
            return facts | ({"archive": archive.read_bytes()} if archive.exists() else {})

    def failed(self, cause: str) -> dict[str, Any]:
        return {"confirmed": False, "error": cause, "blame": "setup"}
