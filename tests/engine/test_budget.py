import asyncio
import contextlib
import json
from random import Random

import pytest
from scripted import DROP, STALL, error, prompt_of
from support import ASSERTS, CRITIQUE, in_turn, wrong
from vendors import BREAK, END_EARLY, NAMES

from branchwise import Budget, InputError, Model, Outage, search
from branchwise.config import sources
from branchwise.engine.tasks import block_on
from branchwise.evaluators.program.task import Task
from branchwise.jobs.solving.program import solve
from branchwise.models.prices import Pricing, Tokens


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(33))
def test_the_server_never_serves_more_than_the_budget(seed, serve, vendor, tmp_path):
    """With any protocol, workers, faults and resumes. The critic and second askings count too."""
    rng, provider = Random(seed), [*[None] * 5, *NAMES, *NAMES][seed // 3]
    faults = [DROP, STALL, error(500, "oops"), error(429, "slow", retry_after=0), error(401, "no")]
    faults += [BREAK, END_EARLY] if provider else []

    def script(body):
        if rng.random() < 0.15:
            return rng.choice(faults)
        if "Review this" in prompt_of(body):
            return rng.choice([CRITIQUE, "no JSON here"])
        return wrong(body) + " " * rng.choice([0, 500, 30_000])

    if provider:
        server, pricing = vendor(provider, script), Pricing(NAMES[provider].partition("/")[2])
        server.has_counter = rng.random() < 0.5
        flags = {"model": NAMES[provider], "reasoning_effort": rng.choice(["none", "high"])}
    else:
        server, pricing = serve(script), Pricing("m", given=(1, 2))
        flags = {"model": "m", "base_url": server.url, "price": "1,2"}
    name, limit = [
        ("tokens", rng.randint(2000, 60_000)),
        ("calls", rng.randint(1, 20)),
        ("usd", rng.uniform(1, 20) * pricing.most_expensive(0, 2500)),
    ][seed % 3]
    flags[f"budget_{name}"] = limit
    flags |= {"strategy": "lats", "call_timeout": 0.5, "seed": seed}
    task, solution = Task("Write double.", ASSERTS), None

    async def attempt(seconds):
        settings = sources.load("solve", flags | {"workers": rng.randint(1, 16)})
        async with asyncio.timeout(seconds):
            return await solve(task, settings, lambda: tmp_path / "run", contextlib.nullcontext)

    for seconds in (rng.uniform(0.1, 0.4), rng.uniform(0.1, 0.4), *[None] * 30):
        with contextlib.suppress(Outage, TimeoutError):
            solution = solution or block_on(attempt(seconds))
    served = {"calls": len(server.served), "tokens": sum(map(sum, server.served))}
    costs = (pricing.cost(Tokens(read, wrote)) for read, wrote in server.served)
    served["usd"] = server.bill if provider else sum(costs)
    spent = solution.run.state.ledger.spent
    assert served[name] <= getattr(spent, name) + 1e-9
    assert getattr(spent, name) <= limit + 1e-9
    end = json.loads((tmp_path / "run/journal.jsonl").read_text().splitlines()[-1])
    assert end["stop_reason"] == f"budget_{name}"


def ask_once(server, budget, **options):
    model = Model("m", server.url, **options)
    return search(
        None, lambda node: [] if node.id else [model.ask("hi")], lambda n: 0, budget=budget
    )


def test_the_reply_limit_shrinks_to_fit(serve):
    server = serve("ok")
    ask_once(server, Budget(tokens=500))
    assert 400 < server.requests[0]["max_tokens"] < 500


def test_a_refused_call_is_free_and_a_broken_one_is_not(serve):
    assert ask_once(serve(in_turn(error(500, "x"), "ok")), Budget()).usage.calls == 1
    broken = ask_once(serve(in_turn(DROP, "ok")), Budget()).usage
    assert (broken.calls, broken.estimated, broken.output_tokens) == (2, 1, 29_096 + 1)


def test_an_unknown_price_is_never_zero(serve):
    server = serve("ok")
    with pytest.raises(InputError, match="--price"):
        ask_once(server, Budget(usd=1))
    assert server.requests == []
    assert ask_once(server, Budget()).usage.usd is None


def test_a_budget_of_dollars_cannot_be_added_after_unpriced_calls(serve):
    server = serve("ok")

    def ask(budget, **price):
        model = Model("m", server.url, **price)
        search(0, lambda node: [], lambda node: len(model.ask("hi")), budget=budget, run_dir="run")

    ask(Budget())
    with pytest.raises(InputError, match="unknown price"):
        ask(Budget(usd=1), price=(1, 1))


def test_a_callback_cannot_swallow_a_spent_budget(serve):
    model = Model("m", serve("ok").url)

    def evaluate(node):
        try:
            return len(model.ask("hi"))
        except Exception:
            return -1

    result = search(None, lambda node: [node.depth], evaluate, budget=Budget(calls=2))
    assert [node.score for node in result.tree] == [None, 2, 2]


@pytest.mark.parametrize(
    "bad",
    [{"nodes": -1}, {"calls": 1.5}, {"usd": float("nan")}, {"tokens": True}, {"seconds": "1"}],
)
def test_a_senseless_budget_is_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        Budget(**bad)
