"""Take git's diffs apart by file, and read the content that a binary patch encodes."""

import base64
import contextlib
import re
import zlib
from collections.abc import Iterator

_FILE = re.compile(r"(?m)^(?=diff --git )")
_BINARY_HUNK = re.compile(r"(?m)^(?:literal|delta) \d+\n((?:[A-Za-z]\S+\n)+)")
_MAX_CONTENT = 2**26  # bytes of one binary file


def files_in(diff: str) -> list[str]:
    """Split a diff into one part for each file."""
    return list(filter(None, _FILE.split(diff)))


def binary_hunks(diff: str) -> Iterator[tuple[str, bytes]]:
    """Yield the lines of each hunk of a binary patch, with the bytes that they encode."""
    for lines in _BINARY_HUNK.findall(diff) if "\nGIT binary patch\n" in diff else ():
        with contextlib.suppress(ValueError, zlib.error):
            # The first letter of a line gives its length. Only the last one has padding.
            packed = b"".join(base64.b85decode(line[1:]) for line in lines.split())
            yield lines, zlib.decompressobj().decompress(packed, _MAX_CONTENT)
