"""Each way in which real servers depart from OpenAI's, against a server that behaves so."""

import json
import logging
import subprocess
import sys
import time
from pathlib import Path

import pydantic
import pytest
from scripted import DROP, ENDLESS, Raw, error, prompt_of
from support import ASSERTS, RIGHT, cli, in_turn, result, tree_of, write, wrong

from branchwise import Budget, InputError, Model, Outage, search
from branchwise.config import sources
from branchwise.engine.tasks import block_on
from branchwise.models import clients
from branchwise.models.endpoint import address_of
from branchwise.models.request import Request, prompted

NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def complete(model, request):
    return block_on(model.caller.client().complete(model.caller.scope(), request))


def completion(message, finish="stop", **usage):
    return Raw(
        {"choices": [{"message": message, "finish_reason": finish}]}
        | ({"usage": usage} if usage else {})
    )


def usage_of(model):
    return search(None, lambda node: [] if node.id else [model.ask("hi")], lambda node: 0).usage


def solve(server, *more, code=0):
    write({"tests.py": ASSERTS})
    return result("solve", "Write double.", "--tests", "tests.py", *server.flags, *more, code=code)


def test_parallel_requests_have_their_own_seeds_and_no_n(serve):
    server = serve(wrong)
    solve(server, "--strategy", "sample", "--budget-nodes", 6, code=1)
    assert len({body["seed"] for body in server.requests}) == 6
    assert not any("n" in body for body in server.requests)


def test_max_tokens_goes_first_and_is_renamed_when_refused(serve):
    def script(body):
        if "max_tokens" in body:
            return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
        return (
            error(400, "`temperature` is deprecated for this model.")
            if "temperature" in body
            else "ok"
        )

    server = serve(script)
    model = Model("m", server.url)
    assert [model.ask("a"), model.ask("b")] == ["ok", "ok"]
    assert "max_tokens" in server.requests[0]
    assert [body.get("max_completion_tokens") for body in server.requests] == [
        None,
        29_096,
        29_096,
        4096,
    ]


def test_a_dialect_is_remembered_through_a_resume(serve):
    server = serve(
        lambda body: error(400, "no temperature") if "temperature" in body else wrong({"seed": 1})
    )
    solve(server, "--workers", 1, "--budget-nodes", 1, code=1)
    result("resume", "--budget-nodes", 2, code=1)
    assert ["temperature" in body for body in server.requests] == [True, False, False]


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        (
            "seed",
            Raw([{"error": {"code": 400, "message": 'Unknown name "seed": no such field.'}}], 400),
        ),
        ("reasoning_effort", error(400, "Unrecognized request argument: reasoning_effort")),
        ("reasoning_effort", error(400, "Unsupported value: 'reasoning_effort' cannot be 'high'")),
    ],
)
def test_a_refused_parameter_is_dropped_and_said_once(name, refusal, serve, caplog):
    server = serve(lambda body: refusal if name in body else "ok")
    model = Model("m", server.url)
    for _ in range(2):
        complete(model, Request(prompted("hi"), reasoning_effort="high"))
    assert len(server.requests) == 3
    assert caplog.text.count(f"does not take {name}") == 1


def test_a_reply_limit_that_is_too_high_is_lowered(serve):
    too_high = error(400, "max_tokens is too large. This model supports at most 1024.")
    server = serve(lambda body: too_high if body["max_tokens"] > 1024 else "ok")
    assert Model("m", server.url).ask("hi") == "ok"


def test_a_refused_response_format_falls_back_on_the_prompt(serve):
    refusal = Raw({"error": "'response_format.type' must be 'json_schema' or 'text'"}, 400)
    server = serve(
        lambda body: refusal if "response_format" in body else 'Sure:\n```json\n{"n": 3}\n```'
    )
    assert Model("m", server.url).ask("hi", NUMBER) == {"n": 3}
    assert server.requests[0]["response_format"]["json_schema"]["schema"] == NUMBER
    assert server.prompts[1].count(json.dumps(NUMBER)) == 1


def test_an_ignored_response_format_is_validated_and_asked_again_once(serve):
    class Answer(pydantic.BaseModel):
        n: int

    assert Model("m", serve(in_turn('{"n": "three"}', '{"n": 3}')).url).ask("hi", Answer).n == 3
    server = serve("Three.")
    with pytest.raises(ValueError, match="twice"):
        Model("m", server.url).ask("hi", NUMBER)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "message",
    [
        {"content": '{"n": 2}', "reasoning": '{"n": 1}'},
        {"content": '{"n": 2}', "reasoning_content": '{"n": 1}'},
        {"content": '<think>{"n": 1}</think>{"n": 2}'},
        {"content": 'Maybe {"n": 1}\n</think>\n{"n": 2}'},
        {
            "content": [
                {"type": "thinking", "text": '{"n": 1}'},
                {"type": "text", "text": '{"n": 2}'},
            ]
        },
    ],
)
def test_reasoning_gives_no_verdict(message, serve):
    assert Model("m", serve(lambda body: completion(message)).url).ask("hi", NUMBER) == {"n": 2}


