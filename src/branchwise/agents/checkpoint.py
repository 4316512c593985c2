"""Store the end of a conversation in the journal, so that a later attempt can go on from it.

A node keeps only the receipt's key. The messages are read back when they are needed, from the same
record in a live run and after a resume.
"""

import asyncio
import time
from typing import Any, TypedDict, cast

from branchwise.engine.journal.history import receipt_under
from branchwise.engine.scope import Scope

_PURPOSE = "conversation"


class Checkpoint(TypedDict):
    model: str
    wants_test: bool
    hints: list[str]  # that the model has been given
    tree: str  # git's name for the files as its tools left them
    transcript: dict[str, Any]
    turns: int
    has_real_calls: bool


def store(scope: Scope, checkpoint: Checkpoint) -> str:
    """Record a checkpoint once, and return the key by which `load` finds it."""
    if scope.state.journal is None:
        return ""
    key = scope.key([_PURPOSE, checkpoint])
    if scope.state.recall(key) is None:
        scope.receipt(key, _PURPOSE, checkpoint, time.monotonic())
    return key


async def load(scope: Scope, key: str) -> Checkpoint | None:
    if not key or (journal := scope.state.journal) is None:
        return None
    journal.restore()
    receipt = await asyncio.to_thread(receipt_under, journal.path.parent, key)
    return cast(Checkpoint, receipt["result"]) if receipt and receipt["what"] == _PURPOSE else None
