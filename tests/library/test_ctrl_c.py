"""Ctrl-C in the user's own process: the search ends, lets go of its run, and can be resumed."""

import asyncio
import gc
import signal
import sys
import time
from pathlib import Path
from random import Random

import pytest

from branchwise import Budget, load, search
from branchwise.engine.journal.file import is_running
from branchwise.engine.journal.history import History

pytestmark = pytest.mark.timeout(60)


def plain(node):
    return -node.state


async def waiting(node):
    await asyncio.sleep(0)
    return plain(node)


def run(evaluate, workers, folder="run", nodes=10_000):
    propose = lambda node: [2 * node.state, 2 * node.state + 1]
    return search(1, propose, evaluate, budget=Budget(nodes), workers=workers, run_dir=folder)


def check_that_it_resumes(workers, folder="run"):
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert not is_running(Path(folder))
    assert History.read(Path(folder)).end["status"] == "interrupted"
    before = len(load(folder).tree)
    tree = run(plain, workers, folder, nodes=before + 10).tree
    assert len(tree) > before
    assert all(node.score == plain(node) for node in tree)


class Press:
    """A profiler that presses Ctrl-C so many calls and returns after the first step began."""

    def __init__(self, after):
        self.left, self.has_begun = after, False

    def __call__(self, frame, event, argument):
        self.has_begun |= frame.f_code.co_name == "expand"
        is_finalizer = frame.f_code.co_name in ("__del__", "_remove")  # Python drops their errors
        if self.has_begun and event in ("call", "c_return") and not is_finalizer:
            self.left -= 1
            if self.left == 0:
                signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)  # as the interpreter would


@pytest.mark.slow
@pytest.mark.parametrize("evaluate", [plain, waiting])
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_at_any_instant(evaluate, workers):
    for instant in Random(workers).sample(range(1, 1500), 40):
        gc.disable()  # or the press could land in a finalizer of another test's garbage
        sys.setprofile(press := Press(instant))
        try:
            with pytest.raises(KeyboardInterrupt):
                run(evaluate, workers, f"run{instant}")
        finally:
            sys.setprofile(None)
            gc.enable()
        assert press.left <= 0
        check_that_it_resumes(workers, f"run{instant}")


@pytest.mark.parametrize("state", [1, 2, 3, 6, 7])
@pytest.mark.parametrize("workers", [1, 2, 4])
def test_in_an_async_callback_that_blocks(workers, state):
    async def evaluate(node):
        if node.state == state:
            signal.raise_signal(signal.SIGINT)
            time.sleep(600)
        return await waiting(node)

    with pytest.raises(KeyboardInterrupt):
        run(evaluate, workers)
    check_that_it_resumes(workers)


def test_a_handler_of_the_users_own_is_left_alone():
    heard = []

    def evaluate(node):
        signal.raise_signal(signal.SIGINT)
        return node.state

    signal.signal(signal.SIGINT, lambda number, frame: heard.append(number))
    try:
        assert len(run(evaluate, 1, nodes=4).tree) == len(heard) == 5
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