def test_a_cut_off_reply_is_a_paid_failure_and_the_next_gets_more_room(serve):
    cut = completion({"content": "x" * 9000}, "length", prompt_tokens=9, completion_tokens=4096)
    server = serve(in_turn(wrong({"seed": 0}), cut, RIGHT))
    solved = solve(server, "--workers", 1, "--strategy", "sample")
    assert "cut off" in tree_of(solved)[2].error
    assert solved["usage"]["output_tokens"] > 4096
    assert [body["max_tokens"] for body in server.requests[1:]] == [4096, 8192]


@pytest.mark.parametrize(
    "fault",
    [
        Raw({"error": {"code": 502, "message": "Provider returned error"}}),
        Raw({"choices": [{"message": {"content": "par"}, "finish_reason": "error"}]}),
        Raw({"choices": []}),
        Raw("<html><h1>502 Bad Gateway</h1></html>", 502),
        Raw("not JSON"),
        error(429, "Rate limit"),
        error(500, "Internal"),
        error(503, "Loading model"),
        error(402, "In-flight budget", retry_after=0),
        DROP,
    ],
)
def test_a_passing_fault_is_retried_once_by_one_layer(fault, serve):
    server = serve(in_turn(fault, "ok"))
    assert Model("m", server.url).ask("hi") == "ok"
    assert len(server.requests) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        error(429, "Slow down", retry_after=1.5),
        Raw([{"error": {"message": "Quota", "details": [{"retryDelay": "1.5s"}]}}], 429),
    ],
)
def test_after_a_429_all_calls_wait_as_long_as_they_are_told(fault, serve):
    times, first = [], in_turn(fault, "ok")

    def script(body):
        times.append(time.monotonic())
        answer = first(body)
        time.sleep(0 if answer is fault else 0.7)
        return answer

    model = Model("m", serve(script).url)
    search(
        None, lambda node: range(8), lambda node: len(model.ask("hi")), budget=Budget(8), workers=4
    )
    assert len(times) == 9
    assert min(times[4:]) - times[0] >= 1.5  # four were on their way already


def test_retries_have_a_bound(serve, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_RETRY_TIME", "1s")
    server = serve(lambda body: Raw("<html><b>Bad</b> Gateway" + "<p>blah</p>" * 999, 502))
    with pytest.raises(Outage, match="HTTP 502: Bad Gateway") as raised:
        Model("m", server.url).ask("hi")
    assert len(str(raised.value)) < 500
    assert 2 <= len(server.requests) <= 4


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (error(401, "Bad key"), "Check the key"),
        (error(402, "Pay up"), "credit"),
        (error(403, "Forbidden"), "rights"),
        (error(404, "No such model"), "model's name"),
        (Raw({"error": {"message": "Over", "code": "insufficient_quota"}}, 429), "credit"),
        (error(400, "Your credit balance is too low"), "credit balance"),
        (Raw([{"error": {"message": "API key not valid."}}], 400), "API key not valid"),
        (Raw({"error": {"code": 401, "message": "No auth"}}), "No auth"),
    ],
)
def test_a_lasting_fault_is_never_retried(fault, cause, serve):
    server = serve(lambda body: fault)
    with pytest.raises(Outage, match=cause):
        Model("m", server.url).ask("hi")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "fault",
    [
        error(400, "the request exceeds the available context size"),
        completion({"content": ""}, prompt_tokens=0, completion_tokens=0),
    ],
)
def test_a_prompt_that_is_too_long_is_shortened(fault, serve):
    server = serve(lambda body: fault if len(prompt_of(body)) > 6000 else "ok")
    assert Model("m", server.url).ask("start " + "x" * 20_000 + " end") == "ok"
    assert server.prompts[-1].startswith("start")
    assert server.prompts[-1].endswith("end")


def test_silent_truncation_gets_a_warning(serve, caplog):
    server = serve(
        lambda body: completion({"content": "ok"}, prompt_tokens=2048, completion_tokens=1)
    )
    with caplog.at_level(logging.WARNING):
        Model("m", server.url).ask("word " * 10_000)
    assert "cutting prompts short" in caplog.text


def test_usage_that_is_missing_partial_or_priced(serve):
    def usage(message, **fields):
        return usage_of(
            Model("m", serve(lambda body: completion(message, **fields)).url, price=(1, 1))
        )

    missing = usage({"content": "four", "reasoning": "x" * 100})
    assert (missing.estimated, missing.output_tokens) == (1, 104)
    assert missing.input_tokens > len("hi")
    hidden = usage({"content": "ok"}, prompt_tokens=5, completion_tokens=1, total_tokens=505)
    assert (hidden.estimated, hidden.output_tokens) == (0, 500)
    assert usage({"content": "ok"}, prompt_tokens=5, completion_tokens=1, cost=0.25).usd == 0.25
    assert usage({"content": "ok"}, prompt_tokens="many", completion_tokens=-1).estimated == 1


