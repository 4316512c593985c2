"""From settings to model clients."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from branchwise.config.schema import ModelSettings
from branchwise.engine.errors import InputError, Outage
from branchwise.models import loop
from branchwise.models.cache import Cache
from branchwise.models.client import Client
from branchwise.models.endpoint import resolve
from branchwise.models.protocols import wire

S = TypeVar("S", bound=ModelSettings)


def first_model(base_url: str, api_key_env: str | None = None) -> str:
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


def with_model(settings: S) -> S:
    """The settings with the default model filled in, so that a resume gets the same one."""
    if settings.model:
        return settings
    url = settings.base_url
    name = first_model(url, settings.api_key_env) if url else "local"
    return settings.but(model=[name])


def client(settings: ModelSettings, name: str, cache: Cache | None = None) -> Client:
    """Beside other models, an embedded one stays embedded and a priced one keeps its price."""
    alone = settings.model == [name]
    embedded = name.partition("/")[0] == "local" or name.endswith(".gguf")
    url = settings.base_url if alone or not embedded else None
    # The key was named for one server, and must reach no other.
    endpoint = resolve(name, url, settings.api_key_env if url or alone else None)
    if settings.price and (alone or endpoint.tariff.most_expensive(1, 1) is None):
        endpoint = replace(endpoint, tariff=replace(endpoint.tariff, given=settings.price))
    if settings.needs_price:
        endpoint.tariff.require(name)
    endpoint = replace(
        endpoint,
        context=settings.context,
        reply=settings.max_reply,
        effort=settings.reasoning_effort,
    )
    return Client(endpoint, settings.call_timeout, settings.retry_time, cache)


class ModelSet:
    """A run's clients by name. `names` are its own models, and a strategy may ask for others."""

    def __init__(self, names: Sequence[str], make: Callable[[str], Client]) -> None:
        self.names, self._make = list(names), make
        self.made = {name: make(name) for name in names}

    def __call__(self, name: str) -> Client:
        if name not in self.made:
            self.made[name] = self._make(name)
        return self.made[name]


def idle_budgets(settings: ModelSettings, clients: Iterable[Client]) -> list[str]:
    """Dollars, if every model is free."""
    priced = not settings.needs_price or any(
        c.endpoint.tariff.most_expensive(1000, 1000) for c in clients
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
