"""Assemble the chunks of a streamed chat completion into one message."""

import json
from typing import Any

from branchwise.models.protocols import wire
from branchwise.models.protocols.wire import field

_FAILURES = ("error", "abort", "insufficient_system_resource")  # as reasons to finish
# These arrive in pieces, as `content` does. Any other field is replaced when it comes again.
_TEXTS = ("reasoning", "reasoning_content", "arguments", "text", "summary", "thinking")


class Completion:
    """Hold what has arrived of a completion. A reply that is not streamed is a single chunk."""

    def __init__(self) -> None:
        self.message: dict[str, Any] = {}
        self.finish_reason: str | None = None
        self.usage: Any = None
        self.error: dict[str, Any] | None = None  # the chunk that reported one
        self.last: dict[str, Any] = {}
        self.is_whole = self.is_streamed = False
        self._size = 0

    def add(self, chunk: dict[str, Any]) -> bool:
        """Add a chunk, and say whether it held any output."""
        self.last, choice = chunk, chunk.get("choices")
        reported = (chunk.get("usage"), field(choice, "usage"), field(chunk, "x_groq", "usage"))
        self.usage = next(filter(None, reported), self.usage)
        if reason := field(choice, "finish_reason"):
            # OpenRouter gives the vendor's own reason for what it calls an error.
            native = reason == "error" and field(choice, "native_finish_reason")
            self.finish_reason = str(native or reason)
        if chunk.get("error") or reason in _FAILURES or chunk.get("object") == "error":
            self.error = chunk
        whole, delta = field(choice, "message"), field(choice, "delta")
        is_unstreamed = isinstance(whole, dict) and not isinstance(delta, dict)
        self.is_whole = self.is_whole or bool(reason) or is_unstreamed
        if is_unstreamed:
            self.message = whole
        if not isinstance(delta, dict):
            return False
        self.is_streamed = True
        self._size += (size := _output_size(delta))
        wire.require_small(self._size)
        _merge(self.message, delta)
        return size > 0


def _output_size(delta: dict[str, Any]) -> int:
    return sum(len(json.dumps(value)) for name, value in delta.items() if value and name != "role")


def _merge(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    for name, value in piece.items():
        so_far = whole.get(name)
        if name == "content":
            whole[name] = text_of(so_far) + text_of(value)
        elif isinstance(value, str) and isinstance(so_far, str) and name in _TEXTS:
            whole[name] = so_far + value
        elif isinstance(value, dict) and isinstance(so_far, dict):
            _merge(so_far, value)
        elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            whole[name] = items = so_far if isinstance(so_far, list) else []
            for item in value:
                _merge(_continued(items, item), item)
        elif value or so_far is None:
            whole[name] = value


def _continued(items: list[dict[str, Any]], piece: dict[str, Any]) -> dict[str, Any]:
    """Return the tool call or the block of reasoning that a piece belongs to, which may be new.

    Some servers give all calls the same index, or none, and tell them apart only by their ids.
    """
    last = next((item for item in reversed(items) if item.get("index") == piece.get("index")), None)
    if last is None or _is_another(last, piece):
        items.append(last := {})
    return last


def _is_another(last: dict[str, Any], piece: dict[str, Any]) -> bool:
    if field(piece, "function", "name") and field(last, "function", "name"):
        has_other_id = bool(piece.get("id")) and piece["id"] != last.get("id")
        return has_other_id or (not piece.get("id") and _has_whole_arguments(last))
    is_signed = last.get("signature") or last.get("data")
    kinds = {last.get("type"), piece.get("type")} - {None, ""}
    return bool(is_signed) or len(kinds) > 1


def _has_whole_arguments(call: dict[str, Any]) -> bool:
    arguments = field(call, "function", "arguments")
    return isinstance(wire.parse_json(arguments) if isinstance(arguments, str) else arguments, dict)


def text_of(content: Any) -> str:
    """Return the text of a message's content, which is a string or a list of parts."""
    if isinstance(content, list):
        parts = (field(part, "text") for part in content if field(part, "type") == "text")
        content = "".join(part for part in parts if isinstance(part, str))
    return content if isinstance(content, str) else ""
