"""What is learned of a model from its server or a table, and the limits that follow."""

import json

import pytest
from scripted import Raw, error
from support import ASSERTS, RIGHT, ROOT, cli, in_turn, result, tree_of, write, wrong

from branchwise import Budget, Model
from branchwise.engine.tasks import block_on
from branchwise.models.profile import Profile
from branchwise.models.request import Message, Request, Tool

TOOL = Tool(name="read", description="Reads.", parameters={"type": "object"})


def profile_of(model):
    return block_on(model.caller.client().profile(model.caller.scope()))


def listing(**entry):
    return {"/v1/models": {"data": [{"id": "other", "max_model_len": 7}, {"id": "m"} | entry]}}


def solve(server, *more, code=0):
    write({"tests.py": ASSERTS})
    return result("solve", "Write double.", "--tests", "tests.py", *server.flags, *more, code=code)


def thinker(thought):
    """A model that reasons at such length before it answers, and hides that."""

    def script(body):
        cut = body["max_tokens"] < thought + 30
        message = {"content": None if cut else wrong(body)}
        usage = {"prompt_tokens": 60, "completion_tokens": min(body["max_tokens"], thought + 30)}
        choice = {"message": message, "finish_reason": "length" if cut else "stop"}
        return Raw({"choices": [choice], "usage": usage})

    return script


@pytest.mark.parametrize(
    ("routes", "profile"),
    [
        ({}, Profile()),
        ({"/v1/models": Raw("No such service", 503)}, Profile()),
        (listing(owned_by="vllm", max_model_len=4096), Profile(4096, software="vllm")),
        (
            listing(context_length=9000, top_provider={"max_completion_tokens": 800}),
            Profile(9000, 800),
        ),
        (listing(context_length=9000, supported_parameters=["seed"]), Profile(9000, tools=False)),
        (listing(context_length="many"), Profile()),
        (
            listing(owned_by="organization_owner")
            | {"/api/v0/models": {"data": [{"id": "m", "loaded_context_length": 2048}]}},
            Profile(2048, software="lmstudio"),
        ),
        (
            listing(owned_by="llamacpp", meta={"n_ctx": 8192, "n_params": 7e9})
            | {"/tokenize": lambda body: {"tokens": [1] if "fim_" in body["content"] else [1, 2]}},
            Profile(8192, continues=True, fills=True, software="llamacpp"),
        ),
        (
            listing(owned_by="library")
            | {"/api/ps": {"models": [{"name": "m:latest", "context_length": 32_768}]}}
            | {"/api/show": {"capabilities": ["thinking", "insert"]}},
            Profile(32_768, tools=False, fills=True, reasons=True, software="ollama"),
        ),
    ],
)
def test_a_server_describes_its_model(routes, profile, serve):
    server = serve("ok")
    server.routes |= routes
    assert profile_of(Model("m", server.url)) == profile


def test_the_table_and_then_the_user_say_the_rest(serve, monkeypatch):
    server = serve("ok")
    assert profile_of(Model("claude-haiku-4-5", server.url)).context == 200_000
    for name, value in {"CONTEXT": "9000", "MAX_REPLY": "700", "REASONING_EFFORT": "low"}.items():
        monkeypatch.setenv(f"BRANCHWISE_{name}", value)
    model = Model("claude-haiku-4-5", server.url)
    assert (profile_of(model), model.ask("hi")) == (Profile(9000, 700, reasons=True), "ok")
    assert (server.requests[0]["max_tokens"], server.requests[0]["reasoning_effort"]) == (
        700,
        "low",
    )


@pytest.mark.parametrize("budget", [[], ["--budget-tokens", 1_000_000]])
def test_a_model_that_reasons_is_not_cut_off(budget, serve):
    tree = tree_of(solve(serve(thinker(12_000)), "--budget-nodes", 8, *budget, code=1))
    assert [node.error for node in tree.nodes[1:]] == [None] * 8


