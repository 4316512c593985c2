"""Write the result to `--out`.

The path is checked before anything is spent, and a file that the user has changed since the run
began is never overwritten.
"""

import contextlib
import hashlib
import json
import logging
import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, Self

from branchwise.config import files
from branchwise.edits.document import Document
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.journal.history import History
from branchwise.engine.run import Run
from branchwise.jobs.launch import Watch

log = logging.getLogger("branchwise")
_RECORD = "out.json"  # in the run's folder: by file name, a digest of what may be replaced


class Out:
    """The `--out` file. Open it before the run, use `watching`, and `write` after a success."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._stream = _checked(path)
            self.first = self._content()  # what the file holds as this command begins
        except OSError as error:
            raise InputError(
                f"Cannot write --out {path}: {error.strerror}. "
                "Name a file that is writable, in a folder that is writable."
            ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        if self._stream:
            self._stream.close()

    def _content(self) -> bytes:
        return self.path.read_bytes() if self.path.is_file() else b""

    def watching(self, watch: Watch) -> Watch:
        """Wrap `watch` so that it also records what the file held when the run began."""

        @contextlib.contextmanager
        def watched(run: Run) -> Iterator[None]:
            folder = run.plan.folder
            with self._failing_as_outage():
                if folder and self.path.name not in _recorded(folder):
                    is_newer = run.steps > 0 and self._is_newer_than(folder)
                    self._record(folder, b"" if is_newer else self.first)
            with watch(run):
                yield

        return watched

    def write(self, text: str, folder: Path) -> None:
        """Write the text exactly, or keep it in the run's folder if the user changed the file."""
        content = text.encode(errors="surrogateescape")
        with self._failing_as_outage():
            if self._stream:
                self._stream.write(content)
                self._stream.flush()
                return
            current = self._content()
            if current not in (b"", content) and _digest(current) != _recorded(folder).get(
                self.path.name
            ):
                kept = folder / f"result{self.path.suffix}"
                files.write(kept, content)
                log.warning(
                    "--out %s has changed since the run began or wrote it, so it is left as it is. "
                    "The result is in %s.", self.path, kept,
                )  # fmt: skip
                return
            if current != content or not content:
                files.write(self.path, content)
            self._record(folder, content)

    def _is_newer_than(self, folder: Path) -> bool:
        """Compare the file's age with the run's, for a run that has no record of the file."""
        began = History.read(folder).header["created"]
        return self.path.is_file() and self.path.stat().st_mtime > began

    def _record(self, folder: Path, content: bytes) -> None:
        record = _recorded(folder) | {self.path.name: _digest(content)}
        files.write(folder / _RECORD, json.dumps(record))

    @contextlib.contextmanager
    def _failing_as_outage(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Outage(f"Cannot write --out {self.path}: {error.strerror}.") from None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _recorded(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / _RECORD).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _checked(path: Path) -> BinaryIO | None:
    """Check that the path is writable. Return a pipe or device open, so that its reader stays."""
    with contextlib.suppress(FileNotFoundError):
        mode = path.stat().st_mode
        if not mode & 0o222:  # which would not stop root
            raise PermissionError(0, "It is read-only")
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        with contextlib.ExitStack() as stack:
            stream = stack.enter_context(open(descriptor, "wb"))
            if not stat.S_ISREG(mode):
                os.write(descriptor, b"")
                os.set_blocking(descriptor, True)
                stack.pop_all()
                return stream
    with tempfile.NamedTemporaryFile(dir=os.path.dirname(os.path.realpath(path)), prefix="."):
        return None


def styled_like(original: bytes, text: str) -> str:
    """Give `text` the BOM, the line ends and the surrounding blank lines of the original."""
    # The start was UTF-8. Other bytes are the user's later work, which `Out.write` spares.
    document = Document(original.decode(errors="replace").encode())
    lines = Document(text.encode()).lines
    old, new = _within_margins(document.lines), _within_margins(lines)
    body = lines[new.start : new.stop]
    if old and body and document.lines[old[-1]].rstrip() == body[-1]:
        body[-1] = document.lines[old[-1]]  # a program is stored without its last spaces
    document.splice(old.start, old.stop, body)
    return document.content().decode()


def _within_margins(lines: Sequence[str]) -> range:
    filled = [index for index, line in enumerate(lines) if line.strip()]
    return range(filled[0], filled[-1] + 1) if filled else range(0)
