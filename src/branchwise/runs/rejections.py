"""Read which results the user has turned down with `steer --reject`."""

from collections.abc import Sequence
from typing import NamedTuple

from branchwise.engine.journal.records import Facts
from branchwise.engine.text import one_line
from branchwise.runs import messages
from branchwise.runs.stored import Stored


class Rejection(NamedTuple):
    node: int
    text: str  # the user's reason
    place: int  # its index among the run's notes. A step knows of it if `notes_before` is greater.


def rejections(notes: Sequence[Facts]) -> list[Rejection]:
    """List the rejections among a run's notes, oldest first."""
    return [
        Rejection(note["node"], note["text"], place)
        for place, note in enumerate(notes)
        if note["topic"] == "reject"
    ]


def rejected_nodes(run: Stored) -> dict[int, str]:
    """Map each rejected node's id to the reason, counting rejections that wait in the inbox."""
    waiting = filter(None, map(messages.read, messages.waiting(run.folder)))
    return {each.node: each.text for each in rejections([*run.history.notes, *waiting])}


def is_turned_down(run: Stored) -> bool:
    """Say whether the user has turned down the result with which the run ended."""
    return bool(run.history.end and run.best and run.best.id in rejected_nodes(run))


def rejection_lines(run: Stored, noun: str) -> list[str]:
    """Say which nodes the user has turned down, and why."""
    return [
        f"You turned {noun} {number} down: {one_line(reason, 300)}"
        for number, reason in rejected_nodes(run).items()
    ]
