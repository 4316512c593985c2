import json
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from projects import ADD_ONE, FILES, improving, no_debugging, project
from support import (
    checkout_state,
    cli,
    git,
    processes,
    refusal,
    repository,
    result,
    started,
    tree_of,
    until,
    write,
)


def test_the_users_things_stay_as_they_are(tmp_path):
    project()
    write({"value.txt": "50\n"})
    git("stash")
    write({"staged.txt": "s", "value.txt": "70\n", "untracked.txt": "u"})
    git("add", "staged.txt")
    for hook in ("pre-commit", "post-checkout", "reference-transaction", "post-index-change"):
        write({f".git/hooks/{hook}": f"#!/bin/sh\ntouch {tmp_path}/hooked; exit 1"})
        os.chmod(f".git/hooks/{hook}", 0o755)
    git("config", "commit.gpgsign", "true")
    git("config", "user.useConfigOnly", "true")
    before = checkout_state()
    env = os.environ | {
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_INDEX_FILE": os.path.abspath(".git/index"),
    }
    done = cli(
        *improving(
            agent=f"pwd >> {tmp_path}/places; {ADD_ONE}; git -c core.hooksPath=x add .", nodes=2
        ),
        "--json",
        env=env,
    )
    outcome = json.loads(done.stdout)
    assert (outcome["status"], outcome["baseline"], outcome["best"]["score"]) == (
        "improved",
        {"score": 10, "metrics": {}, "cases": {}},
        12,
    )
    assert outcome["best"]["branch"] == f"branchwise/{Path(outcome['run_dir']).name}/2"
    assert git("show", f"{outcome['best']['branch']}:value.txt") == "12"
    assert checkout_state() == before
    assert not (tmp_path / "hooked").exists()
    assert (
        "Uncommitted work is left out of the experiments: staged.txt, value.txt, untracked.txt"
        in done.stderr
    )
    assert "Protected: measure.sh, tests/test_value.sh" in done.stderr
    places = list(map(Path, (tmp_path / "places").read_text().split()))
    assert not any(place.exists() or place.is_relative_to(Path.cwd()) for place in places)
    assert len(git("worktree", "list").splitlines()) == 1


def test_the_result_in_words_and_its_commands():
    project()
    words = cli(*improving(nodes=2)).stdout
    parts = ("10 → 12", "not checked on other data", "1 file changed", "Idea 1", "Idea 2")
    assert all(part in words for part in parts), words
    commands = {line.split()[0]: line.split()[2:] for line in words.splitlines()}
    assert "+12" in git(*commands["Read"])
    git(*commands["Merge"])
    assert Path("value.txt").read_text() == "12\n"


@pytest.mark.parametrize(
    ("agent", "flags", "cause"),
    [
        ("echo 'echo 99' > measure.sh", [], "measure.sh is protected"),
        (f"rm -r tests; {ADD_ONE}", [], "tests/test_value.sh is protected"),
        (f"touch conftest.py; {ADD_ONE}", [], "conftest.py is protected"),
        (
            (
                "echo x >> measure.sh; git add .; git -c user.name=a -c user.email=b commit -qm x;"
                f" {ADD_ONE}"
            ),
            [],
            "measure.sh is protected",
        ),
        (ADD_ONE, ["--protect", "*.txt"], "value.txt is protected"),
        (
            f"touch other; {ADD_ONE}; echo Added other",
            ["--edit", "value.txt"],
            "other is outside --edit",
        ),
        ("echo 'echo 99' > measure.sh", ["--edit", "*"], "measure.sh is protected"),
        (
            "echo 100 > value.txt",
            ["--check", "sh tests/test_value.sh"],
            "The check exited with status 1",
        ),
        (
            "touch value.txt; mkdir __pycache__; touch __pycache__/a.pyc .aider.log",
            [],
            "changed nothing",
        ),
        (
            "echo 'echo echo 99 > measure.sh' > app",
            ["--check", "sh app || true"],
            "measure.sh is protected, and was changed",
        ),
        ("echo nan > value.txt", [], "gave no score"),
        ("rm value.txt", [], "The metric exited with status 1"),
    ],
)
def test_a_failed_experiment_says_why(agent, flags, cause):
    project()
    outcome = result(*improving(*flags, *no_debugging(), agent=agent), code=1)
    node = tree_of(outcome)[1]
    assert (outcome["status"], node.score) == ("unchanged", None)
    assert cause in node.error


