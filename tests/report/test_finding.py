"""Finding things in a run's page: by search, by cause, by keyboard and in the whole tree."""

from types import SimpleNamespace

import pytest
from pages import node
from playwright.sync_api import expect
from support import cli

from branchwise import Budget, Choice, Policy, search

pytestmark = pytest.mark.slow

MESSAGES = ["empty input", "bad header", "too deep", "unknown field", "negative size"]


class BreadthFirst(Policy):
    def choose(self, tree, rng):
        return Choice(len(tree) // 2)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A binary tree in which node N has the state 5000 - N. Each message fails 50 leaves."""
    folder = tmp_path_factory.mktemp("large")

    def evaluate(node):
        if 1000 <= node.state < 1250:
            raise ValueError(MESSAGES[node.state % 5])
        return -abs(node.state - 2000)

    propose = lambda node: [5000 - 2 * (5000 - node.state) - step for step in (1, 2)]
    search(
        5000, propose, evaluate, policy=BreadthFirst(), budget=Budget(5000), run_dir=folder / "run"
    )
    cli("show", folder / "run", "--html", folder / "page.html")
    return SimpleNamespace(folder=folder / "run", address=(folder / "page.html").as_uri())


def test_an_equal_state_comes_first_and_a_match_by_id_says_so(large, visit):
    page = visit(large.address)
    heading, matches = page.locator("#node h2"), page.locator("#matches a")
    page.locator("#search").fill("42")
    expect(heading).to_contain_text("#4958 ")
    expect(page.locator("#found")).to_have_text("1 of 200 found: equal state")
    assert matches.all_inner_texts()[:3] == ["#4958 equal state: 42", "#42 by id: 4958", "#58 4942"]
    page.keyboard.press("ArrowDown")
    expect(page.locator("#found")).to_have_text("2 of 200 found: by id")
    matches.nth(2).click()
    expect(heading).to_contain_text("#58 ")
    expect(page.locator("#found")).to_have_text("3 of 200 found")
    page.get_by_role("button", name="100 more").click()
    expect(page.locator("#found")).to_have_text("101 of 200 found")
    expect(page.locator("#matches [aria-current]")).to_be_in_viewport()


def test_an_equal_state_is_found_in_any_spelling(report):
    spellings = [
        ({"a": [1, 2.5], "b": True}, ['{"b":true,"a":[1.0,25e-1]}', "{'b': True, 'a': (1, 2.5)}"]),
        ({"7": None, "x": "it's"}, ["{x: 'it\\'s', 7: None}"]),
        ("café", ["café", '"caf\\u00e9"']),
        (4321000.0, ["4321000", "4.321e+06"]),
        (2**60 + 1, [str(2**60 + 1)]),
        ([1], ["(1,)"]),
        ("101", ["101"]),
    ]
    near = [{"a": [2.5, 1], "b": True}, "CAFÉ", 2**60, ["1"], "0101"]
    states = near + [state for state, _ in spellings]
    search("start", lambda n: [] if n.id else states, lambda n: 0, run_dir="run")
    page = report("run")
    for number, (_, texts) in enumerate(spellings, len(near) + 1):
        for text in texts:
            page.locator("#search").fill(text)
            equal = page.locator("#matches a", has_text="equal state").locator("b")
            expect(equal).to_have_text([f"#{number}"])
            expect(page.locator("#node h2")).to_contain_text(f"#{number} ")


def test_five_fixed_messages_keep_five_rows(large, visit):
    wanted = sorted(f"50 × ValueError: {message}" for message in MESSAGES)
    assert sorted(visit(large.address).locator("#causes button").all_inner_texts()) == wanted
    said = cli("show", large.folder, "--all").stdout
    assert [row for row in wanted if row in said] == wanted


def test_a_phone_shows_the_match_of_a_search(large, visit):
    page = visit(large.address, width=390)
    page.locator("#search").evaluate("field => field.scrollIntoView({block: 'end'})")
    for text, number in (("42", 4958), ("too deep", 3753)):
        page.locator("#search").fill(text)
        for part in (page.locator("#search"), page.locator("#matches a").first):
            expect(part).to_be_in_viewport(ratio=0.99)
        expect(node(page, number).locator(".box")).to_be_in_viewport(ratio=0.99)
    page.locator("#matches a").first.click()
    expect(page.locator("#node").get_by_text("too deep").first).to_be_in_viewport()


@pytest.mark.parametrize("width", [1300, 390])
def test_a_chosen_cause_stays_in_view_with_its_controls(width, large, visit):
    page = visit(large.address, width=width)
    cause = page.locator("#causes button").first
    cause.click()
    for control in (cause, page.locator("#found"), page.locator("#next"), page.locator("#clear")):
        expect(control).to_be_in_viewport(ratio=0.99)
    expect(cause).to_be_focused()
    cause.click()
    expect(page.locator("#found")).to_be_hidden()


def test_the_causes_are_a_few_keys_away_though_the_winning_path_is_long(report):
    def evaluate(node):
        return 1 / 0 if node.state == 600 else node.state

    search(0, lambda n: [n.state + 1], evaluate, budget=Budget(600), run_dir="run")
    page = report("run")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#causes button")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#node h2")).to_have_text("#600 · failed")
    page.keyboard.press("Escape")
    expect(page.locator("#causes button")).to_have_attribute("aria-pressed", "false")


def test_a_second_click_on_the_best_result_shows_it_again(large, visit):
    page = visit(large.address, width=390)
    for _ in range(2):
        page.evaluate("scrollTo(0, 0)")
        expect(page.locator("#node h2")).not_to_be_in_viewport()
        page.locator("#result h2 a").click()
        expect(page.locator("#node h2")).to_be_in_viewport()


def test_fit_shows_every_node_of_a_large_tree_and_a_click_zooms_in(large, visit):
    page = visit(large.address)
    page.locator("#unfold").click()
    page.locator("#fit").click()
    page.locator("#tree").scroll_into_view_if_needed()
    frame, dots = page.locator("#tree").bounding_box(), page.locator("#tree .scored")
    drawn = dots.bounding_box()
    for start, size in (("x", "width"), ("y", "height")):
        assert frame[start] < drawn[start] < drawn[start] + drawn[size] < frame[start] + frame[size]
        assert drawn[size] > 0.8 * frame[size]
    columns = {mark.split(",")[0] for mark in dots.get_attribute("d").split("M")[1:]}
    assert len(columns) == 13  # one for each depth
    page.mouse.click(drawn["x"] + drawn["width"] - 3, drawn["y"] + 3)
    expect(dots).to_have_count(0)
    expect(page.locator(".node.selected .box")).to_be_in_viewport(ratio=0.99)
    expect(page.locator("#node h2")).to_contain_text("#4")
