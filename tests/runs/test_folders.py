"""A run outlives whatever git does to untracked files."""

import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest
from solve.patch.calc import RAISE, solving, value
from support import cli, git, refusal, result, started, until, write

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.journal.file import Journal, is_running
from branchwise.runs.folders import named
from branchwise.step import Runner, TreeSearchStep, gather_result

REMOVALS = {
    "clean": (["clean", "-ffdxq"], []),
    "stash": (["stash", "--all", "-q"], []),
    "clean, with --run-dir": (["clean", "-fdxq"], ["--run-dir", "runs/mine"]),
}


@pytest.mark.slow
@pytest.mark.parametrize(("removal", "flags"), REMOVALS.values(), ids=REMOVALS)
def test_a_run_goes_on_after_git_has_removed_what_is_untracked(removal, flags, tmp_path):
    value()
    write({"mine": "mine\n"})
    waits = f"touch {tmp_path}/began; until test -e {tmp_path}/go; do sleep 0.02; done"
    with started(*solving(*flags, "--json", agent=f"{waits}; {RAISE}")) as process:
        until((tmp_path / "began").exists)
        git(*removal)
        until(lambda: not flags or Path(flags[1], "journal.jsonl").exists())
        assert result("show", *flags[1:])["status"] == "running"
        cli("steer", *flags[1:], "--hint", "Go on.")
        (tmp_path / "go").touch()
        assert json.loads(process.communicate()[0])["status"] == "solved"
    assert result("resume", *flags[1:])["nodes"] == 1
    cli("apply", *flags[1:])
    assert Path("value.txt").read_text() == "11\n"
    if "stash" in removal:
        git("stash", "pop")
        assert Path("mine").exists()


def test_an_ended_run_is_found_by_its_old_path_after_a_clean():
    value()
    name = Path(result(*solving())["run_dir"]).name
    assert Path(".branchwise/runs", name, "journal.jsonl").is_file()
    assert f"branchwise apply {name}\n" in cli("show", f".branchwise/runs/{name}").stdout
    git("clean", "-fdxq")
    assert [run["name"] for run in result("runs")["runs"]] == [name]
    cli("apply", f".branchwise/runs/{name}")


def test_a_step_s_run_outlives_a_clean():
    value()
    scored = []
    step = TreeSearchStep(
        name="once", proposer=lambda prompt: ["b"], evaluator=lambda prompt: scored.append(1) or 1.0
    )
    asyncio.run(gather_result(Runner(step), "a"))
    before = len(scored)
    git("clean", "-fdxq")
    assert asyncio.run(gather_result(Runner(step), "a")).success
    assert len(scored) == before > 0


def test_a_run_that_is_stored_outside_git_s_folder_stays_there():
    value()
    Path(".branchwise/runs/old").mkdir(parents=True)
    assert named("old") == Path(".branchwise/runs/old").absolute()


def test_a_linked_worktree_has_runs_of_its_own():
    value()
    git("worktree", "add", "-q", "../linked")
    os.chdir("../linked")
    cli(*solving())
    git("clean", "-fdxq")
    cli("apply", "--commit")
    assert (git("status", "--porcelain"), git("show", "HEAD:value.txt")) == ("", "11")
    assert "no run" in cli("show", cwd="../work é", code=2).stderr


def test_a_refused_run_leaves_no_link():
    value()
    refusal(*solving(check="no-such-program"))
    assert os.listdir(".branchwise/runs") == []


def test_a_deleted_journal_comes_back_whole_and_locked():
    journal = Journal(folder := Path("run"))
    journal.write({"n": 1})
    stashed = journal.path.read_bytes()
    shutil.rmtree(folder)
    journal.write({"n": 2}, sync=True)
    journal.path.unlink()
    journal.path.write_bytes(stashed)
    journal.restore()
    assert is_running(folder)
    with pytest.raises(InputError, match="Another process"):
        Journal(folder)
    journal.write({"n": 3})
    journal.close()
    assert [json.loads(line)["n"] for line in journal.path.read_text().splitlines()] == [1, 2, 3]


def test_a_deleted_journal_does_not_replace_another_runs():
    journal = Journal(Path("run"))
    journal.write({"n": 1})
    journal.path.unlink()
    journal.path.write_text("another\n")
    with pytest.raises(Outage, match="another file has its place"):
        journal.write({"n": 2}, sync=True)
    journal.close()
    assert journal.path.read_text() == "another\n"
