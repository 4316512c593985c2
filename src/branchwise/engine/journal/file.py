"""Write and read a run's journal: an append-only JSONL file with a checksum on each line."""

import contextlib
import fcntl
import json
import os
import shutil
import threading
import time
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from zlib import crc32

from branchwise.engine.errors import InputError, Outage

FORMAT = 1
FILE_NAME = "journal.jsonl"
_OPENING = b'{"kind":"run"'
_ENDING = b',"crc":"%08x"}\n'
_ENDING_SIZE = len(_ENDING % 0)
encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


class Journal:
    """Append records to a run's journal, under a file lock that keeps other writers out."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("a+b", buffering=0)
        except (PermissionError, FileExistsError, NotADirectoryError, IsADirectoryError) as error:
            raise InputError(
                f"Cannot keep a run in {folder}: {error.strerror}. Choose another run folder."
            ) from None
        except OSError as error:
            raise self._outage(error) from None
        self._lock = threading.Lock()
        self._error: Outage | None = None
        _writers.add(self)
        for _ in range(10):  # `is_running` holds the lock for an instant
            if try_lock(self._file.fileno()):
                return
            time.sleep(0.02)
        self.close()
        raise InputError(
            f"Another process is writing the run in {folder}. Wait for it to end, or stop it."
        )

    def truncate(self, size: int) -> None:
        """Truncate the file to `size` bytes, to drop a partly written last line."""
        self._file.truncate(size)

    def write(self, record: Mapping[str, Any], sync: bool = False) -> None:
        self.write_open(encode(record)[:-1], sync)

    def write_open(self, record: str, sync: bool = False) -> None:
        """Append a record that is given as JSON text without its closing brace."""
        body = record.encode()
        line = body + _ENDING % crc32(body)
        with self._lock:
            # After a failed write the last line may be torn, and it must stay the last.
            if self._error:
                raise self._error
            try:
                written = self._file.write(line)
                while written < len(line):
                    written += self._file.write(line[written:])
                if sync:
                    self._restore()
                    os.fsync(self._file.fileno())
            except OSError as error:
                self._error = self._outage(error)
                raise self._error from None

    def restore(self) -> None:
        """Recreate the file if it has been deleted, for example by `git clean`."""
        with self._lock, contextlib.suppress(OSError):  # the next synced record raises it again
            if not self._error:
                self._restore()

    def _restore(self) -> None:
        if os.fstat(self._file.fileno()).st_nlink:
            return
        partial = self.path.with_suffix(".partial")
        # The folder may be deleted again meanwhile. The open file keeps the run for the next try.
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if self.path.exists() and not self._begins_with(self.path.read_bytes()):
                raise FileExistsError(0, "It was deleted, and another file has its place")
            copy = stack.enter_context(partial.open("a+b", buffering=0))
            copy.truncate(0)
            self._file.seek(0)
            with partial.open("ab") as buffered:
                shutil.copyfileobj(self._file, buffered)
            try_lock(copy.fileno())
            partial.replace(self.path)
            stack.pop_all()
            self._file.close()
            self._file = copy

    def _begins_with(self, content: bytes) -> bool:
        """Check whether `content` is an earlier copy, as `git stash pop` may restore."""
        return bool(content) and os.pread(self._file.fileno(), len(content), 0) == content

    def close(self) -> None:
        self.restore()
        with self._lock:
            self._error = self._error or Outage("The run has ended.")
            self._file.close()

    def close_in_child(self) -> None:
        """Close a forked child's copy, which would keep the lock if the parent is killed."""
        self._file.close()

    def _outage(self, error: OSError) -> Outage:
        return Outage(
            f"Cannot write {self.path}: {error.strerror}. Free some disk space, then resume."
        )


_writers: "weakref.WeakSet[Journal]" = weakref.WeakSet()


def _after_fork() -> None:
    for journal in _writers:
        journal.close_in_child()


os.register_at_fork(after_in_child=_after_fork)


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_running(folder: Path) -> bool:
    with (folder / FILE_NAME).open("rb") as file:
        return not try_lock(file.fileno(), fcntl.LOCK_SH)


def damaged(folder: Path, line: int) -> InputError:
    return InputError(
        f"{folder / FILE_NAME} is damaged at line {line}, and was left as it is. "
        "Restore it from a copy, or keep only the lines before that one, or start a new run."
    )


def lines(folder: Path, position: int, before: int) -> Iterator[bytes]:
    """Yield each complete line from the byte `position` on, and verify its checksum.

    `before` is the number of lines before that byte. A partly written last line is skipped.
    """
    with (folder / FILE_NAME).open("rb") as file:
        file.seek(position)
        for number, line in enumerate(file, before + 1):
            if number == 1:
                _check_header(folder, line)
            if line[-_ENDING_SIZE:] != _ENDING % crc32(line[:-_ENDING_SIZE]):
                if line.endswith(b"\n"):
                    raise damaged(folder, number)
                return
            yield line


def _check_header(folder: Path, line: bytes) -> None:
    try:
        version = json.loads(line)["format"]
    except (ValueError, KeyError, TypeError):
        if _OPENING.startswith(line[: len(_OPENING)]):
            return
        raise InputError(
            f"{folder / FILE_NAME} is not a branchwise journal. Choose another run folder."
        ) from None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"The run in {folder} has format {version}, newer than the format {FORMAT} that "
            "this version reads. Upgrade branchwise."
        )
