"""The only ways to spend. Each outside call gets a key, and its result a receipt."""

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
    """A place in a run. The same calls in the same place get the same keys after a resume."""

    __slots__ = ("_asked", "path", "replaying", "state", "step", "stop")

    def __init__(
        self, state: RunState, step: Step | None = None, path: str = "run", replaying: bool = False
    ) -> None:
        self.state, self.step, self.path = state, step, path
        self.replaying = replaying  # what came of its calls is on record, so their replies must be
        self.stop: BaseException | None = None
        self._asked: dict[str, list[int]] | None = None  # most scopes ask nothing

    def child(self, name: object) -> "Scope":
        """A scope of its own, for work that runs beside other work. Use each name once."""
        return Scope(self.state, self.step, f"{self.path}/{name}")

    def key(self, request: object) -> str:
        """The key of the next occurrence of this request here."""
        question = digest(canonical(request))
        with self.state.ledger.lock:
            free = self._free(question)
            occurrence = heapq.heappop(free)
            if not free:
                free.append(occurrence + 1)
        return f"{self.path}/{question}/{occurrence}"

    def give_back(self, key: str) -> None:
        """Its call failed. A retry then takes the same key, which a resume asks for first."""
        _, question, occurrence = key.rsplit("/", 2)
        with self.state.ledger.lock:
            heapq.heappush(self._free(question), int(occurrence))

    def _free(self, question: str) -> list[int]:
        """The occurrences that it can take next, as a heap."""
        if self._asked is None:
            self._asked = {}
        return self._asked.setdefault(question, [0])

    def halt(self, stop: BaseException) -> None:
        """Note what ends the run. A user's callback, or its SDK, may catch or wrap the error."""
        if self.stop is None or isinstance(self.stop, Unanswered):
            self.stop = stop

    def charge_node(self) -> None:
        """Take one node from the budget. Its receipt must say so."""
        ledger = self.state.ledger
        ledger.check()
        ledger.nodes += 1
        if self.step is not None:
            self.step.charged += 1

    def receipt(self, key: str, what: str, result: Any, started: float, charged: int = 0) -> None:
        """Record an unpaid result. Spelt out, since encoding a dict is a tenth of a node's cost."""
        if (journal := self.state.journal) is not None:
            step, ms = self.step.number if self.step else "null", (monotonic() - started) * 1000
            journal.write_open(
                f'{{"kind":"receipt","step":{step},"key":{quoted(key)},"what":{quoted(what)},'
                f'"result":{repr(result) if type(result) is float else encode(result)},'
                f'"ms":{int(ms)},"charged":{charged}'
            )

    async def once(self, what: str, request: object, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work`, unless its result is on record."""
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
    """A call in flight. Unless it is settled or released, it stays charged at its worst case."""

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

    def settle(self, key: str, what: str, request: Any, result: Any, usage: Usage) -> None:
        ms = int((monotonic() - self._started) * 1000)
        self._write("receipt", usage, key=key, what=what, result=result, ms=ms, request=request)
        self._charged, self._answered = usage, True

    def release(self, usage: Usage = NOTHING) -> None:
        """The call gave no result, and is known to have cost this much."""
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
    """Stands in for the scope where an evaluator runs outside the run's own process."""

    stop = None


CURRENT: ContextVar[Scope | Elsewhere | None] = ContextVar("branchwise_scope", default=None)
