"""Share replies between runs on disk. The k-th occurrence of a request gets the k-th reply."""

import contextlib
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from branchwise.config import files
from branchwise.engine.errors import Outage
from branchwise.engine.run_state import RunState
from branchwise.engine.values import canonical, digest
from branchwise.models.protocols.wire import Answer


@dataclass(frozen=True)
class Entry:
    """Locate the cached reply to one occurrence of a request."""

    path: Path
    run_state: RunState
    question: str
    occurrence: int

    def get(self, limit: int) -> Answer | None:
        """Return the stored reply as the server would have given it under this limit, if known."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads(self.path.read_bytes())
            answer = Answer(**stored["answer"])
            if (answer.output_tokens or answer.written_bytes) > limit:
                cut = replace(answer, text="", fillings=(), cut_off=True)
                return replace(cut, output_tokens=limit, usd=None)
            if not answer.cut_off or stored["limit"] >= limit:
                return answer
        return None

    def put(self, answer: Answer, limit: int) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            files.write(self.path, json.dumps({"answer": asdict(answer), "limit": limit}))
        except OSError as error:
            raise Outage(f"Cannot write the cache {self.path.parent}: {error.strerror}.") from None

    def mark_used(self) -> None:
        """Record in the run that the request's next occurrence needs the next entry."""
        self.run_state.learn(self.question, self.occurrence + 1)


@dataclass(frozen=True)
class Cache:
    """Cache replies for single-worker runs, whose requests come in a fixed order."""

    folder: Path

    def entry(self, run_state: RunState, question: object) -> Entry:
        name = digest(canonical([run_state.seed, question]))
        occurrence = run_state.learned.get(name, 0)
        return Entry(self.folder / f"{name}-{occurrence}.json", run_state, name, occurrence)
