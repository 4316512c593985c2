"""The evidence on the page of `solve --check`: the tests, the patches and the doubts."""

import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from page_evidence import PHONE, clipped, facts_of, in_folder, is_uncrowned
from pages import copied, rows
from playwright.sync_api import expect
from solve.patch.calc import PYTEST
from solve.patch.stats import (
    BREAKING,
    PLAUSIBLE,
    RIGHT,
    USERS,
    asserting,
    attempt,
    replaying,
    stats,
)
from solve.patch.test_second_look import EXAMPLE, NOTHING, in_turn, solving, writing
from support import cli, result

pytestmark = pytest.mark.slow

WIDE = "median([1, 3, 7, 9]) == 5"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Attempt 1 is right, but its test is wrong. It wins with the test of 2, which breaks one."""
    with in_folder(tmp_path_factory) as folder:
        stats()
        appended = {"stats.py": BREAKING, "tests/test_stats.py": f"{USERS}\n\n{asserting(WIDE)}"}
        wrong_test = attempt(RIGHT, "median([1, 3]) == 1  # <b>", "wrong")
        outcome = result(*replaying(wrong_test, appended), "--edit", "stats.py")
        cli("show", "--html", "../page.html")
        before = cli("show", "--node", 2).stdout
        cli("clean")
        cli("show", "--html", "../cleaned.html")
        after = [cli("show", "--node", number).stdout for number in (1, 2)]
        branches = [node["state"]["branch"] for node in result("show")["tree"]]
        cli("steer", "--reject", "Too clever.")
        cli("show", "--html", "../rejected.html")
        rejected = cli("show").stdout, cli("runs").stdout
    return SimpleNamespace(
        page=lambda name="page": (folder / f"{name}.html").as_uri(), project=folder / "project",
        outcome=outcome, before=before, after=after, branches=branches, rejected=rejected,
    )  # fmt: skip


def test_patches_are_set_against_tests(run, visit):
    page = visit(run.page())
    table = page.locator("#patches")
    expect(table.locator("h2")).to_have_text("Patches against tests")
    assert [row[1:4] for row in rows(table)] == [
        ["Your tests", "Test of 1", "Test of 2"],
        ["pass", "FAIL", "pass"],
        ["1 failing", "FAIL", "FAIL"],
    ]
    expect(table.locator("td:first-child")).to_contain_text(["★ attempt 1", "attempt 2"])
    table.get_by_role("link", name="attempt 2").click()
    expect(page.locator("#node h2").first).to_contain_text("#2")


def test_the_reproducing_test_has_its_source_its_failure_and_its_pass(run, visit):
    page = visit(run.page())
    proof = page.locator("#tests .proof")
    expect(proof.locator("h2")).to_have_text("The reproducing test")
    expect(proof.locator("h3").first).to_have_text("Changes to tests/test_stats.py")
    expect(proof.locator(".source")).to_contain_text(f"+    assert {WIDE}")
    expect(proof.locator(".before")).to_contain_text("assert 7 == 5")
    expect(proof.locator(".after")).to_contain_text("passed")
    links = proof.locator("a").evaluate_all("all => all.map((a) => a.hash)")
    assert links == ["#node-2", "#node-0", "#node-1"]
    other = page.locator("#tests details")
    other.locator("summary").click()
    expect(other.locator(".source")).to_contain_text("median([1, 3]) == 1  # <b>")
    expect(other).to_contain_text("After, with attempt 1: it fails")


@pytest.mark.parametrize("width", [1300, PHONE])
def test_doubts_stand_right_below_the_headline(width, run, visit):
    page = visit(run.page(), width=width)
    doubts = page.locator("#verdict .doubts")
    expect(page.locator("h1")).to_have_text("Self-tested")
    expect(page.locator("h1")).not_to_have_class("good")
    expect(doubts).to_be_in_viewport(ratio=1)
    expect(doubts.locator("li")).to_have_text(run.outcome["evidence"]["doubts"])
    expect(doubts.locator("h2 a")).to_have_attribute("href", "#node-1")
    reason = page.locator("#verdict").get_by_text("passes a test that a model wrote")
    assert doubts.bounding_box()["y"] < reason.bounding_box()["y"]


def test_a_phone_shows_every_cell_with_its_heading(run, visit):
    page = visit(run.page(), width=PHONE)
    assert clipped(page, "#tables td, #tables pre") == []
    label = "cell => getComputedStyle(cell, '::before').content"
    assert "Test of 1" in page.locator("#patches td.fails").first.evaluate(label)


def test_the_commands_work_in_the_folder_that_the_page_names(run, visit):
    page = visit(run.page())
    folder = page.locator("#folder code").inner_text()
    assert Path(folder) == run.project
    read = shlex.split(copied(page.locator("#result .command .copy").first))
    diff = subprocess.run(read, cwd=folder, capture_output=True, text=True, check=True).stdout
    assert f"+    assert {WIDE}" in diff


def test_branches_that_clean_has_deleted_are_known_to_be_gone(run, visit):
    gone = facts_of(visit(run.page("cleaned")))["gone"]
    assert facts_of(visit(run.page()))["gone"] == []
    assert run.branches[2] in gone
    assert run.outcome["best"]["branch"] not in gone
    assert f"{run.branches[2]}\n" in run.before
    assert f"{run.branches[2]} (deleted)\n" in run.after[1]
    assert ("(deleted)" in run.after[0]) == (run.branches[1] in gone)


def test_a_result_that_was_turned_down_is_not_the_best(run, visit):
    page, (said, listed) = visit(run.page("rejected")), run.rejected
    expect(page.locator("h1")).to_have_text("Turned down")
    assert is_uncrowned(page, said)
    assert "turned down  –" in listed


def test_a_patch_that_the_holdout_refused_is_not_the_best(report):
    stats(**{"tests/test_even.py": asserting(WIDE)})
    cli(*replaying({"stats.py": RIGHT}), "--holdout", "false", code=1)
    page = report()
    assert is_uncrowned(page, cli("show").stdout)
    expect(page.locator("#result")).to_contain_text("The closest is attempt 1")
    expect(page.locator("#patches")).to_contain_text("Refused: It passes the check, but is wrong")


def test_the_users_own_test_can_be_the_reproducing_one(report):
    stats(**{"tests/test_even.py": asserting(WIDE)})
    cli(*replaying({"stats.py": RIGHT}))
    page = report()
    expect(page.locator("h1")).to_have_class("good")
    expect(page.locator("#tests .proof code")).to_have_text(PYTEST)
    expect(page.locator("#tests .before")).to_contain_text("test_even: assert 7 == 5")
    expect(page.locator("#tests .after")).to_contain_text("2 of 2 tests pass")


def test_the_test_of_a_second_look_has_its_source(serve, report):
    stats(**{"tests/test_bug.py": asserting(EXAMPLE)})
    cli(*solving(in_turn(serve, writing(PLAUSIBLE), writing(claim=WIDE), writing(RIGHT), NOTHING)))
    page = report()
    assert [row[2] for row in rows(page.locator("#patches"))] == ["Second look", "pass", "FAIL"]
    test = page.locator("#tests > *", has_text="Second look")
    expect(test.locator(".source")).to_contain_text(f"assert {WIDE}")
    expect(test.locator(".before")).to_contain_text("assert 7 == 5")
