"""The report in a real Chromium, with the network off."""

import json
from pathlib import Path

import pytest
from pages import copied, node
from playwright.sync_api import expect
from projects import improving, project, unsuspicious
from scripted import fenced, prompt_of
from solve.patch.calc import RAISE, solving, value
from support import ASSERTS, CRITIQUE, HALF, RIGHT, cli, in_turn, refusal, write

from branchwise import Budget, Evaluation, search

pytestmark = pytest.mark.slow

MARKUP = (
    "</script><!--<script>window.hacked=1</script><img src=x"
    " onerror='window.hacked=1'>{{7*7}}\x1b[31m\ud800"
)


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
    noisy = "echo $(cat value.txt).$(shuf -i 100-199 -n 1)"
    cli(*improving("--edit", "value.txt", "--repeats", 10, metric=noisy))
    page = report(color_scheme="dark")
    expect(page.locator(".verdict")).to_contain_text("99% interval")
    expect(page.locator("#node .added")).to_have_text("+11")
    expect(page.locator("#chart .noise")).to_have_count(1)
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 20, 24)")
    page.locator("#theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(243, 244, 246)")
    page.reload()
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
        "[window.hacked, document.images.length, document.documentElement.scrollWidth <= 360]"
    ) == [None, 0, True]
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


def test_the_name_of_a_command_stays_on_one_line(solved, report):
    (journal,) = Path().rglob("journal.jsonl")
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:4]))
    page = report(width=390)
    page.add_style_tag(content=".command { letter-spacing: 2px }")  # as a wide font would
    name = page.locator(".command span", has_text="Resume")
    lines = """(span) => {
        const range = new Range();
        range.selectNodeContents(span);
        return range.getClientRects().length;
    }"""
    assert name.evaluate(lines) == 1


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


def test_the_whole_program_is_copied_exactly(report):
    program = "".join(f"line_{n} = '<é>'\t# \x1b[1m\n" for n in range(3000))
    search("start", lambda n: [] if n.depth else [program], lambda n: n.depth, run_dir="run")
    page = report("run")
    expect(page.locator("#best")).to_contain_text("line_200 =")
    expect(page.locator("#result")).to_contain_text("Shortened here; the copy is whole.")
    assert copied(page.locator("#result .copy")) == program
    expect(page.locator("#node .copy")).to_have_count(0)
    expect(page.locator("#node")).to_contain_text("This is cut.")


def test_secrets_are_masked_before_they_are_escaped_cut_or_encoded(report, monkeypatch):
    password, quoted, lines = "p&ss<w0rd>x9", 'hush"é\\hush', "line-one-hush\nline-two-hush"
    secrets = {"DB_PASSWORD": password, "A_TOKEN": quoted, "A_KEY": lines, "APP_KEY": "selected"}
    for name, secret in (secrets | {"B_KEY": "feedback", "C_KEY": "Best result"}).items():
        monkeypatch.setenv(name, secret)
    cut_in_a_label, cut_in_a_text = "." * 60 + password, "." * 29_992 + password + "." * 40_000
    states = [f"x = '{password}'", {quoted: lines}, cut_in_a_label, cut_in_a_text, "fails"]

    def evaluate(node):
        if node.state == "fails":
            raise ValueError(lines)
        return Evaluation(int(node.state == states[0]), "It was selected.")

    search("start", lambda n: [] if n.depth else states, evaluate, run_dir="run")
    page = report("run")
    expect(page.locator("#result h2")).to_contain_text("Best result")
    expect(page.locator("#best")).to_have_text("x = '[masked secret]'")
    expect(page.locator(".node.selected")).to_have_count(1)
    expect(page.locator("#node")).to_contain_text("It was [masked secret].")
    expect(page.locator("#result")).to_contain_text("it cannot be copied")
    expect(page.locator("#result .copy")).to_have_count(0)
    written = Path("report.html").read_text()
    assert [part for part in ("w0r", "hush") if part in written] == []


