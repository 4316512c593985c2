"""What every policy must do on the engine, a user's own included."""

import asyncio
import itertools
import zlib

import pytest

from branchwise import MCTS, Adaptive, AStar, Budget, Choice, Model, Pareto, Policy, search
from branchwise.policies.mcts import LATS
from branchwise.policies.sample import Sample


class RandomWalk(Policy):
    def start(self, tree):
        self.waiting = [0]

    def choose(self, tree, rng):
        return Choice(rng.choice(self.waiting)) if self.waiting else None

    def opened(self, choice):
        self.waiting.remove(choice.parent)

    def closed(self, choice, nodes, usage):
        self.waiting += [node.id for node in nodes if node.score is not None]


POLICIES = {
    "astar": AStar,
    "astar with a cost": lambda: AStar(cost=lambda parent, child: 0.01),
    "astar with a beam": lambda: AStar(beam=20),
    "mcts": MCTS,
    "lats": LATS,
    "sample": Sample,
    "adaptive": Adaptive,
    "pareto": Pareto,
    "a user's": RandomWalk,
}


@pytest.fixture(params=POLICIES)
def policy(request):
    return POLICIES[request.param]


def propose(node):
    """New states on every ask, and the same ones after a resume."""
    from branchwise.engine.scope import CURRENT

    return [f"{CURRENT.get().path}.{child}" for child in range(3)]


def score(node):
    return zlib.crc32(node.text.encode()) / 2**32


def shape(result):
    return [(n.parent and n.parent.id, n.state, n.score, n.error) for n in result.tree]


@pytest.mark.parametrize("workers", [1, 5])
def test_the_budget_of_nodes_is_met_exactly(policy, workers):
    calls = []
    evaluate = lambda node: calls.append(node.state) or score(node)
    result = search(None, propose, evaluate, policy(), Budget(nodes=50), workers=workers)
    assert (result.stop_reason, len(result.tree), len(set(calls)), len(calls)) == (
        "budget_nodes",
        51,
        50,
        50,
    )


@pytest.mark.parametrize("workers", [1, 5])
@pytest.mark.parametrize(("name", "limit"), [("calls", 9), ("tokens", 700), ("usd", 0.001)])
def test_model_budgets_are_ceilings(policy, workers, name, limit, serve):
    server = serve("x" * 120)
    model = Model("m", server.url, price=(1, 2))
    evaluate = lambda node: len(model.ask(node.state)) * score(node)
    result = search(None, propose, evaluate, policy(), Budget(**{name: limit}), workers=workers)
    read, wrote = map(sum, zip(*server.served, strict=True))
    served = {"calls": len(server.served), "tokens": read + wrote, "usd": (read + 2 * wrote) / 1e6}
    assert result.stop_reason == f"budget_{name}"
    assert limit * 0.7 < served[name] <= limit
    assert result.usage.tokens == read + wrote


def test_the_budget_of_time_cancels_open_steps(policy):
    async def evaluate(node):
        await asyncio.sleep(3600 if node.state.startswith("2") else 0)
        return score(node)

    result = search(None, propose, evaluate, policy(), Budget(seconds=0.3), workers=1)
    assert (result.stop_reason, len(result.tree)) == ("budget_seconds", 4)


@pytest.mark.parametrize("stop_at", [0, 1, 7, 23])
def test_a_resumed_run_repeats_nothing_and_ends_in_the_same_tree(policy, stop_at):
    calls, counter = [], itertools.count()

    def evaluate(node):
        if next(counter) == stop_at:
            raise KeyboardInterrupt
        calls.append(node.state)
        return score(node)

    with pytest.raises(KeyboardInterrupt):
        search(None, propose, evaluate, policy(), Budget(nodes=40), run_dir="run")
    resumed = search(None, propose, evaluate, policy(), Budget(nodes=40), run_dir="run")
    assert len(calls) == len(set(calls)) == 40
    assert shape(resumed) == shape(search(None, propose, score, policy(), Budget(nodes=40)))


