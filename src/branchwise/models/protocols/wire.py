"""One HTTP exchange, and what its answer means whatever shape the server gave it."""

import asyncio
import email.utils
import functools
import json
import os
import re
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import httpx2

from branchwise.engine.text import one_line
from branchwise.engine.values import as_score
from branchwise.models.replies import without_reasoning

MAX_REPLY_BYTES = 8 * 2**20
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit balance|api[ _]key[ _](not valid|invalid)", re.I
)
_DELAY = re.compile(r'(?:retryDelay"\s*:\s*"|(?:retry|try again) in )(\d+(?:\.\d+)?)(ms|s)', re.I)


@dataclass
class Refusal(Exception):
    """A call that gave no reply."""

    cause: str
    status: int = 0  # 0: there was no HTTP answer
    detail: str = ""  # the whole body, in which a dialect looks for names
    passing: bool = False  # worth trying again
    delay: float | None = None  # that the server asked for
    served: bool = False  # the server may have done the work, so it is charged


@dataclass(frozen=True)
class Answer:
    text: str
    cut_off: bool
    written_bytes: int  # reasoning included
    input_tokens: int | None
    output_tokens: int | None
    usd: float | None


@functools.cache
def _client(loopback: bool, pid: int) -> httpx2.AsyncClient:
    """A forked child must not use its parent's connections."""
    timeout, limits = httpx2.Timeout(None, connect=20), httpx2.Limits(max_connections=None)
    return httpx2.AsyncClient(timeout=timeout, limits=limits, trust_env=not loopback)


async def exchange(url: str, key: str, body: dict[str, Any] | None, deadline: float) -> Any:
    """POST `body`, or GET without one. Call this only on the models' own event loop."""
    client = _client(urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1"), os.getpid())
    headers = {"content-type": "application/json"}
    if key:
        headers["authorization"] = f"Bearer {key}"
    method, sent = ("GET", None) if body is None else ("POST", json.dumps(body))
    content = bytearray()
    try:
        async with (
            asyncio.timeout(deadline),
            client.stream(method, url, content=sent, headers=headers) as response,
        ):
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    raise Refusal("the reply is over the limit of 8 MiB", served=True)
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        raise Refusal(f"no connection ({error or 'timed out'})", passing=True) from None
    except TimeoutError:
        raise Refusal(f"no whole reply in {deadline:g} s", passing=True, served=True) from None
    except httpx2.HTTPError as error:
        cause = f"the connection broke ({type(error).__name__})"
        raise Refusal(cause, passing=True, served=True) from None
    text = content.decode(errors="replace")
    if len(key) >= 8:  # servers quote a bad key; a shorter one is a placeholder, such as "none"
        text = text.replace(key, "[key]")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        data = None
    if response.status_code != 200 or not isinstance(data, dict):
        raise _refusal(response.status_code, text, data, response.headers.get("retry-after"))
    return data


def _field(data: Any, *path: str) -> Any:
    """Descend through dicts, and into the first item of any list on the way."""
    for name in path:
        data = data[0] if isinstance(data, list) and data else data
        data = data.get(name) if isinstance(data, dict) else None
    return data


def _refusal(status: int, text: str, data: Any, retry_after: str | None) -> Refusal:
    error = _field(data, "error") or _field(data, "choices", "error") or data
    found = (_field(error, "message"), _field(error, "detail"), error)
    message = next((m for m in found if isinstance(m, str)), re.sub(r"<[^<>]*>", " ", text[:5000]))
    inside, code = status == 200, _field(error, "code")
    if inside:
        status = code if isinstance(code, int) and code >= 400 else 502
    delay = _delay(retry_after, text)
    is_busy = status in (408, 409, 425, 429) or (status == 402 and delay is not None)
    passing = is_busy or status >= 500
    if _NO_CREDIT.search(text):
        status, passing = 402, False
    served = inside and (data is None or bool(_field(data, "choices")))
    said = one_line(message, 300) or "an empty answer"
    cause = said if inside else f"HTTP {status}: {said}"
    return Refusal(cause, status, text[:10_000], passing, delay, served)


def _delay(header: str | None, text: str) -> float | None:
    if header and re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    if header and (date := email.utils.parsedate_tz(header)):
        return max(0.0, email.utils.mktime_tz(date) - time.time())
    match = _DELAY.search(text)
    return float(match[1]) / (1000 if match[2] == "ms" else 1) if match else None


def _amount(data: Any, name: str) -> float | None:
    value = as_score(_field(data, "usage", name))
    return value if value is not None and value >= 0 else None


def answer(data: dict[str, Any]) -> Answer:
    message, finish = _field(data, "choices", "message"), _field(data, "choices", "finish_reason")
    if not isinstance(message, dict) or finish == "error":
        raise _refusal(200, json.dumps(data), data, None)
    content = message.get("content")
    if isinstance(content, list):
        parts = (_field(part, "text") for part in content if _field(part, "type") == "text")
        content = "".join(part for part in parts if isinstance(part, str))
    content = content if isinstance(content, str) else ""
    written = content + str(message.get("reasoning") or message.get("reasoning_content") or "")
    read, wrote = _amount(data, "prompt_tokens"), _amount(data, "completion_tokens")
    if read and (total := _amount(data, "total_tokens")):
        wrote = max(wrote or 0, total - read)
    return Answer(
        without_reasoning(content).encode(errors="replace").decode(),
        finish == "length",
        len(written.encode(errors="replace")),
        int(read) if read else None,
        int(wrote) if wrote or (wrote == 0 and not written) else None,
        _amount(data, "cost"),
    )
