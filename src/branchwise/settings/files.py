"""Text in users' files and arguments."""

import contextlib
import errno
import os
import re
import secrets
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


def write(path: Path, content: str | bytes) -> None:
    """All or nothing, since a full disk must not leave a user's file half written."""
    data = content if isinstance(content, bytes) else content.encode(errors="replace")
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    old = target.stat() if target.exists() else None
    try:
        partial.write_bytes(data)
        if old:
            with contextlib.suppress(OSError):  # only root may give a file away
                os.chown(partial, old.st_uid, old.st_gid)
            partial.chmod(old.st_mode)
        if (old and old.st_nlink > 1) or not _replaced(target, partial):
            partial.unlink()  # it has shown that there is room
            target.write_bytes(data)
    finally:
        partial.unlink(missing_ok=True)


def _replaced(target: Path, partial: Path) -> bool:
    try:
        partial.replace(target)
    except OSError as error:
        if error.errno != errno.EBUSY:  # as a file is that has been mounted into a container
            raise
        return False
    return True
