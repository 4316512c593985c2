"""Loopback imitations of the vendors' own APIs, for their real SDKs to talk to. They are no models.

A script gets all three's requests in one form, and returns text, a `Turn`, a `Raw` or a fault.
"""

import json
from dataclasses import dataclass

from scripted import DROP, STALL, Handler, Raw, Server, tokens

NAMES = {
    "anthropic": "anthropic/claude-sonnet-5-5",
    "openai": "openai/gpt-5.5",
    "gemini": "gemini/gemini-3.8-flash",
}
KEY = "dummy-key-0123456789"
BREAK, END_EARLY = object(), object()  # midway through a stream: a reset, and a tidy close


@dataclass
class Turn:
    text: str = ""
    call: tuple | None = None  # a tool's name and arguments
    signature: str = ""  # of its thinking
    cached: int = 0
    stored: int | None = None  # by default, all that was read


def texts(value):
    """Every text that a request's messages hold."""
    if isinstance(value, dict):
        for name, item in value.items():
            is_text = isinstance(item, str) and name in (
                "text",
                "content",
                "output",
                "return_value",
            )
            yield from [item] if is_text else texts(item)
    elif isinstance(value, list):
        for item in value:
            yield from texts(item)


class Vendor(Server):
    def __init__(self, script):
        super().__init__(script, handler=_Handler)
        self.counted, self.has_counter = [], True


class _Handler(Handler):
    def do_POST(self):
        server, path = self.server, self.path.partition("?")[0]
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        inner = body.get("generateContentRequest", body)
        prompt = "".join(texts(inner.get("messages") or inner.get("input") or inner["contents"]))
        if path.endswith(("count_tokens", "input_tokens", "countTokens")):
            server.counted.append(read := tokens(prompt))
            count = {"input_tokens": read, "totalTokens": read}
            return self._send(Raw(count, 200 if server.has_counter else 404))
        limit = body.get("max_tokens") or body.get("max_output_tokens")
        limit = limit or body["generationConfig"]["maxOutputTokens"]
        asked = {
            "messages": [{"role": "user", "content": prompt}],
            "max_tokens": limit,
            "sent": body,
        }
        server.requests.append(asked := asked | {"seed": len(server.requests)})
        server.headers.append({name.lower(): value for name, value in self.headers.items()})
        server.paths.append(path)
        answer = server.script(asked)
        if isinstance(answer, Raw):
            return self._send(answer)
        is_fault = answer in (DROP, STALL, BREAK, END_EARLY)
        turn = Turn("x" * 300_000) if is_fault else Turn(answer) if type(answer) is str else answer
        usage = server.completion(asked, turn.text or "x")["usage"]
        if answer in (DROP, STALL):
            server.closing.wait(None if answer is STALL else 0)
            return self._reset()
        protocol = _anthropic if "messages" in body else _openai if "input" in body else _gemini
        read, wrote = usage["prompt_tokens"], usage["completion_tokens"]
        stored = read - turn.cached if turn.stored is None else turn.stored
        whole = Turn(turn.text[: limit * 3], turn.call, turn.signature, turn.cached, stored)
        events = list(protocol(whole, read, wrote, tokens(turn.text) > limit, asked["seed"]))
        self._stream(events[:-2] or events[:1] if is_fault else events, answer is BREAK)

    def _stream(self, events, broken):
        lines = (
            (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}"
            for event in events
        )
        data = "".join(f"{line}\n\n" for line in lines).encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(data) + 100 * broken))
        self.end_headers()
        self.wfile.write(data)
        self.close_connection = broken


def _anthropic(turn, read, wrote, cut, number):
    usage = {"input_tokens": read - turn.cached - turn.stored, "output_tokens": 1}
    usage |= {"cache_read_input_tokens": turn.cached, "cache_creation_input_tokens": turn.stored}
    message = {"id": "msg", "type": "message", "role": "assistant", "model": "m", "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage}}
    blocks = []
    if turn.signature:
        deltas = [{"type": "thinking_delta", "thinking": "Hm."}]
        deltas.append({"type": "signature_delta", "signature": turn.signature})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if turn.text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": turn.text}]))
    if turn.call:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": turn.call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(turn.call[1])}
        blocks.append((block, [delta]))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "max_tokens" if cut else "tool_use" if turn.call else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": wrote}}
    yield {"type": "message_stop"}


def _openai(turn, read, wrote, cut, number):
    response = {"id": "resp", "object": "response", "created_at": 1, "model": "m", "output": []}
    yield {"type": "response.created", "response": response | {"status": "in_progress"}}
    items = []
    if turn.signature:
        item = {"type": "reasoning", "id": f"rs_{number}", "encrypted_content": turn.signature}
        items.append((item | {"summary": []}, {}, None))
    if turn.text:
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": []}
        whole = {"content": [{"type": "output_text", "text": turn.text, "annotations": []}]}
        items.append((item, whole, ("output_text", turn.text)))
    if turn.call:
        item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}"}
        item, arguments = item | {"name": turn.call[0], "arguments": ""}, json.dumps(turn.call[1])
        items.append((item, {"arguments": arguments}, ("function_call_arguments", arguments)))
    for index, (item, whole, delta) in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        if delta:
            place = {"item_id": item["id"], "output_index": index, "content_index": 0}
            yield {"type": f"response.{delta[0]}.delta", "delta": delta[1], "logprobs": []} | place
        yield {"type": "response.output_item.done", "output_index": index, "item": item | whole}
    usage = {"input_tokens": read, "output_tokens": wrote, "total_tokens": read + wrote}
    usage["input_tokens_details"] = {
        "cached_tokens": turn.cached,
        "cache_write_tokens": turn.stored,
    }
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    status = "incomplete" if cut else "completed"
    response |= {"status": status, "usage": usage, "output": [i | w for i, w, _ in items]}
    response |= {"incomplete_details": {"reason": "max_output_tokens"}} if cut else {}
    yield {"type": f"response.{status}", "response": response}


def _gemini(turn, read, wrote, cut, number):
    def chunk(part, **more):
        candidate = {"content": {"role": "model", "parts": [part]}} | more
        return {"candidates": [candidate], "modelVersion": "m"}

    yield chunk({"text": turn.text}) if turn.text else chunk({"text": "Hm.", "thought": True})
    last = {"text": ""}
    if turn.call:
        last = {"functionCall": {"name": turn.call[0], "args": turn.call[1]}}
    last |= {"thoughtSignature": turn.signature} if turn.signature else {}
    usage = {"promptTokenCount": read, "candidatesTokenCount": wrote}
    usage |= {"cachedContentTokenCount": turn.cached, "totalTokenCount": read + wrote}
    yield chunk(last, finishReason="MAX_TOKENS" if cut else "STOP") | {"usageMetadata": usage}
