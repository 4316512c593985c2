"""Share a run's ledger, journal, notes and recorded results among all of its calls."""

import contextlib
import os
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar, cast

from branchwise.engine.budget import Budget, Ledger
from branchwise.engine.errors import Outage
from branchwise.engine.journal.file import Journal
from branchwise.engine.journal.history import History
from branchwise.engine.journal.records import Call, Facts
from branchwise.engine.values import canonical

T = TypeVar("T")
# Elapsed time is recorded every `_TICK` seconds, or every `_TICK_SHARE` of it if that is longer.
_TICK, _TICK_SHARE = 0.5, 0.002
_UNSTAMPED = {"t": 0, "crc": 0}


class RunState:
    """Hold the part of a run that calls need. Thread-safe.

    A `Run` owns one, and so does a `Model` that is used outside a search. Code usually reaches it
    as `scope.state`. Without a journal, nothing is stored. The main attributes are:

    - `ledger`: the spending so far, against the budget.
    - `notes`: records for reports and planners, including those from before a resume.
    - `learned`: the values that `learn` has stored, by name.
    - `ended`: an event that is set once the run has ended or closed.

    A receipt is the journal's record of a call's result. After a resume, `recall` hands out the
    receipts of unfinished work, so that those calls are not made again.
    """

    def __init__(
        self,
        budget: Budget,
        workers: int,
        seed: int,
        journal: Journal | None = None,
        history: History | None = None,
    ) -> None:
        history = history or History()
        self.ledger = Ledger(budget, workers, history.usage, history.charged, history.seconds)
        self.seed, self.journal, self.pid = seed, journal, os.getpid()
        self.notes = history.notes
        self.learned = {n["name"]: n["value"] for n in self.notes if n["topic"] == "learned"}
        self.calls: set[Future[Any]] = set()  # in flight on other threads
        self.cleanup = contextlib.ExitStack()  # for resources that last as long as the run
        self.ended = threading.Event()
        self._receipts = history.receipts
        self._noted = {canonical(note | _UNSTAMPED) for note in self.notes}
        if journal is not None:
            clock = threading.Thread(target=self._tick, args=[journal], name="branchwise-clock")
            clock.daemon = True
            clock.start()

    def _tick(self, journal: Journal) -> None:
        """Record the elapsed time regularly, so that a kill in a long call does not lose it."""
        while not self.ended.wait(max(_TICK, _TICK_SHARE * self.ledger.seconds)):
            with self.ledger.lock, contextlib.suppress(Outage):  # the next record raises it again
                if not self.ended.is_set():
                    self.write({"kind": "tick"})
            journal.restore()

    def write(self, record: Mapping[str, Any], sync: bool = False) -> None:
        """Append a record with the elapsed time. With `sync`, wait until it is on disk."""
        if self.journal is not None:
            self.journal.write({**record, "t": round(self.ledger.seconds, 3)}, sync)

    def recall(self, key: str) -> Call | None:
        """Take the receipt stored under this key before the resume. Each is used once."""
        return self._receipts.pop(key, None)

    def restore(self, receipts: Iterable[Call]) -> None:
        """Make receipts available again, so that repeated work does not repeat its calls."""
        self._receipts.update({receipt["key"]: receipt for receipt in receipts})

    def recall_next(self, path: str, what: str) -> Call | None:
        """Take the oldest receipt with this scope path and purpose, for any request."""
        for key, receipt in list(self._receipts.items()):
            if receipt["what"] == what and key.rsplit("/", 2)[0] == path:
                return self.recall(key)
        return None

    def note(self, topic: str, **fields: Any) -> None:
        """Record a note for reports and planners, unless an identical one exists."""
        note: Facts = {"kind": "note", "topic": topic} | fields
        if (text := canonical(note | _UNSTAMPED)) not in self._noted:
            self._append_note(note)
            self._noted.add(text)

    def _append_note(self, note: Facts) -> None:
        self.write(note)
        self.notes.append(note)

    def learn(self, name: str, value: Any) -> None:
        """Store a named value for the rest of the run, including resumes."""
        if self.learned.get(name) != value:
            self._append_note({"kind": "note", "topic": "learned", "name": name, "value": value})
            self.learned[name] = value

    async def learn_once(self, name: str, work: Callable[[], Awaitable[T]]) -> T:
        """Return the value that is stored under this name, or else do the work and store it."""
        if name not in self.learned:
            self.learn(name, await work())
        return cast(T, self.learned[name])

    def end(self, record: Facts) -> None:
        with self.ledger.lock:
            self.ended.set()
        self.write(record, sync=True)

    def close(self) -> None:
        self.ended.set()
        for call in list(self.calls):
            call.cancel()
        self.cleanup.close()
        if self.journal is not None:
            self.journal.close()
