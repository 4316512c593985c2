"""Read a streamed reply for as long as it makes progress, and give up when it falls silent."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx2

from branchwise.models.protocols import wire
from branchwise.models.protocols.wire import Address

# A model that reasons in private sends only keep-alives, and so does a proxy whose model has hung.
_KEEP_ALIVE_PERIODS = 5
_MAX_REASONING_RATE = 500  # tokens a second
OPENING_TOKENS = 16  # Anthropic reports a few tokens of output before it has written any


@contextlib.asynccontextmanager
async def watch(silence: float) -> AsyncIterator[Callable[[], None]]:
    """Time out a stream that has only keep-alives. Call the yielded function at each output.

    A stream with no bytes at all meets the shorter read timeout of `wire.http_client`.
    """
    patience, clock = _KEEP_ALIVE_PERIODS * silence, asyncio.get_running_loop().time
    async with asyncio.timeout(patience) as timeout:
        yield lambda: None if timeout.expired() else timeout.reschedule(clock() + patience)


def unseen_tokens(started: float) -> int:
    """Bound the reasoning that a model may have done in private since a `time.monotonic()`."""
    return int((time.monotonic() - started) * _MAX_REASONING_RATE)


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
            # The lines say whether it is a stream, since servers and proxies mislabel both kinds.
            # That, and llama.cpp's field `error`, are why `httpx2.EventSource` is no use here.
            plain, is_stream = bytearray(), False
            async for line in _lines(reply):
                name, _, value = line.partition(b":")
                if name not in (b"data", b"error") or reply.status_code != 200:
                    plain += b"" if is_stream or not name else line  # `not name` is a comment
                    wire.require_small(len(plain))
                    continue
                is_stream, text = True, address.mask_key(value.decode(errors="replace").strip())
                if text == "[DONE]":
                    return True
                data = wire.parse_json(text)
                event = {"error": data or text} if name == b"error" else data
                if isinstance(event, dict) and receive(event):
                    progressed()
    except (httpx2.HTTPError, TimeoutError) as error:
        raise wire.connection_error(error, silence) from None
    if not is_stream:
        receive(wire.parse_objects(address, reply, plain, lists=False)[0])
    return not is_stream


async def _lines(response: httpx2.Response) -> AsyncIterator[bytes]:
    """Yield a body's lines. `aiter_lines` would also split at separators within JSON's strings."""
    rest = b""
    async for chunk in response.aiter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        wire.require_small(len(rest))
        for line in lines:
            yield line + b"\n"
    yield rest
