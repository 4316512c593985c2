"""Retry model calls that fail for a transient reason. No other layer retries."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import tenacity

from branchwise.engine.errors import Outage
from branchwise.models.endpoint import Endpoint
from branchwise.models.protocols.wire import Refusal

T = TypeVar("T")
log = logging.getLogger("branchwise")
_MAX_DELAY = 900  # seconds; a longer Retry-After ends the retries
_MAX_STATED_DELAYS = 10  # Retry-After delays that one call may wait out beyond its retry time
_HINTS = {
    0: "Check that it runs, and its address.",
    401: "Check the key.",
    402: "Check the key and the account's credit.",
    403: "Check the key's rights.",
    404: "Check the model's name and the address.",
    429: "That is a rate limit. Resume later, or with fewer --workers or a longer --retry-time.",
}
_jitter = random.SystemRandom()  # leaves the user's global random state alone
_paused_until: dict[str, float] = {}  # by server: after a 429, all its callers wait


def _refusal(state: tenacity.RetryCallState) -> Any:
    return state.outcome and state.outcome.exception()


class Retries:
    """Retry one endpoint's calls with backoff for about `seconds`, then raise `Outage`."""

    def __init__(self, endpoint: Endpoint, seconds: float) -> None:
        self._endpoint, self._seconds = endpoint, seconds
        self._reached = False

    async def wait_for_rate_limit(self) -> None:
        """Wait out any rate limit that another call to this server has hit."""
        while (delay := _paused_until.get(self._endpoint.address.url, 0) - time.monotonic()) > 0:
            await asyncio.sleep(delay)

    async def __call__(
        self, call: Callable[[], Awaitable[T]], on_retry: Callable[[Refusal, float], None]
    ) -> T:
        """Make the call. `on_retry` is given each error that is retried, and the wait after it."""

        def before_sleep(state: tenacity.RetryCallState) -> None:
            error, delay = _refusal(state), state.upcoming_sleep
            on_retry(error, delay)
            if delay > 3:
                log.warning("%s: %s. Retrying in %.0f s.", self._endpoint.name, error.cause, delay)

        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda e: isinstance(e, Refusal) and e.is_transient),
            wait=self._next_delay,
            stop=self._should_stop,
            before_sleep=before_sleep,
            reraise=True,
        )
        try:
            result: T = await retrying(call)
        except Refusal as error:
            name, url = self._endpoint.name, self._endpoint.address.url
            failure = f"{name}{url and f' at {url}'} failed: {error.cause.rstrip('.')}."
            raise Outage(f"{failure} {_HINTS.get(error.status, '')}".strip()) from None
        self._reached = True
        return result

    def _next_delay(self, state: tenacity.RetryCallState) -> float:
        error, url = _refusal(state), self._endpoint.address.url
        backoff = min(15, 0.125 * 2 ** min(state.attempt_number, 9))
        delay: float = backoff * _jitter.uniform(0.7, 1.3)
        if error.delay is not None:
            delay = error.delay + _jitter.uniform(0.01, 0.25)
        if error.status == 429 and delay <= _MAX_DELAY:
            _paused_until[url] = max(_paused_until.get(url, 0), time.monotonic() + delay)
        return delay

    def _should_stop(self, state: tenacity.RetryCallState) -> bool:
        error, tries = _refusal(state), state.attempt_number
        self._reached = self._reached or bool(error.status) or error.served
        if not self._reached:
            return tries >= 3  # a wrong address should be reported quickly
        is_late = (state.seconds_since_start or 0) + state.upcoming_sleep > self._seconds
        min_retries = 1 if error.delay is None else _MAX_STATED_DELAYS
        return state.upcoming_sleep > _MAX_DELAY or (is_late and tries > min_retries)
