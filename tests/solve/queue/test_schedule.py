"""Which task of a queue goes next, and with how much of the budget."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from branchwise.engine.budget import NOTHING, Budget, Usage
from branchwise.jobs.solving.queue.schedule import Schedule, Standing


def simulate(budget, costs, progress=None, workers=1, seed=0, likely=0.01):
    """Run tasks whose attempts cost these dollars and never pass. List whose attempts finished."""
    standings, rng = [Standing()] * len(costs), random.Random(seed)
    schedule = Schedule(budget, workers, Usage(1, known_usd=likely), standings)
    running, order, most = [], [], 0
    while True:
        while turn := schedule.begin(60):
            running.append(turn)
        if not running:
            return order, schedule, most
        most = max(most, len(running))
        if budget.usd is not None:
            held = sum(turn.allowance["usd"] for turn in running)
            assert schedule.usage.known_usd + held <= budget.usd + 1e-9
        turn = running.pop(rng.randrange(len(running)))
        old = schedule.standings[turn.task]
        needed = costs[turn.task] * (old.finished + 1)
        is_cut = turn.budget.usd is not None and needed > turn.budget.usd
        usage = Usage(1, known_usd=turn.budget.usd if is_cut else needed)
        new = replace(old, begun=turn.max_attempts, usage=usage)
        if not is_cut:
            order.append(turn.task)
            gain = progress[turn.task] if progress else 0
            misses = old.finished + (not gain)
            new = replace(new, finished=old.finished + 1, progress=gain, misses=misses)
        schedule.end(turn, new, "budget_usd" if is_cut else "queued")


def test_each_task_has_an_attempt_and_the_rest_goes_to_the_closest():
    order, schedule, _ = simulate(Budget(nodes=9), [1, 1, 1], progress=[0, 0.9, 0.3])
    assert order[:5] == [0, 1, 2, 1, 1]
    counts = Counter(order)
    assert (len(order), schedule.stop_reason) == (9, "budget_nodes")
    assert counts[1] > counts[2] > counts[0] == 1


def test_a_close_task_that_gets_no_closer_does_not_starve_the_others():
    order, _, _ = simulate(Budget(nodes=14), [1, 1], progress=[0.9, 0])
    assert order.count(1) >= 2


@pytest.mark.parametrize("place", [0, 5])
def test_a_task_that_would_take_everything_leaves_the_others_their_attempts(place):
    costs = [1.0] * 10
    costs[place] = 1000
    order, schedule, _ = simulate(Budget(usd=25), costs, likely=1)
    assert set(order) == set(range(10)) - {place}
    assert schedule.stop_reason == "budget_usd"


@pytest.mark.parametrize("workers", [1, 16])
def test_a_tight_budget_buys_whole_attempts_and_not_a_part_of_each(workers):
    order, _, _ = simulate(Budget(usd=5.5), [1.0] * 20, workers=workers, likely=1)
    assert len(order) == 5


def test_a_large_budget_keeps_all_workers_busy():
    assert simulate(Budget(usd=1000, nodes=64), [1.0] * 32, workers=16, likely=1)[2] == 16


@pytest.mark.parametrize("seed", range(50))
def test_any_queue_ends_within_its_budget(seed):
    rng = random.Random(seed)
    costs = [rng.lognormvariate(0, 1.5) for _ in range(rng.randint(1, 12))]
    budget = Budget(nodes=rng.randint(0, 40), usd=rng.uniform(0, 60))
    _, schedule, _ = simulate(budget, costs, workers=rng.randint(1, 6), seed=seed)
    assert schedule.attempts <= budget.nodes
    assert schedule.usage.known_usd <= budget.usd + 1e-9
    begun = [each.begun for each in schedule.standings]
    assert min(begun) >= 1 or max(begun) <= 1


def test_a_task_that_was_killed_gets_its_verdict_though_nothing_is_left():
    killed = Standing(begun=1, finished=1, lacks_verdict=True)
    schedule = Schedule(Budget(nodes=1), 1, NOTHING, [Standing(), killed])
    turn = schedule.begin(60)
    assert (turn.task, turn.max_attempts) == (1, 1)
    schedule.end(turn, replace(killed, lacks_verdict=False), "queued")
    assert (schedule.begin(60), schedule.stop_reason) == (None, "budget_nodes")
