"""Text in users' files and arguments."""

import os
import re
from pathlib import Path

from branchwise.engine.errors import InputError

# A mistyped path must not be taken for the text itself.
_FILE_NAME = re.compile(r"(\S+ ){0,3}\S+\.(md|txt|rst)|\S+\.py|(\.{0,2}/|~/)\S+")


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


def write(path: Path, content: str) -> None:
    """All or nothing, since a full disk must not leave a user's file half written."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        target.write_text(content, "utf-8", "replace")
        return
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        partial.write_text(content, "utf-8", "replace")
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
