"""Define what a node stores about its infill step, so that later steps do not repeat it."""

from typing import Literal, NamedTuple, TypedDict

# What a hole removes: a whole line, the end of a line, nothing (it inserts before the line), or
# everything from the line to the end of its block.
Kind = Literal["line", "tail", "gap", "rest"]


class Hole(NamedTuple):
    path: str
    kind: Kind
    line: int  # counts from 0


class Asked(NamedTuple):
    """Record one request for a hole, and whether it gave a filling not seen before."""

    hole: Hole
    gave_new_filling: bool


class Record(TypedDict):
    """Summarize one infill step. Journals store these keys."""

    asked: list[Asked]
    tried: list[str]  # a digest of each filling
    answered: bool  # the model gave some filling, new or not
    gained: Hole | None  # where the node differs from its parent
