"""Run one command at a time in a small helper process, and kill all that the command leaves.

When the socket to branchwise closes, on a cancellation or a kill, the supervisor kills the
command's process tree and exits. It is single-threaded, so it can safely run Python between fork
and exec, where it applies limits and confinement.
"""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from branchwise.process import linux
from branchwise.process.command import Command, Outcome
from branchwise.process.monitor import Monitor

_RUNAWAY = ("memory", "processes")  # A command that passes these would grow during a grace period.


def _run(command: Command, parent_socket: int) -> Outcome:
    with contextlib.ExitStack() as stack:
        scratch = "" if command.files is None else _scratch_folder(stack)
        for name, content in (command.files or {}).items():
            Path(scratch, name).write_bytes(content)
        monitor, grace = Monitor(command, scratch, stack), min(command.grace, 0.2)
        try:
            exceeded = monitor.wait(parent_socket)
            seconds = time.monotonic() - monitor.started
            grace = 0 if exceeded in _RUNAWAY else command.grace
        finally:
            monitor.end(grace)
        # The folder's random name would make equal results differ.
        stdout, stderr, report = (
            bytes(data.replace(os.fsencode(scratch), b".") if scratch else data)
            for data in monitor.captured.values()
        )
        exceeded = exceeded or ("output" if monitor.has_too_much_output() else None)
        exceeded = exceeded or monitor.watch.exceeded_between_polls()
        code = monitor.tree.leader.wait()
        code = code if exceeded else monitor.guard.status(code, stderr)
        limit = getattr(command.limits, exceeded) if exceeded else 0
        return Outcome(code, stdout, stderr, report, exceeded, seconds, limit)


def _scratch_folder(stack: contextlib.ExitStack) -> str:
    """Make a folder with a short name, so that on macOS the path of a socket in it still fits."""
    folder = tempfile.TemporaryDirectory(prefix="bw-", ignore_cleanup_errors=True)
    return os.path.realpath(stack.enter_context(folder))


def serve() -> None:
    """Run each command that arrives on standard input, a socket, and send back its outcome."""
    linux.adopt_orphans()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    connection = socket.socket(fileno=0)
    requests = connection.makefile("rb")
    with contextlib.suppress(EOFError, ConnectionError, pickle.UnpicklingError):
        while True:
            answer: Outcome | OSError
            try:
                answer = _run(pickle.load(requests), connection.fileno())
            except (OSError, ValueError, subprocess.SubprocessError) as error:
                answer = error if isinstance(error, OSError) else OSError(str(error))
            data = pickle.dumps(answer)
            connection.sendall(len(data).to_bytes(8) + data)
