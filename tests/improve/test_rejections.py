"""`steer --reject`."""

from pathlib import Path

import pytest
from improve.test_advice import gated, own_commit, waiting
from improve.test_briefing import prompts, recording
from projects import ADD_ONE, improving, in_steps, project, strategy
from release.cut_runs import PLUGIN, model
from support import ASSERTS, cli, git, refusal, result, started, tree_of, until, write, wrong

REASON = "It breaks <b>the</b> API."
SUM = "cat *.txt | awk '{ total += $1 } END { print total }'\n"


def scores(outcome):
    return [node.score for node in tree_of(outcome)]


def test_a_rejection_shows_at_once_and_the_resume_finds_another_change():
    project()
    agent = recording(in_steps("echo 50 > value.txt", "echo 50 > value.txt", "echo 20 > value.txt"))
    first = result(*improving(agent=agent))
    said = cli("steer", "--reject", REASON).stdout
    assert "Turned down experiment 1" in said and "--budget-nodes 2" in said
    assert "turned down already" in refusal("steer", "--reject", "Again.")
    assert all(words in refusal("apply") for words in (REASON, "--node 1", "branchwise resume"))
    assert "was turned down" in refusal(*improving("--from", first["run_dir"]))
    shown = cli("show").stdout
    assert f"Turned down. You turned experiment 1 down: {REASON}" in shown
    assert "branchwise apply" not in shown and "git merge" not in shown
    cli("show", "--html", "../page.html")
    assert "experiment 1 down: It breaks &lt;b&gt;" in Path("../page.html").read_text()
    cli("clean")
    git("gc", "-q", "--prune=now")

    outcome = result("resume", "--budget-nodes", 2)
    assert (outcome["best"]["score"], scores(outcome)) == (20, [10, None, 20])
    assert outcome["turned_down"] == [{"id": 1, "reason": REASON}]
    assert tree_of(outcome)[2].parent.id == 0
    assert [REASON in prompt for prompt in prompts()[:3]] == [False, True, True]
    assert "turned down an earlier result" in prompts()[1]
    assert result(*improving("--from", first["run_dir"], agent=ADD_ONE))["baseline"]["score"] == 20
    cli("apply", first["run_dir"], "--node", 1, "--commit")
    assert Path("value.txt").read_text() == "50\n" and "10 → 50" in git("log", "-1")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["adaptive", "llm_tree_search", "linear_search"])
def test_no_strategy_builds_on_it_or_returns_it_in_another_form(kind):
    project(**{"value.py": "print(10)\n", "measure.sh": "python3 value.py\n"})
    edits = [
        "echo 'print(50)' > value.py",
        r"printf '# A remark.\n\nprint( 50 )\n' > value.py",
        r"printf 'print(50)\nunused = 1\n' > value.py",
        "echo 'print(11)' > value.py",
    ]
    flags = [*strategy(kind, code_debug_tries=0), "--target", 50]
    assert result(*improving(*flags, agent=in_steps(*edits), nodes=4))["stop_reason"] == "target"
    assert "--budget" not in cli("steer", "--reject", REASON).stdout
    outcome = result("resume")
    assert (scores(outcome), outcome["best"]["id"]) == ([10, None, None, None, 11], 4)
    assert {node.parent.id for node in tree_of(outcome).nodes[1:]} == {0}


@pytest.mark.slow
def test_it_is_not_returned_in_a_descendant_and_a_fallback_is_confirmed():
    project(**{"measure.sh": SUM, "a.txt": "0\n", "b.txt": "0\n"})
    agent = in_steps("echo 2 > a.txt", "echo 9 > b.txt", "echo 1 > a.txt", "exit 1", "exit 1")
    flags = [*strategy("linear_search", code_debug_tries=0), "--patience", 1]
    first = result(*improving(*flags, agent=agent, nodes=9))
    assert (scores(first), first["stop_reason"]) == ([10, 12, 21, 20], "patience")
    cli("steer", "--reject", REASON)
    outcome = result("resume")
    assert (scores(outcome), outcome["best"]["id"]) == ([10, 12, None, None, None], 1)
    assert outcome["verification"]["metric"]["best"] == 12
    cli("steer", "--reject", "Nor that.")
    assert result("resume", code=1)["best"]["id"] == 0
    assert "Nor that." in refusal("apply")
    assert "no confirmed winner" in refusal(*improving("--from", first["run_dir"]))


