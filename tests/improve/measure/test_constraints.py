"""Bounds, regressions, the least gain, and the dry run."""

import json
from pathlib import Path

import pytest
from projects import improving, in_steps, printing, project
from support import cli, git, refusal, result, tree_of


def line(score, **more):
    return json.dumps({"score": score, **more})


@pytest.mark.parametrize("bound", ["size<=110", "size <= 110%", "size<=0.11MB"])
def test_a_node_that_breaks_a_bound_keeps_its_score_and_is_never_the_best(bound):
    outputs = ["size: 100kB\n9", "size: 1MB\n1", "2", "size: 110 kB\n5"]
    outcome = result(*printing(*outputs, flags=["--require", bound, "--target", 2]))
    assert [(n.score, n.feasible) for n in tree_of(outcome)][1:] == [
        (1, False),
        (2, False),
        (5, True),
    ]
    assert (outcome["best"]["metrics"], outcome["baseline"]["metrics"]) == (
        {"size": 110},
        {"size": 100},
    )
    assert f"It breaks {bound}: 1000, against a limit of 110." in cli("show", "--node", 1).stdout


def test_a_gain_only_out_of_bounds_is_explained():
    done = cli(*printing(line(9, n=1), line(1, n=0), flags=["--require", "n>=1"]), code=1)
    assert "Experiment 1 scored 1. It breaks n>=1" in done.stdout


def test_meeting_a_bound_that_the_baseline_breaks_is_a_gain():
    outputs = [line(1, size=300), line(2, size=200), line(3, size=90)]
    outcome = result(*printing(*outputs, flags=["--require", "size<=100", "--holdout", "echo 1"]))
    assert [node.parent.id for node in tree_of(outcome).nodes[1:]] == [0, 1]
    assert outcome["best"]["score"] == 3
    assert "Improved. The baseline breaks the bound size<=100" in cli("show").stdout


def test_no_experiment_meets_a_bound_that_the_baseline_breaks():
    command = printing(line(9, size=300), line(1, size=200), flags=["--require", "size<=100"])
    assert "Neither the baseline nor any" in cli(*command, code=1).stdout


def test_the_tree_strategy_builds_on_a_node_that_is_out_of_bounds_and_tells_its_agent(tmp_path):
    project()
    agent = f"cat $BRANCHWISE_PROMPT_FILE > {tmp_path}/told; " + in_steps(
        "echo 30 > value.txt", "echo 19 > value.txt"
    )
    outcome = result(
        *improving("--require", "score<=20", "--strategy", "adaptive", agent=agent, nodes=2)
    )
    assert (outcome["best"]["score"], tree_of(outcome)[2].parent.id) == (19, 1)
    assert "counts only if: score<=20" in (tmp_path / "told").read_text()
    assert "does not count. It breaks" in (tmp_path / "told").read_text()


def test_bounds_are_checked_again_in_the_confirmation():
    project(
        **{
            ".gitignore": "small",
            "measure.sh": "echo size: $(cat small || cat value.txt); cat value.txt",
        }
    )
    agent = in_steps("echo 12 > value.txt", "echo 1 > small; echo 99 > value.txt")
    outcome = result(*improving("--require", "size<=50", agent=agent, nodes=2))
    assert outcome["best"]["score"] == 12
    assert "It breaks size<=50" in outcome["verification"]["rejected"][0]["doubt"]


CASES = [
    line(s, cases={"a": a, "<b>": b}) for s, a, b in ((20, 10, 10), (12, 1, 11), (16, 5.5, 10.5))
]


def test_a_worse_case_is_named_in_a_warning_and_a_table():
    outcome = result(*printing(*CASES, flags=["--edit", "out.txt"]))
    assert outcome["best"]["cases"] == {"a": 1, "<b>": 11}
    assert outcome["warnings"] == ["The metric's case <b> is worse: 10 → 11."]
    assert ["<b>", "10", "11", "+10.0%", "worse"] in map(str.split, cli("show").stdout.splitlines())
    cli("show", "--html", "../page.html")
    assert "<td>&lt;b&gt;</td>" in Path("../page.html").read_text()


def test_noise_in_a_case_gets_no_warning(tmp_path):
    shape = """'{"score": %s, "cases": {"a": %s}}'"""
    noise = f"$(( $(wc -l < {tmp_path}/log) % 3 ))"
    project(**{"measure.sh": f"echo >> {tmp_path}/log; printf {shape} $(cat value.txt) {noise}"})
    outcome = result(*improving("--edit", "value.txt"))
    assert outcome["warnings"] == []
    assert outcome["verification"]["metric"]["repeats"] > 3


@pytest.mark.parametrize("allowed", ["5%", "0.5"])
def test_no_case_may_regress_by_more(allowed):
    assert result(*printing(*CASES, flags=["--max-regression", allowed]))["best"]["score"] == 16


@pytest.mark.parametrize(
    ("held", "status"), [(100, "improved"), (96, "improved"), (94, "unchanged")]
)
def test_with_a_limit_on_regression_the_holdout_need_not_improve(held, status):
    project()
    holdout = f"test $(sh measure.sh) = 10 && echo 100 || echo {held}"
    outcome = result(*improving("--holdout", holdout, "--max-regression", "5%"), code=None)
    assert outcome["status"] == status


@pytest.mark.parametrize(
    ("least", "code"), [("2%", 0), ("2.1%", 1), ("20", 0), ("21", 1), ("0.03s", 1)]
)
def test_the_least_gain(least, code):
    done = cli(
        *printing("t: 1000ms", "t: 980ms", flags=["--metric-name", "t", "--min-gain", least]),
        code=code,
    )
    assert ("smaller than --min-gain" in done.stdout) == bool(code)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--require", "sise<=1"], "It prints: size, speed."),
        (["--require", "size<1"], "is not a valid bound"),
        (["--require", "size<=nan"], "is not a valid bound"),
        (["--require", "size<=1s"], "does not convert"),
        (["--min-gain", "lots"], "Give a percentage"),
        (["--min-gain", "3ms"], "does not convert"),
        (["--max-regression=-5%"], "at least 0"),
        (["--keep", "a\\"], "is broken"),
    ],
)
def test_a_bad_demand_is_refused_before_anything_is_spent(flags, message):
    assert message in refusal(*printing("size: 1kB, speed: 2\n3", "", flags=flags))
    assert not Path("../edits").exists()
    assert result("runs")["runs"] == []


def test_a_dry_run_calls_no_model_and_leaves_nothing(serve, tmp_path):
    project()
    server = serve("")
    (log := tmp_path / "log").touch()
    metric = f"echo >> {log}; echo size: 3kB; echo 10.$(wc -l < {log})"
    command = ["improve", "--metric", metric, "--minimize", "--dry-run", *server.flags]
    command += ["--allow-write", log]
    said = cli(*command).stdout
    assert all(
        part in said for part in ("size = 3kB", "10.1 to 10.3", "about 0.08", "tests/test_value.sh")
    )
    outcome = result(*command, "--min-gain", 7)
    assert (outcome["smallest_gain"], outcome["baseline"]["metrics"]) == (7, {"size": 3})
    assert "It prints: size" in refusal(*command, "--require", "n<=1")
    assert (server.requests, git("status", "--porcelain", "--ignored")) == ([], "")
    assert len(git("worktree", "list").splitlines()) == 1
