"""The most tokens that a prompt can have, where nobody counts them for us."""

import bisect
import json
from collections import deque

from branchwise.models.request import Request

TEMPLATE = 64  # tokens allowed for a chat template, until a server shows that it needs more
TOOLS = 1000  # for the instructions that a server adds about tools
_MESSAGE = 32  # for the marks around a further message, or a call
_SEAM = 16  # for a token that the end of a known start splits
_MOST_BYTES_A_TOKEN = 8  # a server that reports fewer tokens has not counted them all


def spelt(request: Request) -> bytes:
    """A byte for each token that it may have, apart from the template's: none is shorter."""
    parts = [json.dumps(request.tools) + " " * TOOLS] if request.tools else []
    parts += [json.dumps(request.schema)] if request.schema else []
    for number, message in enumerate(request.messages):
        marks = _MESSAGE * (bool(number) + len(message.calls))
        calls = json.dumps(list(message.calls)) if message.calls else ""
        parts += [" " * (marks + (message.thought if message.native else 0)), message.text, calls]
    return "".join([*parts, request.opening, request.suffix or ""]).encode(errors="replace")


class TokenEstimator:
    """Knows the counts of a run's last prompts. One that begins as they did is cheaper to bound."""

    def __init__(self) -> None:
        self._counted: deque[tuple[bytes, int]] = deque(maxlen=32)

    def remember(self, prompt: bytes, tokens: int) -> None:
        if tokens * _MOST_BYTES_A_TOKEN >= len(prompt):
            self._counted.append((prompt, tokens))

    def bound(self, prompt: bytes, template: int) -> int:
        least = len(prompt) + template
        for earlier, tokens in list(self._counted):
            least = min(least, tokens + len(prompt) - shared(earlier, prompt) + _SEAM)
        return least


def shared(one: bytes, other: bytes) -> int:
    """The length of their common start."""
    lengths = range(1, min(len(one), len(other)) + 1)
    return bisect.bisect(lengths, False, key=lambda n: not other.startswith(one[:n]))
