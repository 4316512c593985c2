"""The report in a real Chromium, with the network off."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from projects import improving, project
from scripted import fenced, prompt_of
from support import ASSERTS, CRITIQUE, HALF, RIGHT, cli, in_turn, refusal, write

from branchwise import Budget, Evaluation, search

MARKUP = (
    "</script><!--<script>window.hacked=1</script><img src=x"
    " onerror='window.hacked=1'>{{7*7}}\x1b[31m\ud800"
)


@pytest.fixture
def report():
    """Opens a run's report. The test fails on any console error, and on any request."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium on the PATH")
    faults = []
    # For each test, since Playwright keeps an event loop running on this thread.
    with sync_playwright() as playwright:
        # Its socket's path has a limit, which a test's own temporary folder passes.
        browser = playwright.chromium.launch(
            executable_path=chromium, env=os.environ | {"TMPDIR": "/tmp"}
        )

        def open_(*run, link="", width=1300, **options):
            cli("show", *run, "--html", "report.html")
            page = browser.new_page(
                offline=True, viewport={"width": width, "height": 800}, **options
            )
            page.on(
                "console", lambda message: message.type == "error" and faults.append(message.text)
            )
            page.on("pageerror", faults.append)
            page.on(
                "request",
                lambda request: "report.html" in request.url or faults.append(request.url),
            )
            page.goto(Path("report.html").absolute().as_uri() + link)
            return page

        yield open_
        browser.close()
    assert faults == []


@pytest.fixture
def solved(serve):
    """Drafts 1 and 2, of which the second has no code, then the repair 3."""
    write({"tests.py": ASSERTS})
    programs = in_turn(HALF, "No.", RIGHT)
    server = serve(lambda body: CRITIQUE if "Review this" in prompt_of(body) else programs(body))
    cli(
        "solve",
        "Write double.",
        "--tests",
        "tests.py",
        *server.flags,
        "--strategy",
        "lats",
        "--workers",
        1,
    )


def node(page, number):
    return page.locator(f'.node[data-id="{number}"]')


def test_the_first_screen_has_the_four_answers(solved, report):
    page = report()
    for text in (
        "Solved",
        "passed all 2 of your tests",
        "It reached its goal.",
        "3 of 16 attempts",
    ):
        expect(page.locator("#summary").get_by_text(text)).to_be_in_viewport()
    expect(page.locator("#best")).to_contain_text("return x * 2")
    expect(page.locator("#causes")).to_contain_text("The reply holds no code")
    expect(node(page, 2)).to_contain_text("failed")
    assert page.locator("#chart .dots").get_attribute("d").count("M") == 2
    assert page.locator("#tree .winning").get_attribute("d").count("M") == 2


def test_click_a_node_read_its_diff_and_follow_its_link(solved, report):
    page = report()
    node(page, 1).locator(".box").click(position={"x": 120, "y": 5})
    expect(page.locator("#node")).to_contain_text("double(3) returned 5, expected 6")
    expect(page.locator("#node")).to_contain_text("Multiply, do not add.")
    page.locator("#node summary").first.click()
    expect(page.locator("#node details").first).to_contain_text("Write double.")
    expect(page.locator("#node summary").first).to_contain_text("$0.000")
    page.locator("#summary a").click()
    expect(page.locator("#node .removed")).to_have_text("-    return x + 2")
    expect(page.locator("#node .added")).to_have_text("+    return x * 2")
    page.locator("#node").get_by_role("link", name="#1").click()
    assert page.url.endswith("#node-1")
    expect(report(link="#node-2").locator("#node h2")).to_have_text("#2 · failed")


