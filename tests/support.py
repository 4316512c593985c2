"""What many tests need: the real command, real repositories, and a look at real processes."""

import atexit
import contextlib
import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
from scripted import fenced
from spawner import Spawner

from branchwise.engine.journal.history import History

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "branchwise"]
SPAWNER = Spawner()
atexit.register(SPAWNER.close)
RIGHT = fenced("def double(x):\n    return x * 2")
HALF = fenced("def double(x):\n    return x + 2")
ASSERTS = "assert double(2) == 4\nassert double(3) == 6\n"
CRITIQUE = json.dumps({"reward": 0.4, "reasoning": "Multiply, do not add."})


def wrong(body):
    """A program that differs with the request's seed, and never passes."""
    return fenced(f"def double(x):\n    return {body['seed'] % 7} if x < 9 else {body['seed']}")


def in_turn(*answers):
    """A script that gives these answers in order, and then the last one again."""
    turns = itertools.count()
    return lambda body: answers[min(next(turns), len(answers) - 1)]


def cli(*arguments, code=0, **options):
    done = SPAWNER.run([*COMMAND, *map(str, arguments)], **options)
    assert "Traceback" not in done.stderr or "raised, and the search" in done.stderr, done.stderr
    assert code is None or done.returncode == code, f"{done.stdout}\n{done.stderr}"
    return done


def result(*arguments, code=0, **options):
    return json.loads(cli(*arguments, "--json", code=code, **options).stdout)


def refusal(*arguments):
    done = cli(*arguments, code=2)
    assert done.stdout == ""
    return done.stderr


class Started(subprocess.Popen):
    def __exit__(self, kind, error, trace):
        if error is not None:  # or the failed test would wait for a run that may never end
            self.kill()
        super().__exit__(kind, error, trace)


def started(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return Started([*COMMAND, *map(str, arguments)], **pipes)


def tree_of(outcome):
    folder = outcome["run_dir"] if isinstance(outcome, dict) else outcome
    return History.read(Path(folder)).tree


def write(files, folder="."):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def git(*arguments, folder="."):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", "-C", str(folder), *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def repository(files, folder="."):
    write(files, folder)
    git("init", "-q", "-b", "main", folder=folder)
    git("add", ".", folder=folder)
    git("commit", "-qm", "start", folder=folder)


def checkout_state(folder="."):
    """All of a user's repository that a run must leave alone."""
    top = Path(folder)
    files = [
        p for p in top.rglob("*") if p.is_file() and not {".git", ".branchwise"} & set(p.parts)
    ]
    files += [top / ".git" / name for name in ("index", "config", "HEAD")]
    refs = [r for r in git("for-each-ref", folder=folder).split("\n") if "/branchwise/" not in r]
    return {str(path): path.read_bytes() for path in files}, refs


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


def processes(mark):
    """The living processes with this text in their command line or their folder."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if mark in " ".join([*process.cmdline(), process.cwd()]):
                found.append(process)
    return found


# Evaluators that another process can import.
def pid(node):
    return os.getpid()


def ask(model, node):
    return len(model.ask("hi"))
