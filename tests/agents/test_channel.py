"""The program `branchwise-measure`, against the channel that answers it."""

import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import until

from branchwise.agents.base import Feedback
from branchwise.agents.external.base import AgentFolder
from branchwise.agents.external.channel import STOP, Channel, install


@pytest.fixture
def folder(tmp_path):
    (exchange := tmp_path / "it's $a @GONE@ é").mkdir()
    return AgentFolder(None, tmp_path, exchange)


@pytest.fixture
def channel(folder):
    with contextlib.closing(Channel(folder.make("calls"))) as channel:
        yield channel


@pytest.fixture
def call(folder, channel):
    program = install(folder, folder.exchange / "calls") / "branchwise-measure"
    with contextlib.ExitStack() as stack:

        def start(*arguments, shell=()):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            process = subprocess.Popen([*shell, program, *arguments], env={"PATH": "/x"}, **pipes)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def ending(process):
    return process.communicate(timeout=60)[0], process.returncode


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("should_stop", [False, True])
def test_the_summary_and_the_verdict_stay_text(shell, should_stop, call, channel):
    text = "-n $(touch ran) `touch ran` \\n %s 'é'\n  * \""
    process = call(text, "more", shell=[shutil.which(shell)])
    taken = until(channel.take)
    assert taken.summary == f"{text} more"
    channel.answer(taken, Feedback(text, should_stop))
    assert ending(process) == (f"{text}\n", STOP if should_stop else 0)
    assert not Path("ran").exists()


@pytest.mark.parametrize(("arguments", "code"), [([], 2), ([" \n"], 2), (["--help"], 0)])
def test_without_a_summary_it_gives_its_usage(arguments, code, call, channel):
    output, status = ending(call(*arguments))
    assert (output.startswith("usage:"), status, channel.take()) == (True, code, None)


def test_calls_at_once_each_get_their_own_verdict(call, channel):
    processes = [call(f"change {number}") for number in range(6)]
    for _ in processes:
        taken = until(channel.take)
        channel.answer(taken, Feedback(f"Kept {taken.summary}.", False))
    for number, process in enumerate(processes):
        assert ending(process)[0].endswith(f"Kept change {number}.\n")


def test_the_verdict_of_a_killed_call_comes_with_the_next(call, channel):
    def verdict(text, is_killed=False):
        process = call("a change")
        taken = until(channel.take)
        if is_killed:
            process.kill()
            process.wait()
        channel.answer(taken, Feedback(text, False))
        return ending(process)[0]

    assert verdict("First.", is_killed=True) == verdict("Second.", is_killed=True) == ""
    assert re.findall("First|Second|Third", verdict("Third.")) == ["First", "Second", "Third"]
    assert verdict("Fourth.") == "Fourth.\n"


def test_no_call_waits_for_a_branchwise_that_is_gone(call, channel, folder):
    waiting = call("a change")
    until(channel.take)
    channel.close()
    gone = ending(waiting)
    assert gone == (
        "branchwise cannot be reached. Leave the files as they are, and end now.\n",
        STOP,
    )
    assert ending(call("another")) == gone
    shutil.rmtree(folder.exchange / "calls")
    assert ending(call("another")) == gone


def test_only_the_start_of_a_regular_file_is_a_summary(channel, folder):
    calls, private = folder.exchange / "calls", Path("private").absolute()
    private.write_text("private")
    (calls / "1.summary").symlink_to(private)
    os.mkfifo(calls / "2.summary")
    (calls / "3.summary").mkdir()
    (calls / "5.summary").write_bytes(b"\xff\0\x1b[2J" + b"x" * 10**6)
    (calls / "bell").write_text("1\n2\n3\n4\n../../private\n5\n5\n")
    taken = channel.take()
    assert (taken.number, taken.summary[:6], channel.take()) == (5, "\ufffd\\x00x", None)
    assert len(taken.summary) <= 20_000


@pytest.mark.parametrize("name", ["1.verdict", "1.verdict.draft", "."])
def test_no_verdict_is_written_through_a_link(name, channel, folder):
    calls, private = folder.exchange / "calls", Path("private").absolute()
    private.mkdir()
    (calls / "1.summary").write_text("a change")
    (calls / "bell").write_text("1\n")
    if name == ".":
        calls.rename(calls.with_name("moved"))
    (calls / name).symlink_to(private if name == "." else private / "file")
    channel.answer(channel.take(), Feedback("Kept.", False))
    assert list(private.iterdir()) == []
