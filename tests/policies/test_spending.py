"""The order in which `solve --check` spends on attempts and on models."""

from random import Random

import pytest

from branchwise.engine.budget import NOTHING
from branchwise.engine.node import Node
from branchwise.engine.tree import Tree
from branchwise.policies.continuing import Continuing
from branchwise.policies.escalating import Escalating


def choices(policy, *scores):
    """Give the policy's steps these scores, and list its choices, with the one that follows."""
    tree, made = Tree(), []
    tree.add([Node(None, "root")], 0, "")
    tree[0].score = 0.0
    policy.start(tree)
    for score in scores:
        made.append(choice := policy.choose(tree, Random(0)))
        policy.opened(choice)
        node = Node(tree[choice.parent], str(len(tree)))
        node.score, node.goal = score, score == 1
        tree.add([node], len(tree), choice.action)
        policy.closed(choice, [node], NOTHING)
    return [*made, policy.choose(tree, Random(0))]


@pytest.mark.parametrize(
    ("scores", "parents"),
    [
        ([0, None, 0.25], [0, 0, 0, 0]),
        ([0.5, 0.75, 0.9], [0, 1, 2, 3]),
        ([0.5, 0.5, 0.5, 0.75], [0, 1, 1, 0, 0]),  # Going on has not worked, so it stops.
        ([0.5, 1], [0, 1, 0]),
    ],
)
def test_only_a_close_attempt_is_continued(scores, parents):
    assert [choice.parent for choice in choices(Continuing(close=0.5), *scores)] == parents


def test_a_fresh_attempt_is_told_of_the_last_failures():
    assert choices(Continuing(), 0, None, 0, 1)[-1].context == (2, 3)


@pytest.mark.parametrize(
    ("scores", "models"),
    [([0, 0, 0, 0], "abccc"), ([1, 0, 1], "aabb"), ([1, 1], "aab")],
)
def test_a_more_expensive_model_follows_a_failure_or_passes_that_did_not_settle_it(scores, models):
    policy = Escalating(Continuing("c"), "abc", enough=2)
    assert "".join(choice.action for choice in choices(policy, *scores)) == models
