"""Define an edit, and the error that refuses one."""

from collections.abc import Collection
from dataclasses import dataclass

SMALL_FILE = 8000  # characters; a larger file cannot be rewritten whole, unless it is Python
USE_BLOCKS = "Use SEARCH and REPLACE blocks for just the lines that change."


class Rejected(Exception):
    """Tell the model why none of its reply was applied."""


@dataclass(frozen=True)
class Edit:
    """Put `lines` in the place of `search`, in the file at `path`."""

    path: str
    search: list[str] | None  # None if `lines` are the whole file, or Python definitions
    lines: list[str]
    divider: str = "======="  # the line between SEARCH and REPLACE, as the reply wrote it

    @property
    def is_whole_file(self) -> bool:
        return self.search is None

    def is_quotation(self, edited: Collection[str]) -> bool:
        """Check whether this only shows the work of a model whose tools have edited these files."""
        return bool(edited) and self.is_whole_file


Change = Edit
