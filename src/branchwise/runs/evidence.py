"""Define the evidence that a job's `View` gives for a run, and that the page draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

# "same" is a finding, and "unclear" is the lack of one.
Finding = Literal["better", "same", "worse", "unclear", "not confirmed"]


@dataclass(frozen=True)
class ShownTest:
    """Describe a test, with how it ends on the starting code and with the best patch."""

    title: str
    command: str
    before: str
    after: str  # empty if it was not run
    passes: bool  # with the best patch
    author: int | None = None  # the node that wrote it
    sources: Sequence[tuple[str, str]] = ()  # (title, text) for each of its files
    is_proof: bool = False  # the result rests on it


@dataclass(frozen=True)
class TestedPatch:
    """Hold one row of the table of patches against tests."""

    node: int
    summary: str
    regressions: int  # the user's tests that it fails
    passes: Sequence[bool]  # for each column
    size: int  # lines
    refusal: str = ""


@dataclass(frozen=True)
class PatchTable:
    columns: Sequence[ShownTest]
    rows: Sequence[TestedPatch]  # best first


class Interval(NamedTuple):
    """Bound the difference between two scores."""

    name: str  # such as "99% interval"
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    """Compare a node's score with another's."""

    node: int
    against: int
    subject: str  # what was measured, or what the node changed
    finding: Finding
    old: float
    new: float
    basis: str  # the readings behind it, in words
    interval: Interval | None = None
    remark: str = ""


@dataclass(frozen=True)
class Comparisons:
    title: str
    explanation: str
    rows: Sequence[Comparison]


@dataclass(frozen=True)
class Share:
    text: str
    share: float
    node: int | None = None


@dataclass(frozen=True)
class Shares:
    title: str
    explanation: str
    rows: Sequence[Share]


@dataclass(frozen=True)
class ShownTask:
    """Describe a task of a queue."""

    id: str
    status: str
    is_success: bool
    reasons: Sequence[str]
    title: str = ""
    doubts: Sequence[str] = ()
    warnings: Sequence[str] = ()
    facts: Sequence[tuple[str, str]] = ()  # labelled lines on its result and its cost
    commands: Sequence[tuple[str, str]] = ()  # (purpose, command)


@dataclass(frozen=True)
class RunEvidence:
    patches: PatchTable | None = None  # on the page, in place of the verdict's table
    tests: Sequence[ShownTest] = ()
    comparisons: Sequence[Comparisons] = ()
    shares: Sequence[Shares] = ()
    tasks: Sequence[ShownTask] = ()  # each has a row in the verdict's table
