"""Define the receipt that holds what the built-in agent was told of one call of a tool."""

from collections.abc import Sequence
from typing import TypedDict

from branchwise.engine.values import canonical, digest
from branchwise.models.request import ToolCall


class Answer(TypedDict):
    reply: str  # the `reply_id` of the reply that made the call
    place: int  # of the call in that reply
    tool: str
    text: str
    failed: bool


def reply_id(text: str, calls: Sequence[ToolCall]) -> str:
    return digest(canonical([text, list(calls)]))
