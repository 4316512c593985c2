import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from scripted import prompt_of
from support import cli

from branchwise import (
    MCTS,
    Adaptive,
    AStar,
    Budget,
    Evaluation,
    InputError,
    Model,
    Pareto,
    Search,
    load,
    search,
)


def children(node):
    state = node.state or 1
    return [state * 2, state * 2 + 1]


def merit(state):
    return state * 7919 % 101


def answer(asking, trial):
    asking.tell(trial, [(state, merit(state)) for state in children(trial.node)])


def shape(result):
    return [(n.parent and n.parent.id, n.state, n.score) for n in result.tree], result.stop_reason


@pytest.mark.parametrize("policy", [AStar(), MCTS(), Adaptive(), Pareto()])
def test_it_makes_the_tree_that_search_does_through_restarts(policy, caplog):
    for nodes in (5, 5, 12, 31):
        with Search(None, policy=policy, budget=Budget(nodes), run_dir="run") as asking:
            while trial := asking.ask():
                answer(asking, trial)
        assert (len(asking.result.tree), asking.result.stop_reason) == (nodes + 1, "budget_nodes")
    whole = search(None, children, lambda node: merit(node.state), policy, Budget(31))
    assert shape(asking.result) == shape(load("run")) == shape(whole)
    assert "It stays pending" in caplog.text


KILLED = """
import os, branchwise
asking = branchwise.Search("", run_dir="run")
asking.tell(asking.ask(), [("a", 3), ("b", 2), ("c", 1), ("d", 0)])
trials = [asking.ask() for _ in range(3)]
asking.tell(trials[1], [("bb", -1)])
os._exit(0)
"""


def test_trials_stay_open_across_a_kill():
    subprocess.run([sys.executable, "-c", KILLED], check=True)
    assert load("run").stop_reason == "killed"
    with Search("", run_dir="run") as asking:
        assert [(trial.id, trial.node.state) for trial in asking.pending] == [(2, "a"), (4, "c")]
        asking.tell(2, [("aa", Evaluation(-2, "Worse."))])
        asking.tell(2, [("twice", 9)])
        asking.tell(3, [("twice", 9)])
        assert [asking.ask().node.state for _ in range(2)] == ["c", "d"]
    result = load("run")
    assert [node.state for node in result.tree] == ["", *"abcd", "bb", "aa"]
    assert (result.tree[0].score, result.best.state, result.stop_reason) == (None, "a", "caller")
    assert "program that drove it" in cli("show", "run").stdout


def test_a_goal_ends_the_asking_and_what_was_under_way_is_still_taken():
    with Search(0, goal=1, maximize=False) as asking:
        first = asking.ask()
        assert (asking.ask(), asking.result.stop_reason) == (None, "caller")
        asking.tell(first, [(1, 5), (2, 6), (1, 5), (3, float("nan"))])
        one, other = asking.ask(), asking.ask()
        asking.tell(one, [(4, 1), (5, 7)])
        assert asking.ask() is None
        asking.tell(other, [(6, 8)])
    result = asking.result
    assert (result.solved, result.best.state, len(result.tree)) == (True, 4, 7)
    assert "not a finite number" in result.tree[3].error


def test_it_ends_when_nothing_is_left():
    with Search(0) as asking:
        asking.tell(asking.ask(), [])
        assert (asking.ask(), asking.result.stop_reason) == (None, "no_proposals")


@pytest.mark.parametrize(
    ("trial", "told", "message"),
    [
        (9, [], r"no trial 9. The pending trials are \[1\]"),
        (None, [], "no trial None"),
        (1, [(1, 1), 2], r"\(state, score\) pairs"),
        (1, {"ab": 1}, r"\(state, score\) pairs"),
        (1, None, r"\(state, score\) pairs"),
        (1, [(1, 1), ({2}, 1)], "has type set"),
    ],
)
def test_a_mistake_in_telling_leaves_the_trial_open(trial, told, message):
    with Search(0, run_dir="run") as asking:
        asking.ask()
        with pytest.raises(InputError, match=message):
            asking.tell(trial, told)
        asking.tell(1, [(1, 1)])
        assert (len(asking.result.tree), asking.pending) == (2, [])
        with pytest.raises(InputError, match="Another process is writing"):
            Search(0, run_dir="run")
    with pytest.raises(InputError, match="is closed"):
        asking.ask()


def test_many_threads_may_ask_and_tell():
    def work(_):
        while asking.result.stop_reason == "caller":
            if trial := asking.ask():
                answer(asking, trial)

    with Search(1, budget=Budget(400), run_dir="run") as asking, ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert len({node.state for node in load("run").tree}) == 401


def test_calls_in_its_block_are_budgeted_and_replayed(serve):
    server = serve(lambda body: f"{prompt_of(body)}+")
    model = Model("m", server.url)
    for calls in (3, 6):
        with Search("s", budget=Budget(calls=calls), run_dir="run") as asking:
            while trial := asking.ask():
                child = model.ask(trial.node.state)
                asking.tell(trial, [(child, len(model.ask(f"Judge {child}")))])
        result = load("run")
        assert (result.stop_reason, result.usage.calls) == ("budget_calls", calls)
    assert (result.best.state, len(server.requests)) == ("s+++", 6)
    assert model.ask("after") == "after+"


def test_an_error_in_its_block_is_recorded_and_raised():
    with pytest.raises(ZeroDivisionError), Search(0, run_dir="run") as asking:
        asking.tell(asking.ask(), [(1, 1 / 0)])
    assert load("run").stop_reason == "error"
    with Search(0, run_dir="run") as asking:
        assert len(asking.pending) == 1


def test_load_gives_what_the_search_returned_and_writes_nothing():
    evaluate = lambda node: 1 / (node.state - 3)
    result = search(1, children, evaluate, budget=Budget(6), goal=5, run_dir="my run é")
    before = Path("my run é/journal.jsonl").read_bytes()
    loaded = load(Path("my run é"))
    assert (repr(loaded), loaded.error) == (repr(result), result.error)
    assert loaded.tree.records() == result.tree.records()
    assert Path("my run é/journal.jsonl").read_bytes() == before
    with pytest.raises(InputError, match="no run in nowhere"):
        load("nowhere")


def test_a_budget_that_cuts_the_only_trial_is_the_reason_to_stop():
    with Search(0, budget=Budget(1)) as asking:
        asking.tell(asking.ask(), [(1, 1), (2, 2)])
        assert (asking.ask(), asking.result.stop_reason) == (None, "budget_nodes")


def test_a_thread_that_asked_is_free_once_the_search_is_over(serve):
    model = Model("m", serve("ok").url)
    with ThreadPoolExecutor(1) as pool:
        with Search(0) as asking:
            pool.submit(asking.ask).result()
        assert pool.submit(model.ask, "hi").result() == "ok"
