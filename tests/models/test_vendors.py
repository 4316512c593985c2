"""The vendors' real SDKs, against loopback imitations of their APIs."""

import base64
import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from scripted import STALL, Raw, error, prompt_of
from support import ASSERTS, RIGHT, ROOT, in_turn, result, write, wrong
from vendors import BREAK, END_EARLY, KEY, NAMES, Turn

from branchwise import Budget, InputError, Model, Outage, search
from branchwise.engine.journal.history import History
from branchwise.models.endpoint import PROVIDERS, resolve
from branchwise.models.prices import Pricing, Tokens

each_vendor = pytest.mark.parametrize("provider", NAMES)
TALK = [sys.executable, ROOT / "tests/models/talk.py"]


def asked(model, prompt="hi", **options):
    return search(None, lambda n: [] if n.id else [model.ask(prompt)], lambda n: 0, **options)


def signature(turn):
    return base64.b64encode(b"signed: %d" % turn).decode()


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
        return Turn(f"Said {turn}.", call, signature(turn)) if turn < 5 else "Done."

    server = vendor(provider, script)
    with subprocess.Popen([*TALK, NAMES[provider]]) as first:
        assert stalled.wait(120)
        first.kill()
    second = subprocess.run([*TALK, NAMES[provider]], capture_output=True, text=True)
    assert (second.stdout, second.stderr) == ("Done.\n", "")
    assert [prompt.count("content of") for prompt in server.prompts] == [0, 1, 2, 3, 3, 4, 5]
    assert server.requests[3]["sent"] == server.requests[4]["sent"]
    last, journal = json.dumps(server.requests[-1]["sent"]), Path("run/journal.jsonl").read_text()
    for turn in range(5):
        for said in (signature(turn), f"Said {turn}.", f"content of file-{turn}"):
            assert (last.count(said), journal.count(said)) == (1, 1)
    assert "Be brief." in last
    assert KEY not in journal


@pytest.mark.slow
@each_vendor
def test_solve_streams_with_effort_and_a_cached_start(provider, vendor):
    server = vendor(provider, in_turn(wrong({"seed": 1}), Turn(RIGHT, cached=20, stored=0)))
    write({"tests.py": ASSERTS})
    flags = "--model", NAMES[provider], "--reasoning-effort", "high", "--workers", 1
    solved = result("solve", "Write double.", "--tests", "tests.py", *flags)
    assert solved["usage"]["cached_tokens"] == 20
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
    vendor(provider, lambda body: Turn("ok!", cached=6000, stored=3000))
    usage = asked(Model(f"{provider}/{name}"), "abc" * 10_000).usage
    plain, read = (Pricing(name).cost(Tokens(1, cached=cached)) for cached in (0, 1))
    expected = 1000 * plain + 6000 * read + 3000 * 1.25 * plain + Pricing(name).cost(Tokens(0, 1))
    assert read <= plain / 10
    assert (usage.input_tokens, usage.cached_tokens) == (10_000, 6000)
    assert usage.usd == pytest.approx(expected)


@each_vendor
@pytest.mark.parametrize("fault", [BREAK, END_EARLY], ids=["reset", "closed"])
def test_a_broken_stream_is_charged_and_tried_again(provider, fault, vendor):
    server = vendor(provider, in_turn(fault, "ok"))
    found = asked(Model(NAMES[provider]))
    assert (found.best.state, found.usage.calls, found.usage.estimated) == ("ok", 2, 1)
    assert found.usage.output_tokens > server.requests[0]["max_tokens"]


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
