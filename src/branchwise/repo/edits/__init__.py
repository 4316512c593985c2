"""A model's edits to files. An edit does what the reply meant, or nothing."""

from branchwise.repo.edits.changes import applied_to
from branchwise.repo.edits.edit import SMALL_FILE, Edit, Rejected
from branchwise.repo.edits.files import apply, located, substitute, write
from branchwise.repo.edits.reading import parse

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
