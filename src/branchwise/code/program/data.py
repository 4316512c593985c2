"""What a node of `solve` keeps beside its program."""

from typing import TypedDict, cast

from branchwise.code.infill.record import Record
from branchwise.engine.node import Node


class Attempt(TypedDict, total=False):
    kind: str  # start, draft, repair, refill or mend
    model: str
    passed: int
    total: int
    output: str
    ran: bool  # it has tests, or else it ended without an error
    cause: str  # of a failure: wrong, exit, timeout, limit:WHICH or raised:EXCEPTION
    reward: float  # the critic's
    reflection: str
    tiebreak: float
    mentions: list[str]  # the definitions that its reply named
    refused: bool  # its reply's edit could not be applied
    account: str  # of what a refill or a mend changed
    # For the policy, which explains them:
    mendable: bool
    shared: float
    refill: Record


def attempt(node: Node) -> Attempt:
    return cast(Attempt, node.data or {})
