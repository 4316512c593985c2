"""Define the command that a supervisor process runs, and the outcome that it sends back."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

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
    # An exact limit refuses the allocation or the fork itself. That suits a small program, but
    # would break compilers, sanitizers and GPU libraries, which reserve far more than they use.
    is_exact: bool = True


class Guard:
    """Confine a command. The guard lives in the supervisor for as long as the command runs."""

    is_wrapper = False  # It runs the command under a program that must outlast a grace period.
    descriptors: Sequence[int] = ()  # which that program inherits

    def prepare(self, command: "Command", scratch: str, stack: ExitStack) -> "Command":
        """Set up the confinement before the fork, and return the command to start."""
        return command

    def enter(self) -> None:
        """Apply the confinement in the child process, just before the exec."""

    def listener(self) -> int | None:
        """Return a descriptor that becomes readable when `answer` must be called, if there is one.

        The supervisor calls this once, after the fork.
        """
        return None

    def answer(self, listener: int) -> None:
        """Allow or deny the system call that the command is waiting on."""

    def status(self, code: int, stderr: bytes) -> int:
        """Return the command's own exit status, or raise `OSError` if it never started."""
        return code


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
    copy_to: str | None = None  # a new file that also gets its standard output, as that arrives
    copies_errors: bool = False  # its standard error goes there too
    stop_file: str | None = None  # once this exists, the command ends as if it had timed out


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
    exceeded: str | None = None  # the field of `Limits` that it exceeded
    seconds: float = 0.0
    limit: float = 0  # the value of that field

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
