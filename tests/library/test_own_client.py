"""The vendors' real SDKs, and pydantic-ai, with `http_client()` against loopback servers."""

import asyncio
import contextlib
import itertools
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path

import anthropic
import openai
import pytest
from library.sdks import ASKERS, KEY, asker
from scripted import DROP, STALL, Raw, error, prompt_of
from support import ROOT, cli, in_turn, until
from vendors import END_EARLY, InStream

from branchwise import (
    Budget,
    InputError,
    Model,
    Outage,
    async_http_client,
    http_client,
    load,
    recorded,
    search,
)

HELLO = [{"role": "user", "content": "Hello."}]


def children(node):
    return [node.state * 2, node.state * 2 + 1] if node.state else [1]


@pytest.fixture
def server_for(serve, vendor):
    return lambda name, script: serve(script) if "chat" in name else vendor("openai", script)


def chat(server, **options):
    client = openai.OpenAI(base_url=server.url, api_key=KEY, http_client=http_client(), **options)
    return lambda **more: client.chat.completions.create(
        **{"model": "m", "messages": HELLO, "max_tokens": 20} | more
    )


@pytest.mark.parametrize("name", ASKERS)
@pytest.mark.parametrize(("budget", "limit"), [("calls", 3), ("tokens", 900), ("usd", 0.001)])
def test_the_budget_holds(name, budget, limit, server_for):
    server = server_for(name, "x" * 140)
    ask = asker(name, server.url)

    def evaluate(node):
        try:
            return len(ask(f"Judge {node.state}."))
        except Exception:
            return 0

    workers = 1 if budget == "calls" else 3
    result = search(None, children, evaluate, budget=Budget(**{budget: limit}), workers=workers)
    read, wrote = map(sum, zip(*server.served, strict=True))
    served = {"calls": len(server.served), "tokens": read + wrote, "usd": (read + 2 * wrote) / 1e6}
    assert result.stop_reason == f"budget_{budget}"
    assert limit * 0.4 < served[budget] <= limit
    assert (result.usage.calls, result.usage.tokens) == (len(server.served), read + wrote)
    assert result.usage.usd == pytest.approx(served["usd"])
    assert [node.score for node in result.tree.nodes[1:]] == [140] * len(server.served)


PROGRAM = """
import sys
from branchwise import Budget, search
from library.sdks import asker

askers = [asker(name, url) for name, url in zip(sys.argv[1::2], sys.argv[2::2])]
def evaluate(node):
    return sum(int(ask(f"Judge {node.state}.")) for ask in askers for _ in range(2))
result = search(None, lambda node: [1, 2], evaluate, budget=Budget(nodes=2), run_dir="run")
print([node.score for node in result.tree.nodes[1:]], result.usage.calls)
"""


