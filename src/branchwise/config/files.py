"""Read text from users' files and arguments within size limits, and write files atomically."""

import contextlib
import difflib
import errno
import itertools
import logging
import os
import re
import secrets
import unicodedata
from pathlib import Path

from branchwise.engine.errors import InputError

log = logging.getLogger("branchwise")
_MAX_PATH = 4096
_ROOTED = re.compile(r"(\.{0,2}|~)/")
_DOCUMENT = re.compile(r"(?i).+\.(md|markdown|txt|rst|py)")
_POSSIBLE_PATH = re.compile(r".*(/\S*|\.[A-Za-z]\w*)")


def read(path: Path | None, what: str, limit: int) -> str:
    """Read a UTF-8 file, with any BOM and any kind of line end. None means standard input."""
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
    """Refuse content that is binary or too long. `what` names it in the message."""
    what = what[0].upper() + what[1:]
    if "\0" in content:
        raise InputError(f"{what} is not UTF-8 text. Save it as UTF-8.")
    if len(content) > limit:
        raise InputError(f"{what} is over the limit of {limit:,} characters. Make it smaller.")
    return content


def given(argument: str, what: str, limit: int) -> str:
    """Return the text of an argument that is text, a file's path, or - for standard input."""
    if argument == "-":
        content = read(None, what, limit)
    elif os.path.lexists(argument) and not os.path.isdir(argument):
        content = read(Path(argument), what, limit)
    else:
        content = checked(argument, what, limit)
        if len(line := content.strip()) < _MAX_PATH and "\n" not in line:
            _check_is_no_path(line, what)
    if not content.strip():
        raise InputError(f"{what.capitalize()} is empty. Describe it, or name a file that does.")
    return content.strip("\n").rstrip()


def _check_is_no_path(line: str, what: str) -> None:
    """Refuse a line that can only be meant as a path, and warn of one that may be."""
    words, similar = _words(line), _similar_file(line)
    question = f" Did you mean {similar}?" if similar else ""
    may_be_path = bool(_POSSIBLE_PATH.fullmatch(line))
    if _is_written_as_path(line) or (may_be_path and similar):
        cause = os.strerror(errno.EISDIR if os.path.isdir(line) else errno.ENOENT)
        raise InputError(
            f"Cannot read {what} {line}: {cause}.{question} Check the path. If this is the text"
            " itself, write it as a sentence."
        )
    is_doubtful = may_be_path and len(words) <= 5 and not os.path.exists(words[-1])
    if is_doubtful or similar or os.path.isdir(line):
        log.warning("No file is named %r, so that is %s itself.%s", line, what, question)


def _is_written_as_path(line: str) -> bool:
    (folder, name), words = os.path.split(line), _words(line)
    if os.path.isdir(folder) and re.fullmatch(r"[\w.-]*", name) and len(_words(name)) <= 1:
        return True
    if len(words) > 1 and line.startswith(("./", "../", "~/")):
        return bool(_DOCUMENT.fullmatch(line)) and not os.path.exists(os.path.expanduser(words[0]))
    return len(words) == 1 and bool(_DOCUMENT.fullmatch(line) or _ROOTED.match(line))


def _words(line: str) -> list[str]:
    """Split at spaces, and where a script that needs none, such as Chinese, meets ASCII letters."""
    spaced = line[:1]
    for pair in itertools.pairwise(line):
        is_mixed = "Lo" in map(unicodedata.category, pair) and re.search("[A-Za-z]", "".join(pair))
        spaced += f" {pair[1]}" if is_mixed else pair[1]
    return spaced.split()


def _similar_file(path: str) -> str | None:
    """Find a file whose name differs by a typo or by its extension, but not by a further word."""
    folder, name = os.path.split(path)
    try:
        names = [] if ":" in name else os.listdir(folder or ".")  # app.py:12 is a place in a file
    except OSError:
        return None
    close = difflib.get_close_matches(name, names, cutoff=0.85)
    close += [each for each in names if Path(each).stem == name]
    alike = (os.path.join(folder, each) for each in close if len(_words(each)) == len(_words(name)))
    return next(filter(os.path.isfile, alike), None)


def write(path: Path, content: str | bytes) -> None:
    """Write a file atomically, so that a full disk cannot leave it half written."""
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
            partial.unlink()  # writing it proved that the disk has space
            target.write_bytes(data)
    finally:
        partial.unlink(missing_ok=True)


def _replaced(target: Path, partial: Path) -> bool:
    try:
        partial.replace(target)
    except OSError as error:
        if error.errno != errno.EBUSY:  # EBUSY: the file is mounted into a container
            raise
        return False
    return True
