"""Define what a run of `improve` stores of its reviews, and of the checks that its winner met."""

from typing import TypedDict

from branchwise.engine.run_state import RunState

OPINION = "In the opinion of"  # begins a doubt that no probe has borne out


class Probe(TypedDict):
    """A command whose output must be the baseline's: the user's --same, or one by a reviewer."""

    command: str
    files: dict[str, str]  # a reviewer's, which are laid over each commit
    expected: str  # the digest of the baseline's output, once that is known
    unwanted: str  # the digest of an output that is known to be a real difference


class Review(TypedDict):
    node: int
    searched: int  # how many experiments the budget had been charged by then
    summary: str  # in the reviewer's words
    doubt: str
    probe: Probe | None  # if it wrote one that works on the baseline
    why_no_probe: str
    difference: str  # between the probe's outputs
    linked: str  # a file of the user's own that the reviewer changed


class ProbeEvidence(TypedDict):
    node: int  # for which it was written
    command: str
    folder: str  # that holds its files, within the run's
    difference: str  # that it showed on that node
    ruled_out: list[int]
    passed: bool  # by the winner


class Evidence(TypedDict, total=False):
    doubts: list[str]
    same: bool  # the winner has passed --same in a fresh workspace
    probes: list[ProbeEvidence]
    review: str  # what the winner's reviewer said
    not_probed: str  # why no probe was written for the winner


def review_key(node: int) -> str:
    return f"review of {node}"


def reviews(state: RunState) -> list[Review]:
    """List the reviews that a run has stored, oldest first."""
    return [value for name, value in state.learned.items() if name.startswith("review of ")]