def test_a_raised_budget_goes_on_where_the_last_one_cut_a_step(policy):
    for nodes in (4, 11, 11, 40):
        resumed = search(None, propose, score, policy(), Budget(nodes=nodes), run_dir="run")
        assert len(resumed.tree) == nodes + 1
    assert shape(resumed) == shape(search(None, propose, score, policy(), Budget(nodes=40)))


def test_the_workers_may_change_on_a_resume(policy):
    calls = []
    evaluate = lambda node: calls.append(node.state) or score(node)
    for nodes, workers in ((20, 8), (40, 1), (60, 3)):
        result = search(
            None, propose, evaluate, policy(), Budget(nodes), run_dir="r", workers=workers
        )
    assert sorted(calls) == sorted(node.state for node in result.tree.nodes[1:])
    assert len(set(calls)) == 60


@pytest.mark.parametrize("maximize", [True, False])
def test_a_failure_is_not_a_score(policy, maximize):
    bad = itertools.cycle([None, True, "1", float("nan"), float("inf"), -float("inf"), KeyError])

    def evaluate(node):
        if not node.state.endswith("1"):
            return score(node)
        if (value := next(bad)) is KeyError:
            raise KeyError("lost")
        return value

    result = search(None, propose, evaluate, policy(), Budget(nodes=45), maximize=maximize)
    failed = [node for node in result.tree if node.error]
    assert len(failed) == 15
    assert all(node.score is None and node.state.endswith("1") for node in failed)
    assert not any(node.parent in failed for node in result.tree)
    assert result.best.error is None
    assert "KeyError: 'lost'" in result.error


def test_if_everything_fails_the_run_says_why(policy):
    result = search(None, propose, lambda node: 1 / 0, policy())
    assert (result.solved, result.best, result.stop_reason) == (False, None, "evaluator_failed")
    assert "ZeroDivisionError" in result.tree[1].error


@pytest.mark.parametrize(
    ("proposer", "reason"),
    [
        (lambda node: 1 / 0, "proposer_failed"),
        (lambda node: [], "no_proposals"),
        (lambda node: None, "no_proposals"),
        (lambda node: [0], "only_known_states"),
        (lambda node: [1, 2], "only_known_states"),
    ],
)
def test_a_proposer_that_gets_nowhere_ends_the_search(policy, proposer, reason):
    assert search(0, proposer, score, policy()).stop_reason == reason


def test_minimising_mirrors_maximising(policy):
    high = search(None, propose, score, policy(), Budget(nodes=60))
    low = search(
        None, propose, lambda node: -score(node), policy(), Budget(nodes=60), maximize=False
    )
    assert [node.state for node in low.tree] == [node.state for node in high.tree]
    assert low.best.score == -high.best.score == min(node.score for node in low.tree.nodes[1:])


def test_a_goal_ends_the_search(policy):
    result = search(None, propose, score, policy(), Budget(nodes=5000), goal=0.97, workers=3)
    assert (result.solved, result.stop_reason) == (True, "goal")
    assert result.best.score >= 0.97


def test_all_workers_are_used_and_none_waits_for_a_batch(policy):
    """One evaluation ends only after thirty later ones have."""
    busy, most, done, counter = set(), [], [], itertools.count()

    async def evaluate(node):
        busy.add(node.state)
        most.append(len(busy))
        is_slow = next(counter) == 5
        await asyncio.sleep(0.002)
        while is_slow and len(done) < 35:
            await asyncio.sleep(0.002)
        busy.remove(node.state)
        done.append(node.state)
        return score(node)

    async def proposer(node):
        return propose(node)

    result = search(None, proposer, evaluate, policy(), Budget(nodes=60, seconds=30), workers=4)
    assert (result.stop_reason, max(most)) == ("budget_nodes", 4)
