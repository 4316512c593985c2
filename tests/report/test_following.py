"""What a reader does on a live page while its run goes on."""

import contextlib
import queue
from concurrent.futures import ThreadPoolExecutor

import pytest
from pages import PATIENT, node, served
from playwright.sync_api import expect

from branchwise import Budget, search

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def failing_search():
    """Yields a function that adds one failed node for each message. The run ends with the block."""
    batches, asked = queue.SimpleQueue(), queue.SimpleQueue()

    def propose(node):
        asked.put(True)
        return batches.get()

    def evaluate(node):
        if node.state[1] != "fine":
            raise ValueError(node.state[1])
        return node.state[0]

    def add(*messages):
        made.extend(messages)
        batches.put([*enumerate(messages, len(made) - len(messages)), (len(made), "fine")])
        asked.get(timeout=60)

    made = []
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(
            search, (0, "fine"), propose, evaluate, goal=1e6, budget=Budget(999), run_dir="run"
        )
        try:
            asked.get(timeout=60)
            yield add
        finally:
            batches.put([(1e6, "fine")])
        run.result()


def test_a_chosen_cause_follows_the_run_has_a_name_and_can_be_cleared(visit):
    with failing_search() as add, served("run") as address:
        add("bad state 1", "no input", "no input")
        page = visit(address)
        name, found = page.locator("#chosen-cause"), page.locator("#found")
        page.locator("#causes button", has_text="bad state").click()
        expect(name).to_have_text("Cause: ValueError: bad state 1")
        add(*(f"bad state {word}" for word in ("a", "b", "c", "d", "e")), "no input")
        expect(found).to_have_text("1 of 6 found", **PATIENT)
        expect(name).to_have_text("Cause: ValueError: bad state …")
        chosen = page.locator("#causes [aria-pressed=true]")
        expect(chosen).to_have_text("6 × ValueError: bad state …")
        expect(chosen).to_be_focused()  # though its row has moved up
        page.get_by_role("button", name="Clear").click()
        expect(found).to_be_hidden()
        expect(page.locator(".node.match")).to_have_count(0)


def test_a_click_is_not_lost_to_an_update_between_its_press_and_its_release(visit):
    with failing_search() as add, served("run") as address:
        add("no input", "no input")
        page = visit(address)
        page.evaluate("""() => {
            const read = Response.prototype.json;
            Response.prototype.json = async function () {
                const news = await read.call(this);
                if (news.nodes.length) setTimeout(() => document.body.classList.add("received"));
                return news;
            };
        }""")
        page.locator("#causes button").hover()
        page.mouse.down()
        add("no input")
        expect(page.locator("body")).to_contain_class("received", **PATIENT)
        page.mouse.up()
        expect(page.locator("#found")).to_have_text("1 of 3 found", **PATIENT)


def test_a_retry_changes_nodes_in_place(visit):
    def run(working):
        evaluate = lambda node: [0, 1, 2, 3][:working][node.state]
        propose = lambda node: [] if node.id else [1, 2, 3]
        search(0, propose, evaluate, run_dir="run", retry_failed=True)

    run(2)
    with served("run") as address:
        page = visit(address)
        page.evaluate("window.isTheSamePage = true")
        page.locator("#causes button", has_text="2 × IndexError").click()
        expect(page.locator("#node h2")).to_have_text("#2 · failed")
        run(3)
        expect(page.locator("#node h2")).to_have_text("★ #2 · score 2", **PATIENT)
        expect(page.locator("#node")).not_to_contain_text("IndexError")
        expect(node(page, 2)).not_to_contain_class("failed")
        expect(page.locator("#causes button")).to_contain_text("1 × IndexError")
        expect(page.locator("#matches b")).to_have_text(["#3"])
        run(4)
        expect(page.locator("#causes")).to_be_hidden(**PATIENT)
        assert page.evaluate("window.isTheSamePage")


def test_only_a_run_that_is_known_to_go_on_is_called_live_or_running(visit):
    with contextlib.ExitStack() as stack:
        with failing_search():
            page = visit(stack.enter_context(served("run")))
            with served("run") as address:
                orphan = visit(address)
                expect(orphan.locator("h1")).to_have_text("Still running")
            expect(orphan.locator("h1")).to_have_text("Status unknown", **PATIENT)
            assert orphan.title() == "Status unknown · run"
            expect(orphan.locator("#steps")).to_be_hidden()
            assert "live" not in orphan.locator("header").inner_text()
            assert "live" in page.locator("header").inner_text()
        expect(page.locator("h1")).to_have_text("Solved", **PATIENT)
        assert "live" not in page.locator("header").inner_text()
        page.reload()
        assert "live" not in page.locator("header").inner_text()
