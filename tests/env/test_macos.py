"""The real command where it finds macOS, with srt's Linux side in place of Seatbelt."""

import json
import os
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from projects import improving, project
from support import ASSERTS, RIGHT, processes, write

pytestmark = pytest.mark.slow


@pytest.fixture
def python(tmp_path):
    """An interpreter that is like this even for the supervisors, which ignore PYTHONPATH."""
    venv.create(home := tmp_path / "python", symlinks=True)
    packages = next(home.glob("lib/*/site-packages"))
    shutil.copy(Path(__file__).with_name("like_macos.py"), packages / "sitecustomize.py")
    ours = sysconfig.get_path("purelib")
    write({"ours.pth": f"import site; site.addsitedir({ours!r})"}, packages)
    yield home / "bin/python"
    assert not (home / "tried").exists(), (home / "tried").read_text()


@pytest.fixture
def on_a_mac(python):
    def run(*arguments, code=0):
        argv = [python, "-m", "branchwise", *map(str, arguments), "--json"]
        done = subprocess.run(argv, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done.stderr if code else json.loads(done.stdout)

    return run


def test_a_program_is_solved_in_srt(on_a_mac, serve):
    write({"tests.py": ASSERTS})
    command = ["solve", "Double.", "--tests", "tests.py", *serve(RIGHT).flags]
    outcome = on_a_mac(*command)
    assert (outcome["status"], outcome["sandbox"]) == ("solved", "srt")
    assert "only on Linux" in on_a_mac(*command, "--sandbox", "landlock", code=2)


def test_a_project_is_improved_in_srt(on_a_mac):
    project()
    outcome = on_a_mac(*improving(leaves_marks=False))
    assert (outcome["status"], outcome["sandbox"]) == ("improved", "srt")


RUN = """
import asyncio, os, sys
from branchwise.process import pool
from branchwise.process.command import MIB, Command, Limits
limits = Limits(30, MIB, 40 * MIB, processes=9)
for line in sys.argv[1:]:
    command = Command(["sh", "-c", line], dict(os.environ), "/", limits=limits)
    outcome = asyncio.run(pool.run(command))
    print(outcome.exceeded or outcome.code, flush=True)
"""


def test_without_a_subreaper_a_command_is_bounded_and_what_it_leaves_is_ended(python):
    """It is unconfined, since on Linux srt's namespace would end them."""
    sleep = f"sleep 600.{os.getpid()}4"
    lines = {
        "env | grep -q ^_BRANCHWISE_; exit $((7 + $?))": "7",  # The supervisor finds macOS too.
        f"(setsid {sleep} &); sleep 0.03": "0",  # It has the variable.
        f"(env -i {sleep} &); sleep 0.03": "0",  # It is in the command's session.
        f"env -i setsid sh -c '({sleep} &); sleep 0.5'; true": "0",  # A poll sees that session.
        f"for n in $(seq 10); do (setsid {sleep} &); done; sleep 20": "processes",
        "dd if=/dev/zero bs=50M count=1 | sleep 20": "memory",
    }
    with subprocess.Popen([python, "-c", RUN, *lines], stdout=subprocess.PIPE, text=True) as run:
        printed = [run.stdout.readline()]
        with subprocess.Popen(["sleep", "60"], start_new_session=True) as other:
            printed += run.stdout.readlines()
            is_spared = other.poll() is None
            other.kill()
    left = processes(sleep)
    for process in left:
        process.kill()
    assert (list(map(str.strip, printed)), left, is_spared) == ([*lines.values()], [], True)
