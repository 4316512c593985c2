"""What paired readings decide, in process."""

import asyncio
import itertools
import json
from random import Random

import noises
import procedure
import pytest
from hypothesis import given
from hypothesis import strategies as st
from procedure import World

from branchwise.code.digest import digest, outcome
from branchwise.engine.node import Node
from branchwise.engine.objective import Objective
from branchwise.engine.tree import Tree
from branchwise.engine.values import canonical
from branchwise.evaluators.metric import wins
from branchwise.evaluators.metric.constraints import Constraints, bound_of
from branchwise.evaluators.metric.noise import Noise
from branchwise.evaluators.metric.paired import Pairing
from branchwise.evaluators.metric.race import Race
from branchwise.evaluators.metric.reading import failed
from branchwise.evaluators.metric.schema import Figures
from branchwise.evaluators.metric.scores import Reader
from branchwise.evaluators.metric.standings import Standings
from branchwise.evaluators.metric.timing import is_timing

LOWER = Objective(maximize=False)
CALM = [100.0, 101.0, 99.0, 100.5, 99.5]


def reading(score, seconds=1.0, **more):
    if score is None:
        return failed("It broke.")
    return {"score": score, "error": None, "seconds": seconds, "metrics": {}, "cases": {}} | more


class Scripted:
    """Give each side its readings in turn, and then again from the first."""

    def __init__(self, *sides):
        self.sides, self.asked = list(map(itertools.cycle, sides)), []

    async def read(self, sides):
        self.asked += sides
        taken = (next(self.sides[side]) for side in sides)
        return [each if isinstance(each, dict) else reading(each) for each in taken]


def paired(new, old, earlier=CALM, stored=None, most=30, tolerance=None):
    stored, noise = stored or Figures(earlier[0], {}, {}), Noise.of(LOWER, earlier[0], [earlier])
    pairing = Pairing(noise, 0, stored, earlier, 1, most, "", tolerance)
    return asyncio.run(pairing(Scripted(new, old)))


@pytest.mark.parametrize(
    ("new", "old", "verdict", "pairs", "score"),
    [
        ([50], [100], "better", 1, 50),
        ([200], [100], "worse", 1, 200),
        ([200, 201, 199], [400, 402, 399], "better", 4, 50),  # under lasting load
        ([80], [400, 100, 101, 100, 99, 100, 100], "better", 14, 80),  # which ends within a pair
        ([reading(320, seconds=4), *[80] * 9], [100], "better", 14, 80),
        ([100, 250, 400], [400, 250, 100], "unclear", 30, 100),
    ],
)
def test_pairs_go_on_until_the_result_is_clear(new, old, verdict, pairs, score):
    result = paired(new, old)["paired"]
    assert result["verdict"] == verdict
    assert result["pairs"] <= pairs
    assert result["low"] <= result["score"] == pytest.approx(score, rel=0.02)


def test_named_values_and_cases_are_relative_too():
    old = reading(400, metrics={"p99": 800, "size": 7}, cases={"a": 40})
    new = reading(200, metrics={"p99": 600, "size": 9, "new": 1}, cases={"a": 20})
    result = paired([new], [old], stored=Figures(100, {"p99": 200, "size": 7}, {"a": 10}))
    assert result["reading"]["metrics"] == pytest.approx({"p99": 150, "size": 9, "new": 1})
    assert result["reading"]["cases"] == pytest.approx({"a": 5})


def test_scores_around_zero_move_by_the_difference():
    result = paired([-7, -7.1], [3, 2.9], earlier=[0.0, 0.1, -0.1])["paired"]
    assert (result["verdict"], result["score"]) == ("better", pytest.approx(-10))


def test_only_the_candidates_own_failure_counts_against_it():
    assert paired([None], [100]) == {"reading": failed("It broke.")}
    assert paired([50], [None, 100])["paired"]["verdict"] == "better"
    alone = paired([50], [None])
    assert (alone["reading"]["score"], alone["paired"]["verdict"]) == (50, "unclear")


@pytest.mark.parametrize(("loss", "verdict"), [(1.0, "same"), (1.08, "worse")])
def test_a_trial_tells_the_same_from_worse(loss, verdict):
    rng = Random(0)
    new, old = ([each * rng.gauss(100, 2) for _ in range(30)] for each in (loss, 1))
    assert paired(new, old, tolerance=0.04)["paired"]["verdict"] == verdict


SCORES = st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=3, max_size=5)


@given(SCORES, SCORES, SCORES)
def test_any_scores_give_a_result_that_can_be_stored(new, old, earlier):
    result = paired(new, old, earlier, most=8)
    json.dumps(result, allow_nan=False)
    assert result["paired"]["low"] <= result["paired"]["high"]


def test_a_race_drops_the_slow_and_the_broken_and_finds_the_best():
    rounds = Scripted([70, 71], [140, 141], [60, 61], [None], [61, 60])
    race = Race(Noise.of(LOWER, 100, [CALM]), 5, 0.03, 100, "")
    ranking = asyncio.run(race(rounds))
    assert (set(ranking["order"][:2]), ranking["order"][2:]) == ({2, 4}, [0, 1, 3])
    assert ranking["tied"] == ranking["order"][1:2]
    assert len(rounds.asked) < 20


@pytest.mark.parametrize("losses", [(0.36, 0.9), (0.9, 0.36), (0.6, 0.36), (0.36, 0.36)])
def test_a_plain_win_takes_at_most_15_trainings(losses):
    for seed in range(10):
        loss, count = asyncio.run(procedure.trainings(losses, seed, builds_on_wins=seed % 2))
        assert loss == 0.36
        assert count <= 15


