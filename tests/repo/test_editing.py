"""The built-in agent's tools that delete, rename and patch, in a real worktree."""

import json
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from in_process import open_project
from scripted import STALL, Calls, calling, talking
from solve.patch.calc import solving, value
from support import cli, git, repository, result, started, until, write

from branchwise.agents.context.instructions import Instructions
from branchwise.agents.terminal import Terminal
from branchwise.agents.tools import Toolbox
from branchwise.agents.working_copy import WorkingCopy
from branchwise.engine.masking import MASK
from branchwise.engine.tasks import block_on

RAISE = "--- a/value.txt\n+++ b/value.txt\n@@\n-10\n+11\n"


def used(*calls, **options):
    """Make these calls. Return their answers, and how git lists the change that they leave."""

    async def work():
        project, answers = await open_project(**options), []
        workspace = project.environment().open(project.base)
        copy = WorkingCopy(SimpleNamespace(step=None), workspace, project.policy)
        instructions = await Instructions.load(project.repository, project.policy, project.base)
        toolbox = Toolbox(copy, Terminal(project, confined=False), 60_000, instructions)
        for name, arguments in calls:
            call = {"id": "1", "name": name, "arguments": json.dumps(arguments)}
            answer = await toolbox.use(call)
            answers.append(answer + await toolbox.new_instructions(call, "".join(answers)))
        return answers, git("diff", "--name-status", "--no-renames", "main", copy.saved).split()

    return block_on(work())


def delete(path):
    return "delete", {"path": path}


def rename(path, to):
    return "rename", {"path": path, "to": to}


def test_files_folders_and_links_are_deleted_and_renamed():
    os.symlink("kept", "link")
    repository({"kept": "k", "old/a": "a", "p/b.png": b"\0b", "c.png": b"\0c", "d": "d"})
    cache = ("run", {"command": "mkdir old/__pycache__; echo > old/__pycache__/a.pyc"})
    calls = [cache, delete("link"), delete("old/"), rename("p", "q/r"), rename("d", "q/")]
    _, change = used(*calls, ("run", {"command": "mv c.png e.png; printf '\\0' > built"}))
    assert " ".join(change) == "D c.png D d A e.png D link D old/a D p/b.png A q/d A q/r/b.png"


def test_what_may_not_change_is_neither_deleted_nor_renamed(tmp_path):
    write({"outside/file": "x"}, tmp_path)
    os.symlink(tmp_path / "outside", "out")
    files = {"a": "a", "b": "b", "p/code.py": "", "p/test_p.py": "", "h/secret.csv": "s"}
    repository(files | {"check.sh": "true", "masked": MASK})
    calls = [delete(path) for path in ("p", ".", "", ".git", "h", "h/secret.csv", "out/file", "no")]
    calls += [rename("a", to) for to in ("b", "p", "a/a", "../a", "out/a", "conftest.py", "b/a")]
    calls += [rename("p", "q"), rename("h", "i"), rename("check.sh", "c"), rename("masked", "m")]
    calls += [("patch", {"diff": f"--- a/a\n+++ /dev/null\n--- /dev/null\n+++ b/n\n+{MASK}\n"})]
    commands = {"check": "sh check.sh", "metric": "echo 1", "holdout": "cat h/secret.csv"}
    answers, change = used(*calls, ("run", {"command": "cat a b"}), edit=["*"], **commands)
    assert [answer for answer in answers if not answer.startswith("Error: ")] == [
        "ab\n[It exited with status 0.]"
    ]
    assert "secret" not in answers[4]
    assert (change, os.listdir(tmp_path / "outside")) == ([], ["file"])


def test_paths_may_start_at_the_working_folder_and_a_lost_file_is_named(monkeypatch):
    repository({"sub/a": "a", "sub/value.txt": "10\n", ".gitignore": "*.log"})
    monkeypatch.chdir("sub")
    calls = [rename("a", "b"), ("patch", {"diff": RAISE}), ("write", {"path": "x.log", "text": ""})]
    answers, change = used(*calls)
    assert answers[:2] == ["Renamed sub/a to sub/b.", "Changed sub/value.txt."]
    assert answers[2] == "Wrote x.log.\nBut x.log is ignored or generated, and is not kept."
    assert change == ["D", "sub/a", "A", "sub/b", "M", "sub/value.txt"]


def test_a_nested_agents_file_comes_once_with_the_first_call_that_touches_its_folder():
    repository({f"{n}/{name}": f"Rule {n}." for n in "abcd" for name in ("AGENTS.md", "x")})
    calls = [("read", {"path": "a/x"}), delete("a/x"), ("run", {"command": "cd b && ls"})]
    calls += [("patch", {"diff": "--- /dev/null\n+++ b/c/y\n+y\n"})]
    answers, _ = used(*calls)
    told = [[n for n in "abcd" if f"Follow {n}/AGENTS.md" in answer] for answer in answers]
    assert told == [["a"], [], ["b"], ["c"]]


def test_a_command_that_succeeds_shows_its_errors_and_short_output_is_exact():
    value()
    long = "seq 200000; echo 'a.c:1: error: no'; seq 200000"
    answers, _ = used(("run", {"command": long}), ("run", {"command": "printf '  a\\n\\nok\\n'"}))
    assert "\n200000\na.c:1: error: no\n1\n" in answers[0]
    assert answers[1] == "  a\n\nok\n[It exited with status 0.]"


@pytest.mark.slow
def test_a_resume_repeats_a_nested_agents_file_in_its_place_and_nowhere_else(serve):
    value(**{"a/AGENTS.md": "The rule.", "a/long.txt": "line\n" * 5000})
    read = calling("read", path="a/long.txt", end=1)
    script = talking(read, calling("read", path="a"), calling("patch", diff=RAISE), "Done.")
    server = serve(lambda body: STALL if len(server.requests) == 2 else script(body))
    with started(*solving(*server.flags, agent=None)) as process:
        until(lambda: len(server.requests) == 2)
        process.send_signal(signal.SIGKILL)
    assert result("resume")["status"] == "solved"
    assert [str(body).count("The rule.") for body in server.requests] == [0, 1, 1, 1, 1]
    assert server.requests[1] == server.requests[2]


@pytest.mark.slow
def test_deletions_and_renames_survive_a_kill_and_reach_the_checkout(serve):
    write({"run.sh": "echo hi\n"})
    os.chmod("run.sh", 0o755)
    value(**{"old/a.txt": "a\n", "logo.png": b"\0logo"})
    script = talking(
        Calls([delete("old"), rename("run.sh", "bin/run.sh"), rename("logo.png", "img/logo.png")]),
        calling("run", command="bin/run.sh"),
        f"I moved the files, and this raises it:\n```diff\n{RAISE}```",
    )
    server = serve(lambda body: STALL if len(server.requests) == 2 else script(body))
    with started(*solving(*server.flags, agent=None)) as process:
        until(lambda: len(server.requests) == 2)
        process.send_signal(signal.SIGKILL)
    outcome = result("resume")
    assert server.requests[-1]["messages"][-1]["content"].startswith("hi\n")
    write({"../best.patch": outcome["best"]["patch"]})
    git("apply", "--check", "../best.patch")
    cli("apply")
    assert not any(map(os.path.exists, ["old/a.txt", "run.sh", "logo.png"]))
    assert os.access("bin/run.sh", os.X_OK)
    assert Path("img/logo.png").read_bytes() == b"\0logo"
    assert Path("value.txt").read_text() == "11\n"
