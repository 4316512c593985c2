"""Who is confirmed, and what counts as a verdict."""

import os
import shutil
from pathlib import Path

import noises
import pytest
import verdicts
from projects import ADD_ONE, improving, in_steps, no_debugging, project
from release.test_stored_runs import rewrite
from support import cli, git, result, started, tree_of, until, write

ONLY = ["--edit", "value.txt"]


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


@pytest.mark.slow
@pytest.mark.parametrize("noise", [*noises.ADDED, "load"])
def test_a_whole_run_under_each_noise(noise):
    assert verdicts.run(noise, False, seed=0)[0] is False
    assert verdicts.run(noise, True, seed=0)[:2] == (True, True)


def test_worktrees_that_agree_are_few(tmp_path):
    project()
    outcome = result(*improving("--setup", f"echo >> {tmp_path}/setups"))
    assert outcome["verification"]["metric"]["worktrees"] == 3
    assert len(lines(tmp_path / "setups")) == 2 + 1 + 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("passing", "status"), [(13, "improved"), (11, "improved"), (10, "unchanged")]
)
def test_finalists_and_then_ancestors_meet_the_final_check_once(passing, status, tmp_path):
    project()
    final = f"tee -a {tmp_path}/log < value.txt | grep -q {passing}"
    outcome = result(*improving("--final-check", final, *ONLY, *no_debugging(), nodes=4), code=None)
    assert (outcome["status"], outcome["best"]["score"]) == (
        status,
        passing if passing > 10 else 14,
    )
    assert result("resume", code=None)["verification"] == outcome["verification"]
    assert lines(tmp_path / "log") == ["14", "13", "12", "11"][: 15 - passing]
    assert "Experiment 3 was not" in cli("show").stdout or passing == 13


def test_a_final_check_that_cannot_run_is_no_verdict(tmp_path):
    project()
    assert "cannot run" in result(*improving("--final-check", tmp_path / "suite"), code=3)["error"]
    shutil.copy("/bin/true", tmp_path / "suite")
    assert result("resume")["verification"]["final_check"]


@pytest.mark.slow
def test_time_is_kept_for_the_runners_up():
    project()
    agent = f"grep -q 13 value.txt && sleep 600; {ADD_ONE}"
    flags = ["--budget-time", 48, "--final-check", "sleep 1.5; grep -q 11 value.txt", *ONLY]
    command = improving(
        *flags, *no_debugging(), metric="sleep .45; sh measure.sh", agent=agent, nodes=None
    )
    assert result(*command)["best"]["score"] == 11


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "best"),
    [("seq 20.05 50 > value.txt", 1), ("seq 25 55 > value.txt", 2)],
)
def test_a_smaller_change_within_the_noise_goes_first(edit, best, tmp_path):
    project()
    noisy = f"awk -v n=$(wc -l < {tmp_path}/log) 'NR == 1 {{print $1 + n * n % 11 / 20}}' value.txt"
    metric = f"echo >> {tmp_path}/log; {noisy}"
    agent = in_steps("echo 20 > value.txt", f"{edit}; echo Added dead code")
    outcome = result(
        *improving("--edit", "*", *no_debugging(), metric=metric, agent=agent, nodes=2)
    )
    assert (tree_of(outcome).best.id, outcome["best"]["id"]) == (2, best)
    assert ("Experiment 2 scored" in cli("show").stdout) == (best == 1)
    assert result("resume")["best"] == outcome["best"]
    cli("clean")
    assert git("branch").split() == [outcome["best"]["branch"], "*", "main"]


@pytest.mark.slow
def test_a_confirmed_winner_stands_until_another_is_confirmed():
    project(**{"measure.sh": "cat value.txt; cp value.txt model"})
    holdout = "test $(cat value.txt) = 12 && echo 0 || cat value.txt"
    first = result(*improving("--holdout", holdout, "--keep", "model", *ONLY, *no_debugging()))
    kept = Path(first["run_dir"], "kept/model")
    for _ in range(2):
        again = result("resume", "--budget-nodes", 2)
        assert (again["best"], kept.read_text()) == (first["best"], "11\n")
    assert "Experiment 2 was not confirmed" in cli("show").stdout
    cli("clean")
    assert git("branch").split() == [first["best"]["branch"], "*", "main"]
    assert (result("resume", "--budget-nodes", 3)["best"]["score"], kept.read_text()) == (
        13,
        "13\n",
    )


