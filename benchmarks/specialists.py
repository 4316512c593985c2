"""`Pareto` beside GEPA, and beside policies that see only the mean, in a world of specialists.

    python benchmarks/specialists.py [--gepa PYTHON] [--seeds 40] [--first-seed 0]

A state has a level in each of four skills, and a case passes more often the higher its skill is.
A change raises or lowers one skill, and costs the others a little. A skill above 4 also lifts
the others, so a specialist with a poor mean can be the way to the best state. No model is called.
"""

import argparse
import json
import math
import statistics
import subprocess
from pathlib import Path
from random import Random

SKILLS, CASES, EVALUATIONS = 4, 24, 200
START = [0.0] * SKILLS


class World:
    def __init__(self, seed):
        self.rng = Random(seed)
        self.cases = [(number % SKILLS, self.rng.uniform(0, 8)) for number in range(CASES)]

    def changed(self, levels):
        skill = self.rng.randrange(SKILLS)
        return [
            level + (self.rng.gauss(0.4, 0.8) if each == skill else -self.rng.uniform(0, 0.3))
            for each, level in enumerate(levels)
        ]

    def score(self, levels, case):
        skill, difficulty = self.cases[case]
        lift = max(0, max(levels) - 4) / 2
        return 1 / (1 + math.exp(min(50, difficulty - levels[skill] - lift)))

    def scores(self, levels):
        return [self.score(levels, case) for case in range(CASES)]

    def outcome(self, states):
        """The best mean, and the mean of each case's best."""
        rows = list(map(self.scores, states))
        return max(map(statistics.mean, rows)), statistics.mean(map(max, zip(*rows, strict=True)))


def ours(name, seed):
    import branchwise

    world = World(seed)

    def evaluate(node):
        scores = world.scores(node.state)
        return branchwise.Evaluation(statistics.mean(scores), cases=scores)

    def propose(node):
        return [world.changed(node.state)]

    policy, budget = getattr(branchwise, name)(), branchwise.Budget(EVALUATIONS - 1)
    tree = branchwise.search(START, propose, evaluate, policy, budget, seed=seed).tree
    return world.outcome([node.state for node in tree])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gepa", metavar="PYTHON", help="has gepa")
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    rows = {name: [ours(name, seed) for seed in seeds] for name in ("Pareto", "Adaptive")}
    if arguments.gepa:
        peer = Path(__file__).parent / "peers/gepa_specialists.py"
        for limit in ("cases", "proposals"):
            printed = subprocess.check_output([arguments.gepa, peer, limit, *map(str, seeds)])
            rows[f"GEPA, equal {limit}"] = json.loads(printed)
    print(f"{'':24}{'best mean':>18}{'each case at its best':>24}")
    for name, outcomes in rows.items():
        figures = (
            f"{statistics.mean(each):.3f} ± {statistics.stdev(each) / len(each) ** 0.5:.3f}"
            for each in zip(*outcomes, strict=True)
        )
        print("{:24}{:>18}{:>24}".format(name, *figures))


if __name__ == "__main__":
    main()
