import json
import signal

import pytest
from pages import rows
from playwright.sync_api import expect
from scripted import STALL
from support import HALF, RIGHT, ROOT, cli, in_turn, result, started, until, write

pytestmark = pytest.mark.slow

TESTS = {"visible_tests": ["assert double(3) == 6"], "hidden_tests": ["assert double(7) == 14"]}


def bench(count, *more):
    tasks = [{"task_id": f"t{n}", "prompt": "Write double."} | TESTS for n in range(count)]
    write({"tasks.jsonl": "\n".join(map(json.dumps, [*tasks, *more]))})
    return ["bench", "tasks.jsonl", "--strategy", "sample", "--workers", 1, "--budget-nodes", 3]


@pytest.mark.parametrize(
    ("tasks", "verdict"),
    [
        (1, "The lead of sample over one draft may be chance."),
        (5, "sample won, with 5 of 5 right on hidden tests."),
    ],
)
def test_a_finished_bench_says_who_won_and_on_what_terms(tasks, verdict, serve, report):
    broken = {"task_id": "<broken>", "prompt": "Write it.", "code": "double = 0"} | TESTS
    server = serve(in_turn(*[HALF, RIGHT] * tasks))
    done, page = cli(*bench(tasks, broken), *server.flags), report()
    terms = ("scripted", "3 attempts for each task", "fail here: <broken>", "Costs are means")
    for text in (verdict, *terms):
        expect(page.get_by_text(text)).to_be_in_viewport()
        assert text in done.stdout + done.stderr
    assert [row[0] for row in rows(page.locator("#tables"))] == ["Strategy", "sample", "one draft"]
    assert page.locator("#tables img").evaluate("image => image.naturalWidth") == 690


def test_an_interrupted_bench_has_its_spending_and_partial_results(serve, report):
    """The eighth call belongs to a search that has no grade, and the ninth is lost."""
    server = serve(in_turn(*[RIGHT] * 7, HALF, STALL))
    with started(*bench(5), *server.flags) as run:
        until(lambda: len(server.requests) == 9)
        run.send_signal(signal.SIGINT)
        said = "".join(run.communicate())
    page = report()
    for text in ("9 calls", "1 call counted at the worst case", "of 5: one draft 4, sample 3"):
        expect(page.locator("#summary")).to_contain_text(text)
        assert text in said
    assert [row[1][:3] for row in rows(page.locator("#tables"))[1:]] == ["4/4", "3/3"]
    assert result("show")["usage"]["calls"] == 9


def test_a_released_bench_that_was_cut_off_has_them_too(report):
    page = report(ROOT / "tests/fixtures/format-1/cut/bench/run")
    expect(page.locator("#verdict")).to_contain_text("Tasks graded: one draft 2, sample 1")
    expect(page.locator("#cost")).to_contain_text("calls")
