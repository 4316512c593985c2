"""Metrics that take long: how often they run, where, and when they are stopped."""

import os
from collections import Counter

import pytest
from projects import improving, in_steps, no_debugging, project
from support import cli, result, started, tree_of, until, write

from branchwise.engine.objective import Objective
from branchwise.evaluators.metric.scores import Reader
from branchwise.evaluators.metric.stopping import Curves, EarlyStop

NOISY = """echo $(cat value.txt) >> {log}
awk -v n=$(wc -l < {log}) '{{ print "loss:", $1 + (n * 7 % 5 - 2) * 0.002 }}' value.txt"""


def training(script, *losses, flags=()):
    project(**{"value.txt": "0.9\n", "measure.sh": script})
    agent = in_steps(*(f"echo {loss} > value.txt" for loss in losses))
    more = ("--metric-name", "loss", *no_debugging(), *flags)
    return improving(*more, agent=agent, nodes=len(losses), direction="--minimize")


def test_a_plain_win_is_confirmed_in_13_trainings(tmp_path):
    outcome = result(*training(NOISY.format(log=tmp_path / "log"), 0.6, 0.36))
    assert outcome["verification"]["metric"]["best"] == pytest.approx(0.36, abs=0.01)
    assert len((tmp_path / "log").read_text().split()) == 13
    assert "(range " in cli("show").stdout


def test_a_kill_within_a_comparison_repeats_one_reading(tmp_path):
    log, hung = tmp_path / "log", tmp_path / "hung"
    hang = f"test $(wc -l < {log}) = 5 && mkdir {hung} && sleep 600; "
    with started(*training(NOISY.format(log=log).replace("awk", hang + "awk"), 0.36)) as process:
        until(hung.exists)
        process.kill()
    assert result("resume")["usage"]["calls"] == 1
    # The baseline is also read three times at the start, and once on the resume.
    assert Counter(log.read_text().split()) == {"0.36": 1 + 3, "0.9": 3 + 2 + 1 + 3}


@pytest.mark.parametrize(
    ("gpus", "visible", "needs_all", "expected"),
    [
        (0, None, False, {"-"}),
        (3, None, False, {"0", "1"}),
        (8, "5,7", False, {"5", "7"}),
        (1, None, False, set()),
        (2, None, True, set()),
    ],
)
def test_trainings_run_side_by_side_but_never_two_on_a_gpu(
    gpus, visible, needs_all, expected, tmp_path
):
    write({"bin/nvidia-smi": f"#!/bin/sh\nseq 0 {gpus - 1}"}, tmp_path)
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    env |= {"PATH": f"{tmp_path}/bin:{env['PATH']}"}
    env |= {"CUDA_VISIBLE_DEVICES": visible} if visible else {}
    # In the last test, a reading that should have company waits for it once.
    company = f"test $(grep -c ^start {tmp_path}/log) -gt {6 if gpus else 5}"
    alone = f"test $(grep -c ^start {tmp_path}/log) -lt {6 if gpus else 5}"
    script = f"""gpu=${{CUDA_VISIBLE_DEVICES:--}}; {'test "$gpu" = - || exit 1' * needs_all}
    echo start $gpu >> {tmp_path}/log
    {f"until {alone} || {company}; do sleep 0.01; done" if expected else "sleep 0.05"}
    echo end $gpu >> {tmp_path}/log; echo loss: $(cat value.txt)"""
    cli(*training(script, 0.36, flags=["--workers", 2]), env=env)
    running, together = [], set()
    for event, gpu in map(str.split, (tmp_path / "log").read_text().splitlines()):
        running.append(gpu) if event == "start" else running.remove(gpu)
        together |= set(running) if len(running) > 1 else set()
        assert len(running) <= 2
        assert not gpus or len(set(running)) == len(running)
    assert together == expected


def test_a_training_that_falls_behind_is_stopped_and_has_no_score(tmp_path):
    script = f"""for step in 1 2 3 4 5 6 7 8 9; do
      awk -v s=$step '{{ print "step " s " loss: " $1 + 1 / s }}' value.txt >&2
      grep -q 5 value.txt && test $step = 6 && sleep 600
    done; cat value.txt >> {tmp_path}/ended; echo loss: $(cat value.txt)"""
    outcome = result(*training(script, 5, 0.36, flags=["--stop-early"]))
    stopped = tree_of(outcome)[1]
    assert (stopped.score, outcome["best"]["score"]) == (None, 0.36)
    assert "stopped early, with no final score" in stopped.error
    assert Counter((tmp_path / "ended").read_text().split()) == {"0.9": 3 + 3, "0.36": 1 + 3}


def curves(values, line="epoch {0}: train_loss={1} lr=0.1", every=1):
    found = Curves(Reader())
    found.add("".join(f"{line.format(n * every, v)}\r" for n, v in enumerate(values, 1)))
    return found


FALLING = [2 / n for n in range(1, 21)]


@pytest.mark.parametrize(
    ("own", "every", "is_behind"),
    [
        ([2.0] * 6, 1, True),
        ([2.0] * 3, 1, False),  # too soon to say
        ([*FALLING[:8], 5.0], 1, False),  # one bad point
        ([value + 0.05 for value in FALLING[:12]], 1, False),
        ([value - 0.5 for value in FALLING[:12]], 1, False),
        (FALLING[2::3], 3, False),  # it prints less often
        ([2.0] * 25, 1, False),  # it has gone beyond the others' end
    ],
)
def test_what_is_clearly_behind(own, every, is_behind):
    stop = EarlyStop(Reader(), Objective(maximize=True), [curves(FALLING).chief()])
    assert bool(stop.why_behind(curves(own, every=every))) == is_behind


def test_a_counter_or_a_clock_is_no_curve():
    assert curves(range(20), "step: {0} elapsed: {1}").chief() is None
