"""What calls cost, and whose price list applies."""

import pytest
from scripted import Raw

from branchwise import Budget, InputError, Model, search
from branchwise.models.endpoint import resolve
from branchwise.models.prices import Pricing, Tokens


def reporting(**usage):
    usage = {"prompt_tokens": 10_000, "completion_tokens": 0} | usage
    return lambda body: Raw({"choices": [{"message": {"content": ""}}], "usage": usage})


def usage_of(model, prompt="hi", **options):
    found = search(None, lambda n: [] if n.id else [model.ask(prompt)], lambda n: 0, **options)
    return found.usage


def test_a_gateways_cache_reads_and_writes_are_priced(serve):
    details = {"cached_tokens": 6000, "cache_write_tokens": 3000}
    usage = usage_of(
        Model("claude-sonnet-5-5", serve(reporting(prompt_tokens_details=details)).url)
    )
    assert usage.cached_tokens == 6000
    assert usage.usd == pytest.approx((1000 * 2 + 6000 * 0.1 + 3000 * 2.5) / 1e6)


def test_a_reservation_covers_a_prompt_that_is_all_written_to_the_cache(serve):
    server, pricing = serve("ok"), Pricing("claude-sonnet-5-5")
    between = (pricing.cost(Tokens(30_000)) + pricing.cost(Tokens(30_000, stored=30_000))) / 2
    model = Model("claude-sonnet-5-5", server.url)
    assert usage_of(model, "x" * 30_000, budget=Budget(usd=between)).calls == 0
    assert usage_of(model, "x" * 30_000, budget=Budget(usd=1.2 * between)).calls == 1


@pytest.mark.parametrize(
    ("usage", "usd"),
    [
        ({"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost": 0.025, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}, 0.525),
        ({"cost": 0.5, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost": 0, "is_byok": True}, 0.01),
    ],
)
def test_a_routers_fee_is_not_the_whole_cost(usage, usd, serve):
    assert usage_of(Model("m", serve(reporting(**usage)).url, price=(1, 1))).usd == usd


@pytest.mark.parametrize(
    ("name", "owner"), [("openai/gpt-oss-120b", "me"), ("deepseek-chat", "me"), ("gpt-5", "vllm")]
)
def test_a_self_hosted_model_has_no_list_price(name, owner, serve):
    server = serve("ok")
    server.routes["/v1/models"] = {"data": [{"id": name, "owned_by": owner}]}
    assert usage_of(Model(name, server.url)).usd is None
    with pytest.raises(InputError, match="--price"):
        usage_of(Model(name, server.url), budget=Budget(usd=1))
    assert len(server.requests) == 1


def test_open_weights_have_their_price_at_a_known_sellers_address():
    assert resolve("deepseek-chat", "https://api.deepseek.com").pricing.most_expensive(1, 1) > 0