def test_under_a_small_budget_one_cut_shows_that_a_model_reasons(serve):
    server = serve(thinker(12_000))
    solve(server, "--workers", 1, "--budget-tokens", 60_000, code=1)
    limits = [body["max_tokens"] for body in server.requests]
    assert limits[:2] == [4096, 29_096]
    assert min(limits[1:]) > 12_000  # no call is made that could not finish its thought


def test_doctor_lets_a_model_think(serve):
    server = serve(thinker(12_000))
    said = cli("doctor", *server.flags, "--context", 99_000, code=None).stdout
    assert server.requests[0]["max_tokens"] > 25_000
    assert "(context 99,000)" in said


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [
        (
            error(400, "Could not finish: max_tokens or model output limit was reached."),
            "cut off",
        ),
        (Raw({"error": {"code": "content_filter", "message": "Filtered."}}, 400), "content filter"),
        (
            Raw({"choices": [{"message": {}, "finish_reason": "content_filter"}]}),
            "content filter",
        ),
    ],
)
def test_a_refusal_of_one_prompt_is_one_paid_attempt(refusal, cause, serve):
    server = serve(in_turn(refusal, RIGHT))
    solved = solve(server, "--workers", 1)
    assert cause in tree_of(solved)[1].error
    assert solved["usage"]["calls"] == 2
    assert "max_tokens" in server.requests[1]
    with pytest.raises(ValueError, match=cause):
        Model("m", serve(lambda body: refusal).url).ask("hi")


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "gemma3 does not support tools"),
        error(400, '"auto" tool choice requires --enable-auto-tool-choice to be set'),
        error(500, "tools param requires --jinja flag"),
        error(404, "No endpoints found that support tool use."),
        error(400, "Unrecognized request argument supplied: tools"),
    ],
)
def test_tools_are_offered_until_they_are_refused(refusal, serve):
    server = serve(lambda body: refusal if "tools" in body else "ok")
    model, call = Model("m", server.url), {"id": "1", "name": "read", "arguments": "{}"}
    messages = [
        Message("user", "Go."),
        Message("assistant", "", [call]),
        Message("tool", "A", [call]),
    ]
    assert profile_of(model).tools
    for _ in range(2):
        block_on(
            model.caller.client().complete(model.caller.scope(), Request(messages, tools=[TOOL]))
        )
    assert (len(server.requests), profile_of(model).tools) == (3, False)
    assert [(each["role"], each["content"]) for each in server.requests[-1]["messages"][1:]] == [
        ("assistant", "read({})"),
        ("user", "The result of read:\nA"),
    ]


def talker(turns):
    def script(body):
        turn = sum(message["role"] == "tool" for message in body["messages"])
        call = {"id": f"c{turn}", "extra_content": {"signature": f"signed-{turn}."}}
        call["function"] = {"name": "read", "arguments": {"path": f"file-{turn}"}}
        message = {"content": None, "reasoning_content": f"thought-{turn}.", "tool_calls": [call]}
        usage = {"prompt_tokens": len(json.dumps(body)) // 4, "completion_tokens": 20}
        choice = {"message": message if turn < turns else {"content": "Done."}}
        return Raw({"choices": [choice], "usage": usage})

    return script


def test_a_conversation_is_stored_once_and_bounded_by_its_counted_start(serve, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/models")
    from talk import talk

    server = serve(talker(20))
    model = Model("m", server.url)
    first = talk(model, run_dir="run", budget=Budget(calls=19))
    last = len(json.dumps(server.requests[-1])) // 4
    budget = Budget(tokens=first.usage.tokens + 2 * last + 5000)
    assert talk(model, run_dir="run", budget=budget).best.state == "Done."
    assert len(server.requests) == 21
    with open("run/journal.jsonl") as file:
        journal, sent = file.read(), json.dumps(server.requests[-1])
    for said in ("signed-7.", "thought-7.", "content of file-7 "):
        assert (journal.count(said), sent.count(said)) == (1, 1)