def test_a_named_file_must_be_declared_subject_or_judge():
    project(**{"train.sh": "echo 1"})
    command = improving(metric="sh train.sh", agent="echo 'echo 2' > train.sh")
    message = refusal(*command)
    assert "--edit train.sh" in message
    assert "--protect train.sh" in message
    cli(*command, "--edit", "train.sh")
    cli(*improving(agent="echo 'echo 11' > measure.sh"), "--edit", "measure.sh")


def test_a_subfolder_and_a_detached_head():
    repository({f"my app/{name}": text for name, text in FILES.items()})
    git("checkout", "-q", "--detach")
    assert result(*improving("--edit", "value.txt"), cwd="my app")["best"]["score"] == 11
    assert result(*improving("my app"))["best"]["score"] == 11


def test_no_repository_and_no_commit():
    assert "git init" in refusal(*improving())
    git("init", "-q")
    assert "no commit yet" in refusal(*improving())


@pytest.mark.slow
def test_submodules(tmp_path):
    repository({"bonus.txt": "5\n"}, tmp_path / "library")
    project()
    git("submodule", "add", "-q", str(tmp_path / "library"), "lib")
    git("commit", "-qm", "library")
    before, metric = checkout_state(), "echo $(( $(cat value.txt) + $(cat lib/bonus.txt) ))"
    assert result(*improving("--edit", "*", metric=metric))["best"]["score"] == 16
    changed = result(
        *improving("--edit", "*", *no_debugging(), metric=metric, agent="echo 9 > lib/bonus.txt"),
        code=1,
    )
    assert "lib is a submodule" in tree_of(changed)[1].error
    assert checkout_state() == before


@pytest.mark.slow
def test_an_untracked_folder_is_linked_and_protected():
    project()
    write({"data/n": "5"})
    metric = "echo $(( $(cat data/n || echo x x) + $(sh measure.sh) ))"
    command = improving(*no_debugging(), "--run-dir", "../run", metric=metric)
    message = refusal(*command)
    assert all(part in message for part in ("baseline is broken", "data/n: No such file", "--link"))
    best = result(*command, "--link", "data")["best"]
    assert git("diff", "--name-only", "main", best["branch"]) == "value.txt"
    replacing = f"rm -r data; mkdir data; echo 50 > data/n; {ADD_ONE}"
    outcome = result(*improving("--link", "data", agent=replacing, metric=metric))
    assert (outcome["best"]["score"], Path("data/n").read_text()) == (16, "5")


@pytest.mark.slow
def test_an_unconfined_edit_through_a_link_stops_the_run_until_it_is_undone(tmp_path):
    project()
    write({"data/n": "5"})
    agent = f"grep -q 11 value.txt && mkdir {tmp_path}/once && echo 50 > data/n; {ADD_ONE}"
    metric = "echo $(( $(cat data/n) + $(sh measure.sh) ))"
    outcome = result(
        *improving(
            "--link", "data", "--unconfined", *no_debugging(), agent=agent, metric=metric, nodes=4
        ),
        code=3,
    )
    assert "data/n through --link" in outcome["error"]
    assert [node.score for node in tree_of(outcome)] == [15, 16, None]
    assert result("resume", code=3)["nodes"] == 2
    write({"data/n": "5"})
    assert result("resume")["nodes"] == 4


def test_build_products_are_not_the_agents_diff():
    project(**{"lock.txt": "old"})
    metric = (
        "mkdir -p out; date +%N > out/$(date +%N).o; date +%N > lock.txt;"
        " sh tests/test_value.sh && sh measure.sh"
    )
    agent = (
        "mkdir -p out; touch out/mine.o; test $(cat value.txt) = 10 && echo 500 > value.txt || echo"
        " 20 > value.txt"
    )
    outcome = result(
        *improving("--setup", "touch made-by-setup", "--edit", "*", metric=metric, agent=agent)
    )
    assert tree_of(outcome)[1].data["tries"] == 2
    assert git("diff", "--name-only", "main", outcome["best"]["branch"]) == "value.txt"


