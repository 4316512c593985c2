"""How agents write a test, name the command that runs it, and review a patch."""

import subprocess
from pathlib import Path

import pytest
from agents.attempts import attempt, cut_journal_after
from scripted import Calls, calling, talking
from solve.patch.calc import FIX_ADD, calc
from support import git, repository

from branchwise.agents import named_command
from branchwise.agents.external import repro_file
from branchwise.code.second_look import review_of
from branchwise.engine.journal.history import History
from branchwise.engine.masking import MASK

FILE = '"$BRANCHWISE_REPRO_FILE"'
FIX = ("edit", {"path": "calc.py", "old": "a - b", "new": "a + b"})
EXTEND = ("run", {"command": "echo 'def test_more(): pass' >> tests/test_calc.py"})
PATCH = "-    return a - b\n+    return a + b"


def changed(candidate):
    return git("diff", "--name-only", "main", candidate["commit"]).split()


def purposes():
    return [call["what"] for call in History.read(Path("../run"), calls=True).calls]


@pytest.mark.parametrize(
    ("content", "command"),
    [
        (b"\xef\xbb\xbf\r\npytest a.py\r\n\r\n", "pytest a.py"),
        ("cd t\r\nmake\r\n".encode("utf-16"), "cd t\nmake"),
        (b"a\0b", ""),
        (b"x" * 30_000, ""),
    ],
    ids=["bom", "utf-16", "binary", "long"],
)
def test_the_file_is_read_as_people_save_it(content, command):
    Path("command").write_bytes(content)
    assert repro_file.read(Path("command")) == command


@pytest.mark.parametrize(
    "line",
    [
        f"mkfifo {FILE}",
        f'ln -s "$PWD/calc.py" {FILE}',
        f'd=$(dirname {FILE}); rmdir "$d"; echo x > command; ln -s "$PWD" "$d"',
    ],
)
def test_only_a_regular_file_is_read(line):
    calc()
    assert "data" not in attempt(line, wants_test=True)


@pytest.mark.parametrize(
    ("reply", "command"),
    [
        ("Done.\nTest command: pytest a_b.py", "pytest a_b.py"),
        ("Done.\n- **Test command:** `go test ./...` (it passes)", "go test ./..."),
        ("Done.\nTest command:\n\n```sh\ncd t\nmake\n```", "cd t\nmake"),
    ],
)
def test_a_reply_may_name_the_command(reply, command):
    assert named_command.split(reply) == ("Done.", command)


def test_a_line_of_a_file_names_no_command():
    reply = "notes.md\n```\nTest command: make\n```"
    assert named_command.split(reply) == (reply, "")


@pytest.mark.parametrize(
    "command",
    [
        "cat /w/1/sub/a /w/1/b",
        "cd /w/1/sub && cat a '/w/1/b'",
        "cd /w/1 && cat '/w/1/sub/a' \"/w/1/b\"",
        '# It\'s a script.\nX=/w/1; cd /; cat "$X/sub/a" /w/1/b',
    ],
)
def test_a_command_runs_in_another_workspace(command):
    repository({"sub/a": "a", "b": "b"})
    portable = named_command.portable(command, [Path("/w/1")], "sub/")
    assert subprocess.check_output(portable, shell=True, cwd="sub") == b"ab"


def test_other_absolute_paths_stay():
    assert named_command.portable("cat /w/10 /x/w/1", [Path("/w/1")], "") == "cat /w/10 /x/w/1"


@pytest.mark.parametrize("sandbox", [None, "bubblewrap", "landlock"])
def test_an_outside_agent_extends_a_test_file_and_names_its_command(sandbox):
    calc()
    agent = f"{FIX_ADD}; {EXTEND[1]['command']}; echo 1 > case.txt"
    agent += f'; grep -qF {FILE} "$BRANCHWISE_PROMPT_FILE"'
    agent += f' && echo "pytest $PWD/tests/test_calc.py case.txt" > {FILE}'
    made = attempt(agent, sandbox=sandbox, wants_test=True)
    assert made["data"] == {"test_command": "pytest tests/test_calc.py case.txt"}
    assert changed(made) == ["calc.py", "case.txt", "tests/test_calc.py"]
    assert made["files"]["wanted"] == ["case.txt"]