def test_search_keyboard_fold_pan_and_zoom(solved, report):
    page = report()
    heading = page.locator("#node h2")
    page.keyboard.press("/")
    page.keyboard.type("X + 2")
    expect(page.locator(".node.match")).to_have_count(2)  # the draft, and its repair's prompt
    expect(heading).to_contain_text("#1")
    page.locator("#tree").focus()
    for key, number in (("ArrowDown", 2), ("ArrowLeft", 0), ("ArrowRight", 1)):
        page.keyboard.press(key)
        expect(heading).to_contain_text(f"#{number}")
    page.keyboard.press(" ")
    expect(node(page, 3)).to_have_count(0)
    node(page, 1).locator(".fold").click()
    expect(node(page, 3)).to_have_count(1)
    page.locator("#zoom-out").click()
    page.locator("#tree").scroll_into_view_if_needed()
    before, frame = node(page, 1).bounding_box(), page.locator("#tree").bounding_box()
    page.mouse.move(frame["x"] + 20, frame["y"] + 20)
    page.mouse.down()
    page.mouse.move(frame["x"] + 60, frame["y"] + 20)
    page.mouse.up()
    assert node(page, 1).bounding_box()["x"] == pytest.approx(before["x"] + 40, abs=1)
    page.locator("#zoom-in").click()
    assert node(page, 1).bounding_box()["width"] == pytest.approx(before["width"] * 1.3, abs=2)
    page.locator("#causes button", has_text="no code").click()
    expect(heading).to_contain_text("#2")


def test_an_improve_run_in_the_dark(report):
    project()
    cli(*improving("--edit", "value.txt", metric="echo $(cat value.txt).$(shuf -i 100-199 -n 1)"))
    page = report(color_scheme="dark")
    expect(page.locator(".verdict")).to_contain_text("99% interval")
    expect(page.locator("#node .added")).to_have_text("+11")
    expect(page.locator("#chart .noise")).to_have_count(1)
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 20, 24)")
    page.locator("#theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(243, 244, 246)")


def test_text_stays_text_and_fits_a_phone(report, monkeypatch, caplog):
    monkeypatch.setenv("SOME_API_KEY", "sk-0123456789")

    def evaluate(node):
        if node.depth:
            raise ValueError(MARKUP)
        return Evaluation(1, f"sk-0123456789 {MARKUP}" + "x" * 10_000_000)

    search(MARKUP, lambda node: ["y" * 5000], evaluate, run_dir="<b>run")
    assert "{{7*7}}\\ud800" in caplog.text  # the logged traceback is safe for a terminal too
    page = report("<b>run", width=360)
    expect(page.locator("#best")).to_contain_text(MARKUP[:80])
    expect(page.locator("#node")).to_contain_text("characters left out")
    assert page.evaluate(
        "[window.hacked, document.images.length, document.documentElement.scrollWidth]"
    ) == [None, 0, 360]
    assert "sk-0123456789" not in Path("report.html").read_text()
    assert Path("report.html").stat().st_size < 500_000


def test_runs_with_no_node_only_failures_or_a_torn_line(report, serve):
    cli(
        "solve",
        "Write double.",
        *serve(fenced("")).flags,
        "--budget-nodes",
        2,
        "--run-dir",
        "run",
        code=1,
    )
    expect(report("run").locator(".verdict")).to_contain_text("Every attempt failed")
    journal = Path("run/journal.jsonl")
    lines = journal.read_bytes().splitlines(keepends=True)
    for kept in (4, 1):
        journal.write_bytes(b"".join(lines[:kept]) + lines[kept][:20])
        expect(report("run").locator(".verdict")).to_contain_text("No attempt was finished")
    assert "Cannot write" in refusal("show", "run", "--html", "no/such.html")


def test_a_large_tree_is_folded_and_search_finds_what_is_hidden(report):
    propose = lambda node: [node.state * 2, node.state * 2 + 1]
    search(1, propose, lambda node: -node.state, budget=Budget(5000), run_dir="run")
    page = report("run")
    expect(page.locator(".node")).to_have_count(3)
    page.locator("#search").fill("#4321")
    expect(node(page, 4321)).to_be_visible()
    page.locator("#unfold").click()
    expect(node(page, 4321)).to_be_visible()
    assert page.locator(".node").count() < 500
