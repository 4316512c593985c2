"""Define an external agent's interface: what one run is given, and what its output reports."""

import contextlib
import json
import os
import re
import shlex
import stat
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from branchwise.agents.external.logins.base import Login
from branchwise.engine.errors import Outage
from branchwise.engine.text import clip
from branchwise.engine.values import as_score
from branchwise.env.proxied import Refusals
from branchwise.env.workspace import Workspace
from branchwise.models.prices import Tokens
from branchwise.process.command import MIB, Outcome
from branchwise.repo.disk import remove

MEASURE = "branchwise-measure"
_PLAIN = re.compile(r"[\w./-]+( [\w./=:@+-]+)*", re.ASCII)
_MAX_LOG = 512 * MIB


@dataclass(frozen=True)
class AgentFolder:
    """Locate an agent's worktree, and write the helper files that lie beside it."""

    workspace: Workspace
    root: Path  # as the agent sees it
    exchange: Path

    @property
    def cwd(self) -> Path:
        return self.root / self.workspace.shell.folder

    @property
    def is_confined(self) -> bool:
        return self.workspace.shell.confine

    @property
    def is_offline(self) -> bool:
        """True if the agent may reach only its API, and so must not search the web through that."""
        return self.is_confined and not self.workspace.shell.permissions.network

    def put(self, suffix: str, text: str) -> Path:
        """Write a helper file beside the worktree, and return its path."""
        path = self.exchange / f"agent{suffix}"
        try:
            remove(path)  # An earlier run may have left a link there.
            path.write_text(text, "utf-8", "replace")
        except OSError as error:
            raise Outage(f"Cannot write {path}: {error.strerror}.") from None
        return path

    def make(self, name: str) -> Path:
        """Make an empty folder beside the worktree. The right to write it covers no other file."""
        path = self.exchange / name
        try:
            remove(path)
            path.mkdir()
        except OSError as error:
            raise Outage(f"Cannot write {path}: {error.strerror}.") from None
        return path

    def relative(self, path: Path) -> str:
        """Make a path relative to `cwd`, so that it has no space, comma or bracket."""
        return os.path.relpath(path, self.cwd)

    def simple_command(self, name: str, command: str) -> str:
        """Return a line that runs the command, and that no agent's permission rules can misread."""
        if _PLAIN.fullmatch(command):
            return command
        return f"sh {self.relative(self.put(f'.{name}.sh', command))}"


@dataclass(frozen=True)
class Invocation:
    """Hold the input of one run of an agent."""

    folder: AgentFolder
    prompt: str
    prompt_file: Path
    repro_file: Path  # where it names the command that runs its new tests
    subject: str  # the words by which files are chosen
    runs: Sequence[str]  # the command lines that it may run
    programs: Path  # the folder of `branchwise-measure`
    calls: Path | None = None  # the folder in which that asks for experiments, if it may
    asks_for_test: bool = False
    usd: float | None = None  # its share of the budget
    keys: Sequence[str] = ()  # the variables that its shell must not get

    @property
    def prompt_argument(self) -> str:
        return clip(self.prompt, 30_000).replace("\0", "")  # the OS limits an argument's size

    def folder_flags(self, flag: str) -> list[str]:
        """Return the arguments that let it write `repro_file` and `calls`, if it is to use them."""
        folders = [self.repro_file.parent if self.asks_for_test else None, self.calls]
        return [part for each in folders if each for part in (flag, self.folder.relative(each))]

    def startup_script(self, first: str | None, unsets_keys_if: str = "") -> str:
        """Write a shell startup file that sources the user's file `first`.

        It then puts `programs` back on a PATH that a login shell has reset, and may unset the keys.
        """
        lines = [f"[ ! -r {shlex.quote(first)} ] || . {shlex.quote(first)}"] if first else []
        ours = shlex.quote(str(self.programs))
        lines.append(f'case ":$PATH:" in *:{ours}:*) ;; *) export PATH={ours}:"$PATH" ;; esac')
        if self.keys and unsets_keys_if:
            lines.append(f"if {unsets_keys_if}; then unset {shlex.join(self.keys)}; fi")
        return str(self.folder.put(".env", "\n".join([*lines, ""])))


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
class SessionLog:
    """Hold what the session log of an agent, or of one of its sub-agents, has shown so far."""

    is_subagent: bool = False
    is_busy: bool = False
    models: set[str] = field(default_factory=set)
    reply_limit: int = 0  # in tokens, if the log states it
    requests: dict[Hashable, Spent] = field(default_factory=dict)
    usd: float | None = None  # of the whole run, by the program's own count
    context: int = 0  # the tokens of its last request and reply
    growth: int = 0  # the bytes that were logged since

    def count(self, key: Hashable, spent: Spent) -> None:
        """Count an answered request once, however often it is logged under this key."""
        if spent.tokens != Tokens():
            if key not in self.requests:
                self.growth = 0
            self.requests[key], self.context = spent, spent.tokens.read + spent.tokens.written
            self.models.add(spent.model)


