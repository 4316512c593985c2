import asyncio
import contextlib
import multiprocessing
import os
import pty
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pydantic
import pytest
from scripted import prompt_of
from support import ROOT, ask, pid, until

from branchwise import MCTS, AStar, Budget, Choice, Evaluation, InputError, Model, asearch, search


def children(node):
    return [node.state * 2, node.state * 2 + 1]


def value(node):
    return node.state


def test_importing_loads_no_third_party_package():
    program = (
        "import sys; before = set(sys.modules); import branchwise\n"
        "branchwise.search(1, lambda node: [2], lambda node: 1)\n"
        "print({m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "{'branchwise'}\n"


def test_a_result():
    evaluate = lambda node: Evaluation(-abs(node.state - 11), f"saw {node.state}")
    result = search(1, children, evaluate, MCTS(), goal=0, run_dir="run")
    assert [(n.state, n.depth) for n in result.best.path()] == [(1, 0), (2, 1), (5, 2), (11, 3)]
    assert (result.solved, result.stop_reason, result.best.feedback) == (True, "goal", "saw 11")
    assert [node.score for node in result.top(3)] == sorted(
        (n.score for n in result.tree), reverse=True
    )[:3]
    assert repr(result).startswith("Solved after")
    assert "--html" in repr(result)
    frame = pd.DataFrame(result.tree.records())
    assert frame.loc[frame.score.idxmax(), "state"] == 11


@pytest.mark.parametrize("score", [np.float32(0.5), np.float64(0.5), np.int8(2), Fraction(1, 2)])
def test_numbers_of_any_kind_are_scores(score):
    best = search(0, list, lambda node: score, budget=Budget(0), run_dir="run").best
    assert (type(best.score), best.score) == (float, float(score))


@pytest.mark.parametrize(
    "score", [np.True_, np.nan, np.array([1.0]), 1j, 10**400, Evaluation(None)]
)
def test_other_things_are_not(score):
    assert "not a finite number" in search(0, lambda node: [], lambda node: score).tree[0].error


def loop():
    state = []
    state.append(state)
    return state


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"a": [1, {2}]}, r"state\['a'\]\[1\] has type set"),
        ([np.int64(1)], r"state\[0\] has type int64"),
        ({(1, 2): 3}, "key of type tuple"),
        ({"a": float("nan")}, r"state\['a'\] is the float nan"),
        (loop(), "contains itself"),
    ],
)
def test_a_state_that_json_cannot_hold(state, message):
    with pytest.raises(TypeError, match=message):
        search(0, lambda node: [state], value, run_dir="run")
    assert len(search(0, lambda node: [1], value, run_dir="run").tree) == 2


def test_states_look_the_same_before_and_after_a_resume():
    seen = []

    def propose(node):
        seen.append(node.state)
        node.state["pair"].append("mutated")
        same = {"pair": [0, node.depth], "keys": {"10": 1, "2": 1, "a": 1}}
        return [{"pair": (0, node.depth), "keys": {2: 1, 10: 1, "a": 1}}, same]

    for nodes in (1, 3):
        result = search({"pair": ()}, propose, lambda node: 0, budget=Budget(nodes), run_dir="run")
    keys = {"2": 1, "10": 1, "a": 1}
    assert seen == [{"pair": []}, *({"pair": [0, n], "keys": keys} for n in (0, 1))]
    assert [node.state for node in result.tree][:3] == seen


@pytest.mark.slow
@pytest.mark.parametrize("policy", [AStar(), MCTS()])
def test_a_tree_100_000_deep(policy):
    for _ in range(2):
        result = search(
            0, lambda node: [node.state + 1], value, policy, goal=100_000, run_dir="run"
        )
        assert len(result.best.path()) == 100_001
    import pickle

    assert pickle.loads(pickle.dumps(result.best)).depth == 100_000


def test_callbacks_of_every_kind():
    async def listing(node):
        return children(node)

    async def yielding(node):
        for state in children(node):
            yield state

    async def evaluate(node):
        return node.state

    for propose in (
        listing,
        yielding,
        lambda n: iter(children(n)),
        lambda n: set(children(n)),
        lambda n: listing(n),
    ):
        for workers in (1, 2):
            assert (
                search(1, propose, evaluate, AStar(max_depth=3), workers=workers).best.state == 15
            )


@pytest.mark.parametrize(("workers", "inline"), [(1, True), (3, False)])
def test_plain_callbacks_run_inline_with_one_worker(workers, inline):
    evaluate = lambda node: int(threading.current_thread() is threading.main_thread())
    assert search(1, children, evaluate, budget=Budget(3), workers=workers).best.score == inline


def test_stop_iteration_on_a_thread_fails_the_node():
    result = search(None, lambda node: [1], lambda node: next(iter(())), workers=2)
    assert "StopIteration" in result.tree[1].error


