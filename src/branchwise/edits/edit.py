"""What a reply asks for, and how it is refused."""

from dataclasses import dataclass

SMALL_FILE = 8000  # characters up to which a reply may give a file of any kind whole
USE_BLOCKS = "Use SEARCH and REPLACE blocks for just the lines that change."


class Rejected(Exception):
    """Says, for the model, why none of its reply was applied."""


@dataclass(frozen=True)
class Edit:
    path: str
    search: list[str] | None  # None: the whole file, or some of its definitions
    lines: list[str]
    divider: str = "======="  # if `lines` hold it too, only the file can tell which one divides
