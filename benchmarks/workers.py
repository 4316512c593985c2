"""How busy the workers are kept, where the coordinator becomes the limit, and what Dask gains.

python benchmarks/workers.py [busy] [dask]
"""

import asyncio
import itertools
import math
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

from clusters import Dask
from engine import score

from branchwise import MCTS, Adaptive, AStar, Budget, search


def latency(rng):
    return min(0.6, rng.lognormvariate(math.log(0.04), 1))


def grow(evaluate, policy, nodes, **options):
    """The seconds that it takes."""
    numbers = itertools.count()

    async def propose(node):
        return [str(next(numbers)) for _ in range(5)]

    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        search(None, propose, evaluate, policy, Budget(nodes), run_dir=folder, **options)
        return time.perf_counter() - started


def busy_share(policy, workers):
    rng, drawn = Random(0), []

    def evaluate(node):
        drawn.append(seconds := latency(rng))
        time.sleep(seconds)
        return score(node)

    seconds = grow(evaluate, policy, 250 * workers, workers=workers)
    return sum(drawn) / workers / seconds


def in_batches(workers):
    """Computed, not run: each batch lasts as long as its slowest evaluation."""
    rng = Random(0)
    batches = [[latency(rng) for _ in range(workers)] for _ in range(250)]
    return sum(map(sum, batches)) / workers / sum(map(max, batches))


async def yielding(node):
    await asyncio.sleep(0)
    return score(node)


def busy():
    for workers in (16, 64, 256):
        shares = (f"{p.__name__} {busy_share(p(), workers):.1%}" for p in (AStar, MCTS, Adaptive))
        print(
            f"{workers} workers busy: {', '.join(shares)}; in batches {in_batches(workers):.0%}",
            flush=True,
        )
    for name, evaluate in (("async", yielding), ("plain, on threads", score)):
        rate = 20_000 / grow(evaluate, AStar(), 20_000, workers=64)
        print(f"The coordinator's limit, with free evaluations ({name}): {rate:,.0f} a second")


def crunch(node):
    return sum(n * n % 7 for n in range(4_000_000)) + len(node.state)


def dask_gain():
    """In turns, since the machine's speed drifts. A process pool shows what two cores allow."""
    with (
        ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool,
        tempfile.TemporaryDirectory() as folder,
        Dask(Path(folder, "dask")) as dask,
    ):
        places = {"inline": None, "two processes": pool, "two Dask workers": dask.client}
        seconds = dict.fromkeys(places, 0.0)
        for nodes in (4, 30, 30, 30):  # the first round only lets the workers import branchwise
            for name, executor in places.items():
                seconds[name] += grow(crunch, AStar(), nodes, executor=executor) * (nodes > 4)
        for name, spent in seconds.items():
            print(
                f"CPU-bound, {name}: {spent:.1f} s, {seconds['inline'] / spent:.2f} times as fast"
            )
        rate = 500 / grow(lambda node: 0.0, AStar(), 500, executor=dask.client, workers=16)
        print(f"The limit with free evaluations on Dask: {rate:,.0f} a second")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("busy", "dask"):
        {"busy": busy, "dask": dask_gain}[part]()
