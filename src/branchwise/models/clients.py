"""Make model clients from a `ModelConfig`, and start the embedded ones."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import replace

from branchwise.config.spec import ModelConfig
from branchwise.engine.errors import InputError, Outage
from branchwise.models import loop
from branchwise.models.cache import Cache
from branchwise.models.client import Client
from branchwise.models.endpoint import resolve
from branchwise.models.prices import Tokens
from branchwise.models.protocols import wire

_TYPICAL_CALL = Tokens(read=10_000, written=1000)


def first_model(base_url: str, api_key_env: str | None = None) -> str:
    """Ask a server for the name of the first model that it lists."""
    address = resolve("the server", base_url, api_key_env).address
    try:
        listing = loop.submit(wire.exchange(address, "/models", None, 20))
        return str(listing.result()["data"][0]["id"])
    except wire.Refusal as refusal:
        if not refusal.status:
            raise Outage(
                f"Nothing answers at {address.url}: {refusal.cause}. "
                "Check that the server runs, and its address."
            ) from None
        cause = refusal.cause
    except (LookupError, TypeError):
        cause = "the list is empty"
    raise InputError(f"{address.url} names no model ({cause}). Name one with --model.")


def with_model(config: ModelConfig) -> ModelConfig:
    """Fill in the default model, so that a resume gets the same one."""
    if config.names:
        return config
    url = config.base_url
    name = first_model(url, config.api_key_env) if url else "local"
    return replace(config, names=(name,))


def client(config: ModelConfig, name: str, cache: Cache | None = None) -> Client:
    """Make the client of one model.

    When there are several, --base-url does not apply to an embedded one, and --price does not
    apply to one whose price is listed.
    """
    alone = config.names == (name,)
    embedded = name.partition("/")[0] == "local" or name.endswith(".gguf")
    url = config.base_url if alone or not embedded else None
    # The key was named for one server, and must reach no other.
    endpoint = resolve(name, url, config.api_key_env if url or alone else None)
    if config.price and (alone or endpoint.pricing.most_expensive(1, 1) is None):
        endpoint = replace(endpoint, pricing=replace(endpoint.pricing, given=config.price))
    if config.needs_price:
        endpoint.pricing.require(name)
    endpoint = replace(
        endpoint,
        context=config.context,
        reply=config.max_reply,
        effort=config.reasoning_effort,
    )
    return Client(endpoint, config.call_timeout, config.retry_time, cache)


class ModelSet:
    """A run's clients by name. `names` are the run's models, and a strategy may ask for others."""

    def __init__(self, names: Sequence[str], make: Callable[[str], Client]) -> None:
        self.names, self._make = list(names), make
        self.made = {name: make(name) for name in names}

    def __call__(self, name: str) -> Client:
        if name not in self.made:
            self.made[name] = self._make(name)
        return self.made[name]


def cheapest_first(clients: Iterable[Client]) -> list[str]:
    """Order models by the price of a typical call. Those of unknown price keep their places."""
    prices = {client.name: client.connection.pricing.cost(_TYPICAL_CALL) for client in clients}
    known = {name: price for name, price in prices.items() if price is not None}
    in_order = iter(sorted(known, key=known.__getitem__))
    return [next(in_order) if name in known else name for name in prices]


def idle_budgets(config: ModelConfig, clients: Iterable[Client]) -> list[str]:
    """List the budgets that these models could never use up: dollars, if all are free."""
    priced = not config.needs_price or any(
        c.endpoint.pricing.most_expensive(1000, 1000) for c in clients
    )
    return [] if priced else ["usd"]


@contextlib.asynccontextmanager
async def ready(clients: Iterable[Client]) -> AsyncIterator[None]:
    """Start any embedded model before a run's clock does, and stop it afterwards."""
    with contextlib.ExitStack() as stack:
        for each in clients:
            if each.server:
                each.server.hold(stack)
                await loop.call(each.server.start())
        yield
