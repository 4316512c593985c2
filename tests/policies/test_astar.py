import asyncio
import heapq
import math
from random import Random

import pytest

from branchwise import MCTS, AStar, Budget, InputError, search


def dijkstra(edges, start):
    distances, pending = {}, [(0, start)]
    while pending:
        distance, place = heapq.heappop(pending)
        if place not in distances:
            distances[place] = distance
            for other, cost in edges[place].items():
                heapq.heappush(pending, (distance + cost, other))
    return distances


@pytest.mark.parametrize("workers", [1, 8])
@pytest.mark.parametrize("consistent", [True, False])
@pytest.mark.parametrize("maximize", [True, False])
def test_it_finds_the_path_that_dijkstra_does(workers, consistent, maximize):
    assert sum(one_graph(seed, workers, consistent, maximize) for seed in range(100)) > 0


def one_graph(seed, workers, consistent, maximize):
    """Returns how many states were reached again more cheaply."""
    rng = Random(seed)
    size = rng.randint(2, 40)
    edges = {a: {rng.randrange(size): rng.randint(0, 20) for _ in range(4)} for a in range(size)}
    goals = {size - 1, rng.randrange(1, size)}
    true = {a: min(dijkstra(edges, a).get(g, math.inf) for g in goals) for a in range(size)}
    estimates = {a: min(true[a], 500) * (0.7 if consistent else rng.random()) for a in true}
    evaluated = []

    async def evaluate(node):
        evaluated.append(node.state)
        for _ in range(rng.randrange(12)):
            await asyncio.sleep(0)
        estimate = estimates[node.state] + (0 if node.state in goals else 1e-9)
        return 1 - estimate if maximize else estimate

    async def propose(node):
        return list(edges[node.state])

    policy = AStar(cost=lambda parent, child: edges[parent.state][child.state])
    result = search(
        0, propose, evaluate, policy, goal=int(maximize), workers=workers, maximize=maximize
    )
    assert len(evaluated) == len(set(evaluated))
    assert result.solved == (true[0] < math.inf), seed
    if result.solved:
        path = [node.state for node in result.best.path()]
        assert sum(edges[a][b] for a, b in zip(path, path[1:], strict=False)) == true[0], seed  # noqa: RUF007
        assert result.best.cost == true[0]
    return len(result.tree) - len(evaluated)


EDGES = {"s": {"goal": 10, "a": 1}, "a": {"b": 1}, "b": {"goal": 1}, "goal": {}}


def route(policy, **options):
    propose = lambda node: list(EDGES[node.state])
    evaluate = lambda node: 0 if node.state == "goal" else 0.5
    return search("s", propose, evaluate, policy, goal=0, maximize=False, **options)


def cost(parent, child):
    return EDGES[parent.state][child.state]


def test_without_a_cost_the_first_goal_ends_it():
    assert [node.state for node in route(AStar()).tree] == ["s", "goal"]


def test_a_goal_that_may_not_be_the_cheapest_does_not_count_until_it_is():
    early = route(AStar(cost), budget=Budget(nodes=2), run_dir="run")
    assert (early.solved, early.stop_reason, early.best.cost) == (False, "budget_nodes", 10)
    assert route(AStar(cost), run_dir="run").best.cost == 3


def test_the_cheapest_path_within_a_depth():
    assert route(AStar(cost, max_depth=2)).best.cost == 10


@pytest.mark.parametrize("policy", [AStar(max_depth=3), MCTS(0, max_depth=3)])
def test_a_state_first_met_at_the_depth_limit_is_reopened_when_met_higher_up(policy):
    edges = {"s": ["a", "z"], "a": ["b"], "b": ["x"], "z": ["x"], "x": ["goal"]}
    scores = {"s": 0, "a": 0.9, "b": 0.9, "x": 0.5, "z": 0.1, "goal": 1}
    result = search("s", lambda n: edges[n.state], lambda n: scores[n.state], policy, goal=1)
    assert [node.state for node in result.best.path()] == ["s", "z", "x", "goal"]


def test_a_beam_drops_the_worst():
    propose = lambda node: [node.state * 10 + digit for digit in (1, 2, 3)]
    result = search(0, propose, lambda node: node.state, AStar(beam=1, max_depth=3))
    assert (len(result.tree), result.best.state) == (10, 333)


def test_a_negative_cost_is_refused():
    with pytest.raises(InputError, match="at least 0, not -1"):
        route(AStar(lambda parent, child: -1))
