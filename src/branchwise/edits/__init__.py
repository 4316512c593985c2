"""A model's edits to files. An edit does what the reply meant, or nothing."""

from branchwise.edits.changes import applied_to
from branchwise.edits.edit import SMALL_FILE, Edit, Rejected
from branchwise.edits.files import apply, located, substitute, write
from branchwise.edits.reading import parse

__all__ = [
    "SMALL_FILE",
    "Edit",
    "Rejected",
    "applied_to",
    "apply",
    "located",
    "parse",
    "substitute",
    "write",
]