@dataclass
class Report:
    """Hold what an agent's events and session logs report about its run."""

    ended: bool = False  # it sent a final event
    words: str = ""  # its last message
    failure: str = ""  # the error that ended it, or that it was still retrying
    resets_at: float | None = None  # when its quota resets, in seconds since 1970
    out_of_share: bool = False  # it stopped at the dollars that it was given
    spent: list[Spent] = field(default_factory=list)
    usd: float | None = None  # by its own count
    is_counted: bool = False  # `spent` is all that it spent
    has_busy_subagent: bool = False
    # The largest requests, one of which may be under way. Without any, nothing bounds its spending.
    next_requests: list[Spent] = field(default_factory=list)
    unlogged: list[Spent] = field(default_factory=list)  # replies whose usage is only estimated

    def take_total(self, spent: list[Spent], usd: float | None = None) -> None:
        """Take a final event's count in place of the logs', unless a crash has left it empty."""
        if tokens_read(spent) or not tokens_read(self.spent):
            self.spent, self.usd, self.is_counted = spent, usd, True


@dataclass(frozen=True)
class AgentRun:
    """Describe how a run ended. API keys are masked in `report` and `prose`."""

    outcome: Outcome
    report: Report
    owes_events: bool
    has_events: bool
    prose: str  # its output other than events
    refusals: Refusals = field(default_factory=Refusals)

    @property
    def said(self) -> str:
        return self.report.failure or self.report.words or self.prose


class AgentProgram(ABC):
    """Adapt one agent program: build its command line, and parse its events."""

    title: str
    reports = False  # it prints events, and among them its usage
    counts_dollars = False  # it knows its prices, and stops at a sum
    opens_what_is_named = False  # it opens any file that its prompt names, and may edit it
    writes_outside = True  # it can write a file that is not in the repository
    session_field = "session_id"  # of the event that names its session
    reply_limit = 128_000  # tokens, the most that its maker's models write in one reply
    usual_model = ""  # its default, by which the cost of a run is estimated beforehand
    dearest_model = ""  # whose price bounds that of any model which it may choose

    def __init__(self, model: str | None = None) -> None:
        self.model = model

    @property
    def model_flags(self) -> list[str]:
        return ["--model", self.model] if self.model else []

    def offer(self, folder: AgentFolder, name: str, command: str) -> str | None:
        """Return the line by which the agent may run a command, or None if we cannot allow one."""
        return None

    async def log_in(self, login: Login) -> None:  # noqa: B027
        """Add what the program needs of the user's in order to call its API from a sandbox."""

    def busy(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Return a context that is held while the agent runs."""
        return contextlib.nullcontext()

    @abstractmethod
    async def start(self, invocation: Invocation) -> Start: ...

    def logs(self, session: str, folder: Path | None) -> Iterable[Path]:
        """Find the logs of a session and its sub-agents. A confined one has its own `folder`."""
        return ()

    def follow(self, record: dict[str, Any], log: SessionLog) -> None:  # noqa: B027
        """Take in one record of a session log."""

    def is_bare_reply(self, event: dict[str, Any]) -> bool:
        """Tell whether an event shows that a request was answered, but not what that cost."""
        return False

    def read(self, events: Sequence[dict[str, Any]], report: Report) -> Report:
        """Add what a run's events say to the report of its logs."""
        return report

    def summary(self, ran: AgentRun) -> str:
        """Return the agent's own summary of its change."""
        return ran.report.words


@contextlib.contextmanager
def open_log(path: Path, dir_fd: int | None = None) -> Iterator[BinaryIO]:
    """Open a log, or raise `OSError`. The model's code can put anything in its place."""

    def at_once(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=dir_fd)

    with open(path, "rb", opener=at_once) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_LOG:
            raise OSError(f"{path} is no log.")
        yield file


def events_in(output: bytes) -> list[dict[str, Any]]:
    """Parse the lines that are JSON objects. A kill can truncate the last one."""
    events = []
    for line in output.splitlines():
        with contextlib.suppress(ValueError, RecursionError):
            events.append(json.loads(line))
    return [event for event in events if isinstance(event, dict)]


def tokens_read(requests: Iterable[Spent]) -> int:
    return sum(each.tokens.read for each in requests)


def counts(usage: object, *names: str) -> list[int]:
    """Read the named counts from a usage object, with 0 for a missing one."""
    found = usage if isinstance(usage, dict) else {}
    return [max(0, int(as_score(found.get(name)) or 0)) for name in names]
