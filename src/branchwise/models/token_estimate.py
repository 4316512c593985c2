"""Put an upper bound on a prompt's tokens, for servers that cannot count them in advance."""

import bisect
import json
from collections import deque

from branchwise.models.request import Request

TEMPLATE_TOKENS = 64  # allowed for a chat template, until a server shows that it needs more
TOOLS_TOKENS = 1000  # for the instructions that a server adds about tools
_MESSAGE_TOKENS = 32  # for the delimiters of each further message or tool call
_BOUNDARY_TOKENS = 16  # for different tokenization where a known prefix ends
_MAX_BYTES_PER_TOKEN = 8  # a server that reports fewer tokens has not counted them all


def prompt_bytes(request: Request) -> bytes:
    """Serialize a request so that it has at least one byte per token, chat template aside."""
    parts = [json.dumps(request.tools) + " " * TOOLS_TOKENS] if request.tools else []
    parts += [json.dumps(request.schema)] if request.schema else []
    for number, message in enumerate(request.messages):
        overhead = _MESSAGE_TOKENS * (bool(number) + len(message.calls))
        calls = json.dumps(list(message.calls)) if message.calls else ""
        overhead += message.thought if message.native else 0
        parts += [" " * overhead, message.text, calls]
    return "".join([*parts, request.opening, request.suffix or ""]).encode(errors="replace")


class TokenEstimator:
    """Bound a prompt's tokens, using the reported counts of recent prompts that share a prefix."""

    def __init__(self) -> None:
        self._counted: deque[tuple[bytes, int]] = deque(maxlen=32)

    def remember(self, prompt: bytes, tokens: int) -> None:
        if tokens * _MAX_BYTES_PER_TOKEN >= len(prompt):
            self._counted.append((prompt, tokens))

    def bound(self, prompt: bytes, template: int) -> int:
        lowest = len(prompt) + template
        for earlier, tokens in list(self._counted):
            new_bytes = len(prompt) - common_prefix(earlier, prompt)
            lowest = min(lowest, tokens + new_bytes + _BOUNDARY_TOKENS)
        return lowest


def common_prefix(one: bytes, other: bytes) -> int:
    """Return the length of the common prefix."""
    lengths = range(1, min(len(one), len(other)) + 1)
    return bisect.bisect(lengths, False, key=lambda n: not other.startswith(one[:n]))
