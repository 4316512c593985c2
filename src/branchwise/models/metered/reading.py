"""What a request can cost at most, and what its answer says it did cost, in any vendor's shape."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

import httpx2

from branchwise.models.protocols.wire import amount, field
from branchwise.models.token_estimate import TEMPLATE, TOOLS

_FREE = re.compile(r"(count_tokens|countTokens|input_tokens|tokenize)$")
_WRITES_NOTHING = re.compile(r"(?i)(embeddings|embedContents?|moderations|rerank)$")
_WRITES_TEXT = re.compile(r"(?i)(completions|responses|messages|generateContent)$")
_LIMITS = (
    ("max_completion_tokens",),
    ("max_tokens",),
    ("max_output_tokens",),
    ("generationConfig", "maxOutputTokens"),
)
_ASKED = ("system", "instructions", "systemInstruction", "messages", "input", "contents", "prompt")
_FAILED = ("error", "response.failed")
_WORDS = ("content", "text", "delta", "arguments", "partial_json")


def is_free(request: httpx2.Request) -> bool:
    return request.method != "POST" or bool(_FREE.search(request.url.path))


class Asked:
    """A request whose body has been read."""

    def __init__(self, request: httpx2.Request) -> None:
        self._path, self._body = request.url.path, _object(request.content)
        in_path = re.search(r"/(?:models|deployments)/([^/:]+)", self._path)
        self.model = str(self._body.get("model") or (in_path[1] if in_path else "this model"))
        self.is_bounded = bool(_WRITES_TEXT.search(self._path) or self._writes_nothing)
        # An upload's parts are set off by a boundary that is drawn anew each time.
        boundary = request.headers.get("content-type", "").partition("boundary=")[2]
        raw = request.content.replace(boundary.encode(), b"").decode(errors="surrogateescape")
        self._text = (
            json.dumps(self._body, ensure_ascii=False, sort_keys=True) if self._body else raw
        )

    @property
    def _writes_nothing(self) -> bool:
        return bool(_WRITES_NOTHING.search(self._path))

    def identity(self) -> list[str]:
        """Without the server, which may move, or the headers and the query, which hold keys."""
        return ["http", self._path, self._text]

    def most_read(self) -> int:
        """A token for each byte, and what a server adds."""
        added = TEMPLATE + (TOOLS if self._body.get("tools") else 0)
        return len(self._text.encode(errors="replace")) + added if self.is_bounded else 0

    def limit(self) -> int | None:
        """Of one reply. None if it names none."""
        if self._writes_nothing:
            return 0
        return next(filter(None, (amount(self._body, *path) for path in _LIMITS)), None)

    def replies(self) -> int:
        paths = (("n",), ("best_of",), ("generationConfig", "candidateCount"))
        prompts = self._body.get("prompt")
        each = max(amount(self._body, *path) or 1 for path in paths)
        return each * (len(prompts) if isinstance(prompts, list) else 1)

    def prompt(self) -> str:
        return "\n\n".join(_words({"text": [self._body.get(name) for name in _ASKED]}))


class Answered:
    """A whole body: one JSON value, or a stream of events."""

    def __init__(self, body: str, content_type: str) -> None:
        self._is_stream = "event-stream" in content_type
        texts = re.findall(r"(?m)^data: ?(.*)", body) if self._is_stream else [body]
        self._events = list(map(_object, texts))
        failures = (e for e in self._events if e.get("error") or e.get("type") in _FAILED)
        self.error = next((event.get("response", event) for event in failures), None)
        self.usage: dict[str, Any] = {}
        for event in self._events:
            for holder in (event, event.get("message"), event.get("response")):
                found = field(holder, "usage") or field(holder, "usageMetadata")
                if isinstance(found, dict):
                    self.usage |= {name: n for name, n in found.items() if n is not None}

    def is_cut(self) -> bool:
        """For the protocols whose streams have a last event that they always send."""
        types = [event.get("type") for event in self._events]
        if "message_start" in types:
            return "message_stop" not in types
        return "response.created" in types and not self.usage

    def text(self) -> str:
        """For reports."""
        names = (
            "choices",
            "candidates",
            *(("delta",) if self._is_stream else ("content", "output")),
        )
        parts = [event.get(name) for event in self._events for name in names]
        return "".join(_words({"text": parts}))


def _object(text: str | bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}


def _words(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _words(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _words(item, name)
    elif isinstance(value, str) and name in _WORDS:
        yield value
