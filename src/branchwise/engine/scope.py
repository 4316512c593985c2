"""The only ways to spend. Each outside call gets a key, and its result a receipt."""

import time
import uuid
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from branchwise.engine.budget import NOTHING, Quote, Usage
from branchwise.engine.steps import Step
from branchwise.engine.values import canonical, digest

if TYPE_CHECKING:
    from branchwise.engine.run import Run

T = TypeVar("T")


class Job(Protocol):
    """A measurement: small, picklable, and complete in itself. It returns plain JSON values."""

    async def __call__(self) -> Any: ...

    def failed(self, cause: str) -> Any:
        """The result to record if the job keeps killing the workers that run it."""


class Scope:
    """A place in a run. The same calls in the same place get the same keys after a resume."""

    __slots__ = ("_asked", "path", "run", "step")

    def __init__(self, run: "Run", step: Step | None, path: str) -> None:
        self.run, self.step, self.path = run, step, path
        self._asked: dict[str, int] | None = None

    def child(self, name: object) -> "Scope":
        """A scope of its own, for work that runs beside other work. Use each name once."""
        return Scope(self.run, self.step, f"{self.path}/{name}")

    def key(self, request: object) -> str:
        """The key of the next occurrence of this request here."""
        question = digest(canonical(request))
        with self.run.ledger.lock:
            if self._asked is None:
                self._asked = {}
            occurrence = self._asked[question] = self._asked.get(question, -1) + 1
        return f"{self.path}/{question}/{occurrence}"

    def receipt(
        self, key: str, what: str, result: Any, started: float, charged: int = 0, **more: Any
    ) -> None:
        """Record a result, and the nodes of the budget that it was charged."""
        if (journal := self.run.journal) is not None:
            now = time.monotonic()
            record = {
                "kind": "receipt",
                "step": self.step and self.step.number,
                "key": key,
                "what": what,
                "result": result,
                "ms": int((now - started) * 1000),
            }
            if charged:
                record["charged"] = charged
            if now - self.run.stamped > 0.1:  # keeps the time spent through a kill
                self.run.stamped = now
                record["t"] = round(self.run.ledger.seconds, 3)
            if more:
                record |= more
            journal.write(record, sync="hold" in more)

    async def once(self, what: str, request: object, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work`, unless its result is on record."""
        key = self.key([what, request])
        if (receipt := self.run.receipts.get(key)) is not None:
            return cast(T, receipt["result"])
        started = time.monotonic()
        result = await work()
        self.receipt(key, what, result, started)
        return result

    async def measure(self, what: str, request: object, job: Job) -> Any:
        """Run a job once, on a free worker."""

        async def work() -> Any:
            async with self.run.free_workers:
                return await self.run.place(job)

        return await self.once(what, request, work)

    async def reserve(self, quote: Quote) -> "Hold":
        """Wait until a call's worst case fits the budget. Use the result in a `with`."""
        return Hold(self, await self.run.ledger.reserve(quote))


class Hold:
    """A call in flight. Unless it is settled or released, it stays charged at its worst case."""

    def __init__(self, scope: Scope, reserved: Usage) -> None:
        self.reserved = self._charged = reserved
        self._answered = False
        self._scope, self._id, self._started = scope, uuid.uuid4().hex[:12], time.monotonic()

    def __enter__(self) -> "Hold":
        self._charge_step(self.reserved, NOTHING)
        try:
            self._write("reserve", self.reserved)
        except BaseException:
            self._charged = NOTHING
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._charge_step(
            self._charged - self.reserved, NOTHING if self._answered else self._charged
        )
        self._scope.run.ledger.settle(self.reserved, self._charged)

    def settle(self, key: str, what: str, request: Any, result: Any, usage: Usage) -> None:
        more = {"request": request, "hold": self._id, "usage": usage.record()}
        self._scope.receipt(key, what, result, self._started, 0, **more)
        self._charged, self._answered = usage, True

    def release(self, usage: Usage = NOTHING) -> None:
        """The call gave no result, and is known to have cost this much."""
        self._write("release", usage)
        self._charged = usage

    def _charge_step(self, usage: Usage, lost: Usage) -> None:
        if (step := self._scope.step) is not None:
            with self._scope.run.ledger.lock:
                step.usage += usage
                step.lost += lost

    def _write(self, kind: str, usage: Usage) -> None:
        step = self._scope.step
        record = {"kind": kind, "step": step and step.number, "hold": self._id}
        self._scope.run.write(record | {"usage": usage.record()}, sync=kind == "reserve")


class Elsewhere:
    """Stands in for the scope where an evaluator runs outside the run's own process."""


CURRENT: ContextVar[Scope | Elsewhere | None] = ContextVar("branchwise_scope", default=None)
