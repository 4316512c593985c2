"""What a node keeps of its step of refilling, so that later ones go on from there."""

from typing import Literal, NamedTuple, TypedDict

# A whole line, the end of one, the gap before one, and from one to the end of its block.
Kind = Literal["line", "tail", "gap", "rest"]


class Hole(NamedTuple):
    path: str
    kind: Kind
    line: int  # counts from 0


class Asked(NamedTuple):
    hole: Hole
    brought_news: bool


class Record(TypedDict):
    asked: list[Asked]
    tried: list[str]  # a digest of each filling
    answered: bool  # the model gave some filling, new or not
    gained: Hole | None  # where the node differs from its parent