@pytest.mark.slow
def test_a_rejected_merge_is_not_made_again():
    project(**{"measure.sh": SUM, "a.txt": "0\n", "b.txt": "0\n"})
    result(*improving(agent=f"test $(cat a.txt) = 0 && {in_steps('echo 2 > a.txt')}"))
    own_commit({"b.txt": "5\n"})
    cli("steer", "--try", "mine")
    assert scores(result("resume", "--budget-nodes", 3)) == [10, 12, 15, 17]
    cli("steer", "--reject", REASON)
    own_commit({"a.txt": "2\n", "b.txt": "5\n", "value.txt": "11\n"})
    cli("steer", "--try", "mine")
    outcome = result("resume", "--budget-nodes", 5)
    assert (scores(outcome), outcome["best"]["id"]) == ([10, 12, 15, None, None, None], 2)


@pytest.mark.slow
def test_an_earlier_winner_comes_back_with_its_own_kept_files():
    project(**{"measure.sh": "mkdir -p out; cp value.txt out/model; cat value.txt\n"})
    first = result(*improving("--keep", "out/model", *strategy("linear_search")))
    model = Path(first["run_dir"], "kept/out/model")
    assert result("resume", "--budget-nodes", 2)["best"]["id"] == 2 and model.read_text() == "12\n"
    cli("steer", "--reject", REASON)
    assert result("resume")["best"]["id"] == 1 and model.read_text() == "11\n"
    cli("steer", "--reject", REASON)
    result("resume", code=1)
    assert not model.exists()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["adaptive", "llm_tree_search"])
def test_a_run_that_is_going_takes_it(kind, tmp_path):
    project(**{"measure.sh": SUM, "a.txt": "0\n", "b.txt": "0\n"})
    steps = in_steps("echo 9 > a.txt", "echo 9 > a.txt; echo 5 > b.txt", "echo 1 > b.txt")
    agent = gated(gate := tmp_path / "gate", steps)
    folder = Path(result(*improving(*strategy(kind, code_debug_tries=0), agent=agent))["run_dir"])
    with started("resume", "--budget-nodes", 3) as process:
        waiting(gate)
        assert "The run is going" in cli("steer", "--reject", REASON).stdout
        until(lambda: not list((folder / "inbox").iterdir()))
        assert "turned down already" in refusal("steer", "--reject", REASON)
        gate.touch()
        assert process.wait(60) == 0
    assert scores(result("show")) == [10, None, None, 11]


@pytest.mark.slow
def test_a_strategy_of_the_users_does_not_build_on_it(serve):
    project()
    write({"../mine.py": PLUGIN})
    flags = ["--strategy", "mine", "--plugin", "../mine.py", *serve(model).flags]
    agent = in_steps("echo 50 > value.txt", "echo 20 > value.txt")
    result(*improving(*flags, agent=agent))
    cli("steer", "--reject", REASON)
    outcome = result("resume", "--budget-nodes", 2)
    assert (scores(outcome), tree_of(outcome)[2].parent.id) == ([10, None, 20], 0)


def test_a_bad_rejection_disturbs_nothing(serve):
    project()
    folder = Path(result(*improving(agent="echo 1 > value.txt"), code=1)["run_dir"])
    for words, arguments in {
        "--reject cannot be": [" "],
        "give some words": [""],
        "20,000 characters": ["x" * 20_001],
        "Give one of": [REASON, "--stop"],
        "no proven result to turn down": [REASON],
    }.items():
        assert words in refusal("steer", "--reject", *arguments)
    assert not (folder / "inbox").exists()
    write({"1.json": '{"topic": "reject", "text": "No.", "node": "1"}'}, folder / "inbox")
    assert "is damaged" in cli("resume", code=1).stderr

    write({"tests.py": ASSERTS})
    solving = ["solve", "Double it.", "--tests", "tests.py", *serve(wrong).flags]
    cli(*solving, "--budget-nodes", 1, code=1)
    assert "--reject is for" in refusal("steer", "--reject", REASON)
