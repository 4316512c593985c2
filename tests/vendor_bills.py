"""What the vendors cache and charge, by their own documents. Nothing here comes from branchwise.

Anthropic caches a prefix only where a request marks it. The others cache every prompt.
"""

import itertools
import json
from typing import NamedTuple

from scripted import tokens

# Dollars per million tokens from January 2027: input, output, read from the cache, written to it.
PRICES = {
    "claude-opus-5-6": (4, 20, 0.2, 5),
    "claude-sonnet-5-5": (2, 10, 0.1, 2.5),
    "anthropic/claude-sonnet-5.5": (2, 10, 0.1, 2.5),
    "gpt-5.5": (5, 30, 0.5, 5),
    "gpt-6.2-sol": (2, 10, 0.1, 2.5),
    "gemini-3.8-flash": (1.5, 7.5, 0.15, 1.5),
}
MAX_MARKS, LOOKBACK = 4, 20
TEXT_FIELDS = ("text", "content", "output", "return_value")


class Block(NamedTuple):
    content: str
    tokens: int
    is_marked: bool


class Usage(NamedTuple):
    read: int  # with the cached and the stored
    wrote: int
    cached: int
    stored: int

    def usd(self, model):
        counts = self.read - self.cached - self.stored, self.wrote, self.cached, self.stored
        return sum(n * price for n, price in zip(counts, PRICES[model], strict=True)) / 1e6


def texts(value):
    """Every text that a request's messages hold."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from [item] if isinstance(item, str) and name in TEXT_FIELDS else texts(item)
    elif isinstance(value, list):
        for item in value:
            yield from texts(item)


def messages_of(body):
    return body.get("messages") or body.get("input") or body["contents"]


def blocks_of(body):
    """A request's prompt, in the order in which a vendor reads it."""
    blocks = [_block("tools", tool, tokens(json.dumps(tool))) for tool in body.get("tools", ())]
    for message in messages_of(body):
        content = message.get("parts") or message.get("content") or []
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
        parts += message.get("tool_calls", ())
        for part in parts or [message]:
            blocks.append(_block(message.get("role"), part, tokens("".join(texts(part)))))
        if "cache_control" in message:
            blocks[-1] = blocks[-1]._replace(is_marked=True)
    if "cache_control" in body:
        blocks[-1] = blocks[-1]._replace(is_marked=True)
    return blocks


def _block(role, part, size):
    marks = ("cache_control", "prompt_cache_breakpoint")
    content = json.dumps([role, {name: value for name, value in part.items() if name not in marks}])
    is_marked = "cache_control" in part
    return Block(content, size if role != "tools" else tokens(content), is_marked)


def _places(blocks):
    """Anthropic's own API counts a run of tool blocks as one place. A router's hosts may not."""
    kinds = (json.loads(block.content)[1].get("type") for block in blocks)
    runs = [kind if kind in ("tool_use", "tool_result") else n for n, kind in enumerate(kinds)]
    return [place for place, (_, run) in enumerate(itertools.groupby(runs)) for _ in run]


class Cache:
    """One account's prompt cache."""

    def __init__(self):
        self._prefixes = set()

    def use(self, model, blocks):
        """Return how many of a prompt's tokens are read from the cache, and written to it."""
        keys = list(itertools.accumulate((b.content for b in blocks), lambda *two: hash(two)))
        sizes = list(itertools.accumulate(block.tokens for block in blocks))
        least = 4096 if "gemini" in model else 1024
        ends = readable = range(len(blocks))
        if "claude" in model:
            ends = [i for i in ends if blocks[i].is_marked]
            places = _places(blocks)
            readable = [i for e in ends for i in range(e + 1) if places[e] - places[i] < LOOKBACK]
        ends = [i for i in ends if sizes[i] >= least]
        cached = max((sizes[i] for i in readable if keys[i] in self._prefixes), default=0)
        self._prefixes |= {keys[i] for i in ends}
        if model == "gpt-5.5":
            return cached // 128 * 128, 0
        charges_for_writes = "claude" in model or model.startswith("gpt-6")
        return cached, max(0, sizes[ends[-1]] - cached) if ends and charges_for_writes else 0
