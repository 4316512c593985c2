"""Install the program `branchwise-measure`, and exchange calls and verdicts with it.

A call writes its summary to a numbered file, and the number to a named pipe. Its verdict comes back
in a file. That works in every sandbox, but the model's code can put anything in the same folder.
"""

import contextlib
import os
import re
import shlex
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from branchwise.agents.base import Feedback
from branchwise.agents.external.base import MEASURE, AgentFolder, AgentRun, open_log
from branchwise.engine.errors import Outage
from branchwise.engine.text import printable

STOP = 20  # the program's exit status when the agent should stop
_MESSAGES = {
    "AT_THE_END": "Nothing was measured: this strategy measures the files when the agent ends.",
    "GONE": "branchwise cannot be reached. Leave the files as they are, and end now.",
    "WAITING": "The measurement is still going on.",
}
_UNSEEN = "An earlier call may have ended before it could print its verdict, which was:"
_MAX_TEXT = 20_000
_PIPE_SIZE = 2**16


class Call(NamedTuple):
    number: int
    summary: str


def install(folder: AgentFolder, calls: Path | None) -> Path:
    """Write the program, and return its folder. Without `calls`, it refuses every call."""
    values = _MESSAGES | {"CALLS": str(calls or ""), "STOP": str(STOP)}
    source = (resources.files(__package__) / "measure.sh").read_text("utf-8")
    script = re.sub(r"@([A-Z_]+)@", lambda name: shlex.quote(values[name[1]]), source)
    program = folder.make("bin") / MEASURE
    try:
        program.write_bytes(os.fsencode(script))
        program.chmod(0o755)
    except OSError as error:
        raise Outage(f"Cannot write {program}: {error.strerror}.") from None
    return program.parent


class Channel:
    """Take the calls that arrive in a folder, in their order. No link there is followed."""

    def __init__(self, calls: Path) -> None:
        self.answers: list[str] = []
        self._rung, self._taken = deque[int](), set[int]()
        self._answered = 0  # the number of the last call that has its verdict
        self._folder: int | None = None
        try:
            os.mkfifo(calls / "bell")
            self._bell = os.open(calls / "bell", os.O_RDWR | os.O_NONBLOCK)
            self._folder = os.open(calls, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise Outage(f"Cannot make a pipe in {calls}: {error.strerror}.") from None

    def close(self) -> None:
        """Make every call that waits, and every later one, tell the agent to end."""
        if self._folder is not None:
            os.close(self._bell)
            os.close(self._folder)
            self._folder = None

    def take(self) -> Call | None:
        """Return the next call, if one has come."""
        if self._folder is None:
            return None
        if not self._rung:
            with contextlib.suppress(BlockingIOError):
                self._rung += map(int, re.findall(rb"\d{1,9}", os.read(self._bell, _PIPE_SIZE)))
        while self._rung:
            if (number := self._rung.popleft()) in self._taken:
                continue
            name = Path(f"{number}.summary")
            with contextlib.suppress(OSError), open_log(name, self._folder) as file:
                self._taken.add(number)
                return Call(number, printable(file.read(_MAX_TEXT).decode(errors="replace")))
        return None

    def answer(self, call: Call, feedback: Feedback) -> None:
        """Give a call its verdict, after that of the last one if that was killed as it waited."""
        text = printable(feedback.text)
        if self.answers and not self._exists(f"{self._answered}.seen"):
            text = f"{_UNSEEN}\n{self.answers[-1][-_MAX_TEXT:]}\n\nThis call:\n{text}"
        self.answers.append(text)
        self._answered = call.number
        try:
            self._write(f"{call.number}.verdict", f"{STOP * feedback.should_stop}\n{text}\n")
        except OSError:
            self.close()  # or else the call would wait for ever

    def _exists(self, name: str) -> bool:
        with contextlib.suppress(OSError):
            return bool(os.lstat(name, dir_fd=self._folder))
        return False

    def _write(self, name: str, text: str) -> None:
        """Write a file so that it appears whole."""
        draft, folder = f"{name}.draft", self._folder
        new = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
        with open(new, "w", encoding="utf-8") as file:
            file.write(text)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def without_answers(ran: AgentRun, answers: Iterable[str]) -> AgentRun:
    """Take out of a script's output and status what are only those of `branchwise-measure`.

    Otherwise a verdict could pass for its summary, or for an error of its provider.
    """
    ours = {line for text in [*answers, *_MESSAGES.values()] for line in text.split("\n") if line}

    def own(output: str) -> str:
        return "\n".join(line for line in output.split("\n") if line not in ours)

    outcome = replace(
        ran.outcome,
        code=0 if ran.outcome.code == STOP else ran.outcome.code,
        stdout=own(ran.outcome.stdout_text).encode(),
        stderr=own(ran.outcome.stderr_text).encode(),
    )
    return replace(ran, outcome=outcome, prose=own(ran.prose))