@pytest.mark.slow
def test_a_kill_in_the_middle_of_an_evaluation_repeats_no_call(server_for, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    numbers, each = itertools.count(1), 2 * len(ASKERS)
    script = lambda body: STALL if (number := next(numbers)) == 2 * each else str(number)
    servers = {name: server_for(name, script) for name in ASKERS}
    command = [sys.executable, "-c", PROGRAM]
    command += [word for name, server in servers.items() for word in (name, server.url)]
    asked = lambda: sum(len(server.requests) for server in servers.values())
    with subprocess.Popen(command) as process:
        try:
            until(lambda: asked() == 2 * each or process.poll() is not None, seconds=200)
        finally:
            process.kill()
    scores = [sum(range(each + 1)), sum(range(each + 1, 2 * each)) + 2 * each + 1]
    printed = subprocess.check_output(command, text=True)
    assert printed == f"{list(map(float, scores))} {2 * each + 1}\n"
    assert asked() == 2 * each + 1, "only the call that was never answered"
    assert KEY not in Path("run/journal.jsonl").read_text()
    assert cli("show", "run", "--node", 1).stdout.count("Judge 1.") == each


def test_a_call_that_the_sdk_retried_is_replayed_at_its_first_try(serve):
    server = serve(in_turn(error(429, "Slow down.", retry_after_ms="1"), "one", "two"))
    ask, seen = chat(server), []

    def evaluate(node):
        seen.append([ask().choices[0].message.content for _ in range(2)])
        if len(seen) == 1:
            raise KeyboardInterrupt
        return 1

    with pytest.raises(KeyboardInterrupt):
        search(0, lambda node: [], evaluate, run_dir="run")
    assert search(0, lambda node: [], evaluate, run_dir="run").usage.calls == 2
    assert (seen, len(server.requests)) == ([["one", "two"]] * 2, 3)


def test_so_is_one_that_the_callback_gave_up_on_and_made_again(serve):
    server, seen = serve(in_turn(STALL, "ok")), []
    client = openai.AsyncOpenAI(base_url=server.url, api_key=KEY, http_client=async_http_client())
    ask = lambda: client.chat.completions.create(model="m", messages=HELLO)

    async def evaluate(node):
        if not seen:
            first = asyncio.create_task(ask())
            await asyncio.to_thread(until, lambda: server.requests)
            first.cancel()
            await asyncio.wait([first])
        seen.append((await ask()).choices[0].message.content)
        if len(seen) == 1:
            raise Outage("Stop here.")
        return 1

    with pytest.raises(Outage):
        search(0, lambda node: [], evaluate, run_dir="run")
    search(0, lambda node: [], evaluate, run_dir="run")
    assert (seen, len(server.requests)) == (["ok", "ok"], 2)


@pytest.mark.parametrize("gathering", ["swallowed", "group"])
def test_no_way_of_gathering_calls_turns_the_end_of_the_budget_into_a_score(serve, gathering):
    server = serve("ok")
    client = openai.AsyncOpenAI(base_url=server.url, api_key=KEY, http_client=async_http_client())
    model = Model("m", server.url)
    for ask in (
        lambda: client.chat.completions.create(model="m", messages=HELLO),
        lambda: model.aask("Hello."),
    ):

        async def evaluate(node, ask=ask):
            if gathering == "swallowed":
                return len(await asyncio.gather(ask(), ask(), return_exceptions=True))
            async with asyncio.TaskGroup() as group:
                return len([group.create_task(ask()) for _ in range(2)])

        result = search(None, children, evaluate, budget=Budget(calls=3))
        assert (result.stop_reason, len(result.tree)) == ("budget_calls", 2)


def test_the_users_calls_run_side_by_side_with_one_worker(serve):
    together = threading.Barrier(4)
    ask = chat(serve(lambda body: str(together.wait(30))))

    def evaluate(node):
        with ThreadPoolExecutor(4) as pool:
            calls = [pool.submit(copy_context().run, ask) for _ in range(4)]
        return sum(int(call.result().choices[0].message.content) for call in calls)

    result = search(0, lambda node: [], evaluate)
    assert (result.best.score, result.usage.calls) == (6, 4)


def test_a_call_without_a_reply_limit(serve, caplog):
    server = serve("ok")
    ask = chat(server)
    unlimited = lambda model: lambda node: len(ask(model=model, max_tokens=openai.omit).choices)
    with pytest.raises(InputError, match="Pass max_tokens"):
        search(0, children, unlimited("m"), budget=Budget(tokens=10**6))
    assert search(0, children, unlimited("gpt-4o"), budget=Budget(tokens=5000)).best is None
    assert "A smaller max_tokens" in caplog.text
    assert server.requests == []
    assert search(0, children, unlimited("m"), budget=Budget(calls=2)).usage.usd is None
    assert search(0, children, unlimited("gpt-4o"), budget=Budget(2, usd=5)).usage.usd > 0


def test_a_refusal_of_ours_comes_through_an_sdk_that_wraps_errors(vendor):
    server = vendor("anthropic", "ok")
    root = server.url.removesuffix("/v1")
    client = anthropic.Anthropic(
        base_url=root, api_key=KEY, http_client=http_client(), max_retries=0
    )

    def evaluate(node):
        with contextlib.suppress(anthropic.APIError):
            client.messages.create(model="m", messages=HELLO, max_tokens=9)
        return 0

    with pytest.raises(InputError, match=r"http_client\(price="):
        search(0, children, evaluate, budget=Budget(usd=1))
    assert server.requests == []
    with pytest.raises(InputError, match="price"):
        http_client(price=3)


def test_several_replies_are_all_reserved(serve):
    ask = chat(server := serve("ok"))
    evaluate = lambda node: len(ask(n=8, max_tokens=100).choices)
    assert search(0, children, evaluate, budget=Budget(tokens=800)).stop_reason == "budget_tokens"
    assert server.requests == []


@pytest.mark.parametrize(
    ("answer", "charged"),
    [(error(503, "Busy."), 0), (error(401, f"Bad key {KEY}."), 0), (DROP, 1)],
)
def test_an_outage_blames_no_state(serve, answer, charged):
    ask = chat(serve(in_turn(answer, "ok")), max_retries=0)
    arguments = (None, lambda node: [1], lambda node: len(ask().choices))
    with pytest.raises(Outage, match=r"m at 127\.0\.0\.1 failed"):
        search(*arguments, run_dir="run")
    result = search(*arguments, run_dir="run")
    assert (result.tree[1].score, result.usage.calls) == (1, 1 + charged)
    assert KEY not in Path("run/journal.jsonl").read_text()


def test_a_stream_that_ends_early_is_not_replayed(vendor):
    ask = asker("anthropic, streamed", vendor("anthropic", in_turn(END_EARLY, "ok")).url)
    arguments = (0, lambda node: [], lambda node: ["ok"].index(ask("Hello.")))
    with pytest.raises(Outage, match="ended before"):
        search(*arguments, run_dir="run")
    assert search(*arguments, run_dir="run").best.score == 0


def test_a_refused_request_fails_its_node_and_is_free(serve):
    ask = chat(serve(lambda body: error(400, f"Too long. You are {KEY}.")))
    result = search(0, lambda node: [], lambda node: ask(), run_dir="run")
    assert KEY not in Path("run/journal.jsonl").read_text()
    assert ("Too long." in result.tree[0].error, result.usage.calls) == (True, 0)


def test_a_chat_stream_is_counted_as_reported_or_else_at_its_worst(serve):
    def script(body):
        chunks = [{"choices": [{"index": 0, "delta": {"content": word}}]} for word in "aé"]
        if "stream_options" in body:
            chunks.append({"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2}})
        events = "".join(f"data: {text}\r\n\r\n" for text in [*map(json.dumps, chunks), "[DONE]"])
        return Raw(events, headers={"content-type": "text/event-stream"})

    ask = chat(serve(script))
    words = lambda stream: "".join(c.choices[0].delta.content for c in stream if c.choices)
    evaluate = lambda **more: lambda node: ["aé"].index(words(ask(stream=True, **more)))
    usage = search(0, lambda node: [], evaluate(stream_options={"include_usage": True})).usage
    assert (usage.tokens, usage.estimated) == (7, 0)
    usage = search(0, lambda node: [], evaluate()).usage
    assert (usage.output_tokens, usage.estimated) == (20, 1)


@pytest.mark.parametrize("name", ["anthropic, streamed", "openai responses, streamed"])
def test_cached_tokens_are_a_part_of_those_read(name, vendor):
    server = vendor("openai", "ok")
    server.cache.use = lambda model, blocks: (30, 10)  # these askers mark nothing
    ask = asker(name, server.url)
    usage = search(0, lambda node: [], lambda node: len(ask("x" * 300))).usage
    assert (usage.input_tokens, usage.cached_tokens) == (100, 30)


@pytest.mark.parametrize("name", ["anthropic, streamed", "openai responses, streamed"])
@pytest.mark.parametrize(("output", "charged"), [("", 0), ("Some.", 1)])
def test_an_error_in_a_stream_is_charged_only_after_output(name, output, charged, vendor):
    ask = asker(name, vendor("openai", lambda body: InStream("overload", output)).url)
    with pytest.raises(Outage, match="Overloaded"):
        search(0, lambda node: [], lambda node: 1 / len(ask("Hello.")) / 0, run_dir="run")
    assert load("run").usage.calls == charged


def test_other_endpoints_and_calls_outside_a_search(serve):
    server = serve("ok")
    server.routes["/v1/embeddings"] = {
        "data": [{"embedding": [1.0]}],
        "usage": {"prompt_tokens": 3},
    }
    server.routes["/v1/images/generations"] = {"data": []}
    client = openai.OpenAI(base_url=server.url, api_key=KEY, http_client=http_client((1, 1)))
    assert client.chat.completions.create(model="m", messages=HELLO).choices

    def embed(node):
        client.models.list()
        return client.embeddings.create(model="m", input="abc").data[0].embedding[0]

    usage = search(0, lambda node: [], embed, budget=Budget(usd=1)).usage
    assert (usage.calls, usage.tokens) == (1, 3)
    draw = lambda node: len(client.images.generate(prompt="A tree.").data)
    assert search(0, lambda node: [], draw).usage.usd is None
    with pytest.raises(InputError, match="cannot be bounded"):
        search(0, lambda node: [], draw, budget=Budget(usd=1))


def test_a_call_that_costs_more_than_could_be_seen_is_mentioned(serve, caplog):
    answer = {"choices": [], "usage": {"prompt_tokens": 900, "completion_tokens": 1}}
    ask = chat(serve(lambda body: Raw(answer)))
    result = search(0, children, lambda node: len(ask().choices), budget=Budget(tokens=1500))
    assert (result.usage.tokens, caplog.text.count("the budget may be exceeded")) == (1802, 1)


def test_a_budget_that_sees_no_call_is_mentioned_once(serve, caplog):
    ask = chat(serve("ok"))
    search(1, children, lambda node: len(ask().choices), budget=Budget(20, calls=50))
    search(1, children, lambda node: 0, budget=Budget(20, seconds=50))
    assert caplog.text == ""
    search(1, children, lambda node: 0, budget=Budget(20, calls=3, usd=1))
    assert caplog.text.count("The budget of calls and usd has seen no call") == 1


def test_a_call_on_a_thread_that_has_lost_its_run_is_mentioned(serve, caplog):
    model = Model("m", (server := serve("ok")).url)
    for who, ask in {"A Model": lambda: model.ask("hi"), "An http_client": chat(server)}.items():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(ask).result()
            assert who not in caplog.text
            evaluate = lambda node, ask=ask: int(bool(pool.submit(ask).result()))
            assert search(1, children, evaluate, budget=Budget(2)).usage.calls == 0
        assert caplog.text.count(f"{who} was called on a thread that belongs to no callback") == 1


def test_a_recorded_function_is_replayed(serve):
    server = serve(lambda body: f"{prompt_of(body)} {len(server.requests)}")
    model, ran, seen = Model("m", server.url), [], []

    @recorded
    def simulate(state, *, steps):
        ran.append(state)
        if len(ran) == 1:
            raise ConnectionError
        return {"z": (state, steps), "hold": model.ask("hi")}

    @recorded
    async def nothing():
        ran.append("nothing")

    async def evaluate(node):
        with contextlib.suppress(ConnectionError):
            seen.append(simulate(node.state, steps=2))
        if not seen:
            seen.append(simulate(node.state, steps=2))
        seen.append([await nothing(), model.ask("hi")])
        if len(seen) == 2:
            raise KeyboardInterrupt
        return 1

    with pytest.raises(KeyboardInterrupt):
        search(7, lambda node: [], evaluate, run_dir="run")
    search(7, lambda node: [], evaluate, run_dir="run")
    assert seen == [{"z": [7, 2], "hold": "hi 1"}, [None, "hi 2"]] * 2
    assert (ran, load("run").usage.calls) == ([7, 7, "nothing"], 2)
    cli("show", "run", "--html", "page.html")
    assert simulate(1, steps=1)["z"] == (1, 1), "outside a search it only runs"


@pytest.mark.parametrize(("argument", "message"), [({1}, "was given"), (1, "returned")])
def test_a_recorded_function_takes_and_gives_json(argument, message):
    dear = recorded(lambda value: {"kept": {value}})
    with pytest.raises(InputError, match=f"{message} what JSON cannot hold: value.* has type set"):
        search(0, children, lambda node: dear(argument))
