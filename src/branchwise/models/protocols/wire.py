"""Exchange JSON with a model server over HTTP, and classify its errors in any vendor's format."""

import asyncio
import contextlib
import dataclasses
import email.utils
import functools
import json
import os
import re
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

import httpx2

from branchwise.engine.errors import InputError
from branchwise.engine.masking import MASK
from branchwise.engine.text import one_line
from branchwise.engine.values import as_score
from branchwise.models.request import ToolCall

_MAX_REPLY_BYTES = 8 * 2**20
COUNT_TIMEOUT = 30  # seconds for a server to count a prompt's tokens
UNREACHABLE = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit[ _]balance|(billing_hard|spend|usage)_limit_(reached|exceeded)|"
    r"billing_error|api[ _]key[ _](not valid|invalid)",
    re.I,
)
# An error within a stream has no status of its own, so its code or its type stands for one.
_STATUS_OF_CODE = {
    "rate_limit|too_many_requests|RESOURCE_EXHAUSTED": 429,
    "authentication_error|invalid_api_key": 401,
    "context_length_exceeded|invalid_request|invalid_prompt": 400,
    "overloaded|(?i:unavailable)": 503,
}
_DELAY = re.compile(r'(?:retryDelay"\s*:\s*"|(?:retry|try again) in )(\d+(?:\.\d+)?)(ms|s)', re.I)


@dataclass(frozen=True)
class Address:
    url: str = ""  # the base URL, without /chat/completions
    key: str = dataclasses.field(default="", repr=False)
    version: str = ""  # Azure's api-version
    slot: int | None = None  # the llama.cpp slot that the call must use

    @property
    def root(self) -> "Address":
        return replace(self, url=self.url.removesuffix("/v1"))

    def mask_key(self, text: str) -> str:
        """Mask the key, which servers quote in errors. Skip a placeholder such as "none"."""
        return text.replace(self.key, MASK) if len(self.key) >= 8 else text


@dataclass
class Refusal(Exception):
    """Report a request that produced no reply."""

    cause: str
    status: int = 0  # 0: there was no HTTP answer
    detail: str = ""  # the response body, which is searched for signs of server quirks
    is_transient: bool = False  # worth trying again
    delay: float | None = None  # seconds that the server asked to wait
    served: bool = False  # the server may have done the work, so it is charged
    partial: "Answer | None" = None  # all of that work, if the server itself ended it

    def after(self, partial: "Answer") -> "Refusal":
        """Return this error as sent within a reply. It is free if nothing came before it."""
        served = bool(partial.written_bytes or partial.output_tokens)
        return replace(self, served=served, partial=partial if served else None)


@dataclass(frozen=True)
class Answer:
    """Hold a server's response in vendor-neutral form. The reply cache stores these fields."""

    text: str
    cut_off: bool
    written_bytes: int  # reasoning included
    input_tokens: int | None
    output_tokens: int | None
    usd: float | None = None
    cached_tokens: int = 0
    stored_tokens: int = 0
    thought: int = 0  # tokens of reasoning, as reported or estimated
    calls: Sequence[ToolCall] = ()
    native: dict[str, Any] | None = None
    filtered: bool = False
    fillings: Sequence[str] = ()
    garbled: str = ""  # why the server could not read what its model wrote


def http_client(url: str, silence: float | None = None) -> httpx2.AsyncClient:
    """Return the shared HTTP client for a URL. Use it only on the model loop.

    With `silence`, a request fails after that many seconds without a byte, whatever timeout an SDK
    has given it.
    """
    is_loopback = urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
    return _client(is_loopback, silence, os.getpid())


@functools.cache
def _client(loopback: bool, silence: float | None, pid: int) -> httpx2.AsyncClient:
    """Create a client. `pid` keeps a forked child from using its parent's connections."""
    timeout, limits = httpx2.Timeout(silence, connect=20), httpx2.Limits(max_connections=None)

    async def set_timeout(request: httpx2.Request) -> None:
        request.extensions["timeout"] = timeout.as_dict()

    hooks = {"request": [set_timeout] if silence else []}
    try:
        return httpx2.AsyncClient(
            timeout=timeout, limits=limits, trust_env=not loopback, event_hooks=hooks
        )
    except OSError as error:
        name = "SSL_CERT_FILE" if os.environ.get("SSL_CERT_FILE") else "SSL_CERT_DIR"
        raise InputError(
            f"No certificates can be read from {name}={os.environ.get(name)}: {error.strerror}. "
            "Correct that variable, or unset it."
        ) from None
    except (ValueError, httpx2.InvalidURL):  # do not quote the error, which may hold a password
        names = [n for n, value in os.environ.items() if n.upper().endswith("_PROXY") and value]
        raise InputError(
            f"The proxy in {' or '.join(names)} cannot be used. Give one like http://HOST:PORT or "
            "socks5://HOST:PORT, or unset it."
        ) from None


async def exchange(
    address: Address, path: str, body: dict[str, Any] | None, deadline: float
) -> dict[str, Any]:
    """POST `body`, or GET if it is None, and return the JSON object. Raises `Refusal`."""
    return (await exchange_many(address, path, body, deadline, lists=False))[0]


