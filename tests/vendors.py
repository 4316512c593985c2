"""Loopback imitations of the vendors' own APIs, for their real SDKs to talk to. They are no models.

A script gets every vendor's requests in one form, and returns text, a `Turn`, a `Raw`, an
`InStream` error or a fault. `vendor_bills` says what each request then costs.
"""

import base64
import json
import re
import time
from dataclasses import dataclass, replace

from scripted import DROP, STALL, Handler, Raw, Server, chunks_of, error, tokens
from vendor_bills import MAX_MARKS, Cache, Usage, blocks_of, messages_of, texts

NAMES = {
    "anthropic": "anthropic/claude-sonnet-5-5",
    "openai": "openai/gpt-5.5",
    "gemini": "gemini/gemini-3.8-flash",
}
KEY = "dummy-key-0123456789"
BREAK, END_EARLY = object(), object()  # midway through a stream: a reset, and a tidy close
STALE_THINKING = (
    "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
)


@dataclass
class Turn:
    text: str = ""
    calls: tuple = ()  # each a tool's name and arguments
    thinks: bool = False  # before it answers, and signs that
    finish: str = ""  # Gemini's reason, if it is an unusual one
    pause: float = 0  # seconds before each event


@dataclass
class InStream:
    """An error that comes after HTTP 200: "rate limit", "overload" or "no credit"."""

    kind: str = "rate limit"
    after: str = ""  # the text that has been sent by then


class Vendor(Server):
    def __init__(self, script):
        super().__init__(script, handler=_Handler)
        self.counted, self.has_counter = [], True
        self.cache, self.billed = Cache(), []  # the model and the usage of each request served
        self.signed = {}  # each signature, with the blocks that came before it
        self.stale = 0  # requests that held thinking from another conversation

    @property
    def bill(self):
        return sum(usage.usd(model) for model, usage in self.billed)

    @property
    def cached_share(self):
        return sum(u.cached for _, u in self.billed) / sum(u.read for _, u in self.billed)

    def sign(self, blocks):
        signature = base64.b64encode(b"signed: %05d" % len(self.signed)).decode()
        self.signed[signature] = [block.content for block in blocks]
        return signature

    def has_stale_thinking(self, blocks):
        contents = [block.content for block in blocks]
        return any(
            signature in content and contents[:i] != before
            for signature, before in self.signed.items()
            for i, content in enumerate(contents)
        )


class _Handler(Handler):
    def do_POST(self):
        server, path = self.server, self.path.partition("?")[0]
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        inner = body.get("generateContentRequest", body)
        blocks = blocks_of(inner)
        read = sum(block.tokens for block in blocks)
        if path.endswith(("count_tokens", "input_tokens", "countTokens")):
            server.counted.append(read)
            count = {"input_tokens": read, "totalTokens": read}
            return self._send(Raw(count, 200 if server.has_counter else 404))
        model = body.get("model") or re.search(r"models/([^:]+)", path)[1]
        limit = body.get("max_tokens") or body.get("max_output_tokens")
        limit = limit or body["generationConfig"]["maxOutputTokens"]
        prompt = "".join(texts(messages_of(inner)))
        asked = {"messages": [{"role": "user", "content": prompt}], "max_tokens": limit}
        server.requests.append(asked := asked | {"sent": body, "seed": len(server.requests)})
        server.headers.append({name.lower(): value for name, value in self.headers.items()})
        server.paths.append(path)
        is_stale = path.endswith("/messages") and server.has_stale_thinking(blocks)
        server.stale += is_stale and "drop_block" not in json.dumps(body.get("thinking"))
        answer = _invalid(model, body, blocks, is_stale) or server.script(asked)
        if isinstance(answer, Raw):
            return self._send(answer)
        protocol = next(each for end, each in _PROTOCOLS.items() if path.endswith(end))
        is_fault = answer in (DROP, STALL, BREAK, END_EARLY)
        turn = Turn("x" * 300_000) if is_fault else Turn(answer) if type(answer) is str else answer
        if isinstance(answer, InStream):
            turn = Turn(answer.after)
        written = turn.text + "".join(json.dumps(call) for call in turn.calls)
        usage = Usage(read, min(limit, tokens(written or "x")), 0, 0)
        if not isinstance(answer, InStream) or answer.after:
            usage = Usage(read, usage.wrote, *server.cache.use(model, blocks))
            server.served.append(usage[:2])
            server.billed.append((model, usage))
        if answer in (DROP, STALL):
            server.closing.wait(None if answer is STALL else 0)
            return self._reset()
        reply = _Reply(
            replace(turn, text=turn.text[: limit * 3]), usage, tokens(turn.text) > limit,
            asked["seed"], server.sign(blocks) if turn.thinks else "", is_stale,
        )  # fmt: skip
        events = list(protocol(reply))
        if is_fault or isinstance(answer, InStream):
            events = events[:-2] or events[:1]
        if isinstance(answer, InStream):
            begun = events if answer.after else events[: protocol is not _gemini]
            events = [*begun, _ERRORS[protocol][answer.kind]]
        self._stream(events, answer is BREAK, turn.pause)

    def _stream(self, events, broken, pause):
        lines = [
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps(event)}\n\n"
            for event in events
        ]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len("".join(lines)) + 100 * broken))
        self.end_headers()
        for line in lines:
            time.sleep(pause)
            self.wfile.write(line.encode())
        self.close_connection = broken


