"""A stored run as a page that follows it. The journal is read on from where it was."""

import secrets
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from branchwise.engine.errors import InputError
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.journal.history import History
from branchwise.report import html
from branchwise.report.rows import Rows
from branchwise.report.summary import Summary
from branchwise.runs.stored import Stored
from branchwise.runs.view import ViewOf

_LOOK = 0.25  # seconds between two looks at the journal, while a page waits
_LONGEST_WAIT = 5.0  # after which a page is answered anyway, and so learns the time spent
_OPENING = 100  # bytes of a journal, which say when its run was created


class Seen(NamedTuple):
    """How far a page has got."""

    reading: str  # names one reading of one journal, from its start
    nodes: int
    calls: int
    findings: str
    events: str


class _Reading:
    def __init__(self, folder: Path, view_of: ViewOf) -> None:
        self.name, self.opening = secrets.token_hex(4), _opening(folder)
        run = Stored.read(folder, History(calls=True))
        self._view, self._fixes = view_of(run), run.history.fixes
        self.rows = Rows(run.history, self._view)
        self.summary = Summary(run, self._view)
        self.findings = html.findings(self.summary, self.rows)

    def read_on(self) -> bool:
        """False if a node that is in its rows may have changed."""
        before = self.seen().findings
        run = Stored.read(self.summary.run.folder, self.summary.run.history)
        if run.history.fixes != self._fixes:
            return False
        self.rows.catch_up()
        if _version(run, self._view.has_tree) == before:
            self.summary = Summary(run, self._view, self.summary.verdict)
        else:
            self.summary = Summary(run, self._view)
            self.findings = html.findings(self.summary, self.rows)
        return True

    def seen(self) -> Seen:
        run, rows = self.summary.run, self.rows
        findings, events = _version(run, self._view.has_tree), f"{run.status}-{run.history.records}"
        return Seen(self.name, len(rows.nodes), len(rows.calls), findings, events)


def _version(run: Stored, has_tree: bool) -> str:
    """It changes whenever the verdict may have. One with no tree behind it rests on receipts."""
    history = run.history
    work = len(history.tree) if has_tree else history.records
    return f"{run.status}-{work}-{len(history.notes)}-{len(history.ends)}"


def _opening(folder: Path) -> bytes:
    try:
        with (folder / FILE_NAME).open("rb") as file:
            return file.read(_OPENING)
    except OSError as error:
        raise InputError(f"Cannot read the run in {folder}: {error.strerror}.") from None


class Live:
    """Safe to use from any thread. Raises `InputError` while the run cannot be read."""

    def __init__(self, folder: Path, view_of: ViewOf) -> None:
        self._folder, self._view_of, self._lock = folder, view_of, threading.Lock()
        self._reading: _Reading | None = _Reading(folder, view_of)

    def page(self) -> str:
        with self._lock:
            reading = self._current()
            return html.render(reading.summary, reading.rows, reading.findings, reading.seen())

    def news(self, seen: Seen) -> dict[str, Any]:
        """What a page lacks. It waits a while for there to be something."""
        deadline = time.monotonic() + _LONGEST_WAIT
        while True:
            with self._lock:
                reading = self._current()
                if reading.seen() != seen or time.monotonic() > deadline:
                    return _since(reading, seen)
            time.sleep(_LOOK)

    def _current(self) -> _Reading:
        """It starts afresh after a fault or a mend, and when another run has taken the folder."""
        reading, self._reading = self._reading, None
        if not (reading and reading.opening == _opening(self._folder) and reading.read_on()):
            reading = _Reading(self._folder, self._view_of)
        self._reading = reading
        return reading


def _since(reading: _Reading, seen: Seen) -> dict[str, Any]:
    now, rows = reading.seen(), reading.rows
    if now.reading != seen.reading:
        return {"reload": True}
    news = {"seen": now, "nodes": rows.nodes[seen.nodes :], "calls": rows.calls[seen.calls :]}
    found = reading.findings if now.findings != seen.findings else {"parts": {}}
    return news | found | {"parts": found["parts"] | html.progress(reading.summary)}
