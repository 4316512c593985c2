"""The vendors' real SDKs, against loopback imitations of their APIs."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from scripted import STALL, Raw, error, prompt_of
from support import ASSERTS, RIGHT, ROOT, in_turn, result, write, wrong
from vendors import BREAK, END_EARLY, KEY, NAMES, InStream, Turn

from branchwise import Budget, InputError, Model, Outage, search
from branchwise.engine.journal.history import History
from branchwise.models.endpoint import PROVIDERS, resolve

each_vendor = pytest.mark.parametrize("provider", NAMES)
TALK = [sys.executable, ROOT / "tests/models/talk.py"]


def asked(model, prompt="hi", **options):
    return search(None, lambda n: [] if n.id else [model.ask(prompt)], lambda n: 0, **options)


@pytest.mark.slow
@each_vendor
def test_a_killed_conversation_with_tools_and_thinking_repeats_no_call(provider, vendor):
    stalled = threading.Event()

    def script(body):
        turn = prompt_of(body).count("content of")
        if turn == 3 and not stalled.is_set():
            stalled.set()
            return STALL
        call = ("read", {"path": f"file-{turn}"})
        return Turn(f"Said {turn}.", [call], thinks=True) if turn < 5 else "Done."

    server = vendor(provider, script)
    with subprocess.Popen([*TALK, NAMES[provider]]) as first:
        assert stalled.wait(120)
        first.kill()
    second = subprocess.run([*TALK, NAMES[provider]], capture_output=True, text=True)
    assert (second.stdout, second.stderr) == ("Done.\n", "")
    assert [prompt.count("content of") for prompt in server.prompts] == [0, 1, 2, 3, 3, 4, 5]
    assert server.requests[3]["sent"] == server.requests[4]["sent"]
    last, journal = json.dumps(server.requests[-1]["sent"]), Path("run/journal.jsonl").read_text()
    assert len(server.signed) == 5
    for turn, signature in enumerate(server.signed):
        for said in (signature, f"Said {turn}.", f"content of file-{turn}"):
            assert (last.count(said), journal.count(said)) == (1, 1)
    assert "Be brief." in last
    assert KEY not in journal


@pytest.mark.slow
@each_vendor
def test_solve_streams_with_effort_and_a_cached_start(provider, vendor):
    server = vendor(provider, in_turn(wrong({"seed": 1}), RIGHT))
    write({"tests.py": ASSERTS})
    flags = "--model", NAMES[provider], "--reasoning-effort", "high", "--workers", 1
    solved = result("solve", "Write double. " * 1000, "--tests", "tests.py", *flags)
    assert solved["usage"]["cached_tokens"] == server.billed[1][1].cached > 4000
    body = server.requests[0]["sent"]
    assert body.get("stream") or server.paths[0].endswith(":streamGenerateContent")
    assert '"high"' in json.dumps(body).lower()
    assert server.requests[0]["max_tokens"] > 25_000
    if provider == "anthropic":
        start, rest = body["messages"][0]["content"]
        assert ("cache_control" in start, "cache_control" in rest) == (True, False)


@each_vendor
def test_a_schema_is_sent_and_a_cut_is_seen(provider, vendor, monkeypatch):
    server = vendor(provider, in_turn('{"n": 3}', "x" * 9000))
    monkeypatch.setenv("BRANCHWISE_MAX_REPLY", "2000")
    model = Model(NAMES[provider])
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    assert model.ask("hi", schema) == {"n": 3}
    assert '"n": {"type": "integer"}' in json.dumps(server.requests[0]["sent"])
    with pytest.raises(ValueError, match="cut off at 2000"):
        model.ask("hi")


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_cache_reads_and_writes_have_their_prices(provider, vendor):
    name = {"anthropic": "claude-sonnet-5-5", "openai": "gpt-6.2-sol"}[provider]
    vendor(provider, "ok!")
    first, second = (asked(Model(f"{provider}/{name}"), "abc" * 10_000).usage for _ in range(2))
    assert (first.input_tokens, first.cached_tokens, second.cached_tokens) == (10_000, 0, 10_000)
    assert (first.usd, second.usd) == pytest.approx((0.025 + 1e-5, 0.001 + 1e-5))


@each_vendor
@pytest.mark.parametrize("fault", [BREAK, END_EARLY], ids=["reset", "closed"])
def test_a_broken_stream_is_charged_and_tried_again(provider, fault, vendor):
    server = vendor(provider, in_turn(fault, "ok"))
    found = asked(Model(NAMES[provider]))
    assert (found.best.state, found.usage.calls, found.usage.estimated) == ("ok", 2, 1)
    assert found.usage.output_tokens > server.requests[0]["max_tokens"]


@each_vendor
@pytest.mark.parametrize("kind", ["rate limit", "overload"])
def test_an_error_in_the_stream_before_any_output_is_free(provider, kind, vendor):
    server = vendor(provider, in_turn(InStream(kind), "ok"))
    usage = asked(Model(NAMES[provider])).usage
    assert (len(server.requests), usage.calls, usage.usd) == (2, 1, pytest.approx(server.bill))


@each_vendor
def test_an_error_after_some_output_is_charged_for_that_and_not_the_limit(provider, vendor):
    server = vendor(provider, in_turn(InStream("overload", after="x" * 900), "ok"))
    usage = asked(Model(NAMES[provider])).usage
    assert (usage.calls, usage.estimated) == (2, 1)
    assert server.bill < usage.usd
    assert usage.output_tokens < server.requests[0]["max_tokens"] / 2


def events(*sent):
    body = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in sent)
    return Raw(body, headers={"content-type": "text/event-stream"})


def test_an_overload_after_an_empty_block_of_thinking_is_free(vendor):
    message = {"id": "m", "role": "assistant", "model": "m", "content": []}
    refusal = events(
        {
            "type": "message_start",
            "message": message | {"usage": {"input_tokens": 9, "output_tokens": 4}},
        },
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "thinking", "thinking": "", "signature": ""},
        },
        {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
    )
    vendor("anthropic", in_turn(refusal, "ok"))
    assert asked(Model(NAMES["anthropic"])).usage.calls == 1


@pytest.mark.parametrize("error", [None, {"code": "server_error", "message": "Oops"}])
@pytest.mark.parametrize("reasoned", [0, 20_000])
def test_a_failed_response_is_charged_the_usage_that_it_reports(error, reasoned, vendor):
    response = {"id": "r", "object": "response", "created_at": 1, "model": "m", "output": []}
    usage = {"input_tokens": 9, "output_tokens": reasoned} if reasoned else None
    failed = response | {"status": "failed", "error": error, "usage": usage}
    refusal = events(
        {"type": "response.created", "response": response},
        {"type": "response.failed", "response": failed},
    )
    vendor("openai", in_turn(refusal, "ok"))
    found = asked(Model(NAMES["openai"]))
    assert (found.best.state, found.usage.output_tokens) == ("ok", reasoned + 1)


@each_vendor
@pytest.mark.parametrize(
    ("kind", "said"), [("no credit", "account's credit"), ("rate limit", "That is a rate limit")]
)
def test_an_error_in_the_stream_that_lasts_is_named(provider, kind, said, vendor, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_RETRY_TIME", "0.1")
    server = vendor(provider, lambda body: InStream(kind))
    with pytest.raises(Outage, match=said):
        asked(Model(NAMES[provider]), run_dir="run")
    assert History.read(Path("run")).usage.calls == 0
    assert len(server.requests) == (1 if kind == "no credit" else 2)


@pytest.mark.slow
@each_vendor
def test_the_timeout_is_for_silence_and_not_for_a_long_reply(provider, vendor, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_CALL_TIMEOUT", "2")
    server = vendor(
        provider, in_turn(STALL, Turn("ok", pause=1.1 if provider == "gemini" else 0.5))
    )
    assert asked(Model(NAMES[provider])).best.state == "ok"
    assert len(server.requests) == 2


def test_a_deployment_of_any_name_gets_the_effort_and_keeps_its_reasoning(vendor, monkeypatch):
    server = vendor("azure", "ok")
    Model("azure/prod-coder").ask("hi")
    monkeypatch.setenv("BRANCHWISE_REASONING_EFFORT", "high")
    Model("azure/prod-coder").ask("hi")
    plain, reasoning = (request["sent"] for request in server.requests)
    assert not plain.keys() & {"reasoning", "include"}
    assert reasoning["reasoning"]["effort"] == "high"
    assert reasoning["include"] == ["reasoning.encrypted_content"]
    assert "temperature" not in reasoning


def test_an_effort_that_cannot_be_sent_is_said_to_be_left_out(vendor, monkeypatch, caplog):
    vendor("gemini", "ok")
    monkeypatch.setenv("BRANCHWISE_REASONING_EFFORT", "high")
    assert Model("gemini/gemini-2.0-flash").ask("hi") == "ok"
    assert "does not take reasoning_effort" in caplog.text


@each_vendor
def test_errors_are_retried_by_one_layer_for_free_and_show_no_key(provider, vendor):
    answers = error(429, "Slow", retry_after=0), error(503, "Busy"), "ok", error(401, f"No {KEY}")
    server = vendor(provider, in_turn(*answers))
    model = Model(NAMES[provider])
    assert asked(model).usage.calls == 1
    with pytest.raises(Outage, match=r"HTTP 401: No \[masked secret\]. Check the key"):
        model.ask("hi")
    assert len(server.requests) == 4


@each_vendor
def test_a_vendor_that_is_not_there_costs_nothing(provider, vendor):
    vendor(provider, "ok").server_close()
    with pytest.raises(Outage, match="no connection"):
        asked(Model(NAMES[provider]), run_dir="run")
    assert History.read(Path("run")).usage.calls == 0


@each_vendor
@pytest.mark.parametrize("has_counter", [True, False])
def test_a_vendors_counter_lets_a_tight_budget_be_used(provider, has_counter, vendor):
    server = vendor(provider, "ok")
    server.has_counter = has_counter
    found = asked(Model(NAMES[provider]), "abc" * 6000, budget=Budget(tokens=10_000))
    assert (found.usage.calls, server.counted[0]) == (has_counter, 6000)


@each_vendor
@pytest.mark.parametrize(("suffix", "status"), [("", 404), ("/v1", 405)])
def test_a_server_without_the_protocol_gets_chat_completions(
    provider, suffix, status, serve, monkeypatch
):
    server, tried = serve("ok"), []
    gemini = "/v1beta/models/gemini-3.8-flash:streamGenerateContent"
    for path in ("/v1/messages", "/v1/responses", gemini):
        server.routes[path] = lambda body: tried.append(body) or Raw("No such thing", status)
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url.removesuffix("/v1") + suffix)
    monkeypatch.setenv(PROVIDERS[provider].variable, KEY)
    model = Model(NAMES[provider])
    assert [asked(model).usage.calls, asked(model).usage.calls, len(tried)] == [1, 1, 1]


def test_without_the_extra_a_run_works_and_says_so_once(serve, monkeypatch):
    server = serve("ok")
    for provider in NAMES:
        monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url)
        monkeypatch.setenv(PROVIDERS[provider].variable, KEY)
    program = "import sys; sys.modules['pydantic_ai'] = None; from branchwise import Model\n"
    program += "print(*(Model(name).ask('hi') for name in sys.argv[1:]))"
    command = [sys.executable, "-c", program, *NAMES.values()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr.count("extra `hosted`")) == ("ok ok ok\n", 1)


def test_azure_and_bedrock(vendor, monkeypatch):
    azure = vendor("azure", "ok")
    monkeypatch.delenv("AZURE_BASE_URL")
    with pytest.raises(InputError, match="AZURE_OPENAI_ENDPOINT"):
        Model("azure/mine")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", azure.url.removesuffix("v1"))
    assert (Model("azure/mine").ask("hi"), azure.paths) == ("ok", ["/openai/v1/responses"])
    bedrock = vendor("bedrock", "ok")
    assert asked(Model("bedrock/anthropic.claude-sonnet-5-5")).usage.usd > 0
    assert bedrock.headers[0]["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    ("name", "address"),
    [
        (NAMES["anthropic"], "https://api.anthropic.com"),
        (NAMES["openai"], "https://api.openai.com/v1"),
        (NAMES["gemini"], "https://generativelanguage.googleapis.com"),
        ("bedrock/anthropic.claude-sonnet-5-5", "https://bedrock-mantle.here.api.aws/anthropic"),
    ],
)
def test_the_sdks_get_the_vendors_addresses(name, address, monkeypatch):
    """No call is made."""
    from branchwise.models.protocols.hosted import Hosted

    monkeypatch.setenv(PROVIDERS[name.partition("/")[0]].variable, KEY)
    monkeypatch.setenv("AWS_REGION", "here")
    endpoint = resolve(name)
    model = Hosted(endpoint.protocol, endpoint.address, endpoint.model, 1)._model
    assert model.base_url.rstrip("/") == address
