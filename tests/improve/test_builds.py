"""`--build` with warm worktrees, and `--keep`."""

import os
import pickle
import sys
from pathlib import Path

import pytest
from projects import ADD_ONE, improving, in_steps, no_debugging, project, strategy
from support import ROOT, cli, git, repository, result, started, tree_of, until, write

pytestmark = pytest.mark.slow


def compiled(log):
    """The score is the sum of two objects, each built from its own source."""
    rule = f"%.o: %.txt\n\tgrep -v error $< > $@.new && mv $@.new $@ && echo $@ >> {log}\n"
    project(**{
        "Makefile": f"all: value.o other.o\n{rule}",
        "other.txt": "100\n",
        "measure.sh": "echo $(( $(cat value.o) + $(cat other.o) ))",
    })  # fmt: skip


def test_experiments_build_only_what_they_change_and_the_confirmation_builds_afresh(tmp_path):
    compiled(log := tmp_path / "log")
    edits = ["echo 5 > value.txt", "echo 101 > other.txt", "echo error > value.txt", ADD_ONE]
    outcome = result(
        *improving("--build", "make", *no_debugging(), agent=in_steps(*edits), nodes=4)
    )
    assert [node.score for node in tree_of(outcome)] == [110, 105, 111, None, 112]
    assert "The build exited" in tree_of(outcome)[3].error
    both = ["value.o", "other.o"]
    searched, without_a_part = [*both * 2, "value.o", *both, "value.o"], ["other.o", *both]
    assert log.read_text().split() == [*searched, *without_a_part, *both * 6]
    assert git("diff", "--name-only", "main", outcome["best"]["branch"]) == "other.txt\nvalue.txt"
    assert len(git("worktree", "list").splitlines()) == 1


def test_a_build_is_mended_untimed_and_survives_a_kill(tmp_path):
    compiled(tmp_path / "log")
    agent = in_steps("echo error > value.txt", "echo 11 > value.txt", ADD_ONE)
    build = f"grep -q 12 value.txt && mkdir {tmp_path}/hung && sleep 600; sleep 0.5; make"
    with started(
        *improving("--build", build, *strategy("linear_search"), agent=agent, nodes=2)
    ) as process:
        until((tmp_path / "hung").exists)
        process.kill()
    outcome = result("resume")
    assert [node.score for node in tree_of(outcome)] == [110, 111, 112]
    assert outcome["usage"]["calls"] == 3


def test_workers_have_a_warm_worktree_each(tmp_path):
    compiled(tmp_path / "log")
    outcome = result(
        *improving(
            "--build", "make", "--workers", 3, agent="shuf -n1 -i 11-99999999 > value.txt", nodes=9
        )
    )
    for node in tree_of(outcome).nodes[1:]:
        assert node.score == 100 + int(git("show", f"{node.state['commit']}:value.txt"))


def test_a_gain_from_what_an_earlier_experiment_left_is_not_confirmed():
    project(**{".gitignore": "cheat"})
    agent = in_steps("echo 99 > cheat; touch a", "touch b")
    command = improving(
        "--build", "true", metric="cat cheat || sh measure.sh", agent=agent, nodes=2
    )
    assert result(*command, code=1)["status"] == "unchanged"


@pytest.mark.parametrize("setup", ["make", "cp value.txt value.o; cp other.txt other.o"])
def test_a_build_in_the_setup_gets_a_hint(setup, tmp_path):
    compiled(tmp_path / "log")
    assert "as --build" in result(*improving("--setup", setup), code=1)["warnings"][0]


@pytest.mark.parametrize("flag", ["--build", "--final-check"])
def test_every_command_is_confined(flag, tmp_path):
    project()
    cli(*improving(flag, f"touch {tmp_path}/escaped; touch inside", leaves_marks=False))
    assert not (tmp_path / "escaped").exists()


def test_keep_takes_what_the_winners_metric_wrote_and_follows_no_link(tmp_path):
    write({"secret/key.bin": "secret"}, tmp_path)
    project(**{"committed.bin": ""})
    write({"data/linked.bin": ""})
    metric = (
        f"mkdir -p 'o ut'; cp value.txt 'o ut/é.bin'; chmod 755 'o ut/é.bin';"
        f" ln -sf {tmp_path}/secret/key.bin link.bin; ln -sfn {tmp_path}/secret dir; sh measure.sh"
    )
    flags = ["--keep", "*.bin", "--keep", "dir/*", "--link", "data", "--setup", "touch setup.bin"]
    flags += ["--final-check", "echo 0 > 'o ut/é.bin'; grep -q 11 value.txt", *no_debugging()]
    outcome = result(*improving(*flags, "--edit", "value.txt", metric=metric, nodes=2))
    kept = Path(outcome["run_dir"], "kept/o ut/é.bin")
    assert (outcome["kept"], kept.read_text()) == (["o ut/é.bin"], "11\n")
    assert os.access(kept, os.X_OK)
    assert sorted(os.listdir(outcome["run_dir"])) == ["journal.jsonl", "kept"]


def test_keep_warns_if_nothing_matches():
    project()
    assert "--keep matches no file" in result(*improving("--keep", "*.pkl"))["warnings"][0]


def test_the_digits_example_keeps_the_winners_model():
    """The nearest neighbours are the most accurate and too large, and the last tree is worse."""
    example = {path.name: path.read_text() for path in (ROOT / "examples/digits").glob("*.*")}
    repository(example)
    models = {
        "linear_model": "RidgeClassifier()",
        "neighbors": "KNeighborsClassifier(1)",
        "tree": "DecisionTreeClassifier(max_depth=2)",
    }
    code = "from sklearn.{} import *\ndef build(): return {}"
    agent = in_steps(*(f"echo '{code.format(*model)}' > model.py" for model in models.items()))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    outcome = result(
        "improve", "--agent-command", agent, "--budget-nodes", 3, "--allow-write", "..", env=env
    )
    best, too_large = outcome["best"], tree_of(outcome)[2]
    assert (best["id"], too_large.feasible, too_large.score > best["score"]) == (1, False, True)
    kept = Path(outcome["run_dir"], "kept/model.pkl").read_bytes()
    assert len(kept) == round(1000 * best["metrics"]["size_kb"])
    assert type(pickle.loads(kept)).__name__ == "RidgeClassifier"
