"""The built-in agent's tools and its conversation, against a scripted server."""

import os
import signal
from functools import partial

import pytest
from in_process import open_project
from projects import improving, no_debugging, project
from scripted import STALL, Calls, answers_in, calling, error, prompt_of, talking
from solve.patch.calc import solving, value
from support import git, result, started, tree_of, until, write

from branchwise.agents.terminal import Terminal
from branchwise.agents.tools import offered
from branchwise.edits import Rejected
from branchwise.engine.tasks import block_on

LONG = "".join(f"def f{n}():\n    return {n}\n" for n in range(5000))
RAISE = ("write", {"path": "value.txt", "text": "11\n"})


def answers(serve, calls, command, *flags):
    """What each call is answered, in a conversation that then raises the value."""
    server = serve(talking(Calls(calls), Calls([RAISE]), "Done."))
    outcome = result(*command(*server.flags, *flags, agent=None))
    return max(map(answers_in, server.requests), key=len)[:-1], outcome, server


def improving_alone(*flags, agent):
    return improving(*no_debugging(), *flags, agent=agent, leaves_marks=False)


@pytest.mark.slow
def test_reading_and_searching(serve):
    value(**{"long.py": LONG, "latin é.txt": b"\xef\xbb\xbfcaf\xe9\r\n", "blob": b"\0f7"})
    told, _, server = answers(
        serve,
        [
            ("read", {"path": "long.py", "start": 3, "end": "4"}),
            ("read", {"path": "long.py"}),
            ("read", {"path": "./latin é.txt", "start": None}),
            ("grep", {"pattern": r"f777\b"}),
            ("grep", {"pattern": "return", "path": "long.py"}),
            ("run", {"command": "seq 100000"}),
            ("run", {"command": "cat /dev/stdin; echo oh >&2; exit 3"}),
        ],
        solving,
    )
    assert told[0] == "long.py, lines 3-4 of 10000\n3|def f1():\n4|    return 1"
    assert "Go on from line" in told[1]
    assert told[2].endswith("\n1|caf\ufffd")
    assert "\n1555:def f777():\n1556|    return 777\n" in told[3]
    assert told[4].endswith("[There are 5,000 matches in all.]")
    assert told[5].endswith("100000\n[It exited with status 0.]")
    assert told[6] == "oh\n[It exited with status 3.]"
    assert max(map(len, told)) < 12_500
    assert "long.py 142K" in server.prompts[0]
    first, second, third = server.requests
    assert third["messages"][: len(second["messages"])] == second["messages"]
    assert (second["messages"][0], second["tools"]) == (first["messages"][0], first["tools"])


def test_wrong_calls_get_answers(serve):
    value(blob=b"\0")
    calls = [
        ("open", {"path": "a"}),
        ("read", '{"path": "val'),
        ("read", {}),
        ("read", {"path": "value.txt", "start": [1]}),
        ("read", {"path": "value.txt", "start": 5}),
        ("read", {"path": "blob"}),
        ("read", {"path": "a\0b"}),
        ("read", {"path": "x/" * 3000}),
        ("grep", {"pattern": "("}),
        ("grep", {"pattern": "10", "path": "*.txt"}),
        ("edit", {"path": "value.txt", "old": "12", "new": "11"}),
        ("edit", {"path": "check.sh", "old": "11", "new": "10"}),
        ("write", {"path": "value.txt/x", "text": ""}),
        ("run", {"command": "\0"}),
    ]
    told, _, server = answers(serve, calls, solving)
    assert [text[:7] for text in told] == ["Error: "] * len(calls)
    assert server.requests[1]["messages"][1]["tool_calls"][1]["function"]["arguments"] == "{}"


def test_tools_stay_inside_the_worktree(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "sk-private-123")
    write({"outside/file": "private"}, tmp_path)
    os.symlink(tmp_path / "outside", "link")
    value()
    paths = [
        "link/file",
        f"{tmp_path}/outside/file",
        "../" * 30 + f"{tmp_path}/outside/file",
        ".git",
    ]
    calls = [("run", {"command": f"ln -s {tmp_path}/outside/file own; cat own; echo x > own; env"})]
    for path in [*paths, "own"]:
        calls += [("read", {"path": path}), ("write", {"path": path, "text": "x"})]
    calls += [("grep", {"pattern": "priv", "path": path}) for path in ("link", "own", ".")]
    told, _, _ = answers(serve, calls, partial(solving, leaves_marks=False))
    assert "private" not in "".join(told)
    assert all("outside the project" in text for text in told[1:-1])
    assert (tmp_path / "outside/file").read_text() == "private"


@pytest.mark.slow
def test_a_command_changes_nothing_protected_and_leaves_no_binary(serve):
    value()
    command = "echo true > check.sh; git init -q inner; cp /bin/true built; echo 1 > new.txt"
    calls = [("run", {"command": command}), ("read", {"path": "check.sh"})]
    told, outcome, _ = answers(serve, calls, solving)
    assert "Undone: check.sh is protected" in told[0]
    assert "value.txt" in told[1]
    changed = git("diff", "--name-only", "main", outcome["best"]["branch"])
    assert changed.split() == ["value.txt"]
    assert outcome["best"]["left_out"] == ["new.txt"]


