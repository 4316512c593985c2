"""Read a streamed reply for as long as it makes progress, and give up when it falls silent."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx2

from branchwise.models.protocols import wire
from branchwise.models.protocols.wire import Address

# A model that reasons in private sends only keep-alives, and so does a proxy whose model has hung.
_KEEP_ALIVE_PERIODS = 5


@contextlib.asynccontextmanager
async def watch(silence: float) -> AsyncIterator[Callable[[], None]]:
    """Time out a stream that has only keep-alives. Call the yielded function at each output.

    A stream with no bytes at all meets the shorter read timeout of `wire.http_client`.
    """
    patience, clock = _KEEP_ALIVE_PERIODS * silence, asyncio.get_running_loop().time
    async with asyncio.timeout(patience) as timeout:
        yield lambda: None if timeout.expired() else timeout.reschedule(clock() + patience)


async def exchange(
    address: Address,
    path: str,
    body: dict[str, Any],
    silence: float,
    receive: Callable[[dict[str, Any]], bool],
) -> bool:
    """POST `body`, and pass each event to `receive`, which says whether it held output.

    Return whether the server marked the end. One that does not stream gives a single event.
    Raises `Refusal`.
    """
    try:
        async with watch(silence) as progressed, wire.send(address, path, body, silence) as reply:
            kind = reply.headers.get("content-type", "").lower()
            if reply.status_code != 200 or not kind.startswith("text/event-stream"):
                receive((await wire.read_objects(address, reply, lists=False))[0])
                return True
            async for event in httpx2.EventSource(reply, wire.MAX_REPLY_BYTES):
                if event.data.strip() == "[DONE]":
                    return True
                data = wire.parse_json(text := address.mask_key(event.data))
                if event.event == "error" and not wire.field(data, "error"):
                    data = {"error": data or text}
                if isinstance(data, dict) and receive(data):
                    progressed()
    except (httpx2.HTTPError, TimeoutError) as error:
        raise wire.connection_error(error, silence) from None
    return False
