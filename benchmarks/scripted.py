"""A scripted OpenAI-compatible server on loopback, for faults and load. It is no model."""

import contextlib
import itertools
import json
import socket
import struct
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

DROP, STALL, ENDLESS = object(), object(), object()


@dataclass
class Raw:
    """An answer sent as it is, and not counted as served."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Calls:
    """A reply that calls tools: each with its name, and its arguments as a dict or as text."""

    calls: list


def calling(name, **arguments):
    return Calls([(name, arguments)])


def answers_in(body):
    """What tools have answered so far."""
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


def talking(*replies):
    """A script that gives these replies in each conversation, and then the last one again."""

    def script(body):
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        return replies[min(turn, len(replies) - 1)]

    return script


def error(status, message, **headers):
    names = {name.replace("_", "-"): value for name, value in headers.items()}
    return Raw({"error": {"message": message}}, status, names)


def fenced(code):
    return f"```python\n{code}\n```"


def prompt_of(body):
    return body["messages"][0]["content"]


def tokens(text):
    return -(-len(text.encode()) // 3)


class Server(ThreadingHTTPServer):
    """`script(body)` returns a reply's text, `Calls`, a `Raw`, or DROP, STALL or ENDLESS."""

    daemon_threads, request_queue_size = True, 256

    def __init__(self, script, port=0, handler=None):
        super().__init__(("127.0.0.1", port), handler or Handler)
        self.script = script
        # What other paths answer: JSON, a `Raw`, or a function of the body that returns one.
        self.routes = {"/v1/models": {"data": [{"id": "first"}, {"id": "second"}]}}
        self.requests, self.headers, self.paths, self.fills = [], [], [], []
        self.served = []  # (tokens read, tokens written) of each call that it worked on
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.flags = ["--model", "scripted", "--base-url", self.url, "--price", "1,2"]
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def prompts(self):
        return list(map(prompt_of, self.requests))

    def fill_with(self, script):
        """Pass for llama.cpp with a model that fills in. `script(body)` returns the fillings."""

        def infill(body):
            self.fills.append(body)
            if isinstance(fillings := script(body), Raw):
                return fillings
            read, limit = tokens(body["input_prefix"] + body["input_suffix"]), body["n_predict"]
            texts = list(itertools.islice(itertools.cycle(fillings), body["n_cmpl"]))
            counts = [min(limit, tokens(text)) for text in texts]
            self.served.append((read, sum(counts)))
            return [
                {"content": text, "tokens_evaluated": read, "tokens_predicted": count}
                | {"stop_type": "limit" if tokens(text) > limit else "eos"}
                for text, count in zip(texts, counts, strict=True)
            ]

        def tokenize(body):
            text = body.get("content") or ""
            return {"tokens": [0] * (1 if text == "<|fim_middle|>" else tokens(text))}

        model = {"id": "scripted", "owned_by": "llamacpp", "meta": {"n_params": 10**8}}
        self.routes |= {"/v1/models": {"data": [model]}, "/infill": infill, "/tokenize": tokenize}
        self.routes["/props"] = {"total_slots": 4, "chat_template": ""}
        return self

    def server_close(self):
        if not self.closing.is_set():
            self.closing.set()
            self.shutdown()
            super().server_close()

    def handle_error(self, request, client_address):
        """Show a fault of the script, but no broken connection: clients are killed on purpose."""
        if not isinstance(sys.exception(), OSError | json.JSONDecodeError):
            super().handle_error(request, client_address)

    def completion(self, body, answer):
        limit = body.get("max_tokens") or body.get("max_completion_tokens") or 10**6
        if isinstance(answer, Calls):
            calls = [_call(f"call-{body.get('seed')}-{n}", *c) for n, c in enumerate(answer.calls)]
            text, message = str(answer.calls), {"content": None, "tool_calls": calls}
        else:
            text, message = answer, {"content": answer[: limit * 3]}
        read = tokens("".join([prompt_of(body), *answers_in(body)]))
        self.served.append((read, wrote := min(limit, tokens(text))))
        message["role"] = "assistant"
        choice = {"message": message, "finish_reason": "length" if tokens(text) > limit else "stop"}
        usage = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}
        about = {"id": "reply", "object": "chat.completion", "created": 1, "model": "scripted"}
        return about | {"choices": [{"index": 0} | choice], "usage": usage}


def _call(identifier, name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": identifier, "type": "function", "function": {"name": name, "arguments": text}}


def chunks_of(completion):
    """The chunks in which a server streams a completion: each text in two pieces."""

    def chunk(delta, finish=None):
        return completion | {
            "choices": [{"index": 0, "delta": delta, "finish_reason": finish}],
            "usage": None,
        }

    def halves(text):
        return text[: len(text) // 2], text[len(text) // 2 :]

    (choice,) = completion["choices"]
    message = choice["message"]
    yield chunk({"role": "assistant"})
    for name in ("reasoning_content", "content"):
        if message.get(name) is not None:
            yield from (chunk({name: half}) for half in halves(message[name]))
    for index, call in enumerate(message.get("tool_calls", ())):
        first, second = halves(call["function"]["arguments"])
        begun = call | {"index": index, "function": call["function"] | {"arguments": first}}
        yield chunk({"tool_calls": [begun]})
        yield chunk({"tool_calls": [{"index": index, "function": {"arguments": second}}]})
    yield chunk({}, choice["finish_reason"])
    yield completion | {"choices": []}


def streamed(*chunks):
    events = "".join(f"data: {c if isinstance(c, str) else json.dumps(c)}\n\n" for c in chunks)
    return Raw(events, headers={"content-type": "text/event-stream"})


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self._other(None)

    def _other(self, body):
        route = self.server.routes.get(urlsplit(self.path).path, Raw({}, 404))
        answer = route(body) if callable(route) else route
        self._send(answer if isinstance(answer, Raw) else Raw(answer))

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if server.closing.is_set():
            return self._reset()
        if not urlsplit(self.path).path.endswith("/chat/completions"):
            return self._other(body)
        server.requests.append(body)
        server.headers.append(dict(self.headers))
        server.paths.append(self.path)
        answer = server.script(body)
        if answer in (DROP, STALL, ENDLESS):
            server.completion(body, "x" * 300_000)  # the worst that it could have cost
            if answer is ENDLESS:
                self.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
                while not server.closing.wait(0.02):
                    self.wfile.write(b" ")
            elif answer is STALL:
                server.closing.wait()
            return self._reset()
        if isinstance(answer, Raw):
            return self._send(answer)
        whole = server.completion(body, answer)
        self._send(streamed(*chunks_of(whole), "[DONE]") if body.get("stream") else Raw(whole))

    def _reset(self):
        self.close_connection = True
        with contextlib.suppress(OSError):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def _send(self, raw):
        data = (raw.body if isinstance(raw.body, str) else json.dumps(raw.body)).encode()
        self.send_response(raw.status)
        kind = {} if isinstance(raw.body, str) else {"content-type": "application/json"}
        for name, value in (kind | {"content-length": len(data)} | raw.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)
