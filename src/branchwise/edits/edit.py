"""Define the kinds of edit, and the error that refuses one."""

from collections.abc import Collection, Sequence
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


@dataclass(frozen=True)
class Hunk:
    lines: Sequence[str]  # each begins with its mark: a space, + or -
    index: int | None = None  # of its first old line, if its header gives one
    headings: Sequence[str] = ()  # lines above it, as quoted after `@@`
    is_at_end: bool = False
    has_final_newline: bool | None = None  # None leaves the file's end as it is

    @property
    def old(self) -> list[str]:
        return [line[1:] for line in self.lines if not line.startswith("+")]

    @property
    def new(self) -> list[str]:
        return [line[1:] for line in self.lines if not line.startswith("-")]


@dataclass(frozen=True)
class FileDiff:
    """Make the file at `path` from the one at `source`, or delete it."""

    path: str
    source: str | None  # None for a new file
    hunks: Sequence[Hunk] = ()
    is_deletion: bool = False
    is_executable: bool | None = None  # None keeps the mode
    is_whole_file = False

    def is_quotation(self, edited: Collection[str]) -> bool:
        return self.path in edited or self.source in edited


Change = Edit | FileDiff