@pytest.mark.slow
def test_no_tool_reads_what_only_the_holdout_names(serve):
    held = {"held.sh": "cat value.txt # secret", "cases/a.csv": "secret", ".gitignore": "data"}
    os.symlink("held.sh", "alias")
    project(**held)
    write({"data/b.csv": "secret", "data/open.csv": "public"})
    names = ["held.sh", "alias", "cases/a.csv", "data/b.csv"]
    calls = [("read", {"path": name}) for name in names]
    calls += [("grep", {"pattern": "secr"}), ("read", {"path": "."})]
    command = f"cat {' '.join(names)} data/open.csv; git show HEAD:held.sh"
    command += f"; grep -r secr . {os.environ['XDG_CACHE_HOME']}"
    calls += [("run", {"command": f"{command}; rm -r cases; ln -s data cases"})]
    flags = ["--holdout", "sh held.sh cases data/b.csv", "--link", "data", "--protect", "held.sh"]
    flags += ["--allow-read", os.environ["XDG_CACHE_HOME"]]  # where the hidden files wait
    os.mkdir(flags[-1])
    told, outcome, server = answers(serve, calls, improving_alone, *flags)
    assert "secret" not in str(server.requests)
    assert "held.sh" not in "".join(server.prompts)
    assert "public" in told[-1]
    assert git("diff", "--name-only", "main", outcome["best"]["branch"]) == "value.txt"
    assert sorted(os.listdir("data")) == ["b.csv", "open.csv"]


@pytest.mark.slow
@pytest.mark.parametrize("unconfined", [False, True])
def test_improve_confines_the_agent_unless_told_not_to(unconfined, serve, tmp_path):
    project()
    flags = ["--unconfined"] if unconfined else []
    answers(serve, [("run", {"command": f"touch {tmp_path}/mark"})], improving_alone, *flags)
    assert (tmp_path / "mark").exists() == unconfined


def test_a_stored_run_on_a_machine_with_no_sandbox_offers_only_the_users_commands():
    project()
    terminal = Terminal(block_on(open_project(metric="sh measure.sh")), confined=True)
    assert offered(terminal)[-1]["parameters"]["properties"]["command"]["enum"] == ["sh measure.sh"]
    with pytest.raises(Rejected, match="Only these commands"):
        terminal.arguments("sh measure.sh; touch x")


@pytest.mark.slow
@pytest.mark.parametrize("collected", [False, True])
def test_a_kill_repeats_no_call_and_restores_the_files(collected, serve, tmp_path):
    value(old="1")
    log = tmp_path / "log"
    script = talking(
        calling("write", path="new/a.txt", text="a\n"),
        calling("run", command=f"echo >> {log}; rm old; echo 1 > value.txt"),
        calling("run", command="ls . new; sed -i s/1/11/ value.txt"),
        "Raised it, and added a.txt.",
    )
    server = serve(lambda body: STALL if len(server.requests) == 3 else script(body))
    with started(*solving(*server.flags, "--unconfined", agent=None)) as process:
        until(lambda: len(server.requests) == 3)
        process.send_signal(signal.SIGKILL)
    if collected:
        git("gc", "-q", "--prune=now")
    best = result("resume")["best"]
    assert [len(answers_in(body)) for body in server.requests] == [0, 1, 2, 2, 3]
    assert server.requests[2] == server.requests[3]
    assert log.read_text() == "\n"
    listing = answers_in(server.requests[-1])[-1].split()
    assert ("a.txt" in listing, "old" in listing) == (True, False)
    changes = git("diff", "--name-status", "--no-renames", "main", best["branch"])
    assert changes.split() == ["A", "new/a.txt", "D", "old", "M", "value.txt"]


@pytest.mark.slow
def test_an_edit_is_judged_even_if_the_budget_ends_the_conversation(serve):
    value()
    server = serve(talking(Calls([RAISE]), "Done."))
    assert result(*solving(*server.flags, "--budget-calls", 1, agent=None))["status"] == "solved"


def test_code_in_its_account_is_no_edit(serve):
    value()
    server = serve(talking(Calls([RAISE]), "It was:\nvalue.txt\n```\n10\n```"))
    assert result(*solving(*server.flags, agent=None))["status"] == "solved"


@pytest.mark.slow
@pytest.mark.parametrize("refuses", [True, False])
def test_a_model_without_tools_is_shown_the_files_and_answers_with_blocks(refuses, serve):
    value(**{"long.py": LONG})

    def script(body):
        if "tools" in body:
            return error(400, "This model does not support tools") if refuses else "Show me."
        if "```\n10\n```" not in prompt_of(body):
            return "Show me."
        return "value.txt\n<<<<<<< SEARCH\n10\n=======\n11\n>>>>>>> REPLACE"

    assert tree_of(result(*solving(*serve(script).flags, agent=None)))[1].goal


@pytest.mark.slow
def test_it_is_pointed_to_cited_lines_and_to_definitions(serve):
    fail = "echo 'long.py:4002: in parse_header'; "
    value(**{"long.py": LONG + "def parse_header(line):\n    pass\n"})
    server = serve(talking(Calls([RAISE]), "Done."))
    result(*solving(*server.flags, check=f"{fail}sh check.sh", agent=None))
    assert "4002|    return 2000" in server.prompts[0]
    assert "long.py:10001: def parse_header(line):" in server.prompts[0]
    assert len(server.prompts[0]) < 2000
