"""Made-up worlds in which the right way to search is known, for `adaptive` and its peer.

A world maps (the parent's score, or None for a draft; the model; a generator) to a score.
"""

from random import Random

RUNGS = 12


def ladder(chance):
    """Drafts stay on the ground. Only a repair climbs, one rung at a time."""

    def world(parent, model, rng):
        if parent is None:
            return rng.uniform(0, 0.9 / RUNGS)
        rung = int(parent * RUNGS + 1e-9)
        return (rung + 1) / RUNGS if rng.random() < chance else parent * rng.uniform(0.5, 1)

    return world


def useless_repairs(parent, model, rng):
    return rng.uniform(0, 0.9) if parent is None else parent * rng.uniform(0.5, 1)


def nothing_to_learn(parent, model, rng):
    """Every attempt fails every test, so no score tells drafts from repairs."""
    return 0.0


def two_models(parent, model, rng):
    if model == "useless":
        return rng.uniform(0, 0.05)
    return (
        rng.uniform(0.2, 0.6)
        if parent is None
        else max(0, min(0.99, parent + rng.uniform(-0.1, 0.1)))
    )


def play(world, seed, steps, models=("",), tokens=None):
    """The (is a repair, model) of each step, until a score of 1 or the last step."""
    from branchwise import Node, Tree, Usage
    from branchwise.policies.adaptive import Endless

    policy, rng, tree, played = Endless(), Random(seed), Tree(actions=models), []
    tree.add([Node(None, "null")], 0, "")
    policy.start(tree)
    while len(played) < steps and not (tree.best and tree.best.score >= 1):
        choice = policy.choose(tree, rng)
        policy.opened(choice)
        node = Node(tree[choice.parent], str(len(tree)))
        node.score = world(tree[choice.parent].score, choice.action, rng)
        tree.add([node], len(tree), choice.action)
        policy.closed(choice, [node], Usage(1, 0, tokens[choice.action] if tokens else 200))
        played.append((choice.parent != 0, choice.action))
    return played


def greedy(world, seed):
    """The steps that always repairing the best node takes to reach a score of 1."""
    rng, steps = Random(seed), 1
    best = world(None, "", rng)
    while best < 1:
        best, steps = max(best, world(best, "", rng)), steps + 1
    return steps
