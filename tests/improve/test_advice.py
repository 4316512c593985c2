"""`steer`, `--hint` and `--from`."""

import shutil
from pathlib import Path

import pytest
from improve.test_briefing import prompts, recording
from projects import ADD_ONE, improving, project
from release.cut_runs import PLUGIN, model
from support import (
    ASSERTS,
    checkout_state,
    cli,
    git,
    refusal,
    result,
    started,
    tree_of,
    until,
    write,
    wrong,
)  # fmt: skip


def gated(gate, agent=ADD_ONE):
    """An agent whose second run waits for the gate."""
    wait = f"until test -e {gate}; do sleep .02; done"
    return recording(
        f"if ! mkdir {gate}.first 2>&-; then touch {gate}.waiting; {wait}; fi; {agent}"
    )


def waiting(gate):
    until(Path(f"{gate}.waiting").exists)


def own_commit(files, start="main"):
    git("checkout", "-q", "-B", "mine", start)
    write(files)
    git("add", ".")
    git("commit", "-qm", "My own idea")
    git("checkout", "-q", "main")


@pytest.mark.slow
def test_a_hint_reaches_the_steps_that_begin_after_it_and_survives_a_kill(tmp_path):
    project()
    with started(*improving(agent=gated(gate := tmp_path / "gate"), nodes=3)) as process:
        waiting(gate)
        assert "Sent to" in cli("steer", "--hint", "Think of {{ é }} $(x).").stdout
        process.kill()
    assert "waits for: branchwise resume" in cli("steer", "--hint", "A second thought.").stdout
    gate.touch()
    result("resume", "--hint", "And a third.")
    result("resume", "--budget-nodes", 4)
    counts = [
        [p.count(hint) for hint in ("{{ é }} $(x).", "second th", "a third")] for p in prompts()
    ]
    assert counts == [[0, 0, 0]] * 3 + [[1, 1, 1]] * 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["adaptive", "llm_tree_search", "linear_search", "mine"])
def test_a_commit_of_the_users_is_measured_once_and_can_win(kind, serve):
    project()
    write({"../mine.py": PLUGIN})
    flags = ["--strategy", kind, "--plugin", "../mine.py"]
    flags += serve(model).flags if kind == "mine" else []
    folder = Path(result(*improving(*flags))["run_dir"])
    own_commit({"value.txt": "50\n"})
    cli("steer", "--try", "mine")
    shutil.copytree(folder / "inbox", "../inbox")
    before = checkout_state()
    outcome = result("resume", "--budget-nodes", 2)
    assert (outcome["best"]["score"], outcome["best"]["commit"]) == (50, git("rev-parse", "mine"))
    assert tree_of(outcome)[2].state["idea"] == "My own idea"
    shutil.copytree("../inbox", folder / "inbox", dirs_exist_ok=True)  # as after a kill
    outcome = result("resume", "--budget-nodes", 6)
    assert [node.action for node in tree_of(outcome)].count("try") == 1
    assert kind == "mine" or outcome["best"]["score"] > 50
    cli("clean")
    assert checkout_state() == before


def test_a_tried_commit_hangs_under_its_experiment_and_is_held_to_the_rules():
    project()
    first = result(*improving())
    own_commit({"measure.sh": "echo 99\n"}, first["best"]["branch"])
    cli("steer", "--try", "mine")
    outcome = result("resume", "--budget-nodes", 2)
    node = tree_of(outcome)[2]
    assert (node.parent.id, node.score, outcome["best"]["score"]) == (1, None, 11)
    assert "measure.sh is protected" in node.error


@pytest.mark.slow
def test_a_stop_confirms_what_there_is_and_holds_only_once(tmp_path):
    project()
    with started(*improving(agent=gated(gate := tmp_path / "gate"), nodes=3)) as process:
        waiting(gate)
        cli("steer", "--stop")
        assert process.wait(60) == 0
    shown = result("show")
    assert (shown["status"], shown["stop_reason"], shown["nodes"]) == ("improved", "stopped", 1)
    gate.touch()
    assert result("resume")["nodes"] == 3


