"""More than one number: metrics, cases, feasibility, the front and `Pareto`."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli
from support import result as printed

from branchwise import AStar, Budget, Evaluation, InputError, Pareto, Search, load, search


def only(states):
    return lambda node: [] if node.id else states


def test_a_node_keeps_its_figures_through_a_resume_and_reports_show_them():
    def evaluate(node):
        metrics = {"accuracy": np.float32(node.state / 4), "cost": node.state}
        cases = [np.True_, False] if node.state == 1 else {"easy": 1, 7: 0.5}
        return Evaluation(node.state, {"missed": ("é",)}, metrics, cases, np.bool_(node.state < 3))

    for nodes in (1, 3):
        result = search(
            None, only([1, 2, 3]), evaluate, budget=Budget(nodes), goal=3, run_dir="run"
        )
    for each in (result, load("run")):
        first, best, broken = each.tree.nodes[1:]
        assert (each.solved, each.best, each.top()) == (False, best, [best, first])
        assert (best.metrics, best.cases) == ({"accuracy": 0.5, "cost": 2}, {"easy": 1, "7": 0.5})
        assert (first.cases, first.feedback) == ({"0": 1, "1": 0}, {"missed": ["é"]})
        assert (broken.score, broken.feasible, broken.goal) == (3, False, False)
        assert "Metrics: accuracy 0.5, cost 2" in repr(each)
    frame = pd.json_normalize(result.tree.records())
    assert list(frame[frame.feasible]["metrics.cost"].dropna()) == [1, 2]
    assert "3 (accuracy 0.75, cost 3; infeasible)" in cli("show", "run").stdout
    page = cli("show", "run", "--node", 2).stdout
    assert "easy: 1" in page
    assert '{"missed": ["é"]}' in page
    assert printed("show", "run")["best"]["metrics"] == best.metrics


@pytest.mark.parametrize(
    ("given", "kept"),
    [(0, 0), (False, False), ([], []), ({}, {}), (None, ""), (KeyError("k"), "'k'"), ({1}, "{1}")],
)
def test_feedback_is_any_json_value_and_else_its_text(given, kept):
    search(0, only([]), lambda node: Evaluation(1, given), run_dir="run")
    assert repr(load("run").best.feedback) == repr(kept)


@pytest.mark.parametrize(
    ("evaluation", "message"),
    [
        (Evaluation(1, metrics={"cost": float("nan")}), "nan for the metric 'cost'"),
        (Evaluation(1, cases=[1, None]), "None for the case 1"),
        (Evaluation(1, metrics=[1]), "metrics are a dict of numbers"),
        (Evaluation(1, cases="ab"), "cases are a dict of numbers"),
    ],
)
def test_a_figure_that_is_no_number_fails_its_node(evaluation, message):
    result = search(0, only([]), lambda node: evaluation)
    assert (result.best, message in result.error) == (None, True)


def test_a_run_in_which_nothing_is_feasible_says_so():
    result = search(0, only([1]), lambda node: Evaluation(1, feasible=False), run_dir="run")
    assert (result.best, result.front(score="max")) == (None, [])
    assert "No state was feasible" in repr(result)
    assert "is feasible" in cli("show", "run").stdout


def test_a_cheaper_path_to_a_state_shares_all_of_its_evaluation():
    moves = {"a": ["b", "c"], "b": ["c"], "c": []}
    cost = lambda parent, child: 9 if (parent.state, child.state) == ("a", "c") else 1
    evaluate = lambda node: Evaluation(5, metrics={"m": 1}, feasible=node.state != "c")
    result = search("a", lambda node: moves[node.state], evaluate, AStar(cost))
    assert [(n.metrics, n.feasible) for n in result.tree if n.state == "c"] == [
        ({"m": 1}, False)
    ] * 2


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3, st.booleans()), min_size=1, max_size=12))
def test_the_front_is_what_nothing_beats(points):
    def evaluate(node):
        score, cost, size, feasible = points[node.state]
        return Evaluation(score, metrics={"cost": cost, "self": size}, feasible=feasible)

    result = search(None, only(list(range(len(points)))), evaluate)
    merits = {i: (a, -b, c) for i, (a, b, c, feasible) in enumerate(points) if feasible}
    beats = lambda x, y: x != y and all(p >= q for p, q in zip(x, y, strict=True))
    expected = [i for i, own in merits.items() if not any(beats(m, own) for m in merits.values())]
    found = result.front(score="max", cost="min", self="max")
    assert sorted(node.state for node in found) == expected


@pytest.mark.parametrize(
    ("directions", "message"),
    [({}, "Name the metrics"), ({"cots": "min"}, "Did you mean 'cost'"), ({"cost": "low"}, "min")],
)
def test_a_front_that_is_wrongly_asked_for(directions, message):
    result = search(0, only([]), lambda node: Evaluation(1, metrics={"cost": 1}))
    with pytest.raises(InputError, match=message):
        result.front(**directions)


def parents_chosen(states, maximize=True):
    """How often `Pareto` asks each of these, while their children are worthless."""
    sign, numbers = 1 if maximize else -1, itertools.count()

    def evaluation(cases, feasible=True):
        return Evaluation(sign * sum(cases), cases=[sign * c for c in cases], feasible=feasible)

    with Search(None, Pareto(), maximize=maximize) as asking:
        asking.tell(asking.ask(), [(name, evaluation(*facts)) for name, facts in states.items()])
        for _ in range(300):
            asking.tell(asking.ask(), [(next(numbers), evaluation([-1] * 4))])
    return Counter(node.parent.state for node in asking.result.tree if node.depth == 2)


@pytest.mark.parametrize("maximize", [True, False])
def test_pareto_asks_nodes_by_the_cases_that_they_lead(maximize):
    states = {
        "generalist": [[8, 8, 8, 0]],
        "specialist": [[0, 0, 0, 1]],
        "second best": [[7, 7, 7, 0]],
        "adds nothing": [[8, 0, 0, 0]],
        "infeasible": [[9, 9, 9, 9], False],
    }
    asked = parents_chosen(states, maximize)
    assert (set(asked), asked.total()) == ({"generalist", "specialist"}, 300)
    assert 20 < asked["specialist"] < 55, "a quarter of a half"


def test_pareto_builds_on_infeasible_nodes_until_one_is_feasible():
    evaluate = lambda node: Evaluation(node.state, feasible=node.state > 5)
    assert search(0, lambda node: [node.state + 1], evaluate, Pareto(), goal=1).best.state == 6


def test_pareto_turns_to_the_rest_when_its_leaders_bring_nothing():
    moves = {0: [9, 1], 1: [10]}
    result = search(0, lambda node: moves.get(node.state), lambda n: n.state, Pareto(), goal=10)
    assert [node.state for node in result.best.path()] == [0, 1, 10]
