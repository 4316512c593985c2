"""Fitting text into prompts, messages and terminals, and reading it from users' files."""

import functools
import json
import os
import re
from collections.abc import Sequence

_SECRET = re.compile(r"(?i)_(key|token|secret|password)$")
_LEAST_SECRET = 8  # characters
_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_LONE_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def clip(text: str, limit: int) -> str:
    """At most about `limit` characters. The middle goes, since both ends of a log matter."""
    if len(text) <= limit:
        return text
    half = max(1, limit // 2)
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters left out ...]\n{text[-half:]}"


def without_escapes(text: str) -> str:
    return _ESCAPE.sub("", text)


def printable(text: str) -> str:
    """Text that a terminal shows and does not obey."""
    text = without_escapes(text.replace("\r\n", "\n"))
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def as_bytes(text: str) -> bytes:
    """UTF-8, in which the bytes that were escaped as surrogates are themselves again."""
    return _LONE_SURROGATE.sub("?", text).encode(errors="surrogateescape")


def _secrets() -> list[str]:
    return [value for name, value in os.environ.items() if _SECRET.search(name)]


def without_secrets(text: str, also: Sequence[str] = ()) -> str:
    """Text without the values of variables that are named like keys."""
    for secret in (*_secrets(), *also):
        text = text.replace(secret, "[key]") if len(secret) >= _LEAST_SECRET else text
    return text


@functools.cache
def _spellings() -> list[str]:
    """Of the secrets that this process began with. The longest first, as one may hold another."""
    forms: set[str] = set()
    for secret in (each for each in _secrets() if len(each) >= _LEAST_SECRET):
        quoted = (json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret))
        forms |= {secret, *(text[1:-1] for text in quoted), *map(str.strip, secret.splitlines())}
    return sorted((form for form in forms if len(form) >= _LEAST_SECRET), key=len, reverse=True)


def masked(text: str) -> str:
    """For a reader: also without secrets as JSON or Python quote them, or as a diff splits them."""
    for spelling in _spellings():
        text = text.replace(spelling, "[key]")
    return text


def one_line(text: str, limit: int = 100) -> str:
    """Masked first, since nobody could recognise a secret that has been cut."""
    text = masked(text)
    line = " ".join(printable(text[: limit * 20]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
