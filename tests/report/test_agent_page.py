"""How the page shows an agent's conversation, with its tools' answers and its experiments."""

import threading
from pathlib import Path

import pytest
from pages import PATIENT, running, served
from playwright.sync_api import expect
from projects import improving, project, unsuspicious
from scripted import Calls, answers_in, calling, talking
from support import cli

pytestmark = pytest.mark.slow


def setting(value):
    edit = "write", {"path": "value.txt", "text": f"{value}\n"}
    return Calls([edit, ("measure", {"summary": f"Try {value} at the café"})])


LOOK = Calls([("read", {"path": "value.txt"}), ("read", {"path": "thé.txt"})])
REPLIES = [LOOK, setting(4321000), calling("run", command="echo no; exit 3"), setting(7)]


def improve(server, nodes):
    check = "--check", "test $(cat value.txt) != 13", "--edit", "value.txt"
    return improving(*server.flags, *check, "--run-dir", "../run", agent=None, nodes=nodes)


def opened(page):
    """Open each turn, and list the texts of each call of a tool."""
    for summary in page.locator("#conversation summary").all():
        summary.click()
    expect(page.locator("#conversation details:not(:has(div))")).to_have_count(0)
    return [use.locator("pre").all_inner_texts() for use in page.locator(".use").all()]


def test_each_call_has_its_own_answer_and_each_experiment_is_at_its_call(serve, report):
    project()
    cli(*improve(serve(unsuspicious(talking(*REPLIES, setting(13)))), nodes=3))
    page = report("../run", link="#node-2")
    expect(page.locator("#conversation > :is(details, p)")).to_contain_text(
        [
            "read value.txt, ✕ read thé.txt (failed)",
            "write value.txt, measure Try 4321000 at the café",
            "#1 · score 4321000, from 10 · kept",
            "✕ run echo no; exit 3 (failed)",
            "measure Try 7",
            "#2 · score 7, from 4321000 · undone · shown here",
            "✕ measure Try 13 at the café (failed)",
            "#3 · failed · undone",
        ]
    )
    found, missing, _, kept, ran, *_, last = opened(page)
    assert found[0] == "path: value.txt" and "10" in found[1]
    assert missing[0] == "path: thé.txt" and missing[1].startswith("Error:")
    assert "10 → 4321000" in kept[1]
    assert ran == ["command: echo no; exit 3", "no\n[It exited with status 3.]"]
    assert last[1].startswith("Error: experiment 3 failed."), "though no prompt came after it"
    expect(page.locator(".use.failed")).to_have_count(3)
    expect(page.locator("#conversation h3", has_text="Prompt")).to_have_count(1)
    assert "\\u00e9" not in page.locator("#node").inner_text()
    page.locator(".experiment a").first.click()
    expect(page.locator("#node h2")).to_contain_text("#1 · score 4321000")
    expect(page.locator(".experiment[aria-current] a")).to_have_text("#1")


def test_a_resumed_conversation_and_an_older_one_have_each_answer_once(serve, report):
    project()
    server = serve(unsuspicious(talking(*REPLIES, calling("finish", summary="Enough"))))
    cli(*improve(server, nodes=1))
    cli("resume", "../run", "--budget-nodes", 2)
    uses = opened(report("../run", link="#node-2"))
    assert [len(use) for use in uses] == [2] * 7 and "It is undone" in uses[-1][1]

    journal = Path("../run/journal.jsonl")
    lines = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join(each for each in lines if b'"what":"answer"' not in each))
    page = report("../run", link="#node-2")
    older = opened(page)
    assert older[:3] == uses[:3] and older[4] == uses[4]
    expect(page.locator(".use.failed")).to_have_count(2)
    expect(page.locator(".use").last).to_contain_text("No answer is stored.")


def test_an_outside_agents_experiments_are_listed(report):
    project()
    agent = "for n in 12 11; do echo $n > value.txt; branchwise-measure Try $n; done"
    flags = "--strategy", "conversations", "--run-dir", "../run"
    cli(*improving(*flags, agent=agent, nodes=2))
    page = report("../run")
    expect(page.locator(".experiment")).to_contain_text(["12, from 10 · kept", "12 · undone"])
    expect(page.locator("#conversation summary")).to_contain_text("tokens unknown")


def test_a_live_conversation_grows_and_keeps_what_is_open(serve, visit):
    project()
    has_measured, may_go_on, script = threading.Event(), threading.Event(), talking(*REPLIES)

    def waiting(body):
        if len(answers_in(body)) == 4:
            has_measured.set()
            may_go_on.wait(120)
        return script(body)

    with running(*improve(serve(unsuspicious(waiting)), nodes=2)):
        assert has_measured.wait(120)
        with served("../run") as address:
            page = visit(f"{address}#node-1")
            page.locator("#conversation summary").first.click()
            may_go_on.set()
            experiments = page.locator(".experiment")
            expect(experiments).to_contain_text(["kept", "undone"], **PATIENT)
            expect(page.locator("#conversation details[open] .use")).to_have_count(2)
