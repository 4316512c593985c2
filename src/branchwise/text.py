"""Fitting text into prompts, messages and terminals, and reading it from users' files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from branchwise.engine.errors import InputError

_SECRET = re.compile(r"(?i)_(key|token|secret|password)$")
_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A mistyped path must not be taken for the text itself.
_FILE_NAME = re.compile(r"(\S+ ){0,3}\S+\.(md|txt|rst)|\S+\.py|(\.{0,2}/|~/)\S+")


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


def without_secrets(text: str, also: Sequence[str] = ()) -> str:
    """Text without the values of variables that are named like keys."""
    named = (value for name, value in os.environ.items() if _SECRET.search(name))
    for secret in (*named, *also):
        text = text.replace(secret, "[key]") if len(secret) >= 8 else text
    return text


def one_line(text: str, limit: int = 100) -> str:
    line = " ".join(printable(text[: limit * 20]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def read(path: Path | None, what: str, limit: int) -> str:
    """A user's UTF-8 file, with any BOM and any kind of line end. None is standard input."""
    what = f"{what} {path or 'on standard input'}"
    try:
        with open(path or 0, encoding="utf-8-sig", closefd=bool(path)) as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {what}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        content = "\0"
    return checked(content, what, limit)


def checked(content: str, what: str, limit: int) -> str:
    what = what[0].upper() + what[1:]
    if "\0" in content:
        raise InputError(f"{what} is not UTF-8 text. Save it as UTF-8.")
    if len(content) > limit:
        raise InputError(f"{what} is over the limit of {limit:,} characters. Make it smaller.")
    return content


def given(argument: str, what: str, limit: int) -> str:
    """An argument that is text, a file's path, or - for standard input."""
    if argument == "-":
        content = read(None, what, limit)
    elif (os.path.exists(argument) and not os.path.isdir(argument)) or (
        len(argument) < 4096 and _FILE_NAME.fullmatch(argument)
    ):
        content = read(Path(argument), what, limit)
    else:
        content = checked(argument, what, limit)
    if not content.strip():
        raise InputError(f"{what.capitalize()} is empty. Describe it, or name a file that does.")
    return content.strip("\n").rstrip()
