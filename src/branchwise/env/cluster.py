"""Run measurements on an executor or a Dask cluster: on any of its workers, or on a chosen one.

Dask cannot cancel a running task. So after an interruption, the evaluation of a single program or
of the library goes on until its own time limit.

Dask's profiler and GIL monitor slow down an evaluator that computes in Python. To turn them off,
set `distributed.worker.profile.enabled` and `distributed.admin.system-monitor.gil.enabled` to false
where the workers start.
"""

import asyncio
import contextlib
import logging
import pickle
import time
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import BrokenExecutor, CancelledError, Executor
from secrets import token_hex
from typing import Any, TypeVar

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.tasks import Measurement, Place, block_on, here

log = logging.getLogger("branchwise")
T = TypeVar("T")
_POLL_INTERVAL = 2.0  # seconds between polls of the cluster, while a job waits
_CLEAN_UP_SECONDS = 30
Requirement = Callable[[], Coroutine[Any, Any, None]]
CleanUp = Callable[[], Awaitable[None]]


class WorkerRefused(Exception):
    """Report that a worker fails the requirement. The arguments are its name and the cause."""


def work(measurement: Measurement) -> Any:
    """Run a measurement on the worker."""
    return block_on(measurement())


def _refusal(requirement: Requirement) -> str | None:
    """Check the requirement on the worker, and return the cause if it fails."""
    try:
        block_on(requirement())
    except (InputError, Outage) as error:
        return str(error)
    return None


def _guarded(measurement: Measurement, requirement: Requirement | None, name: bytes) -> Any:
    """Run a measurement on the worker, after checking the requirement on its first job."""
    if requirement is not None and name not in _met:
        if cause := _refusal(requirement):
            from distributed import get_worker

            raise WorkerRefused(str(get_worker().name), cause)
        _met.add(name)
    return work(measurement)


_met: set[bytes] = set()


def _watch(key: str, clean_up: CleanUp) -> None:
    """Have the worker clean up once it is told to forget this task, as when its client is gone."""
    from distributed import get_worker

    async def wait(worker: Any) -> None:
        while key in worker.state.tasks:
            await asyncio.sleep(_POLL_INTERVAL)
        await clean_up()

    get_worker().loop.add_callback(wait, get_worker())


async def _clean_up(by_address: dict[str, CleanUp], dask_worker: Any) -> None:
    await by_address[dask_worker.address]()


def _unpicklable(error: BaseException) -> InputError:
    return InputError(
        f"The evaluator cannot be sent to the executor: {error}. "
        "Define it at the top level of a module, with no locks or open files in it."
    )


def on_executor(executor: Executor) -> Place:
    async def place(measurement: Measurement) -> Any:
        try:
            return await asyncio.wrap_future(executor.submit(work, measurement))
        except BrokenExecutor as error:
            raise Outage(f"The executor broke: {error} Resume with a new one.") from None
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise _unpicklable(error) from None

    return place


