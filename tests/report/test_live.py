"""`show --web`, on the loopback address that it prints."""

import contextlib
import http.client
import json
import shutil
import signal
import threading
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from pages import PATIENT, node, running
from playwright.sync_api import expect
from projects import improving, no_debugging, project
from scripted import STALL, fenced
from support import ASSERTS, HALF, RIGHT, refusal, until, write

from branchwise import Budget, Evaluation, search

pytestmark = pytest.mark.slow

SECRET = "p&ss<w0rd>x9"


def small_search(nodes=3):
    search(0, lambda n: [n.state + 1], lambda n: n.state, budget=Budget(nodes), run_dir="run")


def test_the_page_follows_a_run_through_a_kill_and_a_resume(serve, visit, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", SECRET)
    write({"tests.py": ASSERTS})
    leaky = fenced(f"def double(x):\n    return 0  # {SECRET}")
    replies, go_on = iter([HALF, leaky, STALL, RIGHT]), threading.Semaphore(0)
    server = serve(lambda body: go_on.acquire(timeout=60) and next(replies))
    flags = ["--tests", "tests.py", "--strategy", "sample", "--workers", 1, "--run-dir", "run"]
    with contextlib.ExitStack() as stack:
        run = stack.enter_context(running("solve", "Double.", *flags, *server.flags))
        until(lambda: server.requests)
        web = stack.enter_context(running("show", "run", "--web"))
        page = visit(web.stdout.readline().strip())
        steps, headline = page.locator("#steps"), page.locator("h1")
        expect(headline).to_have_text("Still running")
        expect(steps).to_contain_text("Step 1, from #0: Waiting for a model")
        go_on.release()
        node(page, 1).locator(".box").click(position={"x": 120, "y": 5}, **PATIENT)
        page.locator("#node summary").click()
        page.locator("#zoom-out").click()
        place = lambda: node(page, 1).evaluate(
            "n => [n.getCTM().a, n.getCTM().e, n.getCTM().f].map((x) => x.toFixed(2))"
        )
        before = place()

        go_on.release(2)
        expect(steps).to_contain_text("Step 3, from #0: Waiting", **PATIENT)
        expect(page.locator("#latest li").first).to_contain_text("#2")
        until(lambda: len(server.requests) == 3)
        run.kill()
        expect(headline).to_have_text("Interrupted")
        expect(steps).to_contain_text("A resume continues it")
        with Path("run/journal.jsonl").open("ab") as journal:
            journal.write(b'{"kind":"tick","t":')

        stack.enter_context(running("resume", "run"))
        expect(headline).to_have_text("Still running", **PATIENT)
        go_on.release()
        expect(headline).to_have_text("Solved", **PATIENT)
        expect(page.locator(".node")).to_have_count(4)
        expect(page.locator("#cost")).to_contain_text("4 calls")
        expect(steps).to_be_hidden()
        expect(page.locator("#result .copy")).to_have_count(1)
        expect(page.locator("#node h2")).to_have_text("#1 · score 0.5")
        expect(page.locator("#node details pre").first).to_be_visible()
        assert (place(), page.title()) == (before, "Solved · run")

        page.locator("#latest").get_by_role("link", name="#2").click()
        expect(page.locator("#node")).to_contain_text("return 0  # [masked secret]")
        assert "w0rd" not in page.evaluate("fetch(location.href).then((answer) => answer.text())")
        web.send_signal(signal.SIGINT)
        assert "Traceback" not in web.communicate()[1]
        expect(page.locator("#contact")).to_contain_text("lost its server")


def test_a_reader_who_has_chosen_nothing_follows_the_best_experiment(visit, tmp_path):
    project()
    go_on = tmp_path / "go-on"
    check = f"test $(cat value.txt) != 12 || until test -e {go_on}; do sleep .05; done"
    flags = ["--check", check, "--edit", "value.txt", "--run-dir", "../run", *no_debugging()]
    with running(*improving(*flags, nodes=2)) as run:
        until(lambda: run.stderr.readline().startswith("Run "))
        with running("show", "../run", "--web") as web:
            page = visit(web.stdout.readline().strip())
            steps, heading = page.locator("#steps"), page.locator("#node h2")
            expect(steps).to_contain_text("Step 2, from #1: Checking and measuring", **PATIENT)
            expect(heading).to_have_text("★ #1 · score 11")
            go_on.touch()
            expect(page.locator("h1")).to_have_text("Improved", **PATIENT)
            expect(heading).to_have_text("★ #2 · score 12")
            expect(page.locator("#result .removed")).to_have_text("-10")


def test_a_library_run_shows_its_metrics_and_the_nodes_that_a_retry_mends(visit):
    def run(sizes):
        def evaluate(node):
            size = sizes[node.state]
            return Evaluation(node.state, {"size": size}, {"size": size}, {"easy": 1})

        propose = lambda node: [] if node.id else [1, 2, 3]
        search(None, propose, evaluate, run_dir="run", retry_failed=True)

    run({1: 10, 2: 5})
    with running("show", "run", "--web") as web:
        page = visit(web.stdout.readline().strip())
        expect(page.locator("#causes")).to_contain_text("KeyError")
        page.locator("#x-direction").select_option("min")
        expect(page.locator("#front a")).to_have_text(["#2"])
        expect(page.locator("#node")).to_contain_text('{"size": 5}')
        expect(page.locator("#node")).to_contain_text("easy")
        run({3: 1})
        expect(page.locator("#front a")).to_have_text(["#3"], **PATIENT)
        expect(page.locator(".node.failed")).to_have_count(0)


def test_the_page_follows_a_bench(serve, visit):
    task = {"prompt": "Double.", "visible_tests": [ASSERTS], "hidden_tests": [ASSERTS]}
    write({"tasks.jsonl": json.dumps(task | {"task_id": "a"})})
    go_on = threading.Event()
    server = serve(lambda body: go_on.wait(60) and RIGHT)
    with running("bench", "tasks.jsonl", "--run-dir", "run", *server.flags):
        until(lambda: server.requests)
        with running("show", "run", "--web") as web:
            page = visit(web.stdout.readline().strip())
            expect(page.locator("h1")).to_have_text("Still running")
            go_on.set()
            expect(page.locator("h1")).to_have_text("Finished", **PATIENT)
            expect(page.locator("#tables")).to_contain_text("1/1 = 100%")


def test_the_page_says_when_its_run_is_gone_and_shows_the_one_that_follows(visit):
    small_search()
    with running("show", "run", "--web") as web:
        page = visit(web.stdout.readline().strip())
        shutil.rmtree("run")
        expect(page.locator("#contact")).to_contain_text("Cannot read the run")
        small_search(1)
        expect(page.locator(".node")).to_have_count(2, **PATIENT)
        expect(page.locator("#contact")).to_be_hidden()


def test_the_server_only_reads_and_only_for_its_own_address():
    small_search()
    journal = Path("run/journal.jsonl").read_bytes()
    with running("show", "run", "--web") as web:
        address = urlsplit(web.stdout.readline().strip())

        def status(path, method="GET", host=address.netloc):
            with contextlib.closing(http.client.HTTPConnection(address.netloc)) as connection:
                connection.request(method, path, headers={"Host": host})
                return connection.getresponse().status

        home = f"/?{address.query}"
        assert status(home) == status(home, host=f"localhost:{address.port}") == 200
        assert {status(path) for path in ("/", home[:-1], "/?token=%ff", "/news")} == {403}
        assert {status(home, host=host) for host in (f"other.test:{address.port}", "")} == {403}
        assert {status(f"{path}?{address.query}") for path in ("/journal.jsonl", "/news")} == {404}
        assert status(home, "POST") == 501
        sockets = psutil.Process(web.pid).net_connections()
        assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]
        assert "Give another --port" in refusal("show", "run", "--web", "--port", address.port)
    assert [path.read_bytes() for path in Path("run").iterdir()] == [journal]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["run", "--web", "--port", "65536"], "from 1 to 65535"),
        (["run", "--port", "80"], "Add --web"),
        (["run", "--web", "--json"], "do not go together"),
        (["none", "--web"], "There is no run"),
    ],
)
def test_bad_flags_are_refused(flags, message):
    small_search()
    assert message in refusal("show", *flags)
