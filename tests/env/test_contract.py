"""What every `Environment` must do, on this machine or on a worker."""

import asyncio
import os
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from in_process import by_pickle, commit, open_project
from support import checkout_state, git, processes, repository, write

from branchwise.engine.tasks import here


@dataclass
class Exec:
    """A task that writes files, runs a command, and reads the file `out`."""

    line: str
    options: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)

    async def __call__(self, workspace):
        for path, content in self.files.items():
            await workspace.write(path, content)
        return await workspace.exec(self.line, **self.options), await workspace.read("out")


@pytest.fixture(params=[here, by_pickle], ids=["landlock", "dask"])
def run(request):
    """Carry out tasks in one workspace, on a commit that has these changes."""
    repository({"a.txt": "old", "setup.sh": "cat a.txt > seen", "secret/key": "k"})

    def run(task, changes=None, **project):
        async def work():
            opened = await open_project(**project)
            head = await commit(opened.repository, opened.base, changes or {"b.txt": ""})
            environment = opened.environment(place=request.param)
            try:
                return await environment.run(task, environment.open(head))
            finally:
                environment.close()

        return asyncio.run(work())

    return run


def test_a_command_sees_its_commit_and_leaves_nothing_behind(run):
    before = checkout_state()
    result, _ = run(Exec("cat a.txt 'é b'; pwd -P > out; echo x > a.txt"), {"é b": "new"})
    assert (result.ok, result.text) == (True, "oldnew")
    assert checkout_state() == before
    assert len(git("worktree", "list").splitlines()) == 1


def test_a_failure_is_a_result_and_files_are_exact(run):
    content = b"\xff\r\n\0"
    result, out = run(Exec("cp d/in out; cat d/in >&2; exit 3", files={"d/in": content}))
    assert (result.outcome.code, result.ending, out) == (3, "exited with status 3", content)
    assert result.text.startswith("\ufffd")


def test_a_timeout_ends_every_process(run):
    mark = f"600.{os.getpid()}"
    result, out = run(Exec(f"setsid sleep {mark} & sleep {mark}", {"timeout": 0.2}))
    assert (result.outcome.exceeded, out, processes(mark)) == ("seconds", None, [])


def test_variables_are_passed_and_keys_are_not(run, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    result, _ = run(Exec('echo "$GIVEN/$OPENAI_API_KEY"', {"variables": {"GIVEN": "a b"}}))
    assert result.text == "a b/\n"


def test_hidden_paths_are_absent_and_then_back(run):
    result, out = run(Exec("ls; echo other > out", {"hidden": ["secret", "out"]}), {"out": "mine"})
    assert (result.text.split(), out) == (["a.txt", "setup.sh"], b"mine")


def test_a_write_follows_no_link_out_of_the_workspace(run, tmp_path):
    write({"data/n": "mine"})
    run(Exec("true", files={"data/n": b"theirs"}), links=("data",))
    assert Path("data/n").read_text() == "mine"


def test_the_setup_sees_only_the_starting_commit(run, tmp_path):
    changes = {"a.txt": "new", "setup.sh": f"touch {tmp_path}/escaped"}
    result, _ = run(Exec("cat seen a.txt"), changes, setup="sh setup.sh")
    assert (result.text, (tmp_path / "escaped").exists()) == ("oldnew", False)


@pytest.mark.parametrize("confined", [True, False])
def test_a_confined_command_keeps_to_its_workspace_and_its_links(run, tmp_path, confined):
    write({"data/n": "5", "../private": "p"})
    line = f"cat data/n > out; cat {tmp_path}/private >> out; touch {tmp_path}/escaped"
    _, out = run(Exec(line), confined=confined, links=("data",))
    assert (out, (tmp_path / "escaped").exists()) == ((b"5", False) if confined else (b"5p", True))
