"""How busy the workers are kept, where the coordinator becomes the limit, and what Dask gains.

python benchmarks/workers.py
"""

import asyncio
import itertools
import math
import tempfile
import time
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


if __name__ == "__main__":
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

    with tempfile.TemporaryDirectory() as folder, Dask(Path(folder, "dask")) as dask:
        grow(crunch, AStar(), 4, executor=dask.client)  # the workers import branchwise
        inline, spread = grow(crunch, AStar(), 60), grow(crunch, AStar(), 60, executor=dask.client)
        print(
            f"CPU-bound: {inline:.1f} s inline, {spread:.1f} s on two Dask workers,"
            f" {inline / spread:.2f} times"
        )
        rate = 500 / grow(lambda node: 0.0, AStar(), 500, executor=dask.client, workers=16)
        print(f"The limit with free evaluations on Dask: {rate:,.0f} a second")
