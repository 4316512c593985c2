"""Parse the token counts and the cost that a server reports with a reply.

Branchwise's own calls and the calls of a user's SDK are both billed from this.
"""

from dataclasses import dataclass
from typing import Any

from branchwise.engine.values import as_score
from branchwise.models.protocols.wire import amount, field


@dataclass(frozen=True)
class ReportedUsage:
    """Hold what a server says that a call used. None means that it did not say."""

    input_tokens: int | None  # cache reads and writes included
    output_tokens: int | None  # reasoning included
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    usd: float | None = None


def parse_usage(usage: Any) -> ReportedUsage:
    """Parse a usage object of Chat Completions, OpenAI's Responses API, Anthropic or Gemini."""

    def count(*path: str) -> int:
        return amount(usage, *path) or 0

    if field(usage, "promptTokenCount") is not None:
        return ReportedUsage(
            count("promptTokenCount") + count("toolUsePromptTokenCount") or None,
            count("candidatesTokenCount") + count("thoughtsTokenCount"),
            cache_read_tokens=count("cachedContentTokenCount"),
            reasoning_tokens=count("thoughtsTokenCount"),
            usd=_cost(usage),
        )
    is_chat = field(usage, "prompt_tokens") is not None or field(usage, "input_tokens") is None
    prompt, reply = ("prompt", "completion") if is_chat else ("input", "output")
    read, written = count(f"{prompt}_tokens"), amount(usage, f"{reply}_tokens")
    if read and (total := count("total_tokens")):  # some servers count reasoning only in the total
        written = max(written or 0, total - read)
    cached, stored = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
    if not is_chat:  # Anthropic leaves cache reads and writes out of input_tokens
        read += cached + stored
    return ReportedUsage(
        read or None,
        written,
        cache_read_tokens=count(f"{prompt}_tokens_details", "cached_tokens") or cached,
        cache_write_tokens=count(f"{prompt}_tokens_details", "cache_write_tokens") or stored,
        reasoning_tokens=count(f"{reply}_tokens_details", "reasoning_tokens"),
        usd=_cost(usage),
    )


def _cost(usage: Any) -> float | None:
    """Return the dollars that a router reports. With a user's own key, `cost` is only its fee."""
    costs = [as_score(field(usage, "cost"))]
    if field(usage, "is_byok"):
        costs.append(as_score(field(usage, "cost_details", "upstream_inference_cost")))
    known = [each for each in costs if each is not None and each >= 0]
    return sum(known) if known == costs else None
