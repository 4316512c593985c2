"""Define a run's budget, and the ledger that keeps its spending within it.

A call reserves its worst-case cost before it starts and settles the actual cost afterwards, so
concurrent calls cannot overspend.
"""

import asyncio
import bisect
import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import asdict, dataclass, replace
from typing import Any

from branchwise.engine.errors import Exhausted, InputError, whole_number
from branchwise.engine.values import as_score


@dataclass(frozen=True)
class Budget:
    """Limit a whole run, resumes included. The first limit that is reached ends the run."""

    nodes: int | None = None
    calls: int | None = None
    tokens: int | None = None
    usd: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.limits().items():
            if name in ("nodes", "calls", "tokens"):
                whole_number(f"The budget of {name}", value, least=0)
                object.__setattr__(self, name, int(value))
            elif as_score(value) is None or value < 0:
                raise InputError(f"The budget of {name} must be 0 or more, not {value!r}.")
            else:
                object.__setattr__(self, name, float(value))

    def limits(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True, slots=True)
class Usage:
    """Count the calls, tokens and dollars that model calls used."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    known_usd: float = 0.0
    unpriced: int = 0  # calls whose price is unknown
    estimated: int = 0  # calls counted at their worst case, because no usage was reported
    cached_tokens: int = 0  # the part of `input_tokens` that a vendor's cache supplied

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def known_tokens(self) -> int | None:
        """Return the tokens, or None if the calls were not free and yet reported none."""
        is_unreported = not self.tokens and (self.unpriced or self.estimated or self.known_usd)
        return None if is_unreported else self.tokens

    @property
    def usd(self) -> float | None:
        """Return the total price in dollars, or None if any call's price is unknown."""
        return None if self.unpriced else max(0.0, round(self.known_usd, 10))

    @classmethod
    def of_call(
        cls, read: int, written: int, usd: float | None, estimated: bool, cached: int = 0
    ) -> "Usage":
        return cls(1, read, written, usd or 0.0, int(usd is None), int(estimated), cached)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(*(getattr(self, name) - getattr(other, name) for name in self.__slots__))

    def record(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value}

    def summary(self) -> dict[str, Any]:
        names = ("calls", "input_tokens", "cached_tokens", "output_tokens", "usd")
        return {name: getattr(self, name) for name in names}


NOTHING = Usage()


@dataclass(frozen=True)
class Quote:
    """Bound the cost of a call before it is made.

    The ledger picks the call's output limit, between `min_output` and `max_output` tokens.
    `price` maps input and output tokens to dollars, or to None if the price is unknown.
    """

    input_tokens: int
    min_output: int
    max_output: int
    price: Callable[[int, int], float | None]
    takes_a_worker: bool = True

    def worst(self, output: int) -> Usage:
        usd = self.price(self.input_tokens, output)
        return Usage.of_call(self.input_tokens, output, usd, estimated=True)


def used(nodes: int, usage: Usage, seconds: float) -> dict[str, float]:
    """Return the amounts spent, keyed by the names of `Budget`'s fields."""
    paid = {"calls": usage.calls, "tokens": usage.tokens, "usd": usage.known_usd}
    return {"nodes": nodes, **paid, "seconds": seconds}


class Ledger:
    """Track a run's spending, and count open reservations as spent. Thread-safe."""

    def __init__(self, budget: Budget, workers: int, spent: Usage, nodes: int, seconds: float):
        self.budget, self.spent, self.nodes = budget, spent, nodes
        self.kept_seconds = 0.0  # held back from the search for work that follows it
        self.whole = budget  # `budget` is that, less what is `kept`
        self.kept: Mapping[str, float] = {}
        self.lock = threading.RLock()
        self._workers = workers
        self._started = time.monotonic() - seconds
        self._limits = budget.limits()
        self._open, self._reserved = 0, NOTHING
        self._waiting: list[Future[None]] = []

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def settled(self) -> Usage:
        """Return what has been spent, without the open reservations."""
        return self.spent - self._reserved

    def keep(self, amounts: Mapping[str, float]) -> None:
        """Hold these amounts back for work that follows the search, in place of earlier ones."""
        with self.lock:
            limits = self.whole.limits().items()
            self.kept = amounts
            self._limits = {name: limit - amounts.get(name, 0) for name, limit in limits}
            self.budget = replace(self.whole, **self._limits)

    def seconds_left(self) -> float:
        if self.budget.seconds is None:
            return math.inf
        return self.budget.seconds - self.kept_seconds - self.seconds

    def progress(self) -> float:
        """Return how much of the most used limit is spent, as a percentage."""
        # Agents reserve all that is left between them.
        spent = used(self.nodes, self.settled, self.seconds + self.kept_seconds)
        shares = [spent[name] / limit if limit else 1.0 for name, limit in self._limits.items()]
        return min(100.0, 100 * max(shares, default=0.0))

    def check(self) -> None:
        """Raise `Exhausted` unless the budget has time left and allows another node."""
        budget = self.budget
        if budget.nodes is not None and self.nodes >= budget.nodes:
            raise Exhausted("nodes")
        if budget.seconds is not None and self.seconds_left() <= 0:
            raise Exhausted("seconds")

    async def reserve(self, quote: Quote) -> Usage:
        """Charge a call's worst case, and return that amount. Call `settle` afterwards.

        If the worst case does not fit, wait for open calls to settle. If it still does not fit,
        lower the output limit, or raise `Exhausted`.
        """
        while True:
            with self.lock:
                if self.seconds_left() <= 0:
                    raise Exhausted("seconds")
                worst = quote.worst(quote.max_output)
                # Open calls will mostly settle for less, so waiting beats a shorter reply.
                has_worker = self._open < self._workers or not quote.takes_a_worker
                if not self._open or (has_worker and not self._exceeded_with(worst)):
                    worst = self._largest_affordable(quote) if self._exceeded_with(worst) else worst
                    self.spent += worst
                    self._reserved += worst
                    self._open += 1
                    return worst
                settled: Future[None] = Future()
                self._waiting.append(settled)
            await asyncio.wrap_future(settled)

    def settle(self, reserved: Usage, actual: Usage) -> None:
        """Replace a reservation with the actual cost, and wake the calls that wait."""
        with self.lock:
            self.spent += actual - reserved
            self._reserved -= reserved
            self._open -= 1
            waiting, self._waiting = self._waiting, []
        for settled in waiting:
            if settled.set_running_or_notify_cancel():
                settled.set_result(None)

    def covers(self, usage: Usage) -> bool:
        """Check whether this usage would fit the budget if nothing had been spent."""
        return self._exceeded_by(usage) is None

    def _exceeded_with(self, extra: Usage) -> str | None:
        """Name the limit that spending `extra` would exceed, if any."""
        return self._exceeded_by(self.spent + extra)

    def _exceeded_by(self, usage: Usage) -> str | None:
        total = used(0, usage, 0)
        return next((name for name, limit in self._limits.items() if total[name] > limit), None)

    def _largest_affordable(self, quote: Quote) -> Usage:
        """Return the call's worst case under the largest output limit that still fits."""
        if name := self._exceeded_with(quote.worst(quote.min_output)):
            raise Exhausted(name)
        limits = range(quote.min_output, quote.max_output + 1)
        fitting = bisect.bisect(
            limits, False, key=lambda n: bool(self._exceeded_with(quote.worst(n)))
        )
        return quote.worst(limits[fitting - 1])
