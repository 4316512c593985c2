from collections import Counter
from random import Random

import pytest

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


def from_nothing(seed, repair=lambda score: score, small=False, models=("m",), repeats=False):
    """The choices of 60 steps without starting code, where every draft passes half the tests."""
    tree, policy, rng = Tree(), Repairing(models, are_small=small), Random(seed)
    tree.add([Node(None, "null")], 0, "start")
    policy.start(tree)
    choices = []
    for step in range(1, 61):
        policy.opened(choice := policy.choose(tree, rng))
        node = Node(parent := tree[choice.parent], f'"{step}"')
        node.score = repair(parent.score) if choice.parent else 0.5
        if repeats and step > 1 and not choice.parent:
            node.duplicate_of = 1
        tree.add([node], step, choice.action)
        policy.closed(choice, [node], Usage(1, 1000, 100))
        choices.append(choice)
    return choices


@pytest.mark.parametrize(("small", "drafts"), [(False, 4), (True, 12)])
def test_repairs_that_never_help_take_a_bounded_share_at_every_step(small, drafts):
    for seed in range(20):
        is_repair = [choice.parent != 0 for choice in from_nothing(seed, small=small)]
        assert all(sum(is_repair[:n]) <= n // (drafts + 1) for n in range(61))


def test_repairs_that_help_earn_more_repairs():
    runs = [from_nothing(seed, lambda score: score + 0.001) for seed in range(20)]
    assert sum(choice.parent != 0 for run in runs for choice in run) > 0.6 * 20 * 60


def test_models_take_turns_in_the_opening():
    assert [choice.action for choice in from_nothing(0, models=("a", "b"))[:4]] == list("abab")


def test_drafts_that_repeat_themselves_end_the_opening_sooner():
    runs = [from_nothing(seed, small=True, repeats=True) for seed in range(20)]
    assert any(choice.parent for run in runs for choice in run[:12])
