"""Read what a running agent spends, from its events and its session logs as they grow.

The events alone would not do. Those of Codex and Gemini CLI show no usage before the end, and those
of Claude Code leave out the length of replies and some requests of sub-agents.
"""

import asyncio
import contextlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from branchwise.agents.external.base import (
    AgentProgram,
    Report,
    SessionLog,
    Spent,
    events_in,
    open_log,
)
from branchwise.models.prices import Tokens
from branchwise.repo.disk import remove

_POLL_SECONDS = 0.2
_MIN_GROWTH = 50_000  # tokens; before the first request, this covers the program's own instructions
_UNSEEN_REASONING = 4000  # tokens, allowed before each reply that only an event shows


class Session:
    """Follow one run of a program, whose standard output is copied to the file `output`.

    If it is confined, `folder` stands in for that of its settings.
    """

    def __init__(self, program: AgentProgram, output: Path, folder: Path | None = None) -> None:
        self.output, self._program, self._folder = output, program, folder
        self._id = ""
        self._events: list[dict[str, Any]] = []
        self._logs: dict[Path, SessionLog] = {}
        self._positions: dict[Path, int] = {}
        self._has_lost_a_log = False

    @contextlib.contextmanager
    def watched(self, tell: Callable[[Report], None]) -> Iterator[None]:
        """Pass each new report to `tell` during the block, and once more however that ends."""
        told = Report()

        def look() -> None:
            nonlocal told
            self.read_on()
            if (report := self.report(self._events)) != told:
                tell(told := report)

        async def poll() -> None:
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                look()

        remove(self.output)  # A killed run may have left its own.
        task = asyncio.create_task(poll())
        try:
            yield
        finally:
            task.cancel()
            look()
            remove(self.output)

    def read_on(self) -> None:
        """Take in what the program has written since the last reading."""
        with contextlib.suppress(OSError):  # It has not started yet.
            self._events += events_in(b"".join(self._new_lines(self.output)))
        named = (event.get(self._program.session_field) for event in self._events)
        self._id = self._id or next((name for name in named if _is_id(name)), None) or ""
        with contextlib.suppress(OSError):
            for log in self._program.logs(self._id, self._folder) if self._id else ():
                self._logs.setdefault(log, SessionLog())
        for log, conversation in self._logs.items():
            try:
                self._follow(log, conversation)
            except OSError:
                self._has_lost_a_log = True

    def _follow(self, log: Path, conversation: SessionLog) -> None:
        for line in self._new_lines(log):
            conversation.growth += len(line)
            for record in events_in(line):
                self._program.follow(record, conversation)

    def _new_lines(self, path: Path) -> Iterator[bytes]:
        """Yield a file's unread whole lines. One that has shrunk is read from its start again."""
        with open_log(path) as file:
            position, size = self._positions.get(path, 0), file.seek(0, os.SEEK_END)
            self._positions[path] = file.seek(position if position <= size else 0)
            while (line := file.readline()).endswith(b"\n"):
                self._positions[path] += len(line)
                yield line

    def report(self, events: Sequence[dict[str, Any]]) -> Report:
        """Describe the run from these events, and from its logs as far as they have been read."""
        conversations = self._logs.values()
        # A sub-agent's log may begin with a copy of its parent's.
        requests = {key: spent for each in conversations for key, spent in each.requests.items()}
        logged = Report(
            spent=list(requests.values()),
            usd=max((each.usd for each in conversations if each.usd is not None), default=None),
            has_busy_subagent=any(each.is_subagent and each.is_busy for each in conversations),
        )
        logged.next_requests = [spent for each in conversations for spent in self._next(each)]
        report = self._program.read(events, logged)
        is_unreadable = not events and self._positions.get(self.output)  # it prints, but no events
        if (self._has_lost_a_log or not conversations) and not is_unreadable:
            self._estimate(report, events)
        return report

    def _estimate(self, report: Report, events: Sequence[dict[str, Any]]) -> None:
        """Bound from the events alone what no log shows, with a token for each of their bytes."""
        model, size, replies = report.spent[-1].model if report.spent else "", 0, []
        for event in events:
            length = len(json.dumps(event))
            if self._program.is_bare_reply(event):
                tokens = Tokens(_MIN_GROWTH + size, _UNSEEN_REASONING + length)
                replies.append(Spent(model, tokens))
            size += length
        report.unlogged = replies[len(report.spent) :]
        context = max((each.tokens.read + each.tokens.written for each in report.spent), default=0)
        report.next_requests += self._next(SessionLog(models={model}, context=context or size))

    def _next(self, conversation: SessionLog) -> Iterator[Spent]:
        """Bound a conversation's next request, for each model that it has used."""
        prompt = conversation.context + max(conversation.growth, _MIN_GROWTH)
        reply = conversation.reply_limit or self._program.reply_limit
        for model in sorted(conversation.models) or [""]:
            yield Spent(model, Tokens(prompt, reply))


def _is_id(name: object) -> bool:
    """Check that a session's id is safe to put in a pattern of paths."""
    return isinstance(name, str) and name.replace("-", "").isalnum()
