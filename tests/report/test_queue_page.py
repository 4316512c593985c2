"""The page of `solve --tasks`, and what pages say of calls whose cost is not known."""

import json
import os
import shlex
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from page_evidence import PHONE, clipped, in_folder
from pages import copied, rows, running
from playwright.sync_api import expect
from solve.patch.stats import REPORT, RIGHT, attempt, replaying, stats
from solve.queue.test_queue import attempts, instance, queue
from support import ASSERTS, HALF, cli, until, write

pytestmark = pytest.mark.slow

PATIENT = {"timeout": 60_000}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One task is self-tested with a doubt, one is solved, and one cannot begin."""
    with in_folder(tmp_path_factory) as folder:
        stats()
        tasks = [
            {"instance_id": "lost", "problem_statement": "Fix it.", "base_commit": "0" * 40},
            {"instance_id": "even <b>", "problem_statement": f"{REPORT} Add `middle`."},
            {"instance_id": "notes", "problem_statement": "Add notes.", "check": "test -f notes"},
        ]
        write({"../tasks.jsonl": "\n".join(map(json.dumps, tasks))})
        fix = attempt(f"{RIGHT}\n\nmiddle = median\n", "__import__('stats').middle([1, 3]) == 2")
        flags = replaying(fix, {"notes": "Notes.\n"})[2:]
        cli("solve", "--tasks", "../tasks.jsonl", *flags, code=1)
        said = cli("show", "--html", "../page.html").stdout + cli("show").stdout
        listed = cli("runs").stdout
    return SimpleNamespace(address=(folder / "page.html").as_uri(), said=said, listed=listed)


def test_each_task_has_its_status_cost_doubts_and_evidence(run, visit):
    page = visit(run.address)
    tasks = page.locator("#tasks article")
    expect(tasks.locator("> h2")).to_have_text(
        ["lost: failed", "even <b>: self-tested", "notes: solved"]
    )
    lost, even, notes = tasks.all()
    for place in (even, page.locator("#verdict")):
        expect(place.locator(".doubts li")).to_contain_text(["`middle`"])
    expect(even.locator("dt")).to_contain_text(["Change", "Test", "Before", "After", "Cost"])
    expect(even).to_contain_text("has no attribute 'middle'")
    expect(notes).to_contain_text("Attempt 1 passed your check")
    expect(notes).to_contain_text("1 attempt · 1 call")
    expect(lost).to_contain_text("lacks the commit")
    assert [task.locator(".command").count() for task in (even, notes, lost)] == [2, 2, 0]
    page.locator("#tables table").get_by_role("link", name="even <b>").click()
    expect(page.locator("article:target h2").first).to_have_text("even <b>: self-tested")
    assert "partly solved" in run.listed


def test_a_tasks_commands_read_it_and_apply_it(run, visit):
    page = visit(run.address)
    folder = page.locator("#folder code").inner_text()
    read, apply = (shlex.split(copied(b)) for b in page.locator("#task-notes .copy").all())
    os.chdir(folder)
    assert "Add notes." in cli(*read[1:]).stdout
    cli(*apply[1:])
    assert Path("notes").read_text() == "Notes.\n"


def test_usage_that_is_unknown_is_not_shown_as_zero(run, visit):
    page = visit(run.address)
    assert [row[3] for row in rows(page.locator("#tables"))] == ["Tokens", "0", "?", "?"]
    for text in (page.locator("#cost").inner_text(), run.said):
        assert "tokens unknown" in text
    assert "0 tokens" not in page.locator("body").inner_text() + run.said
    assert run.listed.splitlines()[1].split().count("?") == 2


def test_a_phone_shows_every_task_whole(run, visit):
    assert clipped(visit(run.address, width=PHONE), "#tables td, #tasks dd, #tasks .copy") == []


def test_a_live_page_follows_the_tasks(visit):
    wait = f"until [ -e {os.path.abspath('..')}/go-$word ]; do sleep 0.1; done"
    with running(*queue(instance("one"), instance("two"), more=wait)):
        until(attempts)
        with running("show", "--web") as web:
            page = visit(web.stdout.readline().strip())
            expect(page.locator("#task-one > h2")).to_have_text("one: running")
            expect(page.locator("#task-two > h2")).to_have_text("two: not started")
            expect(page.locator("#cost")).to_contain_text("In progress: 1 call")
            write({"../go-one": ""})
            expect(page.locator("#task-two > h2")).to_have_text("two: running", **PATIENT)
            expect(page.locator("#task-one")).to_contain_text("branchwise apply", **PATIENT)
            expect(page.locator("#verdict")).to_contain_text("1 running, 1 solved", **PATIENT)
            write({"../go-two": ""})
            expect(page.locator("h1")).to_have_text("Solved", **PATIENT)


def test_a_call_is_in_progress_until_its_run_is_killed(serve, visit):
    write({"tests.py": ASSERTS})
    may_answer = threading.Event()
    server = serve(lambda body: may_answer.wait(300) and HALF)
    command = ["solve", "Double.", "--tests", "tests.py", "--workers", 1, *server.flags]
    with running(*command) as process:
        until(lambda: server.requests)
        with running("show", "--web") as web:
            cost = visit(web.stdout.readline().strip()).locator("#cost")
            for text in (cost.inner_text(), cli("show").stdout):
                assert "In progress: 1 call" in text
                assert "cancelled" not in text
            process.kill()
            expect(cost).to_contain_text("1 call counted at the worst case", **PATIENT)
            expect(cost).not_to_contain_text("In progress")
        with running("resume"):
            until(lambda: len(server.requests) == 2)
            said = cli("show").stdout
    may_answer.set()
    assert "In progress: 1 call" in said
    assert "1 call counted at the worst case" in said
