"""Provide HTTP clients that put a vendor SDK's calls under a search's budget and journal."""

import asyncio
import functools

import httpx2

from branchwise.config import sources
from branchwise.engine.scope import CURRENT, Scope
from branchwise.engine.scope_check import paying
from branchwise.models.metered.exchange import Exchange
from branchwise.models.metered.parsing import is_free

Price = tuple[float, float] | None


def http_client(price: Price = None) -> httpx2.Client:
    """Return a client for `OpenAI(http_client=...)` and similar SDKs.

    Calls made inside a callback are budgeted, recorded, and replayed on a resume. For a model with
    no list price, give `price` in dollars per million input and output tokens.

    Outside a search, it is a plain client. Inside one, these rules hold:

    - A call reserves a token for each byte of its request, and its reply limit or else the model's
      context. The request is never changed, so one that does not fit ends the search.
    - A stream is read to its end and recorded before the first event arrives. A chat stream is
      charged its worst case unless it sets `stream_options={"include_usage": True}`.
    - Embeddings are counted. Images, audio and batches have no known price, so a budget of tokens
      or dollars refuses them.
    - A call is replayed by its path and body, so a prompt that holds the time is paid for again.
      Headers and the query are never stored.
    - Retrying is left to the SDK. If the callback then fails, a lost connection, 401, 402, 429 or
      5xx is an `Outage`. Any other refusal fails the node.
    """
    return httpx2.Client(transport=_Transport(_checked(price)), follow_redirects=True)


def async_http_client(price: Price = None) -> httpx2.AsyncClient:
    """Return the asynchronous form of `http_client`, for `AsyncOpenAI` and similar SDKs."""
    return httpx2.AsyncClient(transport=_AsyncTransport(_checked(price)), follow_redirects=True)


def _checked(price: Price) -> Price:
    if price is None:
        return None
    read, written = sources.checked("model", {"price": price}, "The client's {}")["price"]
    return read, written


def _scope_of(request: httpx2.Request) -> Scope | None:
    return None if is_free(request) else paying(CURRENT.get(), "An http_client")


class _Transport(httpx2.BaseTransport):
    def __init__(self, price: Price) -> None:
        self._price = price

    @functools.cached_property
    def _unmetered(self) -> httpx2.Client:
        return httpx2.Client()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if (scope := _scope_of(request)) is None:
            return self._unmetered.send(request, stream=True)
        request.read()
        call = Exchange(scope, request, self._price).start()
        try:
            return call.result()
        finally:
            call.cancel()

    def close(self) -> None:
        if "_unmetered" in vars(self):
            self._unmetered.close()


class _AsyncTransport(httpx2.AsyncBaseTransport):
    def __init__(self, price: Price) -> None:
        self._price = price

    @functools.cached_property
    def _unmetered(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if (scope := _scope_of(request)) is None:
            return await self._unmetered.send(request, stream=True)
        await request.aread()
        return await asyncio.wrap_future(Exchange(scope, request, self._price).start())

    async def aclose(self) -> None:
        if "_unmetered" in vars(self):
            await self._unmetered.aclose()
