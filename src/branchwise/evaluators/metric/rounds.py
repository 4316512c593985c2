"""Take rounds of readings of several commits on one machine: here, or on a cluster's worker."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Protocol, TypeVar

from branchwise.engine.scope import Scope
from branchwise.engine.tasks import together
from branchwise.env.workspace import Workspace, WorkspaceHost
from branchwise.evaluators.metric.measure import Measure
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.paired import Rounds
from branchwise.evaluators.metric.reading import Reading, failed
from branchwise.evaluators.metric.schema import BaselineSchema, with_names
from branchwise.runs.attempt import attempt

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Procedure(Protocol[T_co]):
    """Decide which readings to take, and what they show. It is picklable, and its result JSON."""

    async def __call__(self, rounds: Rounds, /) -> T_co: ...

    def failed(self, reading: Reading, /) -> T_co:
        """Return the result to record if it keeps killing the workers that run it."""


class _Idle:
    """Keep the workspaces that were measured last, so that their setups and caches serve again."""

    def __init__(self, environment: WorkspaceHost, size: int) -> None:
        self.environment, self._size = environment, size
        self._workspaces: list[Workspace] = []

    def take(self, commit: str) -> Workspace:
        for workspace in self._workspaces:
            if workspace.head == commit:
                self._workspaces.remove(workspace)
                return workspace
        return self.environment.open(commit)

    async def put(self, workspace: Workspace) -> None:
        self._workspaces.append(workspace)
        if len(self._workspaces) > self._size:
            await self._workspaces.pop(0).release()


@dataclass
class _Rounds:
    commits: Sequence[str]
    idle: _Idle
    take: Callable[[Workspace, bool], Awaitable[Reading]]  # True: a candidate's first reading
    candidate: Workspace | None  # of the first commit, if that has yet to pass the check
    by_worktree: bool
    side_by_side: bool = False
    _held: dict[int, Workspace] = field(default_factory=dict)
    _is_checked: bool = False

    async def carry_out(self, procedure: Procedure[T]) -> T:
        result = await procedure(self)
        for workspace in self._held.values():
            await self.idle.put(workspace)
        return result

    async def read(self, sides: Sequence[int]) -> list[Reading]:
        if self.side_by_side:
            return await together(map(self._read, sides))
        return [await self._read(side) for side in sides]

    async def _read(self, side: int) -> Reading:
        if self.candidate and not side and not (self._is_checked and self.by_worktree):
            is_first, self._is_checked = not self._is_checked, True
            return await self.take(self.candidate, is_first)
        if self.by_worktree:
            workspace = self.idle.environment.open(self.commits[side], fresh=True)
        elif side in self._held:
            workspace = self._held.pop(side)
        else:
            workspace = self.idle.take(self.commits[side])
        reading = await self.take(workspace, False)
        if reading["error"] or self.by_worktree:
            await workspace.close()
        else:
            self._held[side] = workspace
        return reading


class Interleaver:
    """Carry out procedures that compare commits. A resume repeats none of their readings here."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._idle = _Idle(meter.environment, meter.run.plan.workers)

    async def carry_out(
        self,
        scope: Scope,
        procedure: Procedure[T],
        commits: Sequence[str],
        candidate: Workspace | None = None,
        may_stop: bool = False,
    ) -> T:
        """`candidate` is a workspace of the first commit, which is then checked first."""
        meter = self._meter
        by_worktree = attempt(meter.run.tree[0]).get("by_worktree", False)
        if not meter.environment.is_local:
            first = meter.measure("check", "metric", may_stop=may_stop) if candidate else None
            task = _OnWorker(
                procedure, commits, meter.measure("metric"), first, meter.schema,
                meter.stored_names, by_worktree,
            )  # fmt: skip
            workspace = candidate or meter.environment.open(commits[0])
            result = await meter.environment.run(task, workspace)
            if not candidate:
                await workspace.release()
            return result

        def take(workspace: Workspace, is_first: bool) -> Awaitable[Reading]:
            return meter.read(
                scope, workspace, "metric", checked=is_first, may_stop=may_stop and is_first
            )

        side_by_side = await meter.turns.width() > 1
        rounds = _Rounds(commits, self._idle, take, candidate, by_worktree, side_by_side)
        return await rounds.carry_out(procedure)


@dataclass(frozen=True)
class _OnWorker(Generic[T]):
    """The task of a whole procedure, for a cluster. It is given the first commit's workspace."""

    procedure: Procedure[T]
    commits: Sequence[str]  # which travel with it
    measure: Measure
    first: Measure | None  # of a candidate
    schema: BaselineSchema
    stored_names: Mapping[str, str]
    by_worktree: bool

    async def __call__(self, workspace: Workspace) -> T:
        async def take(workspace: Workspace, is_first: bool) -> Reading:
            measure = self.first if is_first and self.first else self.measure
            names = [name for name in measure.names if name in workspace.shell.commands]
            reading = await replace(measure, names=names)(workspace)
            if self.schema.data_error(reading):
                await workspace.close()  # Whatever runs here next needs the data back.
            return with_names(self.schema.applied(reading), self.stored_names)

        idle, candidate = _Idle(workspace.environment, 0), workspace if self.first else None
        rounds = _Rounds(self.commits, idle, take, candidate, self.by_worktree)
        return await rounds.carry_out(self.procedure)

    def failed(self, cause: str) -> T:
        return self.procedure.failed(failed(cause))
