"""Decide whether a conversation with tools is still getting anywhere."""

import re
from collections.abc import Sequence

from branchwise.engine.budget import Ledger
from branchwise.engine.values import digest
from branchwise.models.request import ToolCall

MAX_IDLE = 8  # replies in a row that brought nothing new
MAX_REPLIES = 200  # where no budget of calls, tokens, dollars or time would end the conversation
# Where another attempt can follow: the replies until a file must have changed, and in all.
MAX_READING_REPLIES, MAX_ATTEMPT_REPLIES = 40, 80
_WARNINGS = 3


class Progress:
    """Count replies. One makes progress if its files, or a call that succeeds, are new."""

    def __init__(self, ledger: Ledger) -> None:
        self.max_replies: int | None = None  # in place of the usual limit
        self._ledger, self._replies, self._idle = ledger, 0, 0
        self._seen, self._forgotten = set[str](), set[str]()

    def add(self, calls: Sequence[ToolCall], results: Sequence[str], tree: str) -> None:
        """Add a reply, with the git tree that its calls have left."""
        # Timings, addresses and counters change between runs that are otherwise the same.
        news = {
            digest(repr([call["name"], call["arguments"], re.sub(r"0x\w+|\d+", "0", result)]))
            for call, result in zip(calls, results, strict=True)
            if not result.startswith("Error:")
        }
        news.add(tree)
        self._replies += 1
        self._idle = self._idle + 1 if news <= self._seen else 0
        self._seen |= news

    def wind_up(self) -> None:
        """Leave only the replies for which there is a warning."""
        self.max_replies = self._replies + min(self._left, _WARNINGS)

    def start_again(self) -> None:
        """Lift the limits that the replies so far have reached."""
        self._replies, self.max_replies = 0, None

    def forget(self) -> None:
        """Let the model read again what a summary has removed, unless that is all it has done."""
        if not self._seen <= self._forgotten:
            self._forgotten |= self._seen
            self._seen = set()

    @property
    def why_over(self) -> str:
        if self._idle >= MAX_IDLE:
            return f"It was stopped after {MAX_IDLE} replies in a row that brought nothing new."
        return f"It was stopped after {self._replies} replies." if self._left <= 0 else ""

    @property
    def warning(self) -> str:
        """Return what to tell the model when it is about to be stopped."""
        if self._idle >= MAX_IDLE - _WARNINGS:
            return "\n[Your last calls brought nothing new. Do something else, or finish.]"
        is_late = self._left <= _WARNINGS
        return f"\n[Replies left: {self._left}. Finish your change.]" if is_late else ""

    @property
    def _left(self) -> int:
        if self.max_replies is not None:
            return self.max_replies - self._replies
        limits = self._ledger.budget.limits().keys() - {"nodes"}
        is_bounded = limits if self._ledger.spent.known_usd else limits - {"usd"}
        return MAX_REPLIES if is_bounded else MAX_REPLIES - self._replies