def test_a_stop_outlasts_a_kill_during_the_confirmation(tmp_path):
    project()
    stall = f"test $(cat value.txt) = 10 || ! rm {tmp_path}/stall || sleep 600"
    agent = gated(gate := tmp_path / "gate")
    with started(
        *improving("--check", stall, "--edit", "value.txt", agent=agent, nodes=3)
    ) as process:
        waiting(gate)
        (tmp_path / "stall").touch()
        cli("steer", "--stop")
        until(lambda: not (tmp_path / "stall").exists())
        process.kill()
    outcome = result("resume")
    assert (outcome["status"], outcome["stop_reason"], outcome["nodes"]) == (
        "improved",
        "stopped",
        1,
    )


def test_bad_advice_disturbs_nothing():
    project()
    assert "no run" in refusal("steer", "--stop")
    folder = Path(result(*improving())["run_dir"])
    journal = (folder / "journal.jsonl").read_bytes()
    for words, arguments in {
        "names no commit": ["--try=--all"],
        "Unknown run": ["nowhere", "--stop"],
        "Give one of": ["--stop", "--hint", "x"],
        "give some words": ["--hint", " "],
        "20,000 characters": ["--hint", "x" * 20_001],
    }.items():
        assert words in refusal("steer", *arguments)
    assert "names no commit" in refusal(*improving("--from", "nowhere"))
    assert [path.name for path in folder.parent.glob("*/*")] == ["journal.jsonl"]
    assert (folder / "journal.jsonl").read_bytes() == journal
    write({"1.json": "{", "2.json": '{"topic": "try", "commit": 3}'}, folder / "inbox")
    assert cli("resume").stderr.count("is damaged") == 2


def test_solve_takes_hints_and_a_stop(serve):
    write({"tests.py": ASSERTS})
    server = serve(wrong)
    solving = ["solve", "Double it.", "--tests", "tests.py", *server.flags, "--workers", 1]
    with started(*solving, "--hint", "Use a product.", "--budget-nodes", 10_000) as process:
        until(lambda: server.requests)
        assert "--try is for" in refusal("steer", "--try", "HEAD")
        cli("steer", "--hint", "Not a sum.")
        until(lambda: "Not a sum." in server.prompts[-1])
        cli("steer", "--stop")
        assert process.wait(60) == 1
    assert all("Use a product." in prompt for prompt in server.prompts)
    assert result("show")["stop_reason"] == "stopped"


def test_a_patch_takes_a_hint():
    project()
    check = ["--check", "grep -q 11 value.txt", "--edit", "value.txt", "--allow-write", ".."]
    cli("solve", "Raise it.", *check, "--agent-command", recording(), "--hint", "Add just one.")
    assert "Add just one." in prompts()[0]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["flag", "variable", "file"])
def test_a_run_starts_from_any_commit(source, monkeypatch):
    project()
    own_commit({"value.txt": "50\n"})
    write({"../config.yaml": "from: mine" if source == "file" else ""})
    monkeypatch.setenv("BRANCHWISE_FROM", "mine" if source == "variable" else "")
    flags = ["--from", "mine"] if source == "flag" else ["--config", "../config.yaml"]
    assert result(*improving(*flags))["baseline"]["score"] == 50
    git("branch", "-D", "mine")
    assert result("resume", "--budget-nodes", 2)["baseline"]["score"] == 50


@pytest.mark.slow
def test_a_run_goes_on_from_anothers_winner_with_what_that_learnt():
    project()
    first = Path(result(*improving(agent=f"{ADD_ONE}; echo Added one at first"))["run_dir"]).name
    second = result(*improving("--from", first, agent=recording()))
    assert (second["baseline"]["score"], second["best"]["score"]) == (11, 12)
    assert "Added one at first" in prompts()[0]
    cli("apply")
    assert Path("value.txt").read_text() == "12\n"
    lost = result(*improving(agent="echo 1 > value.txt"), code=1)["run_dir"]
    assert "no confirmed winner" in refusal(*improving("--from", lost))