def test_the_command_is_masked_and_is_in_the_receipt_even_without_a_change(monkeypatch):
    calc()
    monkeypatch.setenv("MY_TOKEN", "abcdefgh12345678")
    made = attempt(f'echo "run $MY_TOKEN" > {FILE}', wants_test=True)
    assert (made["commit"], made["data"]) == (None, {"test_command": f"run {MASK}"})
    (call,) = History.read(Path("../run"), calls=True).calls
    assert call["result"]["work"]["test_command"] == f"run {MASK}"
    assert "data" not in attempt("true", name="second", wants_test=True)


def test_finish_takes_the_command_only_when_a_test_is_wanted(serve):
    calc()
    finish = ("finish", {"summary": "Fixed the sign.", "test_command": "pytest -k more"})
    server = serve(talking(Calls([FIX, EXTEND, finish])))
    made = attempt(server, wants_test=True, edit=["calc.py"])
    assert made["data"]["test_command"] == "pytest -k more"
    assert changed(made) == ["calc.py", "tests/test_calc.py"]
    plain = serve(talking(Calls([FIX, EXTEND]), "Done."))
    assert changed(attempt(plain, name="second")) == ["calc.py"]
    assert ["test_command" in str(each.requests[0]) for each in (server, plain)] == [True, False]


def test_a_small_model_writes_a_fix_and_a_test(serve):
    repository({"calc.py": "def add(a, b):\n    return a - b\n"})
    reply = "calc.py\n```\ndef add(a, b):\n    return a + b\n```\n"
    reply += "test_add.py\n```\nimport calc\n```\nTest command:\n```sh\npytest test_add.py\n```"
    server = serve(reply).fill_with(lambda body: [""])
    made = attempt(server, wants_test=True)
    assert made["data"] == {"test_command": "pytest test_add.py"}
    assert changed(made) == ["calc.py", "test_add.py"]
    assert ("whole new file" in server.prompts[0], "stop" in server.requests[0]) == (False, False)


@pytest.mark.parametrize("is_small", [False, True])
@pytest.mark.parametrize("reply", ["It is right.", calling("finish", summary="It is right.")])
def test_a_review_that_finds_nothing_takes_one_call(reply, is_small, serve):
    calc()
    server = serve(talking("It is right." if is_small else reply))
    if is_small:
        server.fill_with(lambda body: [""])
    made = attempt(server, side_task=review_of(PATCH), idea="")
    assert (made["commit"], made["error"], made["may_retry"]) == (None, None, False)
    assert (made["account"], purposes()) == ("It is right.", ["review"])
    assert (PATCH in server.prompts[0], "Make this change" in server.prompts[0]) == (True, False)


def test_a_review_writes_a_test_and_is_not_paid_for_twice(serve):
    calc()
    write = calling("write", path="tests/test_more.py", text="assert 0\n")
    server = serve(talking(write, calling("finish", summary="It fails.", test_command="make")))
    attempt(server, side_task=review_of(PATCH), idea="")
    cut_journal_after(2)
    made = attempt(server, side_task=review_of(PATCH), idea="")
    assert (changed(made), made["data"]) == (["tests/test_more.py"], {"test_command": "make"})
    assert len(server.requests) == 2


def test_a_review_takes_few_replies(serve):
    calc()
    server = serve(lambda body: calling("grep", pattern="a" * len(body["messages"])))
    attempt(server, side_task=review_of(PATCH), idea="")
    assert len(server.requests) == review_of(PATCH).max_replies


def test_an_outside_agent_reviews():
    calc()
    agent = 'grep -q "reviewing a patch" "$BRANCHWISE_PROMPT_FILE" && echo x > tests/test_more.py'
    made = attempt(
        f"{agent}; echo Test command: make", side_task=review_of(PATCH), idea="", model="command"
    )
    assert (changed(made), made["data"]) == (["tests/test_more.py"], {"test_command": "make"})
    assert purposes() == ["review"]
