"""Chat completions, which every OpenAI-compatible server speaks."""

import json
from dataclasses import dataclass
from typing import Any

from branchwise.engine.values import as_score
from branchwise.models.protocols import wire
from branchwise.models.protocols.wire import Address, Answer, amount, field
from branchwise.models.replies import without_reasoning
from branchwise.models.request import Message, Request, ToolCall

_REASONING = ("reasoning", "reasoning_content")
_COUNTING = 30  # seconds
_WANTED_BACK = (*_REASONING, "reasoning_details", "thinking_blocks", "extra_content")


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
        return _answer(await wire.exchange(self.address, "/chat/completions", body, self.deadline))

    async def count(self, request: Request) -> int | None:
        """A prompt's tokens, as vLLM counts them, or else as llama.cpp does."""
        root, prompt = self.address.root, self._prompt(request)
        if self.software != "llamacpp":
            counted = await wire.exchange(root, "/tokenize", prompt, _COUNTING)
            if "count" in counted or "tokens" not in counted:
                return amount(counted, "count")
        shaped = await wire.exchange(root, "/apply-template", prompt, _COUNTING)
        text = {"content": shaped.get("prompt"), "add_special": True}
        tokens = (await wire.exchange(root, "/tokenize", text, _COUNTING)).get("tokens")
        return len(tokens) if isinstance(tokens, list) else None

    def _prompt(self, request: Request) -> dict[str, Any]:
        opening = [Message("assistant", request.opening)] if request.opening else []
        prompt = {"model": self.model, "messages": [*map(_sent, [*request.messages, *opening])]}
        tools = [{"type": "function", "function": tool} for tool in request.tools]
        return prompt | {"tools": tools} if tools else prompt


def _sent(message: Message) -> dict[str, Any]:
    sent: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.role == "tool":
        return sent | {"tool_call_id": message.calls[0]["id"]}
    native = message.native or {}
    for call in message.calls:
        function = {"name": call["name"], "arguments": call["arguments"]}
        made = {"id": call["id"], "type": "function", "function": function}
        sent.setdefault("tool_calls", []).append(made | native.get("calls", {}).get(call["id"], {}))
    return sent | dict(native.get("message", {}))


def _answer(data: dict[str, Any]) -> Answer:
    message, finish = field(data, "choices", "message"), field(data, "choices", "finish_reason")
    if not isinstance(message, dict) or finish == "error":
        raise wire.refusal(200, json.dumps(data), data)
    content, usage = _content(message.get("content")), data.get("usage")
    text, (calls, native) = without_reasoning(content), _calls(message)
    reasoning = str(next(filter(None, map(message.get, _REASONING)), ""))
    written = content + reasoning + "".join(call["name"] + call["arguments"] for call in calls)
    read, wrote = amount(usage, "prompt_tokens"), amount(usage, "completion_tokens")
    if read and (total := amount(usage, "total_tokens")):
        wrote = max(wrote or 0, total - read)
    hidden = len(reasoning) + len(content) - len(text)
    details = field(usage, "prompt_tokens_details")
    stored = amount(details, "cache_write_tokens") or amount(usage, "cache_creation_input_tokens")
    return Answer(
        text,
        finish == "length",
        len(written.encode(errors="replace")),
        read or None,
        wrote if wrote or not written else None,
        cost(usage),
        amount(details, "cached_tokens") or amount(usage, "cache_read_input_tokens") or 0,
        stored or 0,
        amount(usage, "completion_tokens_details", "reasoning_tokens") or hidden // 4,
        calls,
        native,
        filtered=finish == "content_filter",
    )


def _content(content: Any) -> str:
    if isinstance(content, list):
        parts = (field(part, "text") for part in content if field(part, "type") == "text")
        content = "".join(part for part in parts if isinstance(part, str))
    return content.encode(errors="replace").decode() if isinstance(content, str) else ""


def _calls(message: dict[str, Any]) -> tuple[list[ToolCall], dict[str, Any] | None]:
    """And the reasoning and signatures that must come back with their results."""

    def wanted(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: fields[name] for name in _WANTED_BACK if fields.get(name)}

    listed, calls, extras = message.get("tool_calls"), list[ToolCall](), {}
    for number, given in enumerate(listed if isinstance(listed, list) else ()):
        if isinstance(given, dict) and isinstance(name := field(given, "function", "name"), str):
            arguments = field(given, "function", "arguments") or {}
            arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
            call_id = str(given.get("id") or f"call{number:05}")
            calls.append(ToolCall(id=call_id, name=name, arguments=arguments))
            extras[call_id] = wanted(given)
    return calls, {"message": wanted(message), "calls": extras} if calls else None


def cost(usage: Any) -> float | None:
    """With the user's own key, a router reports only its fee as the cost."""
    costs = [as_score(field(usage, "cost"))]
    if field(usage, "is_byok"):
        costs.append(as_score(field(usage, "cost_details", "upstream_inference_cost")))
    known = [each for each in costs if each is not None and each >= 0]
    return sum(known) if known == costs else None
