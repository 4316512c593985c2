"""Pass hints, commits to try, rejections and stop requests from `branchwise steer` to a run.

Any process may put a message file in the run's inbox folder. Only the run's own process writes the
journal, so it moves each message there as a note.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

from branchwise.engine.run import Run
from branchwise.engine.scope import Scope
from branchwise.engine.tasks import cancel
from branchwise.engine.text import one_line
from branchwise.runs import messages
from branchwise.runs.rejections import rejections

log = logging.getLogger("branchwise")
_MAX_HINTS = 10  # a prompt shows only the latest ones
POLL_SECONDS = 0.2
_REJECTED = "The user turned down an earlier result, so do not make that change again. The reason: "


def hints(scope: Scope) -> list[str]:
    """List the hints and the reasons for rejections that arrived before the scope's step began.

    A resume therefore sees the same ones.
    """
    notes = scope.state.notes[: scope.step.notes_before if scope.step else None]
    newest_first = dict.fromkeys(n["text"] for n in reversed(notes) if n["topic"] == "hint")
    reasons = dict.fromkeys(_REJECTED + each.text for each in rejections(notes))
    return [*list(newest_first)[:_MAX_HINTS][::-1], *reasons]


class Inbox:
    """Move messages from the inbox folder to the journal.

    Each note holds its file's name, so that no message counts twice.
    """

    def __init__(self, run: Run, hint: str | None, outer: "Inbox | None" = None) -> None:
        """`outer` is the inbox of a queue, whose hints and stop requests hold for all its tasks."""
        self._run_state, self._folder, self._outer = run.state, run.plan.folder, outer
        # A stop holds until the run has reached a verdict, through kills too.
        self._verdicts = sum(end["status"] not in ("interrupted", "failed") for end in run.ends)
        stops = (note for note in run.state.notes if note["topic"] == "stop")
        self.is_stopped = any(note["verdicts"] == self._verdicts for note in stops)
        if hint:
            run.state.note("hint", text=hint)
        self.drain()
        run.watch(lambda _: self.drain())

    def drain(self) -> None:
        for file in messages.waiting(self._folder) if self._folder else ():
            if all(note.get("advice") != file.stem for note in self._run_state.notes):
                self._take(file)
            file.unlink()
        if self._outer:
            self.is_stopped |= self._outer.is_stopped
            for text in self._outer.all_hints():
                self._run_state.note("hint", text=text)

    def all_hints(self) -> list[str]:
        return [note["text"] for note in self._run_state.notes if note["topic"] == "hint"]

    def _take(self, file: Path) -> None:
        if (message := messages.read(file)) is None:
            log.warning("%s is damaged, and is dropped. Give that advice again.", file)
            return
        words = one_line(" ".join(map(str, message.values())))
        if (topic := message.pop("topic")) == "stop":
            message["verdicts"] = self._verdicts
            self.is_stopped = True
        self._run_state.note(topic, advice=file.stem, **message)
        self._run_state.write({"kind": "tick"}, sync=True)  # before the file is deleted
        log.info("Advice: %s", words)

    async def poll_during(
        self,
        search: Coroutine[Any, Any, str],
        after_poll: Callable[[], Awaitable[object]] | None = None,
    ) -> str:
        """Run the search while polling the inbox, and return its stop reason.

        A stop request cancels the search, and leaves its open steps for a resume.
        """
        task = asyncio.create_task(search)
        try:
            while not self.is_stopped:
                if (await asyncio.wait([task], timeout=POLL_SECONDS))[0]:
                    return task.result()
                self.drain()
                if after_poll:
                    await after_poll()
        finally:
            await cancel([task])
        return "stopped"