def _invalid(model, body, blocks, is_stale):
    """The error with which a vendor refuses such a request, if it does."""
    if sum(block.is_marked for block in blocks) > MAX_MARKS:
        return error(400, "A maximum of 4 blocks with cache_control may be provided.")
    if is_stale and "drop_block" not in json.dumps(body.get("thinking")):
        return error(400, STALE_THINKING)
    replies = [message for message in messages_of(body) if message.get("tool_calls")]
    if "deepseek" in model and not all(reply.get("reasoning_content") for reply in replies):
        return error(400, "The `reasoning_content` in the thinking mode must be passed back.")
    is_chat = "stream_options" in body and model.startswith("gpt-6")
    if is_chat and body.get("tools") and body.get("reasoning_effort") != "none":
        return error(
            400,
            f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/"
            "completions. To use function tools, use /v1/responses or set reasoning_effort to "
            "'none'.",
        )
    return None


@dataclass
class _Reply:
    turn: Turn
    usage: Usage
    is_cut: bool
    number: int
    signature: str
    dropped_thinking: bool

    @property
    def calls(self):
        return [(f"{self.number}_{n}", *call) for n, call in enumerate(self.turn.calls)]


def _anthropic(reply):
    (read, wrote, cached, stored), text = reply.usage, reply.turn.text
    usage = {"input_tokens": read - cached - stored, "output_tokens": 1}
    usage |= {"cache_read_input_tokens": cached, "cache_creation_input_tokens": stored}
    message = {"id": "msg", "type": "message", "role": "assistant", "model": "m", "content": []}
    if reply.dropped_thinking:
        dropped = {
            "type": "thinking_dropped",
            "reason": "prefix_binding_mismatch",
            "path": "messages.1",
        }
        message["input_transformations"] = [dropped]
    yield {"type": "message_start", "message": message | {"usage": usage}}
    blocks = []
    if reply.signature:
        deltas = [{"type": "thinking_delta", "thinking": "Hm."}]
        deltas.append({"type": "signature_delta", "signature": reply.signature})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": text}]))
    for number, name, arguments in reply.calls:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": {}}
        blocks.append(
            (block, [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}])
        )
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = "max_tokens" if reply.is_cut else "tool_use" if reply.calls else "end_turn"
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": stop},
        "usage": {"output_tokens": wrote},
    }
    yield {"type": "message_stop"}


_RESPONSE = {"id": "resp", "object": "response", "created_at": 1, "model": "m", "output": []}


