"""What a node of `improve` keeps. Its state holds `idea`, `branch` and `commit`."""

from typing import TypedDict, cast

from branchwise.engine.tree import Node


class Experiment(TypedDict, total=False):
    output: str
    seconds: float  # of one measurement
    tries: int
    diff: str  # from its parent
    size: str  # of the change from the baseline
    # The baseline's alone:
    samples: list[float]
    holdout_seconds: float
    first_seconds: float  # a new worktree's checkout, setup, check and first build
    products: list[str]  # that its commands left behind


def experiment(node: Node) -> Experiment:
    return cast(Experiment, node.data or {})
