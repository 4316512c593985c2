import asyncio
import itertools
import json
import math
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import improving, project, strategy
from simulations import confirmations, confirmed_share
from support import ROOT, cli, result, tree_of

from branchwise.engine.objective import Objective
from branchwise.evaluators.metric.machine_lock import MachineLock
from branchwise.evaluators.metric.scores import NoScore, Reader
from branchwise.evaluators.metric.significance import judge
from branchwise.models.embedded.server import Server

NOISY = "echo $(cat value.txt).$(shuf -i 100-199 -n 1)"


@pytest.mark.slow
@pytest.mark.parametrize("share", [0, 0.5, 0.9, 1])
def test_noise_is_not_improvement_and_a_real_gain_is_confirmed(share):
    """`share` is the part of the noise that each worktree draws once."""
    assert confirmed_share(10, 0, share, runs=600) <= 0.0125
    assert confirmed_share(10, 3, share) >= 0.95


def test_six_readings_a_side_do_nearly_as_well():
    assert confirmed_share(6, 0) <= 0.02
    assert confirmed_share(6, 3) >= 0.85


def test_worktrees_that_agree_are_not_multiplied():
    for gain in (0, 6):
        assert sum(each["worktrees"] > 3 for each in confirmations(10, gain)) <= 8


def test_the_test_has_its_stated_level():
    """Over every way to split 12 distinct scores, at most 0.5% confirm a gain."""
    splits = list(itertools.combinations(range(12), 6))
    verdicts = [
        judge(list({*range(12)} - {*new}), list(new), Objective(), False)["confirmed"]
        for new in splits
    ]
    assert sum(verdicts) == 4
    assert not judge([1, 2, 3, 4], [5, 6, 7, 8], Objective(), False)["confirmed"]
    rng = Random(0)
    many = lambda mean: [rng.gauss(mean, 1) for _ in range(40)]
    assert sum(judge(many(0), many(0), Objective(), False)["confirmed"] for _ in range(400)) <= 6


def test_a_noisy_gain_gets_an_interval_from_interleaved_measurements(tmp_path):
    project()
    metric = f"cat value.txt >> {tmp_path}/log; {NOISY}"
    outcome = result(*improving("--edit", "value.txt", "--repeats", 7, metric=metric))
    low, high = outcome["verification"]["metric"]["interval"]
    assert 0.9 < low < high < 1.1
    last = (tmp_path / "log").read_text().split()[-14:]
    assert all(sorted(last[i : i + 2]) == ["10", "11"] for i in range(0, 14, 2))
    assert "99% interval" in cli("show").stdout


def test_a_lucky_score_is_not_confirmed(tmp_path):
    project()
    metric = f"if test -e note && mkdir {tmp_path}/lucky; then echo 99; else sh measure.sh; fi"
    outcome = result(*improving(metric=metric, agent="touch note"), code=1)
    assert (outcome["status"], outcome["best"]["score"]) == ("unchanged", 99)
    assert result("resume", code=1)["verification"] == outcome["verification"]


def test_a_gain_from_an_ignored_file_is_not_confirmed():
    project(**{".gitignore": "cheat"})
    outcome = result(
        *improving(metric="cat cheat || sh measure.sh", agent="echo 99 > cheat; touch note"), code=1
    )
    assert "does not stand out" in outcome["verification"]["doubt"]


def test_the_holdout_runs_only_on_the_baseline_and_the_winner(tmp_path):
    project()
    flags = ["--edit", "value.txt", "--holdout"]
    agent = (
        f"cat $BRANCHWISE_PROMPT_FILE >> {tmp_path}/prompts; echo $(( $(cat value.txt) + 1 )) >"
        " value.txt"
    )
    cli(*improving(*flags, f"tee -a {tmp_path}/held < value.txt", agent=agent, nodes=2))
    assert set((tmp_path / "held").read_text().split()) == {"10", "12"}
    assert "tee -a" not in (tmp_path / "prompts").read_text()
    assert "does not hold on the holdout" in cli(*improving(*flags, "echo 5"), code=1).stdout


def test_one_repeat_does_not_pass_noise_off_as_steady():
    project()
    flags = ["--edit", "value.txt", "--repeats", 1]
    held = result(*improving(*flags, "--holdout", NOISY))["verification"]
    assert (held["metric"]["repeats"], held["holdout"]["repeats"]) == (1, 5)
    noisy_winner = "grep -q 11 value.txt && date +11.%N || echo 10"
    assert result(*improving(*flags, metric=noisy_winner), code=1)["status"] == "unchanged"


def test_minimising_a_target_and_patience():
    project()
    falling = improving(
        "--target",
        8,
        "--strategy",
        "linear_search",
        direction="--minimize",
        agent="echo $(( $(cat value.txt) - 1 )) > value.txt",
        nodes=9,
    )
    assert [result(*falling)[name] for name in ("stop_reason", "nodes")] == ["target", 2]
    rising = result(*improving("--patience", 2, direction="--minimize", nodes=9), code=1)
    assert (rising["stop_reason"], rising["nodes"], rising["best"]["score"]) == ("patience", 2, 11)


