"""Replies shared between runs: the k-th asking of a question gets the k-th reply to it."""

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
class Slot:
    path: Path
    run_state: RunState
    question: str
    occurrence: int

    def get(self, limit: int) -> Answer | None:
        """The stored reply, as the server would have given it under this limit."""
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

    def used(self) -> None:
        self.run_state.learn(self.question, self.occurrence + 1)


@dataclass(frozen=True)
class Cache:
    """For runs of one worker, which ask their questions in a fixed order."""

    folder: Path

    def slot(self, run_state: RunState, question: object) -> Slot:
        name = digest(canonical([run_state.seed, question]))
        occurrence = run_state.learned.get(name, 0)
        return Slot(self.folder / f"{name}-{occurrence}.json", run_state, name, occurrence)
