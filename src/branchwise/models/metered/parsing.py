"""Parse an SDK's HTTP request to bound its cost, and its response to find usage and errors.

The formats of OpenAI, Anthropic and Gemini are understood.
"""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

import httpx2

from branchwise.models.protocols.streaming import OPENING_TOKENS
from branchwise.models.protocols.usage import parse_usage
from branchwise.models.protocols.wire import amount, field, parse_json
from branchwise.models.token_estimate import TEMPLATE_TOKENS, TOOLS_TOKENS

_FREE_PATH = re.compile(r"(count_tokens|countTokens|input_tokens|tokenize)$")
_WRITES_NOTHING = re.compile(r"(?i)(embeddings|embedContents?|moderations|rerank)$")
_WRITES_TEXT = re.compile(r"(?i)(completions|responses|messages|generateContent)$")
_LIMIT_FIELDS = (
    ("max_completion_tokens",),
    ("max_tokens",),
    ("max_output_tokens",),
    ("generationConfig", "maxOutputTokens"),
)
_PROMPT_FIELDS = (
    "system",
    "instructions",
    "systemInstruction",
    "messages",
    "input",
    "contents",
    "prompt",
)
_ERROR_EVENTS = ("error", "response.failed")
_TEXT_FIELDS = ("content", "text", "delta", "arguments", "partial_json")
_OUTPUT_FIELDS = (*_TEXT_FIELDS, "thinking", "reasoning", "reasoning_content")


def is_free(request: httpx2.Request) -> bool:
    return request.method != "POST" or bool(_FREE_PATH.search(request.url.path))


class ParsedRequest:
    """Parse a request whose body has been read."""

    def __init__(self, request: httpx2.Request) -> None:
        self._path, self._body = request.url.path, _json_object(request.content)
        in_path = re.search(r"/(?:models|deployments)/([^/:]+)", self._path)
        self.model = str(self._body.get("model") or (in_path[1] if in_path else "this model"))
        self.is_bounded = bool(_WRITES_TEXT.search(self._path) or self._writes_nothing)
        # A multipart boundary is random, so it must not be part of the request's identity.
        boundary = request.headers.get("content-type", "").partition("boundary=")[2]
        raw = request.content.replace(boundary.encode(), b"").decode(errors="surrogateescape")
        self._text = (
            json.dumps(self._body, ensure_ascii=False, sort_keys=True) if self._body else raw
        )

    @property
    def _writes_nothing(self) -> bool:
        return bool(_WRITES_NOTHING.search(self._path))

    def identity(self) -> list[str]:
        """Identify the request without its host, which may change, or anything that holds keys."""
        return ["http", self._path, self._text]

    def max_input_tokens(self) -> int:
        """Bound the input at one token per byte, plus what a server adds."""
        added = TEMPLATE_TOKENS + (TOOLS_TOKENS if self._body.get("tools") else 0)
        return len(self._text.encode(errors="replace")) + added if self.is_bounded else 0

    def limit(self) -> int | None:
        """Return the token limit of one reply, or None if the request sets none."""
        if self._writes_nothing:
            return 0
        return next(filter(None, (amount(self._body, *path) for path in _LIMIT_FIELDS)), None)

    def reply_count(self) -> int:
        paths = (("n",), ("best_of",), ("generationConfig", "candidateCount"))
        prompts = self._body.get("prompt")
        each = max(amount(self._body, *path) or 1 for path in paths)
        return each * (len(prompts) if isinstance(prompts, list) else 1)

    def prompt(self) -> str:
        return "\n\n".join(_texts({"text": [self._body.get(name) for name in _PROMPT_FIELDS]}))


class ParsedResponse:
    """Parse a complete response body: one JSON value, or a stream of events."""

    def __init__(self, body: str, content_type: str) -> None:
        self._is_stream = "event-stream" in content_type
        texts = re.findall(r"(?m)^data: ?(.*)", body) if self._is_stream else [body]
        self._events = list(map(_json_object, texts))
        failures = (e for e in self._events if e.get("error") or e.get("type") in _ERROR_EVENTS)
        self.error = next((event.get("response", event) for event in failures), None)
        self.usage: dict[str, Any] = {}
        for event in self._events:
            for holder in (event, event.get("message"), event.get("response")):
                usage = field(holder, "usage") or field(holder, "usageMetadata")
                if isinstance(usage, dict):
                    self.usage |= {name: n for name, n in usage.items() if n is not None}

    def is_truncated(self) -> bool:
        """Tell whether a stream lacks the final event that its protocol always sends."""
        types = [event.get("type") for event in self._events]
        if "message_start" in types:
            return "message_stop" not in types
        return "response.created" in types and not self.usage

    def has_output(self) -> bool:
        """Tell whether the model had begun to reason or to write."""
        reported = parse_usage(self.usage).output_tokens or 0
        return reported > OPENING_TOKENS or any(_texts(self._events, wanted=_OUTPUT_FIELDS))

    def text(self) -> str:
        """Return the reply's text, for reports."""
        names = (
            "choices",
            "candidates",
            *(("delta",) if self._is_stream else ("content", "output")),
        )
        parts = [event.get(name) for event in self._events for name in names]
        return "".join(_texts({"text": parts}))


def _json_object(text: str | bytes) -> dict[str, Any]:
    return value if isinstance(value := parse_json(text), dict) else {}


def _texts(value: Any, name: str = "", wanted: Collection[str] = _TEXT_FIELDS) -> Iterator[str]:
    """Yield the strings in a JSON value that are under one of the `wanted` names."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, key, wanted)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, name, wanted)
    elif isinstance(value, str) and name in wanted:
        yield value
