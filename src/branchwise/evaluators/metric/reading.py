"""Define a `Reading`: the stored result of running one of `improve`'s commands."""

from collections.abc import Iterable
from typing import Any, NotRequired, TypedDict

from branchwise.evaluators.tests.check import TestRun


class Reading(TypedDict):
    """A check that passes, or a profile, has neither an error nor a score."""

    score: float | None
    error: str | None
    output: str
    seconds: float
    tampered: NotRequired[bool]  # a protected script was changed, so the workspace is unusable
    exceeded: NotRequired[bool]  # it was ended at a limit
    command: NotRequired[str]  # the name of the one that ran last
    status: NotRequired[int]  # its exit status
    tests: NotRequired[int]  # that a check reports as passed
    test_run: NotRequired[TestRun]  # on the baseline: all that its check showed
    objection: NotRequired[str]  # why a check that exited 0 is unlike the baseline's
    check_seconds: NotRequired[float]
    rewritten: NotRequired[list[str]]  # on the baseline: the files that the commands wrote
    altered: NotRequired[list[str]]  # the user's shared files of data that were changed or deleted
    # What a metric printed beside its score:
    metrics: NotRequired[dict[str, float]]
    cases: NotRequired[dict[str, float]]
    units: NotRequired[dict[str, str]]
    labels: NotRequired[dict[str, str]]
    suffixes: NotRequired[dict[str, str]]
    names_inferred: NotRequired[bool]
    unread: NotRequired[dict[str, str]]
    scores: NotRequired[int]
    # With --stop-early:
    curve: NotRequired[Any]  # what it printed as it went, as a `Curve`
    stopped: NotRequired[bool]


def failed(error: str, output: str = "", seconds: float = 0.0) -> Reading:
    return Reading(score=None, error=error, output=output, seconds=seconds)


def scores_of(readings: Iterable[Reading]) -> list[float]:
    return [reading["score"] or 0.0 for reading in readings]


def with_check(check: Reading | None, reading: Reading) -> Reading:
    """Add to a reading what the check before it has shown."""
    if check is None:
        return reading
    reading = reading | {"tests": check.get("tests", 0), "check_seconds": check["seconds"]}
    if "test_run" in check:
        reading["test_run"] = check["test_run"]
    return reading | {"objection": check["objection"]} if check.get("objection") else reading


def cause_and_output(reading: Reading) -> str:
    output = reading["output"].rstrip()
    return f"{reading['error']}\nIts output:\n{output}" if output else str(reading["error"])