def test_a_confirmed_winner_outlives_a_killed_resume(tmp_path):
    project()
    agent = f"grep -q 12 value.txt && touch {tmp_path}/hung && sleep 600; {ADD_ONE}"
    branch = result(*improving(*no_debugging(), agent=agent))["best"]["branch"]
    with started("resume", "--budget-nodes", 3) as process:
        until((tmp_path / "hung").exists)
        process.kill()
    cli("clean")
    assert f"git merge {branch}" in cli("show").stdout


def tool(tmp_path):
    """The environment in which the metric's tool is found."""
    write({"bin/scorer": "#!/bin/sh\ncat value.txt"}, tmp_path)
    (tmp_path / "bin/scorer").chmod(0o755)
    return os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}


@pytest.mark.slow
def test_a_resume_with_a_broken_baseline_pays_for_nothing(tmp_path):
    project()
    cli(*improving(metric="scorer"), env=tool(tmp_path))
    outcome = result("resume", "--budget-nodes", 3, code=3)
    assert (outcome["nodes"], outcome["usage"]["calls"]) == (1, 1)
    assert "scorer: not found" in outcome["error"]
    assert result("resume", env=tool(tmp_path))["nodes"] == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("who", "slow"),
    [
        ("--metric", False),
        ("--check", False),
        ("--build", False),
        ("--setup", False),
        ("--metric", True),
    ],
)
def test_a_machine_that_breaks_midway_blames_no_candidate(who, slow, tmp_path):
    """A slow baseline is measured again only once a failure repeats."""
    project()
    pause = f"mkdir {tmp_path}/paused && sleep 4; " if slow else ""
    command = f"{pause}test ! -e {tmp_path}/down && sh measure.sh"
    agent = f"grep -q 11 value.txt && mkdir {tmp_path}/once {tmp_path}/down; {ADD_ONE}"
    flags = [who, command, "--strategy", "linear_search"]
    outcome = result(*improving(*flags, agent=agent, nodes=3), code=3)
    assert " is at fault. Fix what has changed" in outcome["error"]
    (tmp_path / "down").rmdir()
    outcome = result("resume")
    assert [node.error for node in tree_of(outcome)] == [None] * 4
    assert outcome["usage"]["calls"] == 3 + slow


def nth(path, *numbers):
    """A command that fails on these of its runs."""
    return f"echo >> {path}; case $(wc -l < {path}) in {'|'.join(map(str, numbers))}) exit 1;; esac"


def test_a_setup_that_fails_once_in_the_search_costs_no_experiment(tmp_path):
    project()
    assert result(*improving("--setup", nth(tmp_path / "log", 3)))["usage"]["calls"] == 1


@pytest.mark.parametrize("failing", [4, 5, 9])
def test_a_setup_that_fails_in_the_confirmation_is_no_verdict(failing, tmp_path):
    project()
    outcome = result(*improving("--setup", nth(tmp_path / "log", failing)), code=3)
    assert "could not finish" in outcome["error"]
    assert result("resume")["status"] == "improved"


@pytest.mark.parametrize(("value", "codes"), [(10, (3, 0)), (11, (1, 1))])
def test_only_the_winners_own_failure_is_final(value, codes, tmp_path):
    project()
    last = {10: 5, 11: 3}[value]
    metric = f"if grep -q {value} value.txt; then {nth(tmp_path / 'log', last)}; fi; sh measure.sh"
    cli(*improving(*ONLY, metric=metric), code=codes[0])
    cli("resume", code=codes[1])


def test_a_stored_outage_is_measured_again(tmp_path):
    project()
    metric = f"if grep -q 11 value.txt; then {nth(tmp_path / 'log', 2)}; fi; sh measure.sh"
    cli(*improving("--run-dir", "../run", *ONLY, metric=metric), code=1)
    as_released = lambda text: text.replace(',"blame":"winner"', "").replace(
        "The metric exited", "The setup exited"
    )
    rewrite(Path("../run/journal.jsonl"), as_released)
    assert result("resume", "../run")["status"] == "improved"


@pytest.mark.slow
def test_two_runs_take_turns_at_measuring(tmp_path):
    project()
    lock = tmp_path / "lock"
    metric = f"mkdir {lock} || touch {tmp_path}/overlap; sleep .1; rmdir {lock}; sh measure.sh"
    runs = [started(*improving(metric=metric, nodes=2)) for _ in range(2)]
    assert any(["take turns" in run.communicate()[1] for run in runs])  # noqa: C419
    assert [run.returncode for run in runs] == [0, 0]
    assert not (tmp_path / "overlap").exists()
