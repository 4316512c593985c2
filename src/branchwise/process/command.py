"""What a keeper is asked to run, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

MIB = 2**20
REPORT_FD = "BRANCHWISE_REPORT_FD"


@dataclass(frozen=True)
class Limits:
    """None turns a limit off. Sizes are in bytes."""

    seconds: float | None = None
    output: int | None = None
    memory: int | None = None
    processes: int | None = None
    file_size: int | None = None
    scratch: int | None = None


class Guard(Protocol):
    """Confines a command. It lives in the keeper for as long as the command does."""

    def prepare(self, scratch: str, limits: Limits) -> None:
        """Called before the fork."""

    def enter(self) -> None:
        """Called in the child, just before it becomes the command."""

    def listener(self) -> int:
        """Called once after the fork: a descriptor that is readable when `answer` is due."""

    def answer(self, listener: int) -> None: ...


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str | None = None  # None: the scratch folder
    stdin: bytes = b""
    limits: Limits = Limits()
    # With files, even none, the command gets a scratch folder that holds them, as its TMPDIR.
    files: Mapping[str, bytes] | None = None
    scratch_names: Sequence[str] = ()  # more variables that name the scratch folder
    guard: Guard | None = None
    patient: bool = False  # time spent waiting for a core is not held against it
    grace: float = 0.0  # seconds between SIGTERM and SIGKILL


@dataclass(frozen=True)
class Outcome:
    code: int
    stdout: bytes = b""
    stderr: bytes = b""
    report: bytes = field(default=b"", repr=False)  # written to the descriptor in REPORT_FD
    exceeded: str | None = None  # the field of `Limits` for which it was ended
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return self.code == 0 and self.exceeded is None

    @property
    def output(self) -> str:
        return (self.stdout + self.stderr).decode(errors="replace")
