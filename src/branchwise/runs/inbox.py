"""Pass hints, commits to try and stop requests from `branchwise steer` to a run.

Any process may put a message file in the run's inbox folder. Only the run's own process writes the
journal, so it moves each message there as a note.
"""

import asyncio
import json
import logging
import secrets
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from branchwise.config import files
from branchwise.engine.errors import Outage
from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.tasks import cancel
from branchwise.engine.text import one_line

log = logging.getLogger("branchwise")
FOLDER = "inbox"
_MAX_HINTS = 10  # a prompt shows only the latest ones
_POLL = 0.2  # seconds
_FIELDS = {"hint": "text", "try": "commit", "stop": "topic"}  # the field that each topic needs


def post(run_dir: Path, topic: str, **fields: str) -> None:
    """Put a message in a run's inbox."""
    folder = run_dir / FOLDER
    try:
        folder.mkdir(exist_ok=True)
        name = f"{time.time_ns()}-{secrets.token_hex(4)}.json"
        files.write(folder / name, json.dumps({"topic": topic} | fields))
    except OSError as error:
        raise Outage(f"Cannot write in {folder}: {error.strerror}.") from None


def hints(scope: Scope) -> list[str]:
    """List the hints that arrived before the scope's step began, so that a resume sees the same."""
    notes = scope.state.notes[: scope.step.notes_before if scope.step else None]
    newest_first = dict.fromkeys(n["text"] for n in reversed(notes) if n["topic"] == "hint")
    return list(newest_first)[:_MAX_HINTS][::-1]


class Inbox:
    """Move messages from the inbox folder to the journal.

    Each note holds its file's name, so that no message counts twice.
    """

    def __init__(self, run: Run, hint: str | None) -> None:
        self._run_state, self._folder = run.state, run.plan.folder
        # A stop holds until the run has reached a verdict, through kills too.
        self._verdicts = sum(end["status"] not in ("interrupted", "failed") for end in run.ends)
        stops = (note for note in run.state.notes if note["topic"] == "stop")
        self._is_stopped = any(note["verdicts"] == self._verdicts for note in stops)
        if hint:
            run.state.note("hint", text=hint)
        self.drain()
        run.watch(lambda _: self.drain())

    def drain(self) -> None:
        for file in sorted((self._folder / FOLDER).glob("*.json")) if self._folder else ():
            if all(note.get("advice") != file.stem for note in self._run_state.notes):
                self._take(file)
            file.unlink()

    def _take(self, file: Path) -> None:
        try:
            advice = json.loads(file.read_bytes())
            topic = advice["topic"]
            field = _FIELDS[topic]
            text = one_line(advice[field])
        except (ValueError, LookupError, TypeError):
            log.warning("%s is damaged, and is dropped. Give that advice again.", file)
            return
        if topic == "stop":
            self._run_state.note(topic, advice=file.stem, verdicts=self._verdicts)
            self._is_stopped = True
        else:
            self._run_state.note(topic, advice=file.stem, **{field: advice[field]})
        self._run_state.write({"kind": "tick"}, sync=True)  # before the file is deleted
        log.info("Advice: %s", topic if topic == "stop" else f"{topic} {text}")

    async def poll_during(self, search: Coroutine[Any, Any, str]) -> str:
        """Run the search while polling the inbox, and return its stop reason.

        A stop request cancels the search, and leaves its open steps for a resume.
        """
        task = asyncio.create_task(search)
        try:
            while not self._is_stopped:
                if (await asyncio.wait([task], timeout=_POLL))[0]:
                    return task.result()
                self.drain()
        finally:
            await cancel([task])
        return "stopped"