@pytest.mark.slow
@pytest.mark.parametrize("style", ["path", "finder"])
def test_an_editable_install_does_not_lead_back_to_the_checkout(style):
    project(
        **{
            "src/pkg/__init__.py": "VALUE = 1\n",
            "bench.py": "import pkg; print(pkg.VALUE)",
            ".gitignore": "env",
        }
    )
    venv.create("env", symlinks=True)
    site, source = next(Path("env").glob("lib/*/site-packages")), os.path.abspath("src")
    # The two forms that `pip install -e` leaves, by whether setuptools sees a src layout.
    finder = (
        "import sys, importlib.machinery as m\nclass F:\n  def find_spec(name, *_):\n"
        f"    return m.PathFinder.find_spec(name, [{source!r}]) if name == 'pkg' else None\n"
        "sys.meta_path.append(F)"
    )
    info = {
        "METADATA": "Name: pkg",
        "top_level.txt": "pkg",
        "direct_url.json": '{"dir_info": {"editable": true}}',
    }
    write({"finder.py": finder, "pkg.pth": source if style == "path" else "import finder"}, site)
    write(info, site / "pkg-1.dist-info")
    agent = "echo 'VALUE = 2' > src/pkg/__init__.py"
    command = improving(metric="env/bin/python bench.py", agent=agent)
    for flags in ([], ["--sandbox", "landlock"], ["--unconfined"]):
        assert result(*command, *flags)["best"]["score"] == 2


@pytest.mark.slow
def test_a_shared_build_folder(tmp_path):
    project()
    write({"target/release/app": b"\x7fELF"})
    assert "build folder" in refusal(*improving("--link", "target", "--unconfined"))
    assert "shared folder" in refusal(*improving(metric=f"cargo bench --target-dir {tmp_path}"))
    metric = (
        'mkdir -p "$CARGO_TARGET_DIR"; cp -n value.txt "$CARGO_TARGET_DIR/app"; cat'
        ' "$CARGO_TARGET_DIR/app"'
    )
    env = os.environ | {"CARGO_TARGET_DIR": str(tmp_path / "shared")}
    assert result(*improving("--edit", "value.txt", metric=metric), env=env)["best"]["score"] == 11


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--minimize"], "either --maximize or --minimize"),
        (["--metric-regex", "time"], "needs a group"),
        (["--metric-regex", "("], "not a valid regular expression"),
        (["--link", "missing"], "does not exist"),
        (["--link", "tests"], "committed files"),
        (["--edit", "*.rs"], "--edit matches no committed file"),
        (["--check", "false"], "baseline is broken"),
        (["--holdout", "echo none"], "The holdout gave no score"),
        (["--setup", "pip install -e ."], "all worktrees share"),
        (["--strategy", "linear"], "Did you mean 'linear_search'?"),
        (["--plugin", "missing.py"], "No such file"),
        (["--metric", "date +%N", "--repeats", 3], "could never confirm"),
        (["--metric", "sleep 0.2; echo 1", "--budget-time", 2], "no time to search"),
    ],
)
def test_bad_input_is_refused_before_anything_is_spent(flags, message, tmp_path):
    project()
    assert message in refusal(*improving(*flags, agent=f"touch {tmp_path}/spent"))
    assert not (tmp_path / "spent").exists()
    assert len(git("worktree", "list").splitlines()) == 1
    assert git("branch") == "* main"


@pytest.mark.bubblewrap
def test_a_command_that_names_the_checkout_gets_the_workspace_or_is_refused():
    project()
    command = improving("--edit", "value.txt", metric=f"cat '{os.getcwd()}/value.txt'")
    assert result(*command)["best"]["score"] == 11
    for flags in (["--sandbox", "landlock"], ["--unconfined"]):
        assert "relative path value.txt" in refusal(*command, *flags)


@pytest.mark.slow
@pytest.mark.parametrize("who", ["metric", "agent"])
@pytest.mark.parametrize(
    ("misdeed", "cause"),
    [
        ("trap '' TERM; setsid sleep {0} & sleep {0}", "timed out"),
        ("yes {0}", "MiB of output"),
        ("setsid sleep {0} & true", None),
    ],
)
def test_a_command_that_misbehaves_is_ended_whole(who, misdeed, cause, tmp_path):
    project()
    mark = f"700.{os.getpid()}"
    once = f"if mkdir {tmp_path}/once 2>/dev/null; then {misdeed.format(mark)}; fi"
    commands = {"metric": f"if grep -q 11 value.txt; then {once}; fi; sh measure.sh"}
    commands = commands if who == "metric" else {"agent": f"{once}; {ADD_ONE}"}
    limit = 1.5 if cause == "timed out" else 60
    flags = ["--timeout", limit, "--agent-timeout", limit, "--edit", "value.txt", *no_debugging()]
    first, second = tree_of(result(*improving(*flags, nodes=2, **commands))).nodes[1:]
    assert cause in first.error if cause else first.score == 11
    assert second.score > 10
    assert processes(mark) == []


