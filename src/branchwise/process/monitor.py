"""Start one command in the supervisor, collect its output, and end it with all that it started."""

import contextlib
import os
import resource
import select
import signal
import subprocess
import tempfile
import time
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from branchwise.process import limits, linux
from branchwise.process.command import REPORT_FD, Command, Guard, Limits
from branchwise.process.tree import TrackedTree, Tree

_POLL_SECONDS = 0.1
_WRAPPER_PROCESSES = 2  # the wrapper itself, and the first process of its namespace


class Monitor:
    """Monitor one command, from its start until its last descendant is gone."""

    def __init__(self, command: Command, scratch: str, stack: contextlib.ExitStack) -> None:
        pipes = [os.pipe() for _ in range(3)]  # for its output, its errors and its report
        self.captured = {reader: bytearray() for reader, _ in pipes}
        for reader in self.captured:
            stack.callback(os.close, reader)
            os.set_blocking(reader, False)
        self._copies: dict[int, BinaryIO] = {}
        if command.copy_to:
            copy = stack.enter_context(open(command.copy_to, "xb"))  # noqa: SIM115
            self._copies = {reader: copy for reader, _ in pipes[: 1 + command.copies_errors]}
        self.tree = Tree() if linux.IS_HERE else TrackedTree()
        writers = [writer for _, writer in pipes]
        try:
            env = {**command.env, **self.tree.variables}
            if scratch:
                env |= dict.fromkeys(("TMPDIR", *command.scratch_names), scratch)
                env[REPORT_FD] = str(writers[2])
            command = replace(command, env=env)
            self.command = (
                command.guard.prepare(command, scratch, stack) if command.guard else command
            )
            self.guard = self.command.guard or Guard()
            self._start(scratch, *writers)
        finally:
            for writer in writers:
                os.close(writer)
        if (listener := self.guard.listener()) is not None:
            stack.callback(os.close, listener)
        self._listener, self._exited = listener, _exit_notice(self.tree.leader.pid, stack)
        exempt = _WRAPPER_PROCESSES if self.guard.is_wrapper else 0
        self.watch = limits.Watch(self.command.limits, self.tree, scratch, exempt, command.patient)

    def _start(self, scratch: str, out: int, err: int, report: int) -> None:
        command, restrict = self.command, None
        # Running Python before the exec triples the cost of a quick command, such as our own git.
        if command.guard or command.limits != Limits():
            restrict = partial(self._restrict, limits.for_the_kernel(command.limits))
        with tempfile.TemporaryFile() as stdin:
            stdin.write(command.stdin)
            stdin.seek(0)
            self.started = time.monotonic()
            try:
                self.tree.leader = subprocess.Popen(
                    command.argv,
                    cwd=command.cwd or scratch,
                    env=command.env,
                    stdin=stdin,
                    stdout=out,
                    stderr=err,
                    pass_fds=[*self.guard.descriptors, *([report] if scratch else [])],
                    start_new_session=True,
                    preexec_fn=restrict,
                )
            except subprocess.SubprocessError:  # which says only that `_restrict` raised something
                self._read_the_rest()
                cause = b"".join(self.captured.values()).decode(errors="replace").strip()
                raise OSError(cause or "its limits cannot be set") from None

    def _restrict(self, resources: dict[int, int]) -> None:
        linux.die_with_parent()
        linux.die_first_without_memory()
        for kind, value in resources.items():
            resource.setrlimit(kind, (value, value))
        try:
            self.guard.enter()
        except Exception as error:
            os.write(2, str(error).encode())
            raise

    def wait(self, parent_socket: int) -> str | None:
        """Wait until the command exits or exceeds a limit. Return that limit's name, if any."""
        watched = {parent_socket, self._exited, *self.captured}
        watched.update([] if self._listener is None else [self._listener])
        next_check = self.started + _POLL_SECONDS
        while self.tree.reap() and self.tree.leader.returncode is None:
            for ready in select.select(watched, [], [], max(0, next_check - time.monotonic()))[0]:
                if ready == parent_socket:
                    raise EOFError
                if not self._attend_to(ready):
                    watched.remove(ready)
            if self.has_too_much_output():
                return "output"
            if (now := time.monotonic()) >= next_check:
                if self.command.stop_file and os.path.exists(self.command.stop_file):
                    return "seconds"
                if exceeded := self.watch.exceeded(now - self.started):
                    return exceeded
                next_check = time.monotonic() + _POLL_SECONDS
        return None

    def _attend_to(self, descriptor: int) -> bool:
        """Deal with a descriptor that is ready, and say whether more may come from it."""
        if descriptor in self.captured:
            return self._read(descriptor)
        if descriptor == self._exited:
            with contextlib.suppress(OSError):  # Only a pipe has something to read.
                os.read(descriptor, 2**16)
            return True
        poll = select.poll()  # which, unlike `select`, tells a request from the listener's end
        poll.register(descriptor, select.POLLIN)
        events = sum(event for _, event in poll.poll(0))
        if events & select.POLLIN:
            self.guard.answer(descriptor)
        return not events & select.POLLHUP

    def _read(self, descriptor: int) -> bool:
        data = os.read(descriptor, 2**16)
        self.captured[descriptor] += data
        if copy := self._copies.get(descriptor):
            copy.write(data)
            copy.flush()
        return bool(data)

    def _read_the_rest(self) -> None:
        for descriptor in self.captured:
            with contextlib.suppress(BlockingIOError):
                while self._read(descriptor) and not self.has_too_much_output():
                    pass

    def has_too_much_output(self) -> bool:
        limit = self.command.limits.output
        return limit is not None and sum(map(len, self.captured.values())) > limit

    def end(self, grace: float) -> None:
        """Kill the process tree, then read what is left in the pipes."""
        if grace:
            self.tree.terminate(grace, self.guard.is_wrapper, self._answer_for)
        self.tree.kill()
        self._read_the_rest()

    def _answer_for(self, seconds: float) -> None:
        """Wait, and answer a system call meanwhile, since a command makes some as it cleans up."""
        listeners = [] if self._listener is None else [self._listener]
        for ready in select.select(listeners, [], [], seconds)[0]:
            self._attend_to(ready)


def _exit_notice(pid: int, stack: contextlib.ExitStack) -> int:
    """Open a descriptor that becomes readable when this child exits, if not before."""
    if (notice := linux.exit_descriptor(pid)) is None:
        notice, writer = os.pipe()
        stack.callback(os.close, writer)
        os.set_blocking(writer, False)
        stack.callback(
            signal.set_wakeup_fd, signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        )
        stack.callback(
            signal.signal, signal.SIGCHLD, signal.signal(signal.SIGCHLD, lambda *_: None)
        )
    stack.callback(os.close, notice)
    return notice
