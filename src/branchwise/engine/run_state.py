"""All that a call needs: the ledger, the journal, and the receipts from before a resume."""

import contextlib
import os
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any

from branchwise.engine.budget import Budget, Ledger
from branchwise.engine.errors import Outage
from branchwise.engine.journal.file import Journal
from branchwise.engine.journal.history import History
from branchwise.engine.journal.records import Call, Facts
from branchwise.engine.values import canonical

# The time spent is written down this often, in seconds, or each such share of it if that is more.
_TICK, _TICK_SHARE = 0.5, 0.002
_UNSTAMPED = {"t": 0, "crc": 0}


class RunState:
    """Without a journal, it lives in memory. Safe to use from any thread."""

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
        self.cleanup = contextlib.ExitStack()  # for what lives as long as the account
        self.ended = threading.Event()
        self._receipts = history.receipts
        self._noted = {canonical(note | _UNSTAMPED) for note in self.notes}
        if journal is not None:
            clock = threading.Thread(target=self._tick, args=[journal], name="branchwise-clock")
            clock.daemon = True
            clock.start()

    def _tick(self, journal: Journal) -> None:
        """A kill in the middle of a long call must not give its time back."""
        while not self.ended.wait(max(_TICK, _TICK_SHARE * self.ledger.seconds)):
            with self.ledger.lock, contextlib.suppress(Outage):  # the next record raises it again
                if not self.ended.is_set():
                    self.write({"kind": "tick"})
            journal.restore()

    def write(self, record: Mapping[str, Any], sync: bool = False) -> None:
        if self.journal is not None:
            self.journal.write({**record, "t": round(self.ledger.seconds, 3)}, sync)

    def recall(self, key: str) -> Call | None:
        """The receipt from before the resume. Each answers one call."""
        return self._receipts.pop(key, None)

    def restore(self, receipts: Iterable[Call]) -> None:
        """For work that is done again, so that its calls are not."""
        self._receipts.update({receipt["key"]: receipt for receipt in receipts})

    def recall_next(self, path: str, what: str) -> Call | None:
        """The oldest receipt of this place and purpose, however its request was worded."""
        for key, receipt in list(self._receipts.items()):
            if receipt["what"] == what and key.rsplit("/", 2)[0] == path:
                return self.recall(key)
        return None

    def note(self, topic: str, **facts: Any) -> None:
        """For reports and planners. Saying it again, as a replay does, adds nothing."""
        note: Facts = {"kind": "note", "topic": topic} | facts
        if (text := canonical(note | _UNSTAMPED)) not in self._noted:
            self._keep(note)
            self._noted.add(text)

    def _keep(self, note: Facts) -> None:
        self.write(note)
        self.notes.append(note)

    def learn(self, name: str, value: Any) -> None:
        """Remember something for the rest of the run, through resumes."""
        if self.learned.get(name) != value:
            self._keep({"kind": "note", "topic": "learned", "name": name, "value": value})
            self.learned[name] = value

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