def _openai(reply):
    (read, wrote, cached, stored), text = reply.usage, reply.turn.text
    yield {"type": "response.created", "response": _RESPONSE | {"status": "in_progress"}}
    items = []
    if reply.signature:
        item = {"type": "reasoning", "id": f"rs_{reply.number}", "summary": []}
        items.append((item | {"encrypted_content": reply.signature}, {}, None))
    if text:
        item = {"type": "message", "id": f"msg_{reply.number}", "role": "assistant", "content": []}
        whole = {"content": [{"type": "output_text", "text": text, "annotations": []}]}
        items.append((item, whole, ("output_text", text)))
    for number, name, given in reply.calls:
        item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}"}
        item, arguments = item | {"name": name, "arguments": ""}, json.dumps(given)
        items.append((item, {"arguments": arguments}, ("function_call_arguments", arguments)))
    for index, (item, whole, delta) in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        if delta:
            place = {"item_id": item["id"], "output_index": index, "content_index": 0}
            yield {"type": f"response.{delta[0]}.delta", "delta": delta[1], "logprobs": []} | place
        yield {"type": "response.output_item.done", "output_index": index, "item": item | whole}
    usage = {"input_tokens": read, "output_tokens": wrote, "total_tokens": read + wrote}
    usage["input_tokens_details"] = {"cached_tokens": cached, "cache_write_tokens": stored}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    status = "incomplete" if reply.is_cut else "completed"
    response = _RESPONSE | {
        "status": status,
        "usage": usage,
        "output": [i | w for i, w, _ in items],
    }
    response |= {"incomplete_details": {"reason": "max_output_tokens"}} if reply.is_cut else {}
    yield {"type": f"response.{status}", "response": response}


def _gemini(reply):
    def chunk(*parts, **more):
        candidate = {"content": {"role": "model", "parts": list(parts)}} | more
        return {"candidates": [candidate], "modelVersion": "m"}

    (read, wrote, cached, _), text = reply.usage, reply.turn.text
    yield chunk({"text": text}) if text else chunk({"text": "Hm.", "thought": True})
    last = [{"functionCall": {"name": name, "args": given}} for _, name, given in reply.calls]
    last = last or [{"text": ""}]
    last[0] |= {"thoughtSignature": reply.signature} if reply.signature else {}
    usage = {"promptTokenCount": read, "candidatesTokenCount": wrote}
    usage |= {"cachedContentTokenCount": cached, "totalTokenCount": read + wrote}
    finish = reply.turn.finish or ("MAX_TOKENS" if reply.is_cut else "STOP")
    yield chunk(*last, finishReason=finish) | {"usageMetadata": usage}


def _chat(reply):
    """OpenRouter's and DeepSeek's. The latter's reasoning is often empty between tool calls."""
    read, wrote, cached, stored = reply.usage
    calls = [
        {"id": f"call_{number}", "type": "function"}
        | {"function": {"name": name, "arguments": json.dumps(arguments)}}
        for number, name, arguments in reply.calls
    ]
    message = {"content": reply.turn.text, "reasoning_content": "", "tool_calls": calls}
    finish = "length" if reply.is_cut else "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": read, "completion_tokens": wrote}
    usage["prompt_tokens_details"] = {"cached_tokens": cached, "cache_write_tokens": stored}
    return chunks_of({"choices": [{"message": message, "finish_reason": finish}], "usage": usage})


def _errors(form, *codes):
    messages = {"rate limit": "Rate limit reached", "overload": "Overloaded", "no credit": "Pay up"}
    return {kind: form(code, messages[kind]) for kind, code in zip(messages, codes, strict=True)}


_PROTOCOLS = {
    "/messages": _anthropic,
    "/responses": _openai,
    "GenerateContent": _gemini,
    "/chat/completions": _chat,
}
_ERRORS = {
    _anthropic: _errors(
        lambda code, said: {"type": "error", "error": {"type": code, "message": said}},
        "rate_limit_error", "overloaded_error", "billing_error",
    ),
    _openai: _errors(
        lambda code, said: {
            "type": "response.failed",
            "response": _RESPONSE
            | {"status": "failed", "usage": None, "error": {"code": code, "message": said}},
        },
        "rate_limit_exceeded", "server_is_overloaded", "insufficient_quota",
    ),
    _gemini: _errors(lambda code, said: {"error": {"code": code, "message": said}}, 429, 503, 402),
    _chat: _errors(
        lambda code, said: {
            "error": {"code": code, "message": said},
            "choices": [{"delta": {"content": ""}, "finish_reason": "error"}],
        },
        429, 503, 402,
    ),
}  # fmt: skip