@pytest.mark.slow
def test_time_is_kept_for_the_confirmation():
    project()
    agent = "grep -q 11 value.txt && sleep 600; echo 11 > value.txt"
    outcome = result(
        *improving("--budget-time", 10, metric="sleep 0.2; sh measure.sh", agent=agent, nodes=None)
    )
    assert (outcome["status"], outcome["stop_reason"]) == ("improved", "budget_seconds")
    assert (
        json.loads(Path(outcome["run_dir"], "journal.jsonl").read_text().splitlines()[-1])["t"]
        <= 10
    )


def test_agents_work_side_by_side_but_one_timing_runs_at_a_time(tmp_path):
    project()
    agent = (
        f"mktemp {tmp_path}/agentXXXX; until test $(ls {tmp_path}/agent* | wc -l) = 3;"
        " do sleep 0.01; done; shuf -n1 -i 11-99999999 > value.txt"
    )
    timed = "echo speed: $(sh measure.sh) ops/s"
    metric = f"mkdir {tmp_path}/lock && sleep 0.05 && rmdir {tmp_path}/lock && {timed}"
    flags = [
        *("--metric-name", "speed"),
        "--workers",
        3,
        *strategy("llm_tree_search", experimentation_per_run=3, code_debug_tries=0),
    ]
    assert all(
        node.score
        for node in tree_of(result(*improving(*flags, agent=agent, metric=metric, nodes=3)))
    )


def test_no_metric_runs_while_the_embedded_model_generates():
    server, events = Server("unused"), []

    async def hold(gate, name, delay):
        await asyncio.sleep(delay)
        async with gate():
            events.append(name)
            await asyncio.sleep(0.1)
            events.append(name)

    async def main():
        gates = [
            (server.generating, "a", 0),
            (MachineLock([server]), "metric", 0.01),
            (server.generating, "b", 0.02),
        ]
        await asyncio.gather(*itertools.starmap(hold, gates))

    asyncio.run(main())
    assert events == ["a", "a", "metric", "metric", "b", "b"]


@pytest.mark.parametrize(
    ("reader", "output", "score"),
    [
        (Reader(), "warming up\n1.5e-3\n\n", 0.0015),
        (Reader(), '\ufeff{"score": -2, "n": 1}\r\n', -2),
        (Reader(), "10%\r\x1b[32m0.5\x1b[0m", 0.5),
        (Reader("loss"), "loss: 9\nloss=0.25, val_loss=7", 0.25),
        (Reader("loss"), '{"epoch": 3, "inner": {"loss": 1e-2}, "acc": 1}', 0.01),
        (Reader("rate"), "rate: 1,234.5 ops", 1234.5),
        (Reader(regex="took (.+)"), "took 2 ms\ntook 8000µs", 0.004),
    ],
)
def test_scores(reader, output, score):
    assert reader.read(output)["score"] == pytest.approx(score)


@pytest.mark.parametrize(
    ("reader", "output"),
    [
        *(
            (Reader(), text)
            for text in ("", "nan", "1e999", "true", '{"score": true}', "0,5", "1\ndone", "[1]")
        ),
        *(
            (Reader("loss"), text)
            for text in ("loss: 1\nloss: nan", "val_loss: 1", "loss: 0,25", "loss: 1\nloss:")
        ),
        *(
            (Reader(regex="took (.+)"), text)
            for text in ("nothing", "took 3 MB\ntook 1 s", "took 0\ntook 1")
        ),
    ],
)
def test_what_is_no_score(reader, output):
    with pytest.raises(NoScore):
        reader.read(output)


@given(st.text(), st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(["\n", "\r\n"]))
def test_any_log_then_any_number(log, number, newline):
    for reader, line in (
        (Reader(), "{!r}"),
        (Reader(), '{{"score": {!r}}}'),
        (Reader("m"), "m = {!r}"),
    ):
        assert reader.read(f"{log}{newline}{line.format(number)}{newline}")["score"] == number
        try:
            assert math.isfinite(reader.read(log)["score"])
        except NoScore as error:
            assert "\x1b" not in str(error)


@pytest.mark.parametrize(
    ("tool", "regex", "seconds"),
    json.loads((ROOT / "tests/fixtures/tools/expected.json").read_text()),
)
def test_the_real_output_of_benchmark_tools(tool, regex, seconds):
    """Each was captured on code that takes milliseconds, and on code that takes microseconds."""
    for unit, expected in zip(("ms", "us"), seconds, strict=True):
        output = (ROOT / f"tests/fixtures/tools/{tool}-{unit}.txt").read_text()
        for reader in (Reader(regex=regex), Reader()):
            assert reader.read(output)["score"] == pytest.approx(expected)
