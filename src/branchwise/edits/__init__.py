"""Parse the edits in a model's reply and apply them, for the built-in agent and for repairs.

An edit is a unique search and replace, a diff, a whole file, or Python definitions that replace
those of the same name. One that is ambiguous, or would lose code, raises `Rejected` and changes
nothing.
"""

from branchwise.edits.diff_parsing import parse_diff
from branchwise.edits.edit import SMALL_FILE, Change, Edit, FileDiff, Rejected
from branchwise.edits.files import applied_to, apply, located, substitute, write
from branchwise.edits.moves import delete, rename
from branchwise.edits.parsing import parse

__all__ = [
    "SMALL_FILE",
    "Change",
    "Edit",
    "FileDiff",
    "Rejected",
    "applied_to",
    "apply",
    "delete",
    "located",
    "parse",
    "parse_diff",
    "rename",
    "substitute",
    "write",
]
