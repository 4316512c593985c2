"""`Model`'s conversations and options, and what its callbacks show it."""

import json

import pytest
from scripted import prompt_of
from vendors import NAMES

from branchwise import Budget, Evaluation, InputError, Model, search

TALK = [
    {"role": "user", "content": "Name a tree."},
    {"role": "assistant", "content": "Oak."},
    {"role": "user", "content": "Another."},
]


def test_messages_and_options_are_sent(serve):
    server = serve('"Elm."')
    model = Model("m", server.url)
    assert model.ask(TALK, system="Be brief.", temperature=0, max_tokens=7) == '"Elm."'
    assert model.ask(TALK, {"type": "string"}, max_tokens=90_000) == "Elm."
    first, second = server.requests
    assert first["messages"] == [{"role": "system", "content": "Be brief."}, *TALK]
    assert (first["temperature"], first["max_tokens"], second["max_tokens"]) == (0, 7, 90_000)
    assert second["messages"][:2] == TALK[:2]
    assert second["messages"][2]["content"].startswith("Another.\n\nReply with JSON")


@pytest.mark.parametrize("provider", NAMES)
def test_and_in_each_vendors_own_protocol(vendor, provider):
    server = vendor(provider, "Elm.")
    assert Model(NAMES[provider]).ask(TALK, system="Be brief.", max_tokens=77) == "Elm."
    sent = json.dumps(server.requests[0]["sent"])
    assert all(text in sent for text in ("Be brief.", "Oak.", "Another."))
    assert server.requests[0]["max_tokens"] == 77


def test_a_reply_limit_is_all_that_is_reserved_and_a_larger_one_is_another_call(serve):
    server = serve("x" * 30)
    model = Model("m", server.url)
    run = lambda limit: search(
        0,
        lambda node: [],
        lambda node: len(model.ask("hi", max_tokens=limit)),
        budget=Budget(tokens=90),
        run_dir="run",
        retry_failed=True,
    )
    assert "cut off at 5 tokens" in run(5).error
    assert run(10).best.score == 30


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (7, {}, "text or a list of messages"),
        ([], {}, "text or a list of messages"),
        (["hi"], {}, "A message is"),
        ([{"role": "robot", "content": "hi"}], {}, "A message is"),
        ([{"role": "user", "content": [{"type": "image"}]}], {}, "http_client"),
        ("hi", {"system": ["a"]}, "system must be text"),
        ("hi", {"temperature": -1}, "temperature"),
        ("hi", {"max_tokens": 0}, "max_tokens"),
    ],
)
def test_bad_questions(serve, prompt, options, message):
    with pytest.raises(InputError, match=message):
        Model("m", serve("ok").url).ask(prompt, **options)


def test_a_model_sees_a_long_state_and_its_feedback_whole(serve):
    states = [" ".join(f"{name}{n}" for n in range(6000)) for name in "ab"]
    answer = {"candidates": ["short"], "feedback": "", "score": 0}
    server = serve(json.dumps(answer))
    model = Model("m", server.url)
    search(states[0], lambda node: states[1:], model.evaluator("Judge."), budget=Budget(1))
    evaluate = lambda node: Evaluation(0, {"log": states[1]})
    search(states[0], model.proposer("Go on."), evaluate, budget=Budget(1))
    shown = [[state in prompt for state in states] for prompt in server.prompts[:3]]
    assert shown == [[True, False], [False, True], [True, True]]
    assert not any("characters left out" in prompt for prompt in server.prompts)


def test_a_state_that_the_model_cannot_hold_fails_with_the_cause(serve):
    server = serve(prompt_of)
    server.routes["/v1/models"] = {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": 2000}]}
    model = Model("m", server.url)
    result = search("x " * 15_000, model.proposer("Go on."), model.evaluator("Judge."))
    assert (result.stop_reason, server.requests) == ("proposer_failed", [])
    assert "has a context of 2,000 tokens" in result.tree[0].error
