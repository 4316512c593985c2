"""Define the command that a supervisor process runs, and the outcome that it sends back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

MIB = 2**20
REPORT_FD = "BRANCHWISE_REPORT_FD"


@dataclass(frozen=True)
class Limits:
    """Limit the resources of a command and its descendants.

    None turns a limit off. Sizes are in bytes.
    """

    seconds: float | None = None
    output: int | None = None
    memory: int | None = None
    processes: int | None = None
    file_size: int | None = None
    scratch: int | None = None


class Guard(Protocol):
    """Confine a command. The guard lives in the supervisor for as long as the command runs."""

    def prepare(self, scratch: str, limits: Limits) -> None:
        """Set up the confinement, before the fork."""

    def enter(self) -> None:
        """Apply the confinement in the child process, just before the exec."""

    def listener(self) -> int:
        """Return a descriptor that becomes readable when `answer` must be called.

        The supervisor calls this once, after the fork.
        """

    def answer(self, listener: int) -> None:
        """Allow or deny the system call that the command is waiting on."""


@dataclass(frozen=True)
class Command:
    """Describe a process to run: its arguments, environment, input and limits."""

    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str | None = None  # None: the scratch folder
    stdin: bytes = b""
    limits: Limits = Limits()
    # With files, even none, the command gets a scratch folder that holds them, as its TMPDIR.
    files: Mapping[str, bytes] | None = None
    scratch_names: Sequence[str] = ()  # more variables that name the scratch folder
    guard: Guard | None = None
    patient: bool = False  # time spent waiting for a CPU core does not count towards the limit
    grace: float = 0.0  # seconds between SIGTERM and SIGKILL


@dataclass(frozen=True)
class Outcome:
    """Hold a finished command's exit code and output.

    Read the output through `output`, `stdout_text` or `stderr_text`, which replace invalid UTF-8.
    Use the bytes only where they must stay exact, as for a file's content or name.
    """

    code: int
    stdout: bytes = b""
    stderr: bytes = b""
    report: bytes = field(default=b"", repr=False)  # written to the descriptor in REPORT_FD
    exceeded: str | None = None  # the field of `Limits` that it was killed for exceeding
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return self.code == 0 and self.exceeded is None

    @property
    def stdout_text(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def stderr_text(self) -> str:
        return self.stderr.decode(errors="replace")

    @property
    def output(self) -> str:
        """Return standard output followed by standard error, as text."""
        return self.stdout_text + self.stderr_text