def test_a_reply_that_never_ends_meets_a_deadline(serve, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_CALL_TIMEOUT", "0.5")
    usage = usage_of(Model("m", serve(in_turn(ENDLESS, "ok")).url))
    assert (usage.calls, usage.estimated) == (2, 1)


def test_a_huge_reply_is_refused(serve):
    with pytest.raises(Outage, match="8 MiB"):
        Model("m", serve(lambda body: completion({"content": "x" * 9_000_000})).url).ask("hi")


@pytest.mark.parametrize("behaviour", ["echoes", "continues", "refuses", "unknown"])
def test_a_reply_is_opened_only_where_that_works(behaviour, serve):
    def script(body):
        if len(body["messages"]) == 1:
            return "def f(): pass" if "stop" not in body else "cut short"
        if behaviour == "refuses":
            return error(400, "Assistant response prefill is incompatible with enable_thinking.")
        return "def f(): pass" if behaviour == "echoes" else " pass"

    server = serve(script)
    model = Model("m", server.url)
    if behaviour != "unknown":
        server.routes["/v1/models"] = {"data": [{"id": "m", "owned_by": "llamacpp"}]}
    request = Request(prompted("hi"), opening="def f():", stop="\n```")
    assert complete(model, request).text == "def f(): pass"
    assert len(server.requests[0]["messages"]) == (1 if behaviour == "unknown" else 2)


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_addresses(suffix):
    assert address_of(f"http://localhost:8000{suffix}").url == "http://localhost:8000/v1"


@pytest.mark.parametrize(
    "url", ["ftp://localhost", "http://me:secret@localhost", "http://localhost:x", ""]
)
def test_bad_addresses(url):
    with pytest.raises(InputError) as raised:
        address_of(url)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "provider", "sent", "priced"),
    [
        ("gpt-5.5", "OPENAI", "gpt-5.5", True),
        ("openai/gpt-4o", "OPENAI", "gpt-4o", True),
        ("anthropic/claude-sonnet-5-5", "ANTHROPIC", "claude-sonnet-5-5", True),
        ("gemini/gemini-3.8-flash", "GEMINI", "gemini-3.8-flash", True),
        ("openrouter/openai/gpt-4o", "OPENROUTER", "openai/gpt-4o", True),
        ("ollama/gpt-oss:20b", "OLLAMA", "gpt-oss:20b", False),
        ("lmstudio/qwen3", "LMSTUDIO", "qwen3", False),
    ],
)
def test_providers(name, provider, sent, priced, serve, monkeypatch):
    server = serve("ok")
    monkeypatch.setenv(f"{provider}_BASE_URL", server.url)
    if priced:
        with pytest.raises(InputError, match=f"{provider}_API_KEY"):
            Model(name)
        monkeypatch.setenv(f"{provider}_API_KEY", "sk-0123456789")
    assert bool(usage_of(Model(name)).usd) == priced
    assert server.requests[0]["model"] == sent
    assert server.headers[0].get("authorization") == ("Bearer sk-0123456789" if priced else None)


def test_a_key_is_sent_only_when_named_and_is_written_nowhere(serve, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-this-server")
    monkeypatch.setenv("MINE", "sk-0123456789")
    server = serve(in_turn(RIGHT, error(401, "Incorrect API key provided: sk-0123456789")))
    solve(server, "--workers", 1)
    assert "authorization" not in server.headers[0]
    done = cli(
        "solve", "Double.", "--tests", "tests.py", *server.flags, "--api-key-env", "MINE", code=3
    )
    assert server.headers[1]["authorization"] == "Bearer sk-0123456789"
    stored = "".join(path.read_text() for path in Path(".branchwise").rglob("*.jsonl"))
    assert "sk-" not in stored + done.stderr + done.stdout


def test_a_named_key_and_price_do_not_spread_to_other_models(monkeypatch):
    monkeypatch.setenv("MINE", "for-anthropic")
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    settings = sources.load_model({"model": "anthropic/new", "api_key_env": "MINE", "price": "9,9"})
    main, other = (clients.client(settings, n).endpoint for n in ("anthropic/new", "gpt-5.5"))
    assert (main.address.key, main.pricing.given) == ("for-anthropic", (9, 9))
    assert (other.address.key, other.pricing.given) == ("for-openai", None)


FORKING = """
import multiprocessing, sys
from branchwise import Model

model = Model("m", sys.argv[1])
def ask(prompt):
    return model.ask(prompt)

ask("parent")
with multiprocessing.get_context("fork").Pool(3) as pool:
    print(*pool.map(ask, ["same"] * 6), *pool.map(model.ask, ["sent"]), ask("parent"))
"""


def test_a_model_works_in_a_forked_pool_after_its_parent_has_called_it(serve):
    server = serve(lambda body: str(body["seed"]))
    done = subprocess.run([sys.executable, "-c", FORKING, server.url], capture_output=True)
    assert len(set(done.stdout.split())) == 8, done.stderr
