"""Price a model's tokens, from the genai-prices table or from a price that the user gave."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from branchwise.engine.budget import Usage
from branchwise.engine.errors import InputError

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

UNLISTED = "none"  # the seller of a self-hosted model, which has no list price
_PROPRIETARY = re.compile(r"(?i)(\w+/)?(gpt-(?!oss)|chatgpt|o\d|claude|gemini|grok)")


def seller_at(url: str, model: str) -> str | None:
    """Return whose list prices apply at a URL, or None if the model's name should decide.

    At an unknown URL, a proprietary model is taken to be its vendor's, behind a gateway. Open
    weights can be served by anyone at any price, so they are `UNLISTED`.
    """
    if url.startswith("https://"):
        from genai_prices.data_snapshot import get_snapshot

        for provider in get_snapshot().providers:
            if re.match(provider.api_pattern, url):
                return provider.id
    return None if _PROPRIETARY.match(model) else UNLISTED


@dataclass(frozen=True)
class Tokens:
    """Count the input and output tokens of one or more calls."""

    read: int = 0
    written: int = 0  # reasoning included
    cached: int = 0  # the part of `read` that came from the vendor's prompt cache
    stored: int = 0  # the part of `read` that was written to that cache

    def usage(self, usd: float | None, estimated: bool = False) -> Usage:
        return Usage.of_call(self.read, self.written, usd, estimated, self.cached)


@dataclass(frozen=True)
class Pricing:
    """Price one model's tokens. Without a `seller`, the model's name decides the seller."""

    model: str
    seller: str | None = None
    given: tuple[float, float] | None = None  # the user's dollars per million tokens, in and out

    def cost(self, tokens: Tokens) -> float | None:
        """Return the cost in dollars, or None if the price is unknown."""
        if self.given is not None:
            return (tokens.read * self.given[0] + tokens.written * self.given[1]) / 1e6
        listed = self._look_up(tokens)
        return float(listed.total_price) if listed else None

    def most_expensive(self, read: int, written: int) -> float | None:
        """Return the highest possible cost, which may be that of caching the whole prompt."""
        costs = self.cost(Tokens(read, written)), self.cost(Tokens(read, written, stored=read))
        return max((cost for cost in costs if cost is not None), default=None)

    def require(self, name: str, in_python: str = "Model(price=(IN, OUT))") -> None:
        """Raise InputError if the price is unknown."""
        if self.most_expensive(1, 1) is None:
            raise InputError(
                f"A dollar budget needs a price, and none is known for {name}. Give it with "
                f"--price IN,OUT in dollars per million tokens (in Python, {in_python}), "
                "or use a budget of tokens."
            )

    def context(self) -> int | None:
        """Return the model's context window, if the price table has it."""
        listed = self._look_up(Tokens())
        return listed.model.context_window if listed else None

    def _look_up(self, tokens: Tokens) -> "PriceCalculation | None":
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
