"""`--out`, and resuming a run whose starting file it has rewritten."""

import os
import socket
from pathlib import Path

import pytest
from release.test_stored_runs import rewrite
from support import ASSERTS, HALF, RIGHT, in_turn, write

from branchwise import jobs
from branchwise.engine.errors import InputError
from branchwise.engine.tasks import block_on
from branchwise.jobs.solving.out import Out, styled_like
from branchwise.runs.stored import Stored

OLD, NEW = "def double(x):\n    return x + 1\n", "def double(x):\n    return x * 2\n"


def solve(server, **flags):
    write({"tests.py": ASSERTS})
    flags = {"tests": "tests.py", "run_dir": "run", "out": "maths.py", "workers": 1} | flags
    flags |= {"base_url": server.url, "model": "scripted"}
    block_on(jobs.launch("solve", "Write double.", flags, None)[1])
    return Stored.read(Path("run"))


def resume(folder="run", **flags):
    block_on(jobs.relaunch(Path(folder).absolute(), flags)[1])


@pytest.mark.parametrize("flags", [{"module": "maths"}, {"start": "maths.py"}], ids=str)
def test_the_start_file_is_rewritten_once_and_in_its_own_style(flags, serve, caplog):
    saved = lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    write({"real.py": saved(OLD)})
    Path("real.py").chmod(0o750)
    Path("maths.py").symlink_to("real.py")
    server = serve(RIGHT)
    assert solve(server, **flags).identity["start"] == OLD
    assert Path("real.py").read_bytes() == saved(NEW)
    assert (Path("maths.py").is_symlink(), Path("real.py").stat().st_mode & 0o777) == (True, 0o750)
    assert solve(server, **flags).status == "solved"
    assert "left as it is" not in caplog.text
    write({"real.py": saved(OLD)})  # the user thinks better of it
    solve(server, **flags)
    resume()
    assert Path("real.py").read_bytes() == saved(OLD)
    assert len(server.requests) == 1


def test_edits_made_during_the_run_stay(serve, caplog):
    def script(body):
        write({"maths.py": "mine"})
        return RIGHT

    solve(serve(script), module="maths")
    assert Path("maths.py").read_text() == "mine"
    assert str(Path("run/result.py").absolute()) in caplog.text
    assert Path("run/result.py").read_text() == NEW


@pytest.mark.parametrize("noted", [True, False])
@pytest.mark.parametrize("edited", [True, False])
def test_a_resume_writes_only_over_what_the_run_began_with(noted, edited, serve):
    write({"maths.py": OLD})
    solve(serve(in_turn(HALF, RIGHT)), budget_nodes=1)
    if not noted:
        Path("run/out.json").unlink()
    if edited:
        write({"maths.py": "mine"})
    resume(budget_nodes=2)
    assert Path("maths.py").read_text() == ("mine" if edited else NEW)


def test_a_run_that_did_not_start_from_its_module_still_resumes(serve):
    server = serve(in_turn(HALF, RIGHT))
    solve(server, module="maths", budget_nodes=1, out=None)
    added = ',"test_files":[],"tolerance":null'
    assert added in Path("run/journal.jsonl").read_text()
    rewrite(Path("run/journal.jsonl"), lambda text: text.replace(added, ""))
    write({"maths.py": OLD})
    run = solve(server, module="maths", budget_nodes=2, out=None)
    assert (run.status, run.identity["start"]) == ("solved", None)


def test_a_run_with_a_folder_of_tests_moves_with_it(serve, monkeypatch):
    write({"a/tests/test_it.py": "import three\nassert double(three.N) == 6"})
    write({"a/tests/three.py": "N = 3"})
    monkeypatch.chdir("a")
    solve(serve(in_turn(HALF, RIGHT)), tests="tests", budget_nodes=1, out=None)
    monkeypatch.chdir("..")
    Path("a").rename("b")
    resume("b/run", budget_nodes=2)
    assert Stored.read(Path("b/run")).status == "solved"


@pytest.mark.parametrize(
    "name", [".", "no/x.py", "file/x.py", "file", "dangling", "loop", "pipe", "socket", "x" * 300],
    ids=lambda name: name[:20],
)  # fmt: skip
def test_what_cannot_be_written_is_refused_at_once(name):
    Path("file").touch(0o444)
    Path("dangling").symlink_to("no/x.py")
    Path("loop").symlink_to("loop")
    os.mkfifo("pipe")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    with pytest.raises(InputError, match="Cannot write --out"):
        Out(Path(name).absolute())


def test_any_bytes_reach_a_pipe_or_a_file():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        for name in ("pipe", "file"):
            with Out(Path(name)) as out:
                out.write("a\udcff\r\n", Path())
        assert reader.read() == Path("file").read_bytes() == b"a\xff\r\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\r\na\nb\r\nc\r\n\r\n", "\r\na\nB\r\nc\r\n\r\n"),
        ("\ufeffa\r\nc  ", "\ufeffa\r\nB\r\nc  "),
        ("a\rb\rc", "a\rB\rc"),
        ("", "a\nB\nc\n"),
    ],
)
def test_untouched_lines_keep_their_ends(old, new):
    assert styled_like(old.encode(), "a\nB\nc\n") == new
