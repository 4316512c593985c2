"""Compare a candidate with another commit by readings that are taken in turn."""

from typing import Literal, TypedDict

# "same" is a finding: any difference is too small to matter. "unclear" is the lack of one.
Verdict = Literal["better", "same", "worse", "unclear"]


class Paired(TypedDict):
    verdict: Verdict
    score: float  # the candidate's, on the scale of the other's stored score
    low: float  # the interval of that score
    high: float
    pairs: int
