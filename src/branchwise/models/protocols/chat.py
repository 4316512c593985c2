"""Speak the Chat Completions API, which every OpenAI-compatible server offers."""

import json
from dataclasses import dataclass
from typing import Any

from branchwise.models.protocols import wire
from branchwise.models.protocols.usage import ReportedUsage, parse_usage
from branchwise.models.protocols.wire import Address, Answer, amount, field
from branchwise.models.replies import without_reasoning
from branchwise.models.request import Message, Request, ToolCall

_REASONING_FIELDS = ("reasoning", "reasoning_content")
_ECHOED_FIELDS = (*_REASONING_FIELDS, "reasoning_details", "thinking_blocks", "extra_content")


@dataclass(frozen=True)
class Chat:
    address: Address
    model: str
    software: str
    deadline: float

    async def send(self, request: Request, limit: int, limit_name: str) -> Answer:
        schema = request.schema and {"name": "reply", "schema": request.schema}
        options = {
            "temperature": request.temperature,
            "seed": request.seed,
            "reasoning_effort": request.reasoning_effort,
            "response_format": schema and {"type": "json_schema", "json_schema": schema},
            "stop": request.stop and [request.stop],
            limit_name: limit,
        }
        given = {name: value for name, value in options.items() if value is not None}
        body = self._prompt(request) | given
        data = await wire.exchange(self.address, "/chat/completions", body, self.deadline)
        return _parse_answer(data)

    async def count(self, request: Request) -> int | None:
        """Count a prompt's tokens with vLLM's endpoint, or else with llama.cpp's."""
        root, prompt = self.address.root, self._prompt(request)
        if self.software != "llamacpp":
            counted = await wire.exchange(root, "/tokenize", prompt, wire.COUNT_TIMEOUT)
            if "count" in counted or "tokens" not in counted:
                return amount(counted, "count")
        rendered = await wire.exchange(root, "/apply-template", prompt, wire.COUNT_TIMEOUT)
        text = {"content": rendered.get("prompt"), "add_special": True}
        return await wire.count_tokens(root, text)

    def _prompt(self, request: Request) -> dict[str, Any]:
        opening = [Message("assistant", request.opening)] if request.opening else []
        messages = [_encode_message(each) for each in (*request.messages, *opening)]
        prompt = {"model": self.model, "messages": messages}
        tools = [{"type": "function", "function": tool} for tool in request.tools]
        return prompt | {"tools": tools} if tools else prompt


def _encode_message(message: Message) -> dict[str, Any]:
    encoded: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.role == "tool":
        return encoded | {"tool_call_id": message.calls[0]["id"]}
    native = message.native or {}
    for call in message.calls:
        function = {"name": call["name"], "arguments": call["arguments"]}
        entry = {"id": call["id"], "type": "function", "function": function}
        extras = native.get("calls", {}).get(call["id"], {})
        encoded.setdefault("tool_calls", []).append(entry | extras)
    return encoded | dict(native.get("message", {}))


def _parse_answer(data: dict[str, Any]) -> Answer:
    message, finish = field(data, "choices", "message"), field(data, "choices", "finish_reason")
    if not isinstance(message, dict) or finish == "error":
        raise wire.refusal(200, json.dumps(data), data)
    content, (calls, native) = _content(message.get("content")), _parse_calls(message)
    reasoning = str(next(filter(None, map(message.get, _REASONING_FIELDS)), ""))
    text, usage = without_reasoning(content), parse_usage(data.get("usage"))
    return build_answer(text, content + reasoning, calls, native, finish, usage)


def build_answer(
    text: str,
    text_and_reasoning: str,
    calls: list[ToolCall],
    native: dict[str, Any] | None,
    finish_reason: str | None,
    usage: ReportedUsage,
) -> Answer:
    """Assemble a chat reply. If it has output, a reported count of 0 is treated as unknown."""
    written = text_and_reasoning + "".join(call["name"] + call["arguments"] for call in calls)
    return Answer(
        text.encode(errors="replace").decode(),
        cut_off=finish_reason == "length",
        written_bytes=len(written.encode(errors="replace")),
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens if usage.output_tokens or not written else None,
        usd=usage.usd,
        cached_tokens=usage.cache_read_tokens,
        stored_tokens=usage.cache_write_tokens,
        thought=usage.reasoning_tokens or (len(text_and_reasoning) - len(text)) // 4,
        calls=calls,
        native=native,
        filtered=finish_reason == "content_filter",
    )


def _content(content: Any) -> str:
    if isinstance(content, list):
        parts = (field(part, "text") for part in content if field(part, "type") == "text")
        content = "".join(part for part in parts if isinstance(part, str))
    return content if isinstance(content, str) else ""


def _parse_calls(message: dict[str, Any]) -> tuple[list[ToolCall], dict[str, Any] | None]:
    """Return a message's tool calls, and the reasoning and signatures to send back with them."""

    def echoed(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: fields[name] for name in _ECHOED_FIELDS if fields.get(name)}

    listed, calls, extras = message.get("tool_calls"), list[ToolCall](), {}
    for number, given in enumerate(listed if isinstance(listed, list) else ()):
        if isinstance(given, dict) and isinstance(name := field(given, "function", "name"), str):
            arguments = field(given, "function", "arguments") or {}
            arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
            call_id = str(given.get("id") or f"call{number:05}")
            calls.append(ToolCall(id=call_id, name=name, arguments=arguments))
            extras[call_id] = echoed(given)
    return calls, {"message": echoed(message), "calls": extras} if calls else None
