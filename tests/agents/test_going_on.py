"""How an attempt is capped, and how a later one goes on from its conversation."""

import asyncio

import pytest
from agents.attempts import attempt, cut_journal_after
from scripted import Calls, answers_in, calling, talking
from solve.patch.calc import calc
from support import git

from branchwise.agents import conversation
from branchwise.agents.external.budget import AgentBudget
from branchwise.agents.external.claude import Claude
from branchwise.agents.external.codex import Codex
from branchwise.engine.budget import Budget
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import Scope

FIX_ADD = calling("edit", path="calc.py", old="a - b", new="a + b")
FIX_NEGATE = calling("write", path="signs.py", text="def negate(a):\n    return -a\n")
FINISH = calling("finish", summary="Fixed the sign.")


def child_of(parent, server, **fields):
    news = {"failure": "test_negate fails.", "conversation": parent["data"]["conversation"]}
    return attempt(server, name="child", start=parent["commit"], **news | fields)


def searching(body):
    return calling("grep", pattern="a" * len(body["messages"]))


@pytest.mark.parametrize("ending", [FINISH, "Fixed the sign.", ""])
def test_a_child_sends_the_same_messages_and_then_the_news(ending, serve):
    calc()
    server = serve(talking(FIX_ADD, ending, FIX_NEGATE, FINISH))
    parent = attempt(server, hints=["Old advice."])
    child = child_of(parent, server, hints=["Old advice.", "New advice."])
    last, first = server.requests[1:3]
    assert (first["messages"][:3], first["tools"]) == (last["messages"], last["tools"])
    news = first["messages"][-1]["content"]
    for told in ("The files have your changes", "test_negate fails.", "New advice.", "Fix it."):
        assert told in news
    assert "Old advice." not in news
    assert git("diff", "--name-only", "main", child["commit"]).split() == ["calc.py", "signs.py"]
    assert len(child["data"]["conversation"]) < 100


@pytest.mark.parametrize("answered", [2, 3, 4])
def test_a_resume_makes_the_same_requests_and_repeats_none(answered, serve):
    calc()
    server = serve(talking(FIX_ADD, FINISH, FIX_NEGATE, FINISH))
    parent = attempt(server)
    child = child_of(parent, server)
    cut_journal_after(answered)
    assert attempt(server)["data"] == parent["data"]
    assert child_of(parent, server)["data"] == child["data"]
    assert server.requests[4:] == server.requests[answered:4]


@pytest.mark.parametrize(
    "fields", [{"model": "other"}, {"conversation": "1/lost/0"}, {"wants_test": True}]
)
def test_a_child_starts_fresh_if_it_cannot_go_on(fields, serve):
    calc()
    server = serve(talking(Calls([*FIX_ADD.calls, *FINISH.calls]), "Done."))
    child_of(attempt(server), server, **fields)
    assert len(server.requests[1]["messages"]) == 1


def test_a_child_is_told_that_its_files_differ(serve):
    calc()
    server = serve(talking(FIX_ADD, FINISH, "Done."))
    child_of(attempt(server) | {"commit": None}, server)
    assert "not exactly as" in answers_in(server.requests[2])[-1]


@pytest.mark.parametrize(("edits", "replies"), [(False, 6), (True, 9)])
def test_a_capped_attempt_is_warned_judged_and_continued(edits, replies, serve, monkeypatch):
    calc()
    monkeypatch.setattr(conversation, "MAX_READING_REPLIES", 6)
    monkeypatch.setattr(conversation, "MAX_ATTEMPT_REPLIES", 9)
    server = serve(lambda body: FIX_ADD if edits and not answers_in(body) else searching(body))
    made = attempt(server, has_fallback=True)
    assert (len(server.requests), bool(made["commit"]), made["may_retry"]) == (
        replies,
        edits,
        False,
    )
    assert "Replies left: 1" in answers_in(server.requests[-1])[-1]
    child_of(made, server, has_fallback=True)
    assert len(answers_in(server.requests[replies])) == replies


@pytest.mark.parametrize(
    ("has_fallback", "calls", "replies"), [(True, 16, 11), (False, 16, 13), (True, 4, 4)]
)
def test_an_attempt_leaves_a_share_that_can_pay_for_another(has_fallback, calls, replies, serve):
    calc()
    searches = [calling("grep", pattern="a" * number) for number in range(1, 12)]
    server = serve(talking(FIX_ADD, *searches, FINISH))
    assert attempt(server, has_fallback=has_fallback, budget={"calls": calls})["commit"]
    assert len(server.requests) == replies


@pytest.mark.parametrize(
    ("program", "has_fallback", "usd", "share"),
    [
        (Claude, True, 20, 10),
        (Claude, False, 20, 20),
        (Claude, True, 0.1, 0.1),
        (Codex, True, 20, 20),
    ],
)
def test_an_outside_agent_that_can_be_stopped_gets_half(program, has_fallback, usd, share):
    async def reserved():
        scope = Scope(RunState(Budget(usd=usd), 1, 0))
        async with AgentBudget(program(), 1, None).share(scope, has_fallback) as (hold, is_capped):
            return hold.reserved.usd, is_capped

    assert asyncio.run(reserved()) == (pytest.approx(share), share < usd)
