import zlib
from statistics import mean

import pytest
import worlds

from branchwise import MCTS, Adaptive, Budget, search

SEEDS = range(100)


def digits(node):
    return [node.state + digit for digit in "012"]


def test_mcts_searches_alike_on_any_range_of_scores():
    def visited(scale, shift):
        evaluate = lambda node: zlib.crc32(node.text.encode()) % 1024 * scale + shift
        return [node.state for node in search("", digits, evaluate, MCTS(), Budget(nodes=200)).tree]

    assert visited(2**-30, 0) == visited(2**20, -(2**40))


def test_mcts_exploration_trades_depth_for_breadth():
    def depth(exploration):
        evaluate = lambda node: node.state.count("2")
        return search("", digits, evaluate, MCTS(exploration), Budget(nodes=120)).best.depth

    assert depth(0) == 40
    assert depth(50) < 6


@pytest.mark.parametrize("chance", [1, 0.5, 0.3])
def test_adaptive_climbs_a_ladder_nearly_as_fast_as_always_repairing(chance):
    world = worlds.ladder(chance)
    steps = mean(len(worlds.play(world, seed, 2000)) for seed in SEEDS)
    assert steps <= 2.5 * mean(worlds.greedy(world, seed) for seed in SEEDS)


@pytest.mark.parametrize("world", [worlds.useless_repairs, worlds.nothing_to_learn])
def test_adaptive_gives_up_on_repairs_that_never_help(world):
    played = [step for seed in SEEDS for step in worlds.play(world, seed, 40)]
    assert 0 < mean(is_repair for is_repair, _ in played) <= 0.25


def test_adaptive_spends_on_the_model_that_pays():
    models = ["useless", "good"]
    played = [step for seed in SEEDS for step in worlds.play(worlds.two_models, seed, 40, models)]
    assert mean(model == "good" for _, model in played) >= 0.75


def test_adaptive_counts_cost():
    """Two models score alike, and one takes ten times the tokens."""
    price = {"dear": 2000, "cheap": 200}
    played = [
        s
        for seed in SEEDS
        for s in worlds.play(worlds.useless_repairs, seed, 40, list(price), price)
    ]
    assert mean(model == "cheap" for _, model in played) >= 0.75


def test_adaptive_learns_among_named_proposers():
    propose = {"up": lambda node: [node.state + 1], "down": lambda node: [node.state - 1000]}
    result = search(0, propose, lambda node: node.state, Adaptive(), Budget(nodes=60))
    assert sum(node.action == "up" for node in result.tree) > 45
    assert result.best.state > 45


def test_adaptive_covers_a_finite_space_and_then_ends():
    propose = lambda node: [n for n in (node.state * 2, node.state * 2 + 1) if n < 64]
    result = search(1, propose, lambda node: -node.state, Adaptive())
    assert sorted(node.state for node in result.tree) == list(range(1, 64))
