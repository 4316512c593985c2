"""What tokens cost."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from branchwise.engine.budget import Usage
from branchwise.engine.errors import InputError

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

UNLISTED = "none"  # as a seller: a server of the user's own, whatever its models are called
_CLOSED = re.compile(r"(?i)(\w+/)?(gpt-(?!oss)|chatgpt|o\d|claude|gemini|grok)")


def seller_at(url: str, model: str) -> str | None:
    """Anyone may serve open weights, at any price. Others are a vendor's, behind a gateway."""
    if url.startswith("https://"):
        from genai_prices.data_snapshot import get_snapshot

        for provider in get_snapshot().providers:
            if re.match(provider.api_pattern, url):
                return provider.id
    return None if _CLOSED.match(model) else UNLISTED


@dataclass(frozen=True)
class Tokens:
    read: int = 0
    written: int = 0  # reasoning included
    cached: int = 0  # of those read: from the vendor's cache
    stored: int = 0  # of those read: written to that cache

    def usage(self, usd: float | None, estimated: bool = False) -> Usage:
        return Usage.of_call(self.read, self.written, usd, estimated, self.cached)


@dataclass(frozen=True)
class Tariff:
    """One model's prices. With no `seller`, its name says who sells it."""

    model: str
    seller: str | None = None
    given: tuple[float, float] | None = None  # dollars for a million tokens in, and out

    def cost(self, tokens: Tokens) -> float | None:
        if self.given is not None:
            return (tokens.read * self.given[0] + tokens.written * self.given[1]) / 1e6
        found = self._listed(tokens)
        return float(found.total_price) if found else None

    def most_expensive(self, read: int, written: int) -> float | None:
        """The most that so many tokens can cost, which may be when all go into the cache."""
        costs = self.cost(Tokens(read, written)), self.cost(Tokens(read, written, stored=read))
        return max((cost for cost in costs if cost is not None), default=None)

    def require(self, name: str, in_python: str = "Model(price=(IN, OUT))") -> None:
        if self.most_expensive(1, 1) is None:
            raise InputError(
                f"A dollar budget needs a price, and none is known for {name}. Give it with "
                f"--price IN,OUT in dollars per million tokens (in Python, {in_python}), "
                "or use a budget of tokens."
            )

    def context(self) -> int | None:
        found = self._listed(Tokens())
        return found.model.context_window if found else None

    def _listed(self, tokens: Tokens) -> "PriceCalculation | None":
        if self.seller == UNLISTED:
            return None
        import genai_prices

        cached = min(tokens.cached, tokens.read)
        usage = genai_prices.Usage(
            input_tokens=tokens.read,
            output_tokens=tokens.written,
            cache_read_tokens=cached,
            cache_write_tokens=min(tokens.stored, tokens.read - cached),
        )
        for model in dict.fromkeys([self.model, self.model.partition("/")[2] or self.model]):
            try:
                return genai_prices.calc_price(usage, model, provider_id=self.seller)
            except LookupError:
                continue
        return None
