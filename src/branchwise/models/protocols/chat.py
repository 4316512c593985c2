"""Speak the Chat Completions API, which every OpenAI-compatible server offers.

This uses plain HTTP and not OpenAI's SDK, because it needs raw error bodies, no second layer of
retries, and no key that is picked up from the environment.
"""

import json
import re
import time
from dataclasses import dataclass, replace
from typing import Any

from branchwise.models.protocols import garbled, streaming, wire
from branchwise.models.protocols.chat_chunks import Completion, text_of
from branchwise.models.protocols.quirks import Quirks
from branchwise.models.protocols.usage import ReportedUsage, parse_usage
from branchwise.models.protocols.wire import Address, Answer, Refusal, amount, field
from branchwise.models.replies import without_reasoning
from branchwise.models.request import Message, Request, ToolCall

_REASONING_FIELDS = ("reasoning", "reasoning_content")
_ECHOED_FIELDS = (*_REASONING_FIELDS, "reasoning_details", "thinking_blocks", "extra_content")
_CACHES_WHAT_IS_MARKED = re.compile(r"(?i)claude|anthropic/")
_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_MIN_CACHED = 2000  # characters; Anthropic caches no prefix of under 512 tokens


@dataclass(frozen=True)
class Chat:
    address: Address
    model: str
    software: str
    silence: float  # seconds without a byte, after which a call is given up

    async def send(self, request: Request, limit: int, quirks: Quirks) -> Answer:
        schema = request.schema and {"name": "reply", "schema": request.schema}
        # max_tokens comes first: some servers ignore the newer name, and the limit must hold.
        limit_name = "max_completion_tokens" if "max_tokens" in quirks else "max_tokens"
        options = {
            "temperature": request.temperature,
            "seed": request.seed,
            "reasoning_effort": request.reasoning_effort,
            "response_format": schema and {"type": "json_schema", "json_schema": schema},
            "stop": request.stop and [request.stop],
            limit_name: limit,
        }
        if "stream" not in quirks:
            usage = None if "stream_options" in quirks else {"include_usage": True}
            options |= {"stream": True, "stream_options": usage}
        given = {name: value for name, value in options.items() if value is not None}
        prompt, completion = self._prompt(request, quirks), Completion()
        if _CACHES_WHAT_IS_MARKED.search(self.model) and not self.software:
            _mark_for_cache(prompt["messages"], request, quirks.get("cache_control"))
        started, has_ended = time.monotonic(), False
        try:
            has_ended = await streaming.exchange(
                self.address, "/chat/completions", prompt | given, self.silence, completion.add
            )
        except Refusal:
            if not (completion.error or (completion.is_whole and completion.usage)):
                raise  # Otherwise all that matters came before the connection broke.
        answer = _answer(completion)
        if completion.is_streamed and answer.written_bytes and not completion.usage:
            unseen = 0 if self.software else streaming.unseen_tokens(started)
            answer = replace(answer, written_bytes=answer.written_bytes + unseen)
        return self._if_whole(answer, completion, has_ended)

    def _if_whole(self, answer: Answer, completion: Completion, has_ended: bool) -> Answer:
        """Return the answer. Raise `Refusal` if the server reported an error, or stopped early."""
        is_whole = completion.is_whole or (has_ended and answer.written_bytes)
        if answer.garbled or (is_whole and not completion.error):
            return answer
        if completion.error or has_ended:
            error = completion.error or completion.last
            raise wire.refusal(200, json.dumps(error), error).after(answer)
        # Behind a proxy the model may go on writing, but not in a server that has closed by itself.
        raise wire.ended_early().after(answer) if self.software else wire.ended_early()

    async def count(self, request: Request) -> int | None:
        """Count a prompt's tokens, if the server is of a kind that is known to offer that."""
        root, prompt = self.address.root, self._prompt(request, {})
        if self.software in ("vllm", "sglang"):
            counted = await wire.exchange(root, "/tokenize", prompt, wire.COUNT_TIMEOUT)
            return amount(counted, "count")
        if self.software != "llamacpp":
            return None
        rendered = await wire.exchange(root, "/apply-template", prompt, wire.COUNT_TIMEOUT)
        text = {"content": rendered.get("prompt"), "add_special": True}
        return await wire.count_tokens(root, text)

    def _prompt(self, request: Request, quirks: Quirks) -> dict[str, Any]:
        opening = [Message("assistant", request.opening)] if request.opening else []
        messages = [_encode_message(each, quirks) for each in (*request.messages, *opening)]
        prompt = {"model": self.model, "messages": messages}
        tools = [{"type": "function", "function": tool} for tool in request.tools]
        return prompt | {"tools": tools} if tools else prompt


