"""What a model is asked, and what it replies, in no vendor's terms."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, TypedDict

LEAST = 48  # tokens; with less room than this, no call is worth its prompt


class Tool(TypedDict):
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema


class ToolCall(TypedDict):
    id: str
    name: str
    arguments: str  # as the model wrote them, so perhaps no JSON


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: Sequence[ToolCall] = ()  # that an assistant makes, or the one that a tool answers
    thought: int = 0  # tokens of reasoning behind it
    native: dict[str, Any] | None = None  # what its vendor needs back, such as signatures

    def as_text(self) -> str:
        """With its calls spelt out, for a reader or a model that has no tools."""
        if self.role == "tool":
            return f"The result of {self.calls[0]['name']}:\n{self.text}"
        calls = (f"{call['name']}({call['arguments']})" for call in self.calls)
        return "\n".join(filter(None, [self.text, *calls]))


def prompted(text: str) -> tuple[Message]:
    return (Message("user", text),)


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    schema: dict[str, Any] | None = None
    tools: Sequence[Tool] = ()
    # Tokens of the answer, apart from reasoning: the fewest of any use, and the most to expect.
    least: int = LEAST
    most: int | None = None
    limit: int | None = None  # of the whole reply, where a user has set one for this call
    temperature: float | None = 0.8
    is_tuned: bool = False  # a user chose its temperature or its limit
    reasoning_effort: str | None = None
    seed: int | None = None
    # Where a server can continue a reply, the reply starts with `opening` and ends at `stop`.
    opening: str = ""
    stop: str | None = None
    shared: int = 0  # characters with which other prompts begin too, and which are worth caching
    # With a suffix, the one message is a prefix, and each of `count` replies fills the gap between.
    suffix: str | None = None
    count: int = 1

    @property
    def is_conversation(self) -> bool:
        return bool(self.tools) or [message.role for message in self.messages] != ["user"]

    def identity(self) -> list[Any]:
        """By which a resume knows it. Stored runs depend on the form that one prompt has."""
        tuning = [self.temperature, self.limit] if self.is_tuned else []
        if self.is_conversation:
            return [list(map(asdict, self.messages)), self.schema, list(self.tools), *tuning]
        if self.suffix is not None:
            return [self.messages[0].text, self.suffix, self.count]
        return [self.messages[0].text, self.schema, *tuning]

    def news(self) -> str:
        """What was added since the model last spoke. Earlier receipts hold the rest."""
        if self.suffix is not None:
            return f"{self.messages[0].text}<FILL>{self.suffix}"
        turns = [i for i, message in enumerate(self.messages, 1) if message.role == "assistant"]
        return "\n\n".join(message.as_text() for message in self.messages[max(turns, default=0) :])

    def adding(self, text: str) -> "Request":
        *earlier, last = self.messages
        return replace(self, messages=(*earlier, replace(last, text=last.text + text)))


# Words a request so that it takes about so many characters. It leaves out what matters least, and
# never cuts code that the model is to return.
Draft = Callable[[int], Awaitable[Request]]


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool
    limit: int
    calls: Sequence[ToolCall] = ()
    thought: int = 0
    native: dict[str, Any] | None = None
    filtered: bool = False  # the vendor's content filter stopped the prompt or the reply
    context_budget: int = 0  # for which its prompt was drafted
    fillings: Sequence[str] = ()  # those that were not cut off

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


def least_to_return(code: str) -> int:
    """The tokens without which a reply cannot hold this much code."""
    return LEAST + len(code) * 2 // 7


def object_schema(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def schema_request(schema: dict[str, Any]) -> str:
    return f"\n\nReply with JSON alone, matching this schema: {json.dumps(schema)}"
