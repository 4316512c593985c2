"""Pay for calls and record their results, so that a resumed run does not repeat them."""

import heapq
import uuid
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from json.encoder import encode_basestring_ascii as quoted
from time import monotonic
from typing import Any, TypeVar, cast

from branchwise.engine.budget import NOTHING, Quote, Usage
from branchwise.engine.errors import Unanswered
from branchwise.engine.journal.file import encode
from branchwise.engine.run_state import RunState
from branchwise.engine.steps import Step
from branchwise.engine.values import canonical, digest

T = TypeVar("T")


class Scope:
    """Identify where in a run a call is made, and charge the call to that run and step.

    A call's key is the scope's `path`, a hash of the request, and the number of times that the
    scope has made that request before. The same calls in the same scope therefore get the same keys
    after a resume, and find their receipts: the results recorded in the journal.

    - For unpaid work, such as a test run, use `once`.
    - For a paid call, get a `key` and try `state.recall`. If there is no receipt, `reserve` the
      worst case and settle the `Hold`.
    - For concurrent work, give each task its own `child`, so that keys do not depend on timing.
    """

    __slots__ = ("_occurrences", "path", "replaying", "state", "step", "stop")

    def __init__(
        self, state: RunState, step: Step | None = None, path: str = "run", replaying: bool = False
    ) -> None:
        self.state, self.step, self.path = state, step, path
        self.replaying = replaying  # redoing recorded work, so calls should reuse their receipts
        self.stop: BaseException | None = None
        self._occurrences: dict[str, list[int]] | None = None  # most scopes make no request

    def child(self, name: object) -> "Scope":
        """Create a scope for work that runs concurrently with other work. Use each name once."""
        return Scope(self.state, self.step, f"{self.path}/{name}")

    def key(self, request: object) -> str:
        """Allocate the key for the next occurrence of this request in this scope."""
        request_hash = digest(canonical(request))
        with self.state.ledger.lock:
            unused = self._unused(request_hash)
            occurrence = heapq.heappop(unused)
            if not unused:
                unused.append(occurrence + 1)
        return f"{self.path}/{request_hash}/{occurrence}"

    def give_back(self, key: str) -> None:
        """Free a failed call's key, so that a retry takes the key that a resume tries first."""
        _, request_hash, occurrence = key.rsplit("/", 2)
        with self.state.ledger.lock:
            heapq.heappush(self._unused(request_hash), int(occurrence))

    def _unused(self, request_hash: str) -> list[int]:
        """Return the heap of unused occurrence numbers for a request."""
        if self._occurrences is None:
            self._occurrences = {}
        return self._occurrences.setdefault(request_hash, [0])

    def halt(self, stop: BaseException) -> None:
        """Remember an error that must end the run, in case a callback or an SDK catches it."""
        if self.stop is None or isinstance(self.stop, Unanswered):
            self.stop = stop

    def charge_node(self) -> None:
        """Charge one node to the budget. Pass `charged` to `receipt` to record it."""
        ledger = self.state.ledger
        ledger.check()
        ledger.nodes += 1
        if self.step is not None:
            self.step.charged += 1

    def receipt(self, key: str, what: str, result: Any, started: float, charged: int = 0) -> None:
        """Record the result of an unpaid call.

        The JSON is written by hand, since encoding a dict is a tenth of a cheap node's cost.
        """
        if (journal := self.state.journal) is not None:
            step, ms = self.step.number if self.step else "null", (monotonic() - started) * 1000
            journal.write_open(
                f'{{"kind":"receipt","step":{step},"key":{quoted(key)},"what":{quoted(what)},'
                f'"result":{repr(result) if type(result) is float else encode(result)},'
                f'"ms":{int(ms)},"charged":{charged}'
            )

    async def once(self, what: str, request: object, work: Callable[[], Awaitable[T]]) -> T:
        """Return the recorded result of `work`, or else run it and record its JSON result."""
        key = self.key([what, request])
        if (receipt := self.state.recall(key)) is not None:
            return cast(T, receipt["result"])
        started = monotonic()
        result = await work()
        self.receipt(key, what, result, started)
        return result

    async def reserve(self, quote: Quote) -> "Hold":
        """Wait until a call's worst case fits the budget. Use the result in a `with`."""
        return Hold(self, await self.state.ledger.reserve(quote))


class Hold:
    """Keep a call's worst case reserved while the call runs.

    Unless the call is settled or released, the worst case stays charged, as last revised.
    """

    def __init__(self, scope: Scope, reserved: Usage) -> None:
        self.reserved = self._charged = reserved
        self._answered = False
        self._scope, self._id, self._started = scope, uuid.uuid4().hex[:12], monotonic()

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
        lost = NOTHING if self._answered else self._charged
        self._charge_step(self._charged - self.reserved, lost)
        self._scope.state.ledger.settle(self.reserved, self._charged)

    def revise(self, worst: Usage) -> None:
        """Record what the call costs at worst if it is cut off now. The reservation stays."""
        if worst != self._charged:
            self._charged = worst
            self._write("reserve", worst)

    def settle(self, key: str, what: str, request: Any, result: Any, usage: Usage) -> None:
        """Record the call's result and its actual cost, and sync the receipt to disk."""
        ms = int((monotonic() - self._started) * 1000)
        self._write("receipt", usage, key=key, what=what, result=result, ms=ms, request=request)
        self._charged, self._answered = usage, True

    def release(self, usage: Usage = NOTHING) -> None:
        """Record that the call gave no result, and is known to have cost `usage`."""
        self._write("release", usage)
        self._charged = usage

    def _charge_step(self, usage: Usage, lost: Usage) -> None:
        if (step := self._scope.step) is not None:
            with self._scope.state.ledger.lock:
                step.usage += usage
                step.lost += lost

    def _write(self, kind: str, usage: Usage, **more: Any) -> None:
        step = self._scope.step
        record = {"kind": kind, "step": step and step.number, "hold": self._id, **more}
        self._scope.state.write(record | {"usage": usage.record()}, sync=kind != "release")


class Elsewhere:
    """Stand in for the scope when an evaluator runs outside the run's own process."""

    stop = None


# The scope of the user's callback that is running. Model calls inside it are charged there.
CURRENT: ContextVar[Scope | Elsewhere | None] = ContextVar("branchwise_scope", default=None)
