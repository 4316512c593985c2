"""What a node records of the files in its whole change, from the start of the run."""

from typing import TypedDict

from branchwise.engine.node import Node

_MOST_LISTED = 100


class FileNotes(TypedDict):
    wanted: list[str]  # new files that a summary has named, or that were found to be needed
    left_out: list[str]  # scratch files and by-products


def combined(*notes: FileNotes | None) -> FileNotes:
    wanted = {path for each in notes if each for path in each["wanted"]}
    left_out = {path for each in notes if each for path in each["left_out"]}
    return FileNotes(wanted=sorted(wanted), left_out=sorted(left_out)[:_MOST_LISTED])


def of(*nodes: Node | None) -> FileNotes:
    return combined(*((node.data or {}).get("files") for node in nodes if node))
