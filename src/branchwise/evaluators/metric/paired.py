"""Compare a candidate with another commit by readings that are taken in turn.

The candidate's score is the other's stored score, moved by the median ratio of the pairs, or by
their median difference if values can be zero or negative. So a busy machine does not change it. The
candidate goes first in the first pair, so that a failure costs one reading.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal, NotRequired, Protocol, TypedDict

from branchwise.evaluators.metric.noise import Estimate, Noise
from branchwise.evaluators.metric.reading import Reading, scores_of
from branchwise.evaluators.metric.schema import Figures, median
from branchwise.evaluators.metric.significance import is_steady

# "same" is a finding: any difference is too small to matter. "unclear" is the lack of one.
Verdict = Literal["better", "same", "worse", "unclear"]
CANDIDATE, REFERENCE = 0, 1
_RETRIES = 2  # of the reference's readings that fail
_KNOWN_NOISE = 10  # degrees of freedom from which a slight lead is more than a poor estimate
_LONGER, _LONGER_SECONDS = 1.25, 0.1  # a change in a command's duration that load may explain


class Paired(TypedDict):
    verdict: Verdict
    score: float  # the candidate's, on the scale of the other's stored score
    low: float  # the interval of that score
    high: float
    pairs: int
    against: NotRequired[int]  # the other node
    others: NotRequired[list[float]]  # its readings in these pairs


class Compared(TypedDict):
    reading: Reading  # the candidate's failure, or its figures on the scale of the other's
    samples: NotRequired[list[float]]  # its scores as they were read
    paired: NotRequired[Paired]


class Rounds(Protocol):
    async def read(self, sides: Sequence[int]) -> list[Reading]:
        """Take one reading of each of these commits, on one machine and in this order."""


@dataclass(frozen=True)
class Pairing:
    """Measure a candidate and a reference in pairs while the result is unclear and could matter."""

    noise: Noise
    against: int  # the reference's node
    stored: Figures  # of the reference
    earlier: Sequence[float]  # its readings so far
    least: int  # pairs
    most: int
    seed: str
    # If given, go on until it is known whether any loss is within this. Otherwise, look for gains.
    tolerance: float | None = None
    is_timing: bool = True

    async def __call__(self, rounds: Rounds) -> Compared:
        rng, failures = Random(self.seed), 0
        new: list[Reading] = []
        old: list[Reading] = []
        while failures <= _RETRIES and not (new and self._is_over(old, new)):
            if new:
                order = rng.sample([CANDIDATE, REFERENCE], 2)
                pair = dict(zip(order, await rounds.read(order), strict=True))
            else:  # A candidate that fails then costs no reading of the reference.
                pair = {CANDIDATE: (await rounds.read([CANDIDATE]))[0]}
                if not pair[CANDIDATE]["error"]:
                    [pair[REFERENCE]] = await rounds.read([REFERENCE])
            if pair[CANDIDATE]["error"]:
                return Compared(reading=pair[CANDIDATE])
            if pair[REFERENCE]["error"]:
                failures += 1
            else:
                new.append(pair[CANDIDATE])
                old.append(pair[REFERENCE])
        return self._result(old, new) if new else self._unpaired(pair[CANDIDATE])

    def failed(self, reading: Reading) -> Compared:
        return Compared(reading=reading)

    def _estimate(self, old: list[Reading], new: list[Reading]) -> Estimate:
        return self.noise.estimate(scores_of(old), scores_of(new), self.earlier)

    def _verdict(self, estimate: Estimate, pairs: int) -> Verdict:
        if is_steady([1.0, 1.0 + estimate.low, 1.0 + estimate.high]):
            return "same"
        if estimate.low > 0 or estimate.high < 0:
            if pairs == 1 and abs(estimate.gain) <= 2 * estimate.margin:
                return "unclear"
            return "better" if estimate.gain > 0 else "worse"
        if self.tolerance is not None:
            return "same" if -estimate.low <= self.tolerance else "unclear"
        is_narrow = max(estimate.high, -estimate.low) <= self.noise.small(self.stored.score)
        return "same" if is_narrow else "unclear"

    def _is_over(self, old: list[Reading], new: list[Reading]) -> bool:
        pairs, estimate = len(new), self._estimate(old, new)
        if pairs >= self.most:
            return True
        may_be_load = self.is_timing and pairs == 1 and _may_be_load(old[0], new[0], estimate)
        if pairs < self.least or may_be_load:
            return False
        if self._verdict(estimate, pairs) != "unclear":
            return True
        return self.tolerance is None and not self._could_matter(estimate, pairs)

    def _could_matter(self, estimate: Estimate, pairs: int) -> bool:
        noise, score = self.noise, self.stored.score
        reach = estimate.high if pairs == 1 else estimate.reach
        if estimate.gain >= noise.small(score) or reach >= noise.large(score):
            return True
        is_ahead = estimate.gain > 1.5 * estimate.error
        return is_ahead and (pairs == 1 or noise.degrees >= _KNOWN_NOISE)

    def _result(self, old: list[Reading], new: list[Reading]) -> Compared:
        estimate, stored = self._estimate(old, new), self.stored
        before, after = scores_of(old), scores_of(new)
        score = statistics.median(after)
        if not is_steady([stored.score, *before]):
            score = self.noise.moved(stored.score, estimate.gain, [*before, *after])
        ends = (
            self.noise.moved(score, end - estimate.gain, [*before, *after])
            for end in (estimate.low, estimate.high)
        )
        low, high = sorted(ends)
        figures = stored.moved(old, new)
        reading = median(new) | {
            "score": score,
            "metrics": figures.metrics,
            "cases": figures.cases,
        }
        if "curve" in new[0]:
            reading["curve"] = new[0]["curve"]
        paired = Paired(
            verdict=self._verdict(estimate, len(new)), score=score, low=low, high=high,
            pairs=len(new), against=self.against, others=before,
        )  # fmt: skip
        return Compared(reading=reading, samples=after, paired=paired)

    def _unpaired(self, reading: Reading) -> Compared:
        """Keep a candidate's own reading, since the reference's failure is not its fault."""
        score = reading["score"] or 0.0
        paired = Paired(
            verdict="unclear", score=score, low=score, high=score, pairs=0, against=self.against
        )
        return Compared(reading=reading, samples=[score], paired=paired)


def _may_be_load(old: Reading, new: Reading, estimate: Estimate) -> bool:
    """Check whether the side that did worse in a pair also took much longer."""
    better, worse = (new, old) if estimate.gain > 0 else (old, new)
    factor = max(_LONGER, math.exp(min(abs(estimate.gain), 9) / 2))
    return worse["seconds"] > max(better["seconds"] * factor, better["seconds"] + _LONGER_SECONDS)
