"""Seeded kinds of noise, and the experiments of known gain that are measured under them.

A kind gives what each reading draws, and what each worktree's setup draws.
"""

import itertools
from random import Random

EXPERIMENTS = 8


def normal(rng, deviation=1.0):
    return (rng.gauss(0, deviation) for _ in itertools.count())


def drifting(rng):
    """A random walk that also climbs, so that later experiments look better, under white noise."""
    level = itertools.accumulate(0.02 + step for step in normal(rng, 0.1))
    return map(sum, zip(level, normal(rng), strict=True))


def load(rng, jumps, level):
    """Factors on a time, with 2% of noise. `jumps` is the chance of a new level at a reading."""
    now = level()
    while True:
        now = level() if rng.random() < jumps else now
        yield now * rng.gauss(1, 0.02)


# These are added to a score of 100 that is maximised, and have a standard deviation of 1.
ADDED = {
    "reading": lambda rng: (normal(rng), normal(rng, 0)),
    "worktree": lambda rng: (normal(rng, 0), normal(rng)),
    "both": lambda rng: (normal(rng, 0.8), normal(rng, 0.6)),
    "two-valued": lambda rng: (normal(rng, 0), (rng.choice([-1, 1]) for _ in itertools.count())),
    "drift": lambda rng: (drifting(rng), normal(rng, 0)),
}
# These multiply a time that is minimised, by 1 to 4.
LOADS = {
    "load": lambda rng: (load(rng, 1 / 3, lambda: rng.uniform(1, 4)), normal(rng, 0)),
    "load-each-reading": lambda rng: (load(rng, 1, lambda: rng.uniform(1, 4)), normal(rng, 0)),
    "load-1-or-4": lambda rng: (load(rng, 1, lambda: rng.choice([1, 4])), normal(rng, 0)),
    "load-long-spells": lambda rng: (load(rng, 1 / 10, lambda: rng.choice([1, 4])), normal(rng, 0)),
    "load-spikes": lambda rng: (load(rng, 1, lambda: rng.choice([*[1] * 9, 4])), normal(rng, 0)),
}
NOISES = ADDED | LOADS
SPEEDUPS = (1.75, 1.4, 1.15, 1, 1, 1, 0.9, 0.7)


def true_scores(noise: str, has_gain: bool, rng: Random) -> list[float]:
    """What each experiment sets the score to, whatever it was. The baseline's is 100."""
    if not has_gain:
        return [100.0] * EXPERIMENTS
    scores = [100 / each for each in SPEEDUPS] if noise in LOADS else [103.0, *[100.0] * 7]
    return rng.sample(scores, EXPERIMENTS)
