"""Run one command at a time in a small helper process, and kill all that the command leaves.

When the socket to branchwise closes, on a cancellation or a kill, the supervisor kills the
command's process tree and exits. It is single-threaded, so it can safely run Python between fork
and exec, where it applies limits and confinement.
"""

import contextlib
import ctypes
import os
import pickle
import resource
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from branchwise.process.command import REPORT_FD, Command, Guard, Limits, Outcome

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_POLL_SECONDS = 0.1  # seconds between checks of a process tree's memory, processes and files
_MAX_SLOWDOWN = 30  # times the time limit, however long the command waits for a core
_libc = ctypes.CDLL(None)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        _libc.prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def descendants() -> list[psutil.Process]:
    """List the supervisor's descendants. It is their subreaper, so orphans are included."""
    return psutil.Process().children(recursive=True)


class _Monitor:
    """Monitor one command, from its start until its last descendant is gone."""

    def __init__(self, command: Command, scratch: str, stack: contextlib.ExitStack) -> None:
        if command.guard:
            command = command.guard.prepare(command, scratch, stack)
        self.command, self.scratch = command, scratch
        self.guard = command.guard or Guard()
        stdin = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        stdin.write(command.stdin)
        stdin.seek(0)
        pipes = [os.pipe() for _ in range(3)]
        self.captured = {reader: bytearray() for reader, _ in pipes}
        for reader in self.captured:
            stack.callback(os.close, reader)
        out, err, report = (writer for _, writer in pipes)
        env = dict(command.env)
        if scratch:
            env |= dict.fromkeys(("TMPDIR", *command.scratch_names), scratch)
            env[REPORT_FD] = str(report)
        # Running Python before the exec triples the cost of a quick command, such as our own git.
        is_restricted = command.guard or command.limits != Limits()
        self.started = time.monotonic()
        try:
            self.child = subprocess.Popen(
                command.argv,
                cwd=command.cwd or scratch,
                env=env,
                stdin=stdin,
                stdout=out,
                stderr=err,
                pass_fds=[*self.guard.descriptors, *([report] if scratch else [])],
                start_new_session=True,
                preexec_fn=self._restrict if is_restricted else None,
            )
        except subprocess.SubprocessError:  # which says only that `_restrict` raised something
            os.write(err, b"\n")  # so that the read cannot block
            cause = os.read(pipes[1][0], 2**16).decode(errors="replace").strip()
            raise OSError(cause or "its limits cannot be set") from None
        finally:
            for writer in (out, err, report):
                os.close(writer)
        self.listener = self.exited = -1
        if (listener := self.guard.listener()) is not None:
            self.listener = listener
            stack.callback(os.close, listener)
        with contextlib.suppress(AttributeError, OSError):  # else the next poll sees the exit
            self.exited = os.pidfd_open(self.child.pid)
            stack.callback(os.close, self.exited)

    def _restrict(self) -> None:
        limits = self.command.limits
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for kind, value in (
            (resource.RLIMIT_CORE, 0),
            (resource.RLIMIT_DATA, limits.memory if limits.is_exact else None),
            (resource.RLIMIT_FSIZE, limits.file_size),
        ):
            if value is not None:
                with contextlib.suppress(ValueError):  # the user's own limit is lower still
                    resource.setrlimit(kind, (value, value))
        try:
            self.guard.enter()
        except Exception as error:
            os.write(2, str(error).encode())
            raise

    def wait(self, parent_socket: int) -> str | None:
        """Wait until the command exits or exceeds a limit. Return that limit's name, if any."""
        limits, poll = self.command.limits, select.poll()
        for descriptor in {parent_socket, self.listener, self.exited, *self.captured} - {-1}:
            poll.register(descriptor, select.POLLIN)
        next_check = self.started + _POLL_SECONDS
        while self.child.poll() is None:
            for descriptor, event in poll.poll(max(0, next_check - time.monotonic()) * 1000):
                if descriptor == parent_socket:
                    raise EOFError
                if descriptor == self.listener and event & select.POLLIN:
                    self.guard.answer(descriptor)
                elif descriptor not in self.captured or not self._read(descriptor):
                    poll.unregister(descriptor)
            if self.has_too_much_output():
                return "output"
            if time.monotonic() >= next_check:
                if limits.seconds is not None and self._is_timed_out(limits.seconds):
                    return "seconds"
                if exceeded := self._exceeded_size():
                    return exceeded
                next_check = time.monotonic() + _POLL_SECONDS
        return None

    def _read(self, descriptor: int) -> bool:
        data = os.read(descriptor, 2**16)
        self.captured[descriptor] += data
        return bool(data)

    def has_too_much_output(self) -> bool:
        limit = self.command.limits.output
        return limit is not None and sum(map(len, self.captured.values())) > limit

    def _is_timed_out(self, limit: float) -> bool:
        elapsed = time.monotonic() - self.started
        if elapsed < limit or not self.command.patient:
            return elapsed >= limit
        ran, waited = 0.0, 0.0
        for process in descendants():
            with contextlib.suppress(OSError):
                for thread in Path(f"/proc/{process.pid}/task").iterdir():
                    on_core, in_queue, _ = (thread / "schedstat").read_text().split()
                    ran, waited = ran + int(on_core) / 1e9, max(waited, int(in_queue) / 1e9)
        return max(ran, elapsed - waited, elapsed / _MAX_SLOWDOWN) >= limit

    def _exceeded_size(self) -> str | None:
        limits = self.command.limits
        if limits.memory is not None or limits.processes is not None:
            tree, memory = descendants(), 0
            if limits.processes is not None and len(tree) > 2 * limits.processes:
                return "processes"  # only without a guard, which refuses the fork itself
            for process in tree:
                with contextlib.suppress(psutil.Error):
                    memory += process.memory_info().rss
            if limits.memory is not None and memory > limits.memory:
                return "memory"
        if limits.scratch is not None:
            size = 0
            for folder, folders, files in os.walk(self.scratch):
                for name in folders + files:
                    with contextlib.suppress(OSError):
                        size += max(4096, os.lstat(os.path.join(folder, name)).st_blocks * 512)
            if size > limits.scratch:
                return "scratch"
        return None

    def end(self, grace: float) -> None:
        """Kill the process tree, then read what is left in the pipes."""
        deadline = time.monotonic() + grace
        if grace and self._alive():
            self._signal(signal.SIGTERM)
            while self._alive() and time.monotonic() < deadline:
                time.sleep(0.01)
        with contextlib.suppress(OSError):  # where there is no subreaper, the group is all we have
            os.killpg(self.child.pid, signal.SIGKILL)
        while self._alive():
            self._signal(signal.SIGKILL)
            time.sleep(0.001)
        for descriptor in self.captured:
            os.set_blocking(descriptor, False)
            with contextlib.suppress(BlockingIOError):
                while self._read(descriptor) and not self.has_too_much_output():
                    pass

    def _alive(self) -> bool:
        if self.child.poll() is None:
            return True
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return False
        return True

    def _signal(self, number: int) -> None:
        is_spared = number == signal.SIGTERM and self.guard.is_wrapper
        for process in descendants():
            with contextlib.suppress(psutil.Error):
                if not (is_spared and process.pid == self.child.pid):
                    process.send_signal(number)


def _run(command: Command, parent_socket: int) -> Outcome:
    with contextlib.ExitStack() as stack:
        scratch = ""
        if command.files is not None:
            folder = tempfile.TemporaryDirectory(prefix="branchwise-", ignore_cleanup_errors=True)
            scratch = os.path.realpath(stack.enter_context(folder))
            for name, content in command.files.items():
                Path(scratch, name).write_bytes(content)
        monitor, grace = _Monitor(command, scratch, stack), min(command.grace, 0.2)
        try:
            exceeded = monitor.wait(parent_socket)
            seconds, grace = time.monotonic() - monitor.started, command.grace
        finally:
            monitor.end(grace)
        # The folder's random name would make equal results differ.
        stdout, stderr, report = (
            bytes(data.replace(os.fsencode(scratch), b".") if scratch else data)
            for data in monitor.captured.values()
        )
        exceeded = exceeded or ("output" if monitor.has_too_much_output() else None)
        code = monitor.child.returncode
        code = code if exceeded else monitor.guard.status(code, stderr)
        return Outcome(code, stdout, stderr, report, exceeded, seconds)


def serve() -> None:
    """Run each command that arrives on standard input, a socket, and send back its outcome."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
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
