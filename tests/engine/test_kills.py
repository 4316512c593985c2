import json
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path
from random import Random

import pytest
from projects import improving, project
from scripted import STALL, prompt_of
from support import (
    ASSERTS,
    COMMAND,
    CRITIQUE,
    RIGHT,
    in_turn,
    result,
    started,
    tree_of,
    until,
    write,
    wrong,
)

from branchwise.engine.journal.history import History


def script(body):
    time.sleep(0.01)
    return CRITIQUE if "Review this" in prompt_of(body) else wrong(body)


def solve(server, *more):
    write({"tests.py": ASSERTS})
    return ["solve", "Write double.", "--tests", "tests.py", *server.flags, "--workers", 1, *more]


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["lats", "adaptive", "sample"])
def test_sigkills_at_seeded_instants(strategy, serve):
    """Ten for each strategy."""
    server, rng = serve(script), Random(strategy)
    command = solve(server, "--strategy", strategy, "--budget-nodes", 6)
    whole = tree_of(result(*command, "--run-dir", "whole", code=1)).records()
    calls, size = len(server.requests), Path("whole/journal.jsonl").stat().st_size
    for number in range(10):
        journal, instant = Path(f"run{number}/journal.jsonl"), rng.uniform(0, size * 0.85)
        server.requests.clear()
        with started(*command, "--run-dir", journal.parent) as process:
            until(lambda: journal.exists() and journal.stat().st_size > instant)  # noqa: B023
            time.sleep(rng.uniform(0, 0.015))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        recorded = len(History.read(journal.parent, calls=True).calls)
        paid = [(prompt_of(body), body["seed"]) for body in server.requests[:recorded]]
        assert tree_of(result("resume", journal.parent, code=1)).records() == whole
        asked = [(prompt_of(body), body["seed"]) for body in server.requests]
        assert all(asked.count(call) == 1 for call in paid)
        assert calls <= len(asked) <= calls + 1
        keys = [r["key"] for r in map(json.loads, journal.read_text().splitlines()) if "key" in r]
        assert len(keys) == len(set(keys))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_a_run_that_resumes(number, code, serve):
    server = serve(in_turn(STALL, RIGHT))
    with started(*solve(server, "--json")) as process:
        until(lambda: server.requests)
        process.send_signal(number)
        out, err = process.communicate()
    assert (process.returncode, json.loads(out)["status"]) == (code, "interrupted")
    assert "branchwise resume" in err
    usage = result("resume")["usage"]
    assert usage["calls"] == 2
    assert usage["output_tokens"] > 4096  # the cancelled call stays charged


def test_a_dead_server_is_exit_3_and_the_run_resumes_at_a_new_address(serve):
    dead = serve(RIGHT)
    dead.server_close()
    failed = result(*solve(dead), code=3)
    assert failed["status"] == "failed"
    assert "Check that it runs" in failed["error"]
    assert result("resume", "--base-url", serve(RIGHT).url)["usage"]["calls"] == 1


@pytest.mark.slow
def test_a_write_that_fails_is_exit_3_and_the_run_resumes(serve):
    command = solve(serve(script), "--budget-nodes", 8)
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
    failed = result(*command, "--run-dir", "run", code=3, preexec_fn=limit)
    assert "Free some disk space" in failed["error"]
    assert 0 < failed["nodes"] < 8
    whole = tree_of(result(*command, code=1)).records()
    assert tree_of(result("resume", "run", code=1)).records() == whole


@pytest.mark.slow
def test_a_really_full_disk(serve):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("needs user namespaces, to mount a small disk")
    os.mkdir("disk")
    shell = 'mount -t tmpfs -o size=8k none disk && "$@"; code=$?; cp -r disk/run run; exit $code'
    command = [*COMMAND, *map(str, solve(serve(script), "--run-dir", "disk/run"))]
    done = subprocess.run(
        ["unshare", "-Urm", "sh", "-c", shell, "-", *command], capture_output=True
    )
    assert done.returncode == 3
    assert b"No space left on device" in done.stderr
    assert result("resume", "run", code=1)["nodes"] == 16


@pytest.mark.slow
def test_a_kill_during_a_long_metric_gives_no_time_back(tmp_path):
    project()
    metric = f"grep -q 11 value.txt && echo >> {tmp_path}/log && sleep 600; sh measure.sh"
    command = improving("--edit", "value.txt", "--budget-time", "1h", metric=metric)
    (log := tmp_path / "log").touch()
    for kills in (1, 2, 3):
        with started(*command, "--run-dir", "../run") as process:
            until(lambda kills=kills: len(log.read_text()) == kills)
            so_far = History.read(Path("../run")).seconds
            until(lambda so_far=so_far: History.read(Path("../run")).seconds > so_far + 1)
            process.kill()
    assert History.read(Path("../run")).seconds > 3
    outcome = result("resume", "../run", "--budget-time", 3, code=1)
    assert (outcome["stop_reason"], len(log.read_text())) == ("budget_seconds", 3)