@pytest.mark.slow
@pytest.mark.parametrize("noise", noises.NOISES)
def test_the_whole_procedure_under_each_noise(noise):
    assert not any(asyncio.run(procedure.under(noise, False, seed))[0] for seed in range(10))
    assert sum(asyncio.run(procedure.under(noise, True, seed))[1] for seed in range(10)) >= 9


def test_a_gain_that_a_spike_of_load_hid_still_races():
    """The first experiment's only reading is hit, and later ones show that there are spikes."""
    rng, count = Random(0), itertools.count()
    read = lambda score: score * rng.gauss(1, 0.002) * (4 if next(count) % 9 == 3 else 1)
    tree, winner = asyncio.run(procedure.search(World([100, 50, *[90] * 6], read), False))
    assert (tree[1].data["paired"]["verdict"], winner) == ("worse", 50)


def grown(*nodes, samples=CALM):
    """A tree from each node's parent, score and other fields."""
    tree = Tree(maximize=False)
    for parent, score, fields in [(None, 100.0, {"data": {"samples": samples}}), *nodes]:
        node = Node(None if parent is None else tree[parent], canonical({"idea": f"n{len(tree)}"}))
        values = {"score": score, "data": {"samples": [score] if score else []}} | fields
        for name, value in values.items():
            setattr(node, name, value)
        tree.add([node], 0, "")
    return tree


def measured(score, verdict, against=0, other=100.0):
    pairs = {"verdict": verdict, "score": score, "low": score - 5, "high": score + 5, "pairs": 1}
    return {"data": {"samples": [score], "paired": pairs | {"against": against, "others": [other]}}}


def test_the_verdict_of_a_duplicate_a_merge_and_a_repair_is_against_its_own_parent():
    win, loss = measured(80, "better"), measured(50, "better")
    tree = grown(
        (0, 80, win),
        (0, 50, loss),
        (2, 80, win | {"duplicate_of": 1}),
        (1, 80, win | {"duplicate_of": 1}),
        (1, 60, measured(60, "better", 1, 80) | {"also": 2}),
        (2, None, {}),
        (6, 40, measured(40, "better", 2, 50)),
    )
    verdicts = [wins.verdict(tree, tree[number]) for number in (3, 4, 5, 7)]
    assert verdicts == ["worse", "same", "worse", "better"]
    assert [node.id for node in wins.wins(tree)] == [7, 2, 1]


@pytest.mark.parametrize(
    ("samples", "verdicts"),
    [
        (CALM, ["better", "unclear", "unclear", "worse"]),
        ([100], ["better"] * 2 + ["same", "worse"]),
    ],
)
def test_the_verdict_without_pairs(samples, verdicts):
    tree = grown(*((0, score, {}) for score in (90, 99.5, 100, 110)), samples=samples)
    assert [wins.verdict(tree, node) for node in tree.nodes[1:]] == verdicts


def test_unclear_is_not_passed_on_as_no_help():
    tree = grown((0, 103, measured(103, "unclear")), (0, 120, measured(120, "worse")))
    assert outcome(tree[1]) == "100 → 103, +3.0%, between -2.0% and +8.0% by 1 pair of readings"
    unclear, useless = digest(tree, tree[0]).split("What did not help")
    assert "is unclear" in unclear
    assert ("n1" in unclear, "n1" in useless, "n2" in useless) == (True, False, True)


@pytest.mark.parametrize(
    ("name", "unit", "scores", "seconds", "maximize", "expected"),
    [
        (None, "ms", [5, 5, 5], 1, False, True),
        (None, "MB/s", [5, 6, 5], 1, True, True),
        ("wallTime", "", [5, 5, 5], 1, False, True),
        ("loss_seconds", "", [5, 5.01, 5], 1, False, True),
        (None, "", [0.9, 0.901, 0.9], 1, False, True),
        (None, "", [900, 901, 900], 1, False, True),
        (None, "", [0.2, 0.2, 0.2], 0.22, False, True),
        (None, "", [30, 50, 90], 0.01, False, True),
        (None, "", [5000, 5010, 5000], 1, True, True),
        ("val_loss", "", [0.9, 0.95, 0.9], 60, False, False),
        (None, "", [0.9, 0.901, 0.9], 0.3, False, False),
        (None, "", [0.9, 0.91, 0.9], 60, True, False),
        (None, "kB", [30, 50, 90], 100, False, False),
        (None, "", [-3, -4, -3], 100, False, False),
        (None, "", [10, 10, 10], 12, False, False),
    ],
)
def test_what_may_be_a_timing(name, unit, scores, seconds, maximize, expected):
    readings = [reading(score, seconds, units={"": unit}) for score in scores]
    assert is_timing(readings, Reader(name), Constraints(Objective(maximize))) == expected


@pytest.mark.parametrize(
    ("goal", "expected"),
    [("Lower the loss.", False), ("Compute the loss faster.", True), ("Be better.", True)],
)
def test_a_goal_can_say_what_a_bare_score_is(goal, expected):
    readings = [reading(score, 60, units={"": ""}) for score in (0.9, 0.901, 0.9)]
    assert is_timing(readings, Reader(), Constraints(LOWER), goal) == expected


def test_a_bound_on_a_time_makes_a_timing():
    readings = [reading(0.9, metrics={"step": 3}, units={"": "", "step": "ms"})] * 3
    assert not is_timing(readings, Reader("loss"), Constraints(LOWER))
    assert is_timing(readings, Reader("loss"), Constraints(LOWER, (bound_of("step<=5", "loss"),)))


def test_after_a_large_gain_a_small_part_of_it_is_still_no_tie():
    tree = grown((0, 12.5, measured(12.5, "better")))
    assert Standings(tree).tolerance(tree[1]) == 0.03
