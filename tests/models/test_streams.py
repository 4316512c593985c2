"""Streamed chat completions, in the shapes that servers give them."""

import json
import time

import pytest
from scripted import Handler, Raw, Server, error, streamed
from support import in_turn

from branchwise import Budget, Model, Outage, search
from branchwise.engine.tasks import block_on
from branchwise.models.request import Message, Request, prompted

READ = {"name": "read", "description": "Reads.", "parameters": {"type": "object"}}


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def piece(arguments, name=None, **call):
    return delta(tool_calls=[call | {"function": {"name": name, "arguments": arguments}}])


def complete(model, request):
    return block_on(model.caller.client().complete(model.caller.scope(), request))


def asked(model, prompt="hi", **options):
    return search(None, lambda n: [] if n.id else [model.ask(prompt)], lambda n: 0, **options)


A, B = '{"path": "a"}', '{"path": "b"}'


@pytest.mark.parametrize(
    "chunks",
    [
        [
            piece(A[:4], "read", index=0, id="1", type="function"),
            piece(B[:4], "read", index=1, id="2", type="function"),
            piece(A[4:], index=0, id="", type=None),
            piece(B[4:], index=1),
        ],
        [piece(A, "read", index=0, id="1"), piece(B, "read", index=0, id="2")],
        [piece(A, "read"), piece(json.loads(B), "read")],
        [piece(A[:4], "read", id="1"), piece(A[4:], "read", id="1"), piece(B, "read", id="2")],
    ],
    ids=["interleaved", "one index", "no index or id", "repeated name"],
)
def test_the_pieces_of_tool_calls_are_put_together(chunks, serve):
    server = serve(lambda body: streamed(*chunks, delta("tool_calls")))
    calls = complete(Model("m", server.url), Request(prompted("hi"), tools=[READ])).calls
    assert [(call["name"], call["arguments"]) for call in calls] == [("read", A), ("read", B)]


def test_signed_reasoning_is_put_together_and_sent_back(serve):
    text = {"type": "reasoning.text", "index": 0}
    pieces = [text | {"text": "H"}, text | {"text": "m."}, text | {"signature": "sig"}]
    pieces.append({"type": "reasoning.encrypted", "index": 0, "data": "abc"})
    chunks = [*(delta(reasoning_details=[each]) for each in pieces), piece(A, "read", id="1")]
    server = serve(in_turn(streamed(*chunks, "[DONE]"), "ok"))
    model = Model("m", server.url)
    reply = complete(model, Request(prompted("hi"), tools=[READ]))
    complete(model, Request((*prompted("hi"), reply.message, Message("tool", "x", reply.calls))))
    assert server.requests[1]["messages"][1]["reasoning_details"] == [
        text | {"text": "Hm.", "signature": "sig"},
        pieces[-1],
    ]


def test_a_server_that_refuses_its_own_reasoning_gets_none(serve):
    refusal = error(400, "'messages.1': property 'reasoning_content' is unsupported")
    server = serve(lambda body: refusal if "reasoning_content" in body["messages"][1] else "ok")
    reply = Message("assistant", "", native={"message": {"reasoning_content": "Hm."}})
    request = Request((*prompted("hi"), reply, *prompted("more")))
    assert complete(Model("m", server.url), request).text == "ok"


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("stream_options", error(422, "Extra inputs are not permitted: stream_options")),
        ("stream", error(400, "Your organization must be verified to stream this model.")),
        ("stream", error(500, "Cannot use tools with stream")),
    ],
)
def test_a_server_that_cannot_stream_is_not_asked_to(name, refusal, serve):
    server = serve(lambda body: refusal if name in body else "ok")
    model = Model("m", server.url)
    assert [model.ask("a"), model.ask("b"), len(server.requests)] == ["ok", "ok", 3]


def test_a_refusal_that_no_change_ends_is_not_met_for_ever(serve):
    server = serve(lambda body: error(400, "Bad stream, and bad cache_control."))
    with pytest.raises(Outage, match="Bad stream"):
        Model("m", server.url).ask("hi")
    assert len(server.requests) <= 4


