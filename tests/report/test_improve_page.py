"""The page of one `improve` run, whose repository is gone by the time that it is read."""

import itertools
import json
import shutil
import subprocess
import threading
import time
from types import SimpleNamespace

import pytest
from pages import copied, node, rows
from playwright.sync_api import expect
from projects import improving, unsuspicious
from scripted import Calls, Server
from support import ROOT, cli, git, repository, tree_of, write

pytestmark = pytest.mark.slow

MEASURE = """a=$(cat a) b=$(cat b); echo $a > model.bin
test $b != broken || python3 -c 'def f(): raise KeyError("no such row")
f()' || exit 1
echo '{"score": '$((a + b))', "size": '$a', "speed": '$b', "cases": {"a": '$a', "b": '$b'}}'
"""
# The finishing pass merges the first two. The rest come out the same whatever they build on.
EDITS = [{"a": 20}, {"b": 15}, {"b": "broken"}, *({"a": a, "b": 15} for a in (90, 25, 5))]


def agent():
    turns, both_have_begun = itertools.count(), threading.Barrier(2)

    def script(body):
        if len(body["messages"]) > 1:
            return "Changed a number"
        edits = EDITS[turn := next(turns)].items()
        if turn < 2:
            both_have_begun.wait(60)
        return Calls([("write", {"path": path, "text": f"{value}\n"}) for path, value in edits])

    return unsuspicious(script)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("improve")
    with pytest.MonkeyPatch.context() as patch, Server(agent()) as server:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        files = {"a": "10\n", "b": "10\n", "measure.sh": MEASURE, ".gitignore": "model.bin"}
        repository(files, folder / "project")
        patch.chdir(folder / "project")
        settings = {"search_strategy": {"type": "adaptive", "params": {"code_debug_tries": 0}}}
        write({"../settings.yaml": json.dumps(settings)})
        flags = ["--require", "size<=50", "--keep", "*.bin", "--workers", 2]
        flags += ["--config", "../settings.yaml", "--run-dir", "../run", *server.flags]
        cli(*improving(*flags, agent=None, nodes=2))
        cli("resume", "../run", "--workers", 1, "--budget-nodes", 6, "--hint", "Try <b> next.")
        said = cli("show", "../run", "--html", "../page.html", "--node", 4).stdout
        git("clone", "-q", "--single-branch", "--no-local", ".", "../colleague")
        patch.chdir(folder)
        shutil.rmtree("project")
        cli("show", "run", "--html", "later.html")
    address, tree = (folder / "page.html").as_uri(), tree_of(folder / "run")
    return SimpleNamespace(folder=folder, address=address, said=said, best=tree.best, tree=tree)


@pytest.mark.parametrize("name", ["page.html", "later.html"])
def test_a_winner_shows_its_whole_change_and_its_own_step_on_request(name, run, visit):
    page = visit((run.folder / name).as_uri())
    for place in ("#result", "#node"):
        expect(page.locator(f"{place} .removed")).to_have_text(["-10", "-10"])
        expect(page.locator(f"{place} .added")).to_have_text(["+25", "+15"])
    page.get_by_text("This step's own change").click()
    own = page.locator("#node details .removed").first
    expect(own).to_have_text(f"-{run.best.parent.metrics['size']:g}")
    patch = copied(page.locator("#result .copy").first)
    assert patch.startswith("diff --git")
    apply = ["git", "-C", run.folder / "colleague", "apply", "--check"]
    subprocess.run(apply, input=patch, text=True, check=True)
    assert copied(page.locator("#result .copy").last).endswith("run --commit")


def test_the_verdict_says_what_was_measured_and_how(run, visit):
    page = visit(run.address)
    facts = page.locator("#verdict dl")
    for text in ("sh measure.sh; higher is better", "None, so only the metric", "scripted"):
        expect(facts.get_by_text(text)).to_be_in_viewport()
    expect(facts).to_contain_text(time.strftime("%Y-"))
    expect(page.locator("#verdict")).not_to_contain_text("During the search")


def test_a_noisy_baseline_has_its_two_figures_explained(report):
    stored = ROOT / "tests/fixtures/format-1/ended/improve"
    verdict, said = report(stored).locator("#verdict"), cli("show", stored).stdout
    for text in ("During the search it measured", "lower is better", "python3 -m unittest"):
        expect(verdict).to_contain_text(text)
        assert text in said


def test_a_failure_starts_with_the_errors_own_lines(run, visit):
    page = visit(f"{run.address}#node-4")
    error = page.locator("#node pre").first
    expect(error).to_be_in_viewport()
    for text in (error.inner_text(), run.said.partition("── Error\n")[2]):
        assert text.startswith("Traceback")
        assert text.index("KeyError: 'no such row'") < text.index("exited with status 1")
    expect(page.locator("#causes button")).to_have_text(
        "1 × KeyError: 'no such row', in the metric"
    )


def test_cases_bounds_hints_and_kept_files(run, visit):
    page = visit(run.address)
    assert rows(page.locator("#tables")) == [
        ["Case", "Baseline", "Best", "Change"],
        ["a", "10", "25", "+150.0%"],
        ["b", "10", "15", "+50.0%"],
        ["Bound", "Baseline", "Best"],
        ["size<=50", "10, met", "25, met"],
    ]
    notes = page.locator("#notes li")
    expect(notes).to_have_text(["Try <b> next. (from experiment 4 on)", "model.bin"])
    page.locator("#search").fill("#5")
    expect(page.locator("#node .warning")).to_contain_text("It breaks a bound")
    assert ["size", "10", "90", "+800%"] in rows(page.locator("#node"))
    expect(node(page, 5)).to_contain_class("breaks")


def test_the_front_follows_the_readers_directions(run, visit):
    page = visit(run.address)
    front = page.locator("#front a")
    expect(page.locator("#y-metric")).to_have_value("size")
    expect(page.locator("#y-direction")).to_have_value("min")
    page.locator("#x-direction").select_option("max")  # The run does not say that of its speed.
    expect(front).to_have_text(["#7"])
    page.locator("#y-direction").select_option("max")
    expect(front).to_have_text(["#6"])  # and not 5, which breaks a bound
    page.locator("#x-metric").select_option("score")
    page.locator("#y-direction").select_option("min")
    assert front.first.inner_text() == "#6"
    assert front.last.inner_text() == "#7"
    assert page.locator("#scatter .front").get_attribute("d").count("M") == front.count() == 4
    assert page.locator("#scatter .rings").get_attribute("d").count("M") == 1


def test_a_merge_is_drawn_and_linked_to_both_parents(run, visit):
    page = visit(f"{run.address}#node-3")
    assert sorted(page.locator("#node p a").all_inner_texts()) == ["#1", "#2"]
    assert page.locator("#tree .merging").get_attribute("d").count("M") == 1
    lineage = sorted(each.id for each in run.tree.lineage(run.best))
    assert lineage[:4] == [0, 1, 2, 3]
    expect(page.locator("#path a")).to_have_text([f"#{number}" for number in lineage])


def test_an_agents_conversation_is_shown_turn_by_turn(run, visit):
    page = visit(f"{run.address}#node-5")
    turns = page.locator("#node details", has_text="scripted")
    expect(turns.locator("summary")).to_contain_text(["write a", "edit"])
    for turn in turns.all():
        turn.locator("summary").click()
    expect(turns.first).to_contain_text("Try <b> next.")
    for text in ("It calls write", "path: a text: 90", "Wrote a."):
        expect(turns.first).to_contain_text(text)
    expect(turns.last).to_contain_text("Changed a number")
    assert "It calls write" in run.said
