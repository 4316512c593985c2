"""Define the requests and replies of a model call, independent of any vendor's API."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, TypedDict

_MIN_REPLY = 48  # tokens; a call with a lower reply limit is not worth making


class Tool(TypedDict):
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema


class ToolCall(TypedDict):
    id: str
    name: str
    arguments: str  # as the model wrote them, so they may be invalid JSON


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: Sequence[ToolCall] = ()  # an assistant's calls, or the one call that a tool answers
    thought: int = 0  # reasoning tokens
    native: dict[str, Any] | None = None  # data that the vendor needs back, such as signatures

    def as_text(self) -> str:
        """Render the message and its tool calls as text, for a reader or a model without tools."""
        if self.role == "tool":
            return f"The result of {self.calls[0]['name']}:\n{self.text}"
        calls = (f"{call['name']}({call['arguments']})" for call in self.calls)
        return "\n".join(filter(None, [self.text, *calls]))


def prompted(text: str) -> tuple[Message]:
    """Return the messages of a request that is a single user prompt."""
    return (Message("user", text),)


@dataclass(frozen=True)
class Request:
    """Describe what to ask a model, and how to sample its reply."""

    messages: Sequence[Message]
    schema: dict[str, Any] | None = None
    tools: Sequence[Tool] = ()
    # The fewest useful tokens and the most expected tokens of the answer, without reasoning.
    min_answer: int = _MIN_REPLY
    max_answer: int | None = None
    limit: int | None = None  # the user's max_tokens for this call, reasoning included
    temperature: float | None = 0.8
    is_tuned: bool = False  # a user chose its temperature or its limit
    reasoning_effort: str | None = None
    seed: int | None = None
    # Where a server can continue a reply, the reply starts with `opening` and ends at `stop`.
    opening: str = ""
    stop: str | None = None
    shared: int = 0  # the length of a prefix that other prompts share, which is worth caching
    # The caller can summarise this conversation, so it is `TooLong` as soon as that would pay.
    can_summarise: bool = False
    # A suffix means infill: each of `count` replies goes between the message and the suffix.
    suffix: str | None = None
    count: int = 1

    @property
    def is_conversation(self) -> bool:
        return bool(self.tools) or [message.role for message in self.messages] != ["user"]

    def identity(self) -> list[Any]:
        """Return the values from which the receipt's key is made. Stored runs depend on them."""
        tuning = [self.temperature, self.limit] if self.is_tuned else []
        if self.is_conversation:
            return [list(map(asdict, self.messages)), self.schema, list(self.tools), *tuning]
        if self.suffix is not None:
            return [self.messages[0].text, self.suffix, self.count]
        return [self.messages[0].text, self.schema, *tuning]

    def news(self) -> str:
        """Return the text added since the model's last message. Earlier receipts hold the rest."""
        if self.suffix is not None:
            return f"{self.messages[0].text}<FILL>{self.suffix}"
        turns = [i for i, message in enumerate(self.messages, 1) if message.role == "assistant"]
        return "\n\n".join(message.as_text() for message in self.messages[max(turns, default=0) :])

    def adding(self, text: str) -> "Request":
        """Return a copy with text appended to the last message."""
        *earlier, last = self.messages
        return replace(self, messages=(*earlier, replace(last, text=last.text + text)))


# Builds a request of about the given number of characters. It leaves out what matters least, and
# never cuts code that the model must return.
Draft = Callable[[int], Awaitable[Request]]


@dataclass(frozen=True)
class Reply:
    """Hold a model's reply. Its field names are stored in receipts."""

    text: str
    cut_off: bool
    limit: int
    calls: Sequence[ToolCall] = ()
    thought: int = 0
    native: dict[str, Any] | None = None
    filtered: bool = False  # the vendor's content filter stopped the prompt or the reply
    context_budget: int = 0  # the size for which the prompt was drafted
    fillings: Sequence[str] = ()  # the infills that were not cut off
    garbled: str = ""  # why the server could not read what the model wrote

    @property
    def message(self) -> Message:
        return Message("assistant", self.text, tuple(self.calls), self.thought, self.native)

    def record(self) -> dict[str, Any]:
        always = ("text", "cut_off", "limit")
        fields = {name: value for name, value in vars(self).items() if value or name in always}
        return {"room" if name == "context_budget" else name: v for name, v in fields.items()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], context_budget: int) -> "Reply":
        fields = {name: value for name, value in record.items() if name != "room"}
        return cls(**fields, context_budget=record.get("room", context_budget))


def min_tokens_to_return(code: str) -> int:
    """Return the fewest tokens that a reply needs to hold this much code."""
    return _MIN_REPLY + len(code) * 2 // 7


def object_schema(**properties: Any) -> dict[str, Any]:
    """Return the JSON schema of an object that requires all of these properties."""
    return {"type": "object", "properties": properties, "required": list(properties)}


def schema_request(schema: dict[str, Any]) -> str:
    """Return the instruction that asks for a reply matching the schema."""
    return f"\n\nReply with JSON alone, matching this schema: {json.dumps(schema)}"