def test_cache_marks_move_and_then_go_when_a_gateway_refuses_them(serve):
    refusal = error(400, "tool_result.content.0.cache_control: not permitted")
    server = serve(lambda body: refusal if "cache_control" in json.dumps(body) else "ok")
    call = {"id": "1", "name": "read", "arguments": A}
    messages = (*prompted("hi"), Message("assistant", "", [call]), Message("tool", "x", [call]))
    complete(Model("claude-sonnet-5-5", server.url), Request(messages, tools=[READ]))
    first, second, third = (body["messages"][-1] for body in server.requests)
    assert "cache_control" in first["content"][0]
    assert ("cache_control" in second, "cache_control" in third) == (True, False)


@pytest.mark.parametrize(
    ("chunks", "calls"),
    [
        ([delta(role="assistant"), {"error": {"code": "rate_limit_exceeded"}}], 1),
        ([delta(content="Par"), {"error": {"code": 502, "message": "Gone"}}], 2),
        ([delta(content="Par")], 2),
        ([delta("abort", content="Par"), "[DONE]"], 2),
    ],
    ids=["refused", "failed", "ended early", "aborted"],
)
def test_a_stream_that_fails_is_retried_and_charged_only_for_work(chunks, calls, serve):
    found = asked(Model("m", serve(in_turn(streamed(*chunks), "ok")).url))
    assert (found.best.state, found.usage.calls) == ("ok", calls)


def test_an_overflow_within_a_stream_shortens_the_prompt(serve):
    overflow = streamed({"error": {"code": "context_length_exceeded", "message": "Too long"}})
    server = serve(lambda body: overflow if len(body["messages"][0]["content"]) > 6000 else "ok")
    assert Model("m", server.url).ask("x" * 20_000) == "ok"


WHOLE = streamed(delta("stop", content="first") | {"usage": {"prompt_tokens": 5}}).body
LIMITED = json.dumps({"error": {"code": 429, "message": "Slow down"}})


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (Raw(WHOLE, headers={"content-type": "text/plain"}), "first"),
        (Raw(WHOLE.replace("first", "a\u2028b").replace("\n", "\r\n")), "a\u2028b"),
        (Raw(WHOLE, headers={"content-length": 9999, "connection": "close"}), "first"),
        (Raw(f"data: {LIMITED}\n\n", headers={"content-length": 999, "connection": "close"}), "ok"),
        (Raw(LIMITED, headers={"content-type": "text/event-stream"}), "ok"),
        (Raw('error: {"code": 503, "message": "Busy"}\n\n'), "ok"),
    ],
    ids=["mislabelled", "separators", "whole, then reset", "refused, then reset", "json", "field"],
)
def test_a_stream_is_known_by_its_lines_and_costs_one_call(answer, text, serve):
    found = asked(Model("m", serve(in_turn(answer, "ok")).url))
    assert (found.best.state, found.usage.calls) == (text, 1)


def test_under_a_budget_a_server_whose_streams_have_no_usage_is_asked_for_whole_replies(serve):
    server = serve(lambda b: streamed(delta("stop", content="a")) if "stream" in b else "b")
    model = Model("m", server.url)
    propose = lambda node: [] if node.id else [model.ask("one") + model.ask("two")]
    found = search(None, propose, lambda node: 0, budget=Budget(tokens=99_999))
    assert (found.best.state, found.usage.estimated) == ("ab", 1)


class Trickle(Handler):
    """Send each line of a script's answer a while after the last."""

    def _send(self, raw):
        if "data:" not in str(raw.body):
            return super()._send(raw)
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        for event in raw.body.split("\n\n"):
            time.sleep(0.1)
            self.wfile.write(f"{event}\n\n".encode())
        self.close_connection = True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("filler", "count", "calls"),
    [(streamed(delta(content=" ")).body, 70, 1), (": ping\n\n", 20, 1), (": ping\n\n", 999, 2)],
    ids=["output", "some keep-alives", "only keep-alives"],
)
def test_the_timeout_is_for_silence(filler, count, calls, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_CALL_TIMEOUT", "1")
    slow = Raw(filler * count + streamed(delta("stop", content="ok")).body)
    with Server(in_turn(slow, "ok"), handler=Trickle) as server:
        found = asked(Model("m", server.url))
    assert (found.best.state, found.usage.calls) == ("ok", calls)


def test_an_unknown_server_is_not_asked_to_count(serve):
    server, counted = serve("ok"), []
    server.routes["/tokenize"] = lambda body: counted.append(body) or {"count": 1}
    assert asked(Model("m", server.url), "x" * 500, budget=Budget(tokens=1000)).usage.calls == 1
    assert counted == []
