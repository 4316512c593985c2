"""Keep a run's page up to date, by reading its journal incrementally as it grows."""

import secrets
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from branchwise.engine.errors import InputError
from branchwise.engine.journal.file import FILE_NAME
from branchwise.engine.journal.history import History
from branchwise.report import html, parts
from branchwise.report.rows import Rows
from branchwise.report.summary import Summary
from branchwise.runs.rejections import rejected_nodes
from branchwise.runs.stored import Stored
from branchwise.runs.view import ViewOf

_POLL_SECONDS = 0.25  # between checks of the journal, while a page waits
_MAX_WAIT_SECONDS = 5.0  # then a page is answered anyway, to update its elapsed time
_PREFIX_BYTES = 100  # A journal's first bytes hold its creation time, and so identify the run.


class Seen(NamedTuple):
    """Mark how much of a run a page has received."""

    reading: str  # the id of the `_RenderedRun` that the counts refer to
    nodes: int
    calls: int
    reevaluations: int
    findings: str  # a tag that changes when the verdict may have
    events: str  # a tag that changes with each new record


class _RenderedRun:
    """Hold what has been read and rendered of one journal."""

    def __init__(self, folder: Path, view_of: ViewOf) -> None:
        self.name, self.prefix = secrets.token_hex(4), _prefix(folder)
        run = Stored.read(folder, History(calls=True))
        self._view = view_of(run)
        self.rows = Rows(run.history, self._view)
        self.summary = Summary(run, self._view)
        self.findings = html.findings(self.summary, self.rows)

    def read_on(self) -> None:
        """Read the new records."""
        before = self.seen().findings
        run = Stored.read(self.summary.run.folder, self.summary.run.history)
        self.rows.catch_up()
        if _version(run, self._view.has_tree) == before:
            self.summary = Summary(run, self._view, self.summary.verdict)
        else:
            self.summary = Summary(run, self._view)
            self.findings = html.findings(self.summary, self.rows)

    def seen(self) -> Seen:
        run, rows = self.summary.run, self.rows
        findings, events = _version(run, self._view.has_tree), f"{run.status}-{run.history.records}"
        return Seen(
            self.name, len(rows.nodes), len(rows.calls), rows.reevaluations, findings, events
        )


def _version(run: Stored, has_tree: bool) -> str:
    """Return a tag that changes whenever the verdict may have.

    For a run without a tree, any new record may change the verdict.
    """
    history = run.history
    work = len(history.tree) if has_tree else history.records
    counts = (work, len(history.notes), len(history.ends), len(history.reevaluated))
    return "-".join(map(str, [run.status, *counts, len(rejected_nodes(run))]))


def _prefix(folder: Path) -> bytes:
    try:
        with (folder / FILE_NAME).open("rb") as file:
            return file.read(_PREFIX_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read the run in {folder}: {error.strerror}.") from None


class Live:
    """Serve a run's page and its updates. Thread-safe.

    Raises `InputError` while the run cannot be read.
    """

    def __init__(self, folder: Path, view_of: ViewOf) -> None:
        self._folder, self._view_of, self._lock = folder, view_of, threading.Lock()
        self._reading: _RenderedRun | None = _RenderedRun(folder, view_of)

    def page(self) -> str:
        with self._lock:
            reading = self._current()
            return html.render(reading.summary, reading.rows, reading.findings, reading.seen())

    def news(self, seen: Seen) -> dict[str, Any]:
        """Return what a page has not received yet. Wait a few seconds if there is nothing."""
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while True:
            with self._lock:
                reading = self._current()
                if reading.seen() != seen or time.monotonic() > deadline:
                    return _since(reading, seen)
            time.sleep(_POLL_SECONDS)

    def _current(self) -> _RenderedRun:
        """Bring the reading up to date.

        Start over after an error, or if another run has taken the folder.
        """
        reading, self._reading = self._reading, None
        if reading and reading.prefix == _prefix(self._folder):
            reading.read_on()
        else:
            reading = _RenderedRun(self._folder, self._view_of)
        self._reading = reading
        return reading


def _since(reading: _RenderedRun, seen: Seen) -> dict[str, Any]:
    now, rows = reading.seen(), reading.rows
    if now.reading != seen.reading:
        return {"reload": True}
    news = {
        "seen": now,
        "nodes": rows.nodes[seen.nodes :],
        "changed": rows.changed_since(seen.reevaluations, seen.nodes),
        "calls": rows.calls[seen.calls :],
    }
    results = reading.findings if now.findings != seen.findings else {"parts": {}}
    return news | results | {"parts": results["parts"] | parts.progress(reading.summary)}
