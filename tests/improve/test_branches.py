"""A run's branches and repository, while users copy, move and tidy up around them."""

import os
import shutil
from pathlib import Path

import pytest
from projects import ADD_ONE, FILES, improving, project
from release.cut_runs import model
from release.test_stored_runs import FIXTURES, restore
from support import cli, git, refusal, repository, result, started, tree_of, until, write

pytestmark = pytest.mark.slow

LINEAR = ("--strategy", "linear_search")


def branches(folder="."):
    shape = "--format=%(refname:short) %(objectname)"
    listed = git("for-each-ref", shape, "refs/heads/branchwise", folder=folder)
    return dict(line.split() for line in listed.splitlines())


def assert_true_to_its_branches(outcome, folder="."):
    for node in tree_of(outcome).nodes[1:]:
        assert int(git("show", f"{node.state['branch']}:value.txt", folder=folder)) == node.score


def collect_garbage():
    git("reflog", "expire", "--expire=now", "--all")
    git("gc", "-q", "--prune=now")


@pytest.mark.parametrize("names", [("опыт-один", "опыт-два"), ("a/run", "b/run"), ("x y", "x-y")])
def test_runs_that_start_together_keep_their_own_branches(names, tmp_path):
    project()
    runs = []
    for number, name in enumerate(names, 1):
        meet = (
            f"touch {tmp_path}/{number}; until test -e {tmp_path}/{3 - number}; do sleep .01; done"
        )
        agent = f"{meet}; echo {number}0$(cat value.txt) > value.txt"
        runs.append(started(*improving("--run-dir", f"../{name}", agent=agent, nodes=2)))
    for run in runs:
        said = run.communicate()
        assert run.returncode == 0, said
    for name in names:
        assert_true_to_its_branches(f"../{name}")
    assert len(branches()) == 4


def test_a_branch_of_the_users_in_our_place_is_left_alone():
    project()
    first = result(*improving())["best"]["branch"]
    theirs = f"{first[:-1]}2"
    git("branch", theirs, "main")
    outcome = result("resume", "--budget-nodes", 2)
    assert outcome["best"]["branch"] == f"{theirs}-2"
    cli("clean")
    assert git("rev-parse", theirs) == git("rev-parse", "main")


@pytest.mark.parametrize("run_dir", [[], ["--run-dir", "runs/one"]], ids=["default", "given"])
def test_a_copy_is_a_project_of_its_own(run_dir):
    project()
    cli(*improving(*LINEAR, *run_dir, nodes=2))
    shutil.copytree(".", "../copy", symlinks=True)
    before = branches()
    cli("clean", *run_dir[1:], cwd="../copy")
    assert len(branches("../copy")) == 1
    outcome = result("resume", *run_dir[1:], "--budget-nodes", 3, cwd="../copy")
    assert git("show", f"{outcome['best']['branch']}:value.txt", folder="../copy") == "13"
    assert branches() == before


@pytest.mark.parametrize("run_dir", [[], ["--run-dir", "../run"]], ids=["inside", "outside"])
def test_a_project_that_was_moved(run_dir, monkeypatch, tmp_path):
    project(**{"prompts/agent.j2": "{{ assignment.idea }}"})
    cli(*improving(*LINEAR, *run_dir, "--prompts", "prompts"))
    os.rename(Path.cwd(), tmp_path / "moved")
    monkeypatch.chdir(tmp_path / "moved")
    outcome = result("resume", *run_dir[1:], "--budget-nodes", 2)
    assert outcome["best"]["score"] == 12
    assert "Merge    git merge branchwise/" in cli("show", *run_dir[1:]).stdout
    assert "1 branch." in cli("clean", *run_dir[1:]).stdout


def test_a_run_of_the_first_release_follows_its_project(serve):
    restore(FIXTURES / "format-1/cut/improve-linear")
    outcome = result("resume", "../run", "--base-url", serve(model).url)
    assert outcome["status"] == "improved"
    assert_true_to_its_branches(outcome)
    assert "3 branches" in cli("clean", "../run").stdout


def test_a_repository_that_is_nowhere_to_be_found(tmp_path):
    repository(FILES, "project")
    cli(*improving("project"))
    shutil.rmtree("project")
    assert "no longer in" in refusal("resume")
    assert "Improved" in cli("show").stdout


def test_deleted_branches():
    project()
    best = result(*improving(*LINEAR, nodes=2))["best"]
    git("branch", "-D", *branches())
    assert f"git merge {best['commit'][:12]}" in cli("show").stdout
    assert f"git merge {best['branch']}" in cli("resume").stdout
    assert branches() == {best["branch"]: best["commit"]}


def test_a_winner_that_git_has_collected():
    project()
    cli(*improving(nodes=2))
    git("branch", "-D", *branches())
    collect_garbage()
    assert "are gone" in refusal("resume", "--budget-nodes", 3)
    shown = cli("show").stdout
    assert "are gone" in shown
    assert "git merge" not in shown
    assert "+12" in cli("show", "--node", 2).stdout


@pytest.mark.parametrize("strategy", ["llm_tree_search", "linear_search", "adaptive"])
def test_a_search_goes_on_without_losers_that_git_has_collected(strategy, tmp_path):
    project()
    count = f"$(wc -l < {tmp_path}/log)"
    agent = f"echo >> {tmp_path}/log; echo $(( {count} == 1 ? 50 : 10 + {count} )) > value.txt"
    cli(*improving("--strategy", strategy, agent=agent, nodes=4))
    cli("clean")
    collect_garbage()
    outcome = result("resume", "--budget-nodes", 8)
    assert [node.score for node in tree_of(outcome).nodes[5:]] == [15, 16, 17, 18]


def test_an_open_experiment_survives_a_garbage_collection(tmp_path):
    project()
    metric = f"grep -q 11 value.txt && mkdir {tmp_path}/hung && sleep 600; sh measure.sh"
    agent = f"echo >> {tmp_path}/log; {ADD_ONE}"
    with started(*improving("--edit", "value.txt", metric=metric, agent=agent)) as process:
        until((tmp_path / "hung").exists)
        process.kill()
    shutil.rmtree(tmp_path / "cache")
    git("worktree", "prune")
    collect_garbage()
    assert result("resume")["best"]["score"] == 11
    assert (tmp_path / "log").read_text() == "\n"
    assert git("for-each-ref", "refs/branchwise") == ""


@pytest.mark.parametrize("sparse", [False, True])
def test_a_partial_clone_works_offline(sparse, serve, tmp_path):
    origin = tmp_path / "origin"
    repository(FILES | {"elsewhere/value.py": "old = 1\n"}, origin)
    write({"elsewhere/value.py": "value = 'Raise'\n"}, origin)
    git("commit", "-qam", "second", folder=origin)
    git("config", "uploadpack.allowFilter", "true", folder=origin)
    git("clone", "-q", "--filter=blob:none", *["--sparse"][:sparse], origin.as_uri(), ".")
    shutil.rmtree(origin)
    server = serve(model)
    outcome = result(*improving(*server.flags, *LINEAR, agent=None))
    assert outcome["best"]["score"] == 11
    assert ("value = 'Raise'" in server.prompts[0]) is not sparse
