"""Seeded simulations: how often the confirmation errs, and how `adaptive` fares beside AB-MCTS-A.

python benchmarks/simulations.py [--treequest PYTHON]
"""

import argparse
import asyncio
import itertools
import json
import subprocess
import sys
from random import Random
from statistics import mean

import worlds

RUNS, SEEDS = 200, range(100)


class Simulated:
    """A rig whose noise has a standard deviation of 1, of which the worktree draws `share`."""

    def __init__(self, rng, gain, share):
        self.rng, self.gain, self.share, self.draws = rng, gain, share, {}

    async def read(self, name, is_winner, worktree, first=False):
        drawn = self.draws.setdefault((is_winner, worktree), self.rng.gauss(0, self.share))
        own = self.rng.gauss(0, (1 - self.share**2) ** 0.5)
        return {"score": 100 + self.gain * is_winner + drawn + own, "error": None}

    async def remove(self, worktree):
        pass


def confirmations(repeats, gain, share=0.0, runs=RUNS):
    """The last step alone, for a winner whose true gain is so many standard deviations."""
    from branchwise.engine.objective import Objective
    from branchwise.evaluators.metric.comparison import compare
    from branchwise.evaluators.metric.constraints import Constraints
    from branchwise.evaluators.metric.findings import Design

    async def all_of_them():
        design = Design(
            "metric", Constraints(Objective()), repeats, False, 0, 0.01, earlier=([0], [1])
        )
        rigs = (Simulated(Random(f"{seed}/{gain}"), gain, share) for seed in range(runs))
        return [await compare(workspaces, design) for workspaces in rigs]

    return asyncio.run(all_of_them())


def confirmed_share(repeats, gain, share=0.0, runs=RUNS):
    return mean(each["confirmed"] for each in confirmations(repeats, gain, share, runs))


def play_treequest(world, seed, steps, models):
    import numpy
    import treequest

    numpy.random.seed(seed)
    algorithm, rng, played = treequest.ABMCTSA(), Random(seed), []
    tree, score = algorithm.init_tree(), 0
    while len(played) < steps and score < 1:
        tree, trial = algorithm.ask(tree, list(models))
        score = world(trial.parent_state, trial.action, rng)
        tree = algorithm.tell(tree, trial.trial_id, (score, score))
        played.append((trial.parent_state is not None, trial.action))
    return played


def figures(play, seeds):
    found = {}
    for chance in (1, 0.5, 0.3, 0.2):
        world = worlds.ladder(chance)
        steps = mean(len(play(world, seed, 300, ["m"])) for seed in seeds)
        greedy = mean(worlds.greedy(world, seed) for seed in seeds)
        found[f"ladder, repairs work {chance:.0%} of the time: steps (at most 300) / greedy's"] = (
            steps / greedy
        )
    for world in (worlds.useless_repairs, worlds.nothing_to_learn):
        steps = [step for seed in seeds for step in play(world, seed, 40, ["m"])]
        found[f"{world.__name__}: share of repairs"] = mean(repair for repair, _ in steps)
    steps = [
        step for seed in seeds for step in play(worlds.two_models, seed, 40, ["useless", "good"])
    ]
    return found | {"two_models: share of the good one": mean(m == "good" for _, m in steps)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--treequest", metavar="PYTHON", help="an interpreter that has treequest")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.as_peer:
        print(json.dumps(figures(play_treequest, range(10))))
        sys.exit()
    for repeats, share in itertools.product((6, 10), (0, 0.3, 0.6, 0.9, 1)):
        noise, real = (confirmed_share(repeats, gain, share, 6000) for gain in (0, 3))
        print(f"{repeats} a side, {share} σ from the worktree:", end=" ")
        print(f"noise called improved {noise:.2%}, 3 σ confirmed {real:.1%}")
    ours = figures(worlds.play, SEEDS)
    peer = {}
    if arguments.treequest:
        peer = json.loads(subprocess.check_output([arguments.treequest, __file__, "--as-peer"]))
    for name, value in ours.items():
        print(f"{name}: adaptive {value:.2f}" + (f", AB-MCTS-A {peer[name]:.2f}" if peer else ""))