def _encode_message(message: Message, quirks: Quirks) -> dict[str, Any]:
    encoded: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.role == "tool":
        return encoded | {"tool_call_id": message.calls[0]["id"]}
    native = {} if quirks.get("reasoning") == "refused" else message.native or {}
    for call in message.calls:
        function = {"name": call["name"], "arguments": call["arguments"]}
        entry = {"id": call["id"], "type": "function", "function": function}
        extras = native.get("calls", {}).get(call["id"], {})
        encoded.setdefault("tool_calls", []).append(entry | extras)
    encoded |= native.get("message", {})
    if message.role == "assistant" and quirks.get("reasoning") == "required":
        encoded["reasoning_content"] = encoded.get("reasoning_content") or " "
    return encoded


def _mark_for_cache(messages: list[dict[str, Any]], request: Request, quirk: str | None) -> None:
    """Mark the end of the shared prefix, and of a conversation, for Anthropic's cache.

    The end of the previous request is marked too, since the cache looks back only 20 blocks.
    """
    if quirk == "dropped":
        return
    if _MIN_CACHED <= request.shared < len(text := messages[0]["content"]):
        start, rest = _text_part(text[: request.shared]), _text_part(text[request.shared :])
        messages[0]["content"] = [start | _CACHE_MARK, rest]
    replies = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
    for end in [*replies[-1:], len(messages)] if request.is_conversation else []:
        message = messages[end - 1]
        if message["role"] == "tool" and quirk == "on messages":
            message |= _CACHE_MARK
        elif content := message["content"]:
            *earlier, last = [_text_part(content)] if isinstance(content, str) else content
            message["content"] = [*earlier, last | _CACHE_MARK]


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _answer(completion: Completion) -> Answer:
    message, finish = completion.message, completion.finish_reason
    content, (calls, native) = text_of(message.get("content")), _parse_calls(message)
    reasoning = str(next(filter(None, map(message.get, _REASONING_FIELDS)), ""))
    text, usage = without_reasoning(content), parse_usage(completion.usage)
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
        garbled="" if calls else garbled.of_finish(finish_reason),
    )


def _parse_calls(message: dict[str, Any]) -> tuple[list[ToolCall], dict[str, Any] | None]:
    """Return a message's tool calls, and the reasoning and signatures to send back with them."""

    def echoed(fields: dict[str, Any]) -> dict[str, Any]:
        given = {name: fields[name] for name in _ECHOED_FIELDS if fields.get(name)}
        # DeepSeek wants its field back even if that is empty.
        return given | {"reasoning_content": ""} if fields.get("reasoning_content") == "" else given

    listed, calls, extras = message.get("tool_calls"), list[ToolCall](), {}
    for number, given in enumerate(listed if isinstance(listed, list) else ()):
        if isinstance(given, dict) and isinstance(name := field(given, "function", "name"), str):
            arguments = field(given, "function", "arguments") or {}
            arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
            call_id = str(given.get("id") or f"call{number:05}")
            calls.append(ToolCall(id=call_id, name=name, arguments=arguments))
            extras[call_id] = echoed(given)
    return calls, {"message": echoed(message), "calls": extras} if calls else None