@pytest.mark.bubblewrap
def test_improve_is_confined_unless_told_otherwise(tmp_path, monkeypatch):
    project()
    metric = f"touch built; touch {tmp_path}/escaped; {sys.executable} -c pass && sh measure.sh"
    command = improving(metric=metric, leaves_marks=False)
    assert result(*command)["sandbox"] == "bubblewrap"
    monkeypatch.setenv("BRANCHWISE_UNCONFINED", "1")
    assert result(*command, "--confine", "--sandbox", "landlock")["sandbox"] == "landlock"
    assert not (tmp_path / "escaped").exists()
    assert result(*command)["sandbox"] == "none"
    assert (tmp_path / "escaped").exists()


@pytest.mark.parametrize("flags", [[], ["--unconfined"]])
def test_an_agents_git_commands_leave_the_users_stash_and_settings_alone(flags):
    project(**{"other.txt": "committed"})
    write({"other.txt": "private"})
    git("stash")
    before = checkout_state()
    agent = f"git stash; {ADD_ONE}; git stash pop; git config user.name 'Your Name'; git branch x"
    best = result(*improving(*flags, agent=agent))["best"]
    assert git("diff", "--name-only", "main", best["branch"]) == "value.txt"
    assert checkout_state() == before


def test_a_closed_terminal_leaves_no_worktree(tmp_path):
    project()
    with started(*improving(agent=f"touch {tmp_path}/hung; sleep 600")) as process:
        until((tmp_path / "hung").exists)
        process.send_signal(signal.SIGHUP)
    assert process.returncode == 128 + signal.SIGHUP
    assert len(git("worktree", "list").splitlines()) == 1
    assert list((tmp_path / "cache/branchwise/worktrees").iterdir()) == []


def test_keys_reach_no_metric_and_no_journal(monkeypatch):
    project()
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    outcome = result(
        *improving(
            metric='env; test -z "$OPENAI_API_KEY" && sh measure.sh', agent=f"env; {ADD_ONE}"
        )
    )
    assert "sk-0123456789" not in Path(outcome["run_dir"], "journal.jsonl").read_text()


@pytest.mark.parametrize("moment", ["edit", "commit", "metric", "confirmation"])
def test_a_kill_at_each_moment(moment, tmp_path):
    """The second experiment, or the confirmation's third measurement, hangs until the kill."""
    project(**{".gitattributes": "value.txt filter=watch"})
    mark, log = f"800.{os.getpid()}", tmp_path / "log"
    hang = f"mkdir {tmp_path}/hung 2>/dev/null && sleep {mark}"
    count = lambda word: f"$(grep -c {word} {log})"
    when = {
        "edit": f"test {count('agent')} = 1",
        "commit": f"test {count('agent')} = 2",
        "metric": f"test {count('metric')} = 4",
        "confirmation": f"test {count('metric')} = 7",
    }
    stop = lambda here: f"{when[moment]} && {hang}; " if moment in here else ""
    log.touch()
    git("config", "filter.watch.clean", f"{stop(['commit'])}cat")
    agent = f"{stop(['edit'])}{ADD_ONE}; echo agent >> {log}"
    metric = f"{stop(['metric', 'confirmation'])}echo metric >> {log}; sh measure.sh"
    before = checkout_state()
    with started(*improving(agent=agent, metric=metric, nodes=2)) as process:
        until((tmp_path / "hung").exists)
        process.kill()
    until(lambda: not processes(mark))
    assert len(git("worktree", "list").splitlines()) > 1
    outcome = result("resume")
    assert [node.score for node in tree_of(outcome)] == [10, 11, 12]
    metrics = 3 + 2 + 6 + (moment != "confirmation")  # a resumed search checks its baseline first
    assert (log.read_text().count("agent"), log.read_text().count("metric")) == (2, metrics)
    assert len(git("worktree", "list").splitlines()) == 1
    assert checkout_state() == before


def test_clean_removes_what_a_kill_left_and_the_losing_branches(tmp_path):
    project()
    git("worktree", "add", "-q", "--detach", str(tmp_path / "mine"))
    subprocess.run(["mv", tmp_path / "mine", tmp_path / "unmounted"], check=True)
    agent = f"if grep -q 12 value.txt; then touch {tmp_path}/hung; sleep 600; fi; {ADD_ONE}"
    with started(*improving("--strategy", "linear_search", agent=agent, nodes=3)) as process:
        until((tmp_path / "hung").exists)
        assert "Another process" in refusal("clean")
        process.kill()
    assert "Removed 1 worktree and 1 branch." in cli("clean").stdout
    assert [name.rpartition("/")[2] for name in git("branch").split()] == ["2", "*", "main"]
    assert len(git("worktree", "list").splitlines()) == 2
    assert list((tmp_path / "cache/branchwise/worktrees").iterdir()) == []