def test_the_blocking_api_inside_a_running_loop_and_searches_side_by_side():
    async def main():
        shared = AStar(max_depth=3)
        slow = lambda node: asyncio.sleep(0, node.state)
        both = await asyncio.gather(*(asearch(n, children, slow, shared) for n in (1, 2)))
        return [result.best.state for result in (*both, search(3, children, value, shared))]

    assert asyncio.run(main()) == [15, 23, 31]


SLOW = """
import asyncio, pathlib, sys, time, branchwise
def evaluate(node):
    with open("calls", "a") as file: print(node.state, file=file)
    if node.state == 5 and not pathlib.Path("waiting").exists():
        pathlib.Path("waiting").touch(); time.sleep(float(sys.argv[1]))
    return node.state
result = branchwise.search(0, lambda node: [node.state + 1], evaluate, goal=9, run_dir="run")
print(len(result.tree))
"""


def test_ctrl_c_leaves_a_run_that_resumes():
    command = [sys.executable, "-c", SLOW, "600"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        until(Path("waiting").exists)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].endswith(b"KeyboardInterrupt\n")
    assert subprocess.check_output(command) == b"10\n"
    assert Path("calls").read_text().split() == list("01234556789")


@pytest.mark.slow
def test_a_long_search_shows_progress_on_a_terminal():
    ours, theirs = pty.openpty()
    options = {
        "stderr": theirs,
        "stdout": subprocess.DEVNULL,
        "env": os.environ | {"TERM": "xterm"},
    }
    with subprocess.Popen([sys.executable, "-c", SLOW, "4"], **options):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while True:
                shown += os.read(ours, 4096)
    assert b"best 4" in shown
    assert b"--web" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": AStar}, r"such as AStar\(\)"),
        ({"budget": 100}, r"Budget\(nodes=1000\)"),
        ({"goal": "high"}, "finite number"),
        ({"workers": 0}, "workers"),
        ({"executor": "dask"}, "Executor or a Dask Client"),
        ({"propose": lambda node: "ab"}, "Put a single state in a list"),
        ({"policy": type("Lost", (), {"choose": lambda *_: Choice(99)})()}, "a node's id"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        search(**({"start": 1, "propose": children, "evaluate": value} | arguments))


def test_executors(serve):
    server = serve("ok")
    asking = partial(ask, Model("m", server.url))
    with ProcessPoolExecutor(2, multiprocessing.get_context("forkserver")) as pool:
        assert os.getpid() not in {
            n.score for n in search(1, children, pid, budget=Budget(6), executor=pool).tree
        }
        with pytest.raises(InputError, match="escape the budget"):
            search(1, children, asking, executor=pool)
        with pytest.raises(InputError, match="top level of a module"):
            search(1, children, lambda node: 1, executor=pool)
    assert server.requests == []
    with ThreadPoolExecutor(2) as pool:
        assert search(1, children, asking, budget=Budget(calls=5), executor=pool).usage.calls == 5


def test_model_backed_callbacks_are_budgeted_and_recorded(serve):
    class Plan(pydantic.BaseModel):
        step: int

    def script(body):
        if "Score this" in prompt_of(body):
            return '{"feedback": "Go further.", "score": 0.5}'
        return f'{{"candidates": [{{"step": {body["seed"]}}}, {{"step": {body["seed"] + 1}}}]}}'

    server = serve(script)
    model = Model("m", server.url)
    callbacks = model.proposer("Plan.", Plan, count=2), model.evaluator("Judge.")
    for calls in (2, 5, 6):
        result = search(None, *callbacks, budget=Budget(calls=calls), run_dir="run")
        assert result.usage.calls == len(server.requests) == calls
    assert (len(result.tree), set(result.best.state), result.best.feedback) == (
        5,
        {"step"},
        "Go further.",
    )
    assert "Feedback on it: Go further." in server.prompts[3]
    with pytest.raises(InputError, match="another instructions"):
        search(None, model.proposer("Dance."), callbacks[1], run_dir="run")


def example(name, *arguments):
    return subprocess.check_output(
        [sys.executable, ROOT / "examples" / name, *arguments], text=True
    )


@pytest.mark.slow
def test_the_examples(serve, monkeypatch):
    assert eval(example("game24.py", *"1346").partition("=")[0]) == pytest.approx(24)
    assert example("game24.py", *"1111") == "There is no solution.\n"
    assert example("shortest_path.py").startswith("Cost: 23.0\n")
    script = lambda body: f'{{"candidates": ["{body["seed"]}"], "feedback": "", "score": 0.5}}'
    monkeypatch.setenv("BRANCHWISE_BASE_URL", serve(script).url)
    assert "Best: 0.5" in example("tree_of_thoughts.py")
