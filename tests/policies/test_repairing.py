from collections import Counter
from random import Random

from branchwise.engine.budget import Usage
from branchwise.engine.node import Node
from branchwise.engine.tree import Tree
from branchwise.policies.repairing import INFILL, Repairing


def played(seed, helps=lambda action: False, shared=0.0, cached=0, small=False):
    """The actions of 60 steps from a start that nearly passes."""
    tree, policy, rng = Tree(), Repairing(["m"], ["m"], small), Random(seed)
    root = Node(None, '"start"')
    root.score = 0.5
    tree.add([root], 0, "start")
    policy.start(tree)
    for step in range(1, 61):
        policy.opened(choice := policy.choose(tree, rng))
        parent, is_refill = tree[choice.parent], choice.action == f"{INFILL}m"
        node = Node(parent, f'"{step}"')
        node.data = {"refill": {"answered": True}, "shared": shared} if is_refill else {}
        if helps(choice.action):
            node.score = parent.score + 0.001
        elif not is_refill:
            node.score = 0.0
        tree.add([node], step, choice.action)
        policy.closed(choice, [node], Usage(1, 1000, 100, cached_tokens=cached))
    return [node.action for node in tree.nodes[1:]]


def refills(**world):
    return Counter(a for seed in range(20) for a in played(seed, **world))[f"{INFILL}m"] / 1200


def test_it_learns_which_move_makes_progress():
    assert refills(helps=lambda action: action != "m") > 0.9
    assert refills(helps=lambda action: action == "m") < 0.3


def test_a_small_model_refills_more_but_still_learns_that_repairs_help():
    assert refills(small=True) > 1.5 * refills()
    assert refills(small=True, helps=lambda action: action == "m") < 0.5


def test_a_shared_prefix_costs_little_whatever_the_server_had_cached():
    assert refills(shared=0.95) > 1.3 * refills()
    assert played(0, cached=900) == played(0)


def test_refills_come_first_and_one_at_a_time():
    tree, policy = Tree(), Repairing(["m"], ["m"])
    root = Node(None, '"start"')
    root.score = 0.0
    tree.add([root], 0, "start")
    policy.start(tree)
    policy.opened(choice := policy.choose(tree, Random(0)))
    assert (choice.action, policy.choose(tree, Random(0))) == (f"{INFILL}m", None)