def test_alike_failures_are_one_row_and_no_failure_is_dropped(report):
    def evaluate(node):
        if node.state > 245:
            raise type(f"{chr(node.state - 181)}Error", (Exception,), {})()
        if node.state:
            raise ValueError(f"bad state {node.state}")
        return 0

    propose = lambda node: [] if node.state else list(range(1, 258))
    search(0, propose, evaluate, budget=Budget(300), run_dir="run")
    page, said = report("run"), cli("show", "run").stdout
    expect(page.locator("#causes button").first).to_have_text("245 × ValueError: bad state …")
    expect(page.locator("#causes button")).to_have_count(13)
    expect(page.locator("#causes summary")).to_have_text("5 more, of other causes")
    assert "245 × ValueError: bad state …" in said
    assert "and 10 more, of 10 other causes" in said
    page.locator("#causes button").first.click()
    expect(page.locator("#found")).to_have_text("1 of 245 found")


@pytest.mark.parametrize(("goal", "headline"), [(None, "Finished"), (99, "Not solved")])
def test_only_a_search_with_a_goal_can_miss_it(goal, headline, report):
    search(0, lambda n: [n.state + 1], lambda n: 1, budget=Budget(2), goal=goal, run_dir="run")
    expect(report("run").locator("h1.plain")).to_have_text(headline)


def test_the_winning_path_of_a_large_tree_is_a_list(report):
    propose = lambda node: [node.state * 2, node.state * 2 + 1] if node.depth < 12 else []
    found = search(1, propose, lambda node: node.state, budget=Budget(5000), run_dir="run")
    page, path = report("run"), found.best.path()
    expect(page.locator("#path a")).to_have_text([f"#{each.id}" for each in path])
    page.locator("#path a").nth(5).click()
    expect(page.locator("#node h2")).to_have_text(f"#{path[5].id} · score 63")
    ticks = page.locator("#chart .up .tick").all_text_contents()
    assert "2,000" in ticks
    assert "e" not in "".join(ticks)


def test_links_back_and_the_focus(solved, report):
    page = report()
    heading = page.locator("#node h2")
    page.locator("#node").get_by_role("link", name="#1").press("Enter")
    expect(page.locator("#node")).to_be_focused()
    node(page, 2).locator(".box").click(position={"x": 120, "y": 5})
    for number in (1, 3):
        page.evaluate("history.back()")
        expect(heading).to_contain_text(f"#{number}")
    page.evaluate("location.hash = 'node-99'")
    expect(heading).to_have_text("This run has no node 99")
    page.reload()
    expect(heading).to_have_text("This run has no node 99")
    expect(page.locator(".node.selected")).to_have_count(0)


def test_a_phone_finds_ids_and_prompts_and_has_a_next_button(solved, report):
    page = report(width=360)
    heading = page.locator("#node h2")
    page.locator("#search").fill("2")
    expect(heading).to_contain_text("#2")
    page.locator("#search").fill("write double.")
    expect(page.locator("#found")).to_have_text("1 of 3 found")
    expect(page.locator("#node details[open]").first).to_contain_text("Write double.")
    for button, number in (("Next", 2), ("Next", 3), ("Previous", 2)):
        page.get_by_role("button", name=button).click()
        expect(heading).to_contain_text(f"#{number}")


def test_untried_ideas_and_warnings_have_places_of_their_own(serve, report):
    project()
    ideas = json.dumps({"ideas": ["Add one", "Add two", "Add three"], "ids": []})
    server = serve(unsuspicious(lambda body: ideas))
    metric = "awk '{ print 100 ^ ($1 - 10) }' value.txt"
    flags = [
        "--strategy",
        "llm_tree_search",
        "--edit",
        "value.txt",
        "--keep",
        "none",
        *server.flags,
    ]
    cli(*improving(*flags, metric=metric))
    page = report()
    expect(page.locator("#notes")).to_contain_text("Ideas not tried")
    expect(page.locator("#causes")).not_to_contain_text("Ideas")
    expect(page.locator("#verdict .warning")).to_contain_text("--keep matches no file")
    ticks = page.locator("#chart .up .tick").all_text_contents()
    assert (ticks[0], ticks[-1]) == ("1", "100")


def test_a_patch_is_copied_exactly_though_a_password_is_a_word_in_it(report, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    value(**{"db.py": "URL = 'postgres://old'\n"})
    patch = cli(*solving(agent=f"{RAISE}; sed -i s/old/new/ db.py; echo It is postgres.")).stdout
    page = report()
    assert "+URL = 'postgres://new'" in patch
    assert copied(page.locator("#result .copy").first) == patch
    assert copied(page.locator("#node .copy")) == patch
    expect(page.locator("#node")).to_contain_text("It is [masked secret].")
