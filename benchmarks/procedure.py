"""How often `improve` errs, from the baseline to the last test, with simulated workspaces.

    python benchmarks/procedure.py [--runs 1000] [NOISE...]

The measuring and deciding code is the real one. Each run makes the eight experiments of
`noises.py`, and builds on one only if its verdict is "better", as a conversation does.
"""

import argparse
import asyncio
import contextlib
import itertools
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import mean
from types import SimpleNamespace

import noises

from branchwise.engine.node import Node
from branchwise.engine.objective import Objective
from branchwise.engine.run import Plan, Run
from branchwise.engine.values import canonical
from branchwise.env.workspace import ExecResult
from branchwise.evaluators.metric import wins
from branchwise.evaluators.metric.baseline import MetricBaseline
from branchwise.evaluators.metric.conclusion import Finals
from branchwise.evaluators.metric.confirm import Standards
from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.meter import Meter
from branchwise.evaluators.metric.paired_meter import PairedMeter
from branchwise.evaluators.metric.rounds import Interleaver
from branchwise.evaluators.metric.scores import Reader
from branchwise.evaluators.metric.time_reserve import TimeReserve
from branchwise.process.command import Outcome


async def nothing(*_):
    return None


class World:
    """An environment whose commits are numbers. `read` turns a true score into a reading."""

    is_local = True

    def __init__(self, scores, read, setups=None, seconds=0.5):
        self.scores, self.read, self.seconds = scores, read, seconds
        self.setups, self.readings = setups or itertools.repeat(0), 0
        commands = {"metric": ""} | ({"setup": ""} if setups else {})
        self.shell = SimpleNamespace(commands=commands, base="0", folder="")
        self.worktrees = SimpleNamespace(repository=self)

    def open(self, commit, fresh=False):
        return Workspace(self, commit)

    async def run(self, task, workspace):
        return await task(workspace)

    async def tree_of(self, commit):
        return commit

    async def lines_changed(self, base, commit):
        return int(commit)


class Workspace:
    build = accept_altered = nothing

    def __init__(self, world, head):
        self.world, self.head, self.shell, self.drawn = world, head, world.shell, None

    async def open(self):
        self.drawn = next(self.world.setups) if self.drawn is None else self.drawn

    async def close(self):
        self.drawn = None

    async def root(self):
        return Path("/nowhere")

    async def dirty_files(self):
        return {}

    async def run(self, name, variables):
        await self.open()
        world = self.world
        world.readings += 1
        text = f"{world.read(world.scores[int(self.head)] + self.drawn):.6f}"
        return ExecResult(Outcome(0, text.encode(), seconds=world.seconds), "", text, name)

    release, seen_root = close, root


class PlainReader(Reader):
    """Spare the parsing, which would take most of the time."""

    def read(self, stdout, stderr=""):
        return {"score": float(stdout), "metrics": {}, "cases": {}, "units": {"": ""}}


def add(run, parent, commit, reading, data):
    node = Node(parent, canonical({"commit": commit, "idea": f"Experiment {commit}"}))
    node.score, node.data = reading["score"], {"seconds": reading["seconds"], **data}
    run.tree.add([node], len(run.tree), "")
    return node


async def search(world, maximize, seed=0, builds_on_wins=True):
    """Return the tree, and the confirmed winner's true score or None."""
    constraints = Constraints(Objective(maximize))
    with Run(Plan("improve", {}, seed=seed, objective=constraints.objective)) as run:
        meter = Meter(run, world, PlainReader(), contextlib.nullcontext)
        project = SimpleNamespace(policy=SimpleNamespace(outermost_new=list))
        baseline = MetricBaseline(meter, project, run.scope)
        kept = add(run, None, "0", *await baseline.measure(world.open("0"), constraints))
        repeats = TimeReserve(run, world.shell, None).repeats
        interleaver = Interleaver(meter)
        pairs = PairedMeter(meter, interleaver, constraints)
        for commit in map(str, range(1, len(world.scores))):
            data = await pairs.compare(run.scope.child(commit), world.open(commit), kept)
            node = add(run, kept, commit, data.pop("reading"), data)
            kept = node if builds_on_wins and wins.verdict(run.tree, node) == "better" else kept
        standards = replace(Standards(constraints), repeats=repeats)
        best, verification = await Finals(meter, interleaver).winner(standards, run.tree.nodes)
        return run.tree, world.scores[best.id] if verification["confirmed"] else None


async def under(noise, has_gain, seed):
    """Whether it ended as improved, whether with the true best, and how many readings it took."""
    rng = Random(f"{noise}/{has_gain}/{seed}")
    draws, setups = noises.NOISES[noise](rng)
    scores, maximize = [100.0, *noises.true_scores(noise, has_gain, rng)], noise in noises.ADDED
    if maximize:
        world = World(scores, lambda score: score + next(draws), setups)
    else:
        world = World(scores, lambda score: score * next(draws))
    _, winner = await search(world, maximize, seed)
    return winner is not None, winner == (max if maximize else min)(scores), world.readings


async def trainings(losses, seed, builds_on_wins=True):
    """The confirmed loss, and the runs of a metric that starts at 0.9 with noise of 0.003."""
    rng = Random(f"{losses}/{seed}")
    world = World([0.9, *losses], lambda loss: rng.gauss(loss, 0.003))
    return (await search(world, False, seed, builds_on_wins))[1], world.readings


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("noises", nargs="*", metavar="NOISE", help=", ".join(noises.NOISES))
    parser.add_argument("--runs", type=int, default=1000, help="without a gain; a fifth have one")
    given = parser.parse_args()
    for noise in given.noises or [*noises.NOISES, "trainings"]:
        if noise == "trainings":
            await count_trainings(given.runs // 5)
            continue
        null = [await under(noise, False, seed) for seed in range(given.runs)]
        real = [await under(noise, True, seed) for seed in range(given.runs // 5)]
        print(
            f"{noise}: {sum(run[0] for run in null)} of {len(null)} improved without a gain, in"
            f" {mean(run[2] for run in null):.0f} readings; the true best in"
            f" {sum(run[1] for run in real)} of {len(real)}, in {mean(run[2] for run in real):.0f}",
            flush=True,
        )


async def count_trainings(runs):
    cases = [(0.36, 0.9), (0.9, 0.36), (0.6, 0.36), (0.36, 0.6), (0.36, 0.36)]
    for losses, chained in itertools.product(cases, (True, False)):
        results = [await trainings(losses, seed, chained) for seed in range(runs)]
        counts = [count for _, count in results]
        print(
            f"losses of {losses}, {'chained' if chained else 'both from the baseline'}:"
            f" {sum(loss == 0.36 for loss, _ in results)} of {runs} confirmed, in"
            f" {mean(counts):.1f} trainings; {sum(count > 15 for count in counts)} took over 15",
            flush=True,
        )


if __name__ == "__main__":
    asyncio.run(main())
