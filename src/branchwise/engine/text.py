"""Shorten and sanitise text for prompts, messages and terminals."""

import re

from branchwise.engine.diffs import files_in
from branchwise.engine.masking import masked

_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_LONE_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MIN_FILE = 600  # characters of a diff, which leave room for a file's header


def clip(text: str, limit: int) -> str:
    """Shorten text to about `limit` characters. Cut the middle, since both ends of a log matter."""
    if len(text) <= limit:
        return text
    half = max(1, limit // 2)
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters left out ...]\n{text[-half:]}"


def clip_diff(diff: str, limit: int) -> str:
    """Shorten a diff to about `limit` characters. Its longest files are cut, and the rest kept."""
    if len(diff) <= limit:
        return diff
    files, left = files_in(diff), limit
    for done, size in enumerate(sorted(map(len, files))):
        if size > (share := left // (len(files) - done)):
            break
        left -= size
    return clip("".join(clip(file, max(share, _MIN_FILE)) for file in files), 2 * limit)


def without_escapes(text: str) -> str:
    return _ESCAPE.sub("", text)


def printable(text: str) -> str:
    """Remove or escape control characters, so that a terminal cannot act on them."""
    text = without_escapes(text.replace("\r\n", "\n"))
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def as_bytes(text: str) -> bytes:
    """Encode text as UTF-8, and restore the bytes that `surrogateescape` stood in for."""
    return _LONE_SURROGATE.sub("?", text).encode(errors="surrogateescape")


def one_line(text: str, limit: int = 100) -> str:
    """Shorten text to one line. Mask it first, since a truncated secret would not be found."""
    text = masked(text)
    line = " ".join(printable(text[: limit * 20]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def dollars(usd: float | None) -> str:
    if usd is None:
        return "price unknown"
    return f"${usd:.2f}" if usd >= 1 or not usd else f"${usd:.4f}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(paths: list[str], most: int = 12) -> str:
    """Join the first `most` paths with commas, and count the rest."""
    more = f" and {plural(len(paths) - most, 'more file')}" if len(paths) > most else ""
    return ", ".join(paths[:most]) + more
