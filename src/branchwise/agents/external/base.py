"""What a program is given for one run, and what is learned from its output."""

import contextlib
import json
import os
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from branchwise.engine.errors import Outage
from branchwise.engine.text import clip
from branchwise.engine.values import as_score
from branchwise.env.workspace import Workspace
from branchwise.models.prices import Tokens
from branchwise.process.command import Outcome

_PLAIN = re.compile(r"[\w./-]+( [\w./=:@+-]+)*", re.ASCII)


@dataclass(frozen=True)
class AgentFolder:
    """The worktree that a program works in, and the files of ours that lie beside it."""

    workspace: Workspace
    root: Path

    @property
    def folder(self) -> Path:
        return self.root / self.workspace.shell.folder

    def put(self, suffix: str, text: str) -> Path:
        path = self.root.with_suffix(suffix)
        try:
            path.write_text(text, "utf-8", "replace")
        except OSError as error:
            raise Outage(f"Cannot write {path}: {error.strerror}.") from None
        return path

    def way_to(self, path: Path) -> str:
        """From `folder`. Unlike the whole path, it has no space, comma or bracket."""
        return os.path.relpath(path, self.folder)

    def plain(self, name: str, command: str) -> str:
        """A line that runs the command, and that no program's permission rules can misread."""
        if _PLAIN.fullmatch(command):
            return command
        return f"sh {self.way_to(self.put(f'.{name}.sh', command))}"

    def forgetting_keys(self, first: str | None, when: str = "true") -> str:
        """A file for a shell to read before each command, in place of the user's file `first`."""
        lines = [f". {shlex.quote(first)}"] if first else []
        lines.append(f"if {when}; then unset {shlex.join(self.workspace.shell.keys)}; fi\n")
        return str(self.put(".env", "\n".join(lines)))


@dataclass(frozen=True)
class Invocation:
    """One run of a program."""

    desk: AgentFolder
    prompt: str
    prompt_file: Path
    subject: str  # the words by which files are chosen
    runs: Sequence[str]  # the command lines that it may run
    usd: float | None = None  # its share of the budget

    @property
    def prompt_argument(self) -> str:
        return clip(self.prompt, 30_000).replace("\0", "")  # an argument has a limit


@dataclass(frozen=True)
class Start:
    argv: Sequence[str]
    folder: Path
    env: Mapping[str, str] = field(default_factory=dict)  # on top of the user's


@dataclass(frozen=True)
class Spent:
    model: str
    tokens: Tokens
    requests: int = 1  # at most


@dataclass
class Report:
    """What a program's events say of its run."""

    ended: bool = False  # it said how
    words: str = ""  # its last message
    failure: str = ""  # the error that ended it, or that it was still retrying
    resets_at: float | None = None  # when its quota does, in seconds since 1970
    out_of_share: bool = False  # it stopped at the dollars that it was given
    spent: list[Spent] = field(default_factory=list)
    usd: float | None = None  # by its own count
    is_counted: bool = False  # `spent` is all that it spent


@dataclass(frozen=True)
class AgentRun:
    """How a run ended. Its report and its prose hold no key."""

    outcome: Outcome
    report: Report
    owes_events: bool
    has_events: bool
    prose: str  # what it printed besides them

    @property
    def said(self) -> str:
        return self.report.failure or self.report.words or self.prose


class AgentProgram(ABC):
    title: str
    reports = False  # it prints events, and among them its usage
    counts_dollars = False  # it knows its prices, and stops at a sum
    opens_what_is_named = False  # in its prompt, and may then edit it

    def __init__(self, model: str | None = None) -> None:
        self.model = model

    @property
    def model_flags(self) -> list[str]:
        return ["--model", self.model] if self.model else []

    def offer(self, desk: AgentFolder, name: str, command: str) -> str | None:
        """The line by which it may run one of the user's commands, if that is ours to say."""
        return None

    def busy(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Held for as long as it runs."""
        return contextlib.nullcontext()

    @abstractmethod
    async def start(self, invocation: Invocation) -> Start: ...

    def read(self, events: Sequence[dict[str, Any]]) -> Report:
        return Report()

    def summary(self, ran: AgentRun) -> str:
        """What it says that it changed."""
        return ran.report.words


def events_in(output: bytes) -> list[dict[str, Any]]:
    """The lines that are JSON objects. A kill can tear the last one."""
    events = []
    for line in output.splitlines():
        with contextlib.suppress(ValueError, RecursionError):
            events.append(json.loads(line))
    return [event for event in events if isinstance(event, dict)]


def counts(usage: object, *names: str) -> list[int]:
    """The numbers under these names, with 0 for one that is missing."""
    found = usage if isinstance(usage, dict) else {}
    return [max(0, int(as_score(found.get(name)) or 0)) for name in names]