class Cluster:
    """Adapt a Dask client to a `Place`. Dask reruns a lost worker's jobs, unless they chose it."""

    def __init__(self, client: Any, requirement: Requirement | None = None, patience: float = 60):
        if client.asynchronous:
            raise InputError("Give a blocking Dask client: Client(...) without asynchronous=True.")
        self._client, self._requirement, self._patience = client, requirement, patience
        self._name = pickle.dumps(requirement)
        self._polled_at = self._had_workers_at = time.monotonic()
        self._threads: dict[str, int] = {}  # by worker, as of the last poll
        self._clean_ups: dict[str, tuple[CleanUp, Any]] = {}  # each with the future of its `_watch`

    @property
    def max_losses(self) -> int:
        import dask

        return int(dask.config.get("distributed.scheduler.allowed-failures")) + 1

    def threads(self) -> int:
        """Ask the scheduler how many threads its workers have."""
        self._threads = self._client.nthreads()
        for address in {*self._clean_ups} - {*self._threads}:
            self._clean_ups.pop(address, None)
        return sum(self._threads.values())

    async def workers(self) -> dict[str, int]:
        """Map each worker's address to its threads. Wait for one, or raise `Outage`."""
        await self._poll()
        while not self._threads:
            await asyncio.sleep(_POLL_INTERVAL / 10)
            await self._poll()
        return self._threads

    def at_end(self, address: str, clean_up: CleanUp) -> None:
        """Have a worker call this when we disconnect, or die."""
        key = f"branchwise-{token_hex(8)}"
        self._clean_ups[address] = clean_up, self._submit(address, _watch, key, clean_up, key=key)

    async def clean_up(self) -> None:
        """Have the workers clean up now, and wait a while for that."""
        calls = {address: each for address, (each, _) in list(self._clean_ups.items())}
        if calls and self._client.status == "running":
            options = {"workers": list(calls), "on_error": "ignore"}
            asking = asyncio.to_thread(self._client.run, _clean_up, calls, **options)
            await asyncio.wait_for(asking, _CLEAN_UP_SECONDS)

    async def check_workers(self) -> None:
        """Refuse, by name, a worker that does not meet the requirement."""
        client = self._client
        try:
            await asyncio.to_thread(client.wait_for_workers, 1, self._patience)
        except TimeoutError:
            raise self._no_workers() from None
        await asyncio.to_thread(self.threads)
        if self._requirement is None:
            return
        answers = await asyncio.to_thread(
            client.run, _refusal, self._requirement, on_error="return"
        )
        for address, cause in answers.items():
            if cause and not isinstance(cause, OSError):  # one that just died runs no job
                name = client.scheduler_info(n_workers=-1)["workers"].get(address, {}).get("name")
                if isinstance(cause, Exception):
                    cause = f"{cause!r}. Install the same version of branchwise there."
                raise InputError(f"The Dask worker {name} at {address} is refused: {cause}")

    async def __call__(self, measurement: Measurement) -> Any:
        return await self.run_on(None, measurement)

    async def run_on(self, address: str | None, measurement: Measurement) -> Any:
        """Run a measurement. Raise `ConnectionResetError` if the chosen worker is lost."""
        from distributed import KilledWorker

        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # the run is over
                loop.call_soon_threadsafe(done.set)

        await self._poll()
        future = self._submit(address, _guarded, measurement, self._requirement, self._name)
        future.add_done_callback(wake)
        try:
            await self._while_connected(address, done.wait())
            if future.cancelled():
                raise self._lost()
            return await self._while_connected(address, asyncio.to_thread(self._result, future))
        except KilledWorker as error:
            return measurement.failed(f"It killed {error.allowed_failures + 1} workers in a row.")
        except WorkerRefused as error:
            raise Outage("The Dask worker {} is refused: {}".format(*error.args)) from None
        finally:
            future.release()

    def _submit(self, address: str | None, *call: Any, key: str | None = None) -> Any:
        try:
            return self._client.submit(*call, key=key, workers=address, pure=False)
        except (pickle.PicklingError, TypeError) as error:
            raise _unpicklable(error) from None
        except Exception as error:
            raise self._lost() from error

    async def _while_connected(self, address: str | None, work: Coroutine[Any, Any, T]) -> T:
        """Await something, unless the scheduler or the chosen worker is lost meanwhile."""
        task = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([task], timeout=_POLL_INTERVAL))[0]:
                await self._poll()
                if address and address not in self._threads:
                    raise ConnectionResetError(address)
            return task.result()
        finally:
            task.cancel()

    def _result(self, future: Any) -> Any:
        try:
            return future.result(timeout=self._patience + 600)
        except (CancelledError, asyncio.CancelledError):
            raise self._lost() from None
        except OSError as error:
            if self._client.status != "running":
                raise self._lost() from None
            raise Outage(f"A Dask worker could not do its job: {error}") from None

    async def _poll(self) -> None:
        """Raise an outage if the scheduler is lost, or if there has been no worker for too long."""
        if self._client.status != "running":
            raise self._lost()
        now = time.monotonic()
        if now - self._polled_at > _POLL_INTERVAL:
            idle, self._polled_at = now - self._polled_at > 3 * _POLL_INTERVAL, now
            try:
                threads = await asyncio.to_thread(self.threads)
            except (OSError, AttributeError):
                raise self._lost() from None
            if threads or idle:
                self._had_workers_at = now
            elif now - self._had_workers_at > self._patience:
                raise self._no_workers()

    def _no_workers(self) -> Outage:
        return Outage(f"The Dask cluster has had no worker for {self._patience:g} s. Start one.")

    @staticmethod
    def _lost() -> Outage:
        return Outage("The Dask scheduler was lost. Resume, with a new --dask or without one.")


def for_library(executor: Any) -> tuple[Place, int | None]:
    """Adapt a user's executor, and return how many evaluations keep it busy, if that is known."""
    if isinstance(executor, Executor):
        return on_executor(executor), getattr(executor, "_max_workers", None)
    if not hasattr(executor, "scheduler_info"):
        raise InputError(
            f"executor must be a concurrent.futures.Executor or a Dask Client, not {executor!r}."
        )
    cluster = Cluster(executor)
    return cluster, 2 * cluster.threads()  # one waits at each worker, which hides the round trip


@contextlib.asynccontextmanager
async def connected(
    address: str | None, requirement: Requirement, patience: float
) -> AsyncIterator[Place]:
    """Connect to the `--dask` cluster, if any, and check that each worker meets the requirement."""
    if address is None:
        await requirement()
        yield here
        return
    try:
        import distributed
    except ImportError:
        raise InputError(
            '--dask needs the extra `dask`: install branchwise again, as in pip install ".[dask]".'
        ) from None
    from branchwise.env.worker_pool import WorkerPool  # which the library need not load

    # We say what went wrong, without their tracebacks. The client's logger has its own level.
    for name in ("distributed", "distributed.client", "tornado", "tornado.application"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Sending large graph")  # which is a repository, sent once
    options: dict[str, Any] = {"address": address, "timeout": 10}
    if address == "local":
        options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
        options["silence_logs"] = logging.CRITICAL
    try:
        client = await asyncio.to_thread(distributed.Client, set_as_default=False, **options)
    except ValueError as error:
        raise InputError(f"--dask {address}: {error}. Give tcp://HOST:PORT, or local.") from None
    except OSError:
        raise Outage(f"No Dask scheduler answers at {address}. Start it, or fix --dask.") from None
    client.loop.asyncio_loop.set_exception_handler(lambda *_: None)  # type: ignore[union-attr]
    cluster = Cluster(client, requirement, patience)
    try:
        await cluster.check_workers()
        yield WorkerPool(cluster)
    finally:
        with contextlib.suppress(Exception):  # They will do it themselves, a little later.
            await cluster.clean_up()
        with contextlib.suppress(TimeoutError, OSError):
            await asyncio.to_thread(client.close, 10)