async def exchange_many(
    address: Address, path: str, body: dict[str, Any] | None, deadline: float, lists: bool = True
) -> list[dict[str, Any]]:
    """Exchange as `exchange` does, but accept a list of objects as well as a single one."""
    content = bytearray()
    try:
        async with asyncio.timeout(deadline), send(address, path, body) as response:
            async for chunk in response.aiter_bytes():
                content += chunk
                require_small(len(content))
    except (httpx2.HTTPError, TimeoutError) as error:
        raise connection_error(error, deadline) from None
    return parse_objects(address, response, content, lists)


def require_small(size: int) -> None:
    if size > _MAX_REPLY_BYTES:
        raise Refusal("the reply is over the limit of 8 MiB", served=True)


@contextlib.asynccontextmanager
async def send(
    address: Address, path: str, body: dict[str, Any] | None, silence: float | None = None
) -> AsyncIterator[httpx2.Response]:
    """POST `body`, or GET if it is None, and yield the response before its body is read."""
    if body is not None and address.slot is not None:
        body = body | {"id_slot": address.slot}
    headers, query = {"content-type": "application/json"}, None
    if address.key:
        headers["authorization"] = f"Bearer {address.key}"
    if address.version:
        headers["api-key"], query = address.key, {"api-version": address.version}
    method, sent = ("GET", None) if body is None else ("POST", json.dumps(body))
    client, url = http_client(address.url, silence), address.url + path
    async with client.stream(method, url, content=sent, headers=headers, params=query) as response:
        yield response


def parse_objects(
    address: Address, response: httpx2.Response, content: bytearray, lists: bool
) -> list[dict[str, Any]]:
    """Parse a body that holds a JSON object, or perhaps a list of them. Raises `Refusal`."""
    data = parse_json(text := address.mask_key(content.decode(errors="replace")))
    results = data if lists and data and isinstance(data, list) else [data]
    if response.status_code != 200 or not all(isinstance(each, dict) for each in results):
        raise refusal(response.status_code, text, data, response.headers.get("retry-after"))
    return results


def parse_json(text: str | bytes) -> Any:
    """Parse JSON. Return None if it is invalid."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


async def count_tokens(root: Address, body: dict[str, Any]) -> int | None:
    """Count the tokens of a text with llama.cpp's /tokenize."""
    tokens = (await exchange(root, "/tokenize", body, COUNT_TIMEOUT)).get("tokens")
    return len(tokens) if isinstance(tokens, list) else None


def ended_early() -> Refusal:
    """Describe a stream that was closed in mid-reply, which is how some servers report an error."""
    return Refusal("the stream ended before the reply did", 500, is_transient=True, served=True)


def connection_error(error: BaseException, deadline: float) -> Refusal:
    """Describe a connection failure or a timeout as a `Refusal`."""
    if isinstance(error, UNREACHABLE):
        return Refusal(f"no connection ({str(error) or 'timed out'})", is_transient=True)
    if isinstance(error, TimeoutError | httpx2.TimeoutException):
        return Refusal(f"no reply for {deadline:g} s or more", is_transient=True, served=True)
    return Refusal(f"the connection broke ({type(error).__name__})", is_transient=True, served=True)


def field(data: Any, *path: str) -> Any:
    """Look up a path in JSON, taking the first item of any list. Return None if it is missing."""
    for name in path:
        data = data[0] if isinstance(data, list) and data else data
        data = data.get(name) if isinstance(data, dict) else None
    return data


def amount(data: Any, *path: str) -> int | None:
    """Look up a count in JSON. Return None if it is missing, negative or not a number."""
    value = as_score(field(data, *path))
    return int(value) if value is not None and value >= 0 else None


def refusal(status: int, text: str, data: Any, retry_after: str | None = None) -> Refusal:
    """Describe an error response as a `Refusal`. With status 200, the error was in the body."""
    error = field(data, "error") or field(data, "choices", "error") or data
    fields = (field(error, "message"), field(error, "detail"), error)
    message = next((m for m in fields if isinstance(m, str)), re.sub(r"<[^<>]*>", " ", text[:5000]))
    if is_in_body := status == 200:
        status = _status_of(error)
    delay = _delay(retry_after, text)
    is_busy = status in (408, 409, 425, 429) or (status == 402 and delay is not None)
    is_transient = is_busy or status >= 500
    # A server's own failure may quote the model's output, in which any words can occur.
    if _NO_CREDIT.search(text if status < 500 else _codes_of(error)):
        status, is_transient = 402, False
    served = is_in_body and data is None
    summary = one_line(message, 300) or "an empty answer"
    cause = summary if is_in_body else f"HTTP {status}: {summary}"
    return Refusal(cause, status, text[:10_000], is_transient, delay, served)


def _status_of(error: Any) -> int:
    code = str(field(error, "code"))
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    named = _codes_of(error)
    return next((status for name, status in _STATUS_OF_CODE.items() if re.search(name, named)), 500)


def _codes_of(error: Any) -> str:
    return " ".join(str(field(error, name)) for name in ("code", "type", "status"))


def _delay(header: str | None, text: str) -> float | None:
    if header and re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    if header and (date := email.utils.parsedate_tz(header)):
        return max(0.0, email.utils.mktime_tz(date) - time.time())
    match = _DELAY.search(text)
    return float(match[1]) / (1000 if match[2] == "ms" else 1) if match else None
