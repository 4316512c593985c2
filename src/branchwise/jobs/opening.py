"""Open a run from its `RunSpec`. Every job starts or resumes its run through `open_run`."""

import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from branchwise.config import options, sources
from branchwise.config.spec import RunSpec
from branchwise.engine.budget import Budget
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.journal.history import History
from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.engine.objective import Objective
from branchwise.engine.run import Plan, Run
from branchwise.engine.tasks import Place, here
from branchwise.env import cluster
from branchwise.env.sandbox import choice
from branchwise.env.worker_pool import WorkerPool
from branchwise.jobs.launch import Watch
from branchwise.models import clients
from branchwise.models.client import Client
from branchwise.models.profile import Profile
from branchwise.repo.git.branches import Branches, BrokenBaseline, forgotten_if_broken
from branchwise.repo.git.repository import Repository

log = logging.getLogger("branchwise")


class Checkout(NamedTuple):
    """The repository that a run works on."""

    repository: Repository
    base: str  # the starting commit
    stored: History  # of the run that is being resumed; empty for a new one
    best: Node | None  # the stored run's result, whose branch is restored if it was deleted
    private: bool = False  # the base holds the user's uncommitted work


@dataclass(frozen=True)
class RunSetup:
    """What a job has worked out about its run, beyond what the spec says."""

    identity: Facts  # a resume must match this, and the spec's fixed options
    budget: Budget
    clients: Collection[Client] = ()
    require: cluster.Requirement | None = None  # must pass on every machine that evaluates
    preflight: Callable[[Place], Awaitable[None]] | None = None  # runs before a model starts
    needs_profiles: bool = False
    late_identity: Callable[[], Awaitable[Facts]] | None = None  # which depends on the models
    checkout: Checkout | None = None
    config: Facts = field(default_factory=dict)  # stored for a resume, beside the spec
    origin: Facts = field(default_factory=dict)  # stored with the identity, but never compared
    stores_spec: bool = True  # False if only the user's own program can resume the run
    default_workers: int = 1
    fills_cluster: bool = False  # Its work is independent, so by default it uses every thread.
    objective: Objective = field(default_factory=Objective)
    actions: tuple[str, ...] = ("",)


class OpenRun(NamedTuple):
    run: Run
    branches: Branches | None  # if the setup has a checkout
    profiles: dict[str, Profile]  # by model, if the setup needs them


@contextlib.asynccontextmanager
async def open_run(
    spec: RunSpec[object],
    setup: RunSetup,
    claim: Callable[[], Path | None],
    watch: Watch = contextlib.nullcontext,
    place: Place | None = None,
) -> AsyncIterator[OpenRun]:
    """Connect to the cluster, start the models, and open a new or a stored run.

    Args:
        claim: Returns the run's folder, or None for a run in memory. It is called only after the
            checks have passed, so that bad input leaves no folder behind.
        watch: Reports progress while the run is open.
        place: Where to evaluate, for a run inside another that has connected and started the
            models already, as in `bench`.
    """
    async with contextlib.AsyncExitStack() as stack:
        if place is None:
            place = await _connect(spec, setup, stack)
            if isinstance(place, WorkerPool) and not spec.search.workers:
                setup = _for_cluster(setup, await place.threads())
        profiled = setup.clients if setup.needs_profiles else ()
        profiles = {client.name: await client.stated_profile() for client in profiled}
        if setup.late_identity:
            setup = replace(setup, identity=setup.identity | await setup.late_identity())
        folder, branches = claim(), None
        if setup.checkout:
            assert folder, "a run on a repository is always stored"
            repository, base, stored, best, private = setup.checkout
            branches = await Branches.open(repository, base, folder, stored, best, private)
            stack.enter_context(forgotten_if_broken(folder, branches))
        setup = replace(
            setup, config=setup.config | {"confined_by": await _sandbox_of(spec, setup)}
        )
        run = stack.enter_context(Run(_plan(spec, setup, folder, branches), place))
        stack.enter_context(watch(run))
        try:
            yield OpenRun(run, branches, profiles)
        except BrokenBaseline as error:
            if not run.state.ledger.spent.calls:
                raise
            # As a `BrokenBaseline`, this would have the run deleted with its paid work.
            raise Outage(f"{error}\nThe run is kept. Fix that, then resume.") from None


def bounded(budget: Budget, default_nodes: int, idle: Collection[str] = ()) -> Budget:
    """Limit the nodes if no other limit would end the run. It can never reach those in `idle`."""
    return budget if budget.limits().keys() - set(idle) else replace(budget, nodes=default_nodes)


async def _connect(
    spec: RunSpec[object], setup: RunSetup, stack: contextlib.AsyncExitStack
) -> Place:
    place: Place = here
    if setup.require:
        connection = cluster.connected(spec.env.dask, setup.require, spec.model.retry_time)
        place = await stack.enter_async_context(connection)
    if setup.preflight:
        await setup.preflight(place)
    await stack.enter_async_context(clients.ready(setup.clients))
    return place


def _for_cluster(setup: RunSetup, threads: int) -> RunSetup:
    """Choose the default of --workers. More attempts at once on one task can cost more in all."""
    if setup.fills_cluster:
        return replace(setup, default_workers=threads)
    if threads > setup.default_workers:
        log.info(
            "The cluster has %d threads. To use them all, give --workers %d.", threads, threads
        )
    return setup


async def _sandbox_of(spec: RunSpec[object], setup: RunSetup) -> str:
    """Name the sandbox in which this run's commands or programs are run."""
    stored = setup.checkout.stored.header if setup.checkout else None
    if stored and stored["identity"].get("unconfined_commands") and not spec.env.confine:
        return "none"
    try:
        return (await choice.chosen(spec.env.wanted_sandbox)).name
    except InputError:  # Only a cluster's workers have one.
        return spec.env.wanted_sandbox


def _plan(
    spec: RunSpec[object], setup: RunSetup, folder: Path | None, branches: Branches | None
) -> Plan:
    identity, config, origin = setup.identity, setup.config, setup.origin
    if setup.stores_spec:
        identity, config = identity | options.fixed(spec), sources.stored(spec) | config
    if branches:
        identity = identity | branches.identity()
        origin = origin | {"repository": str(branches.origin)}
    return Plan(
        job=spec.command,
        identity=identity,
        budget=setup.budget,
        config=config,
        folder=folder,
        workers=spec.search.workers or setup.default_workers,
        seed=spec.search.seed,
        objective=setup.objective,
        actions=setup.actions,
        origin=origin,
    )
