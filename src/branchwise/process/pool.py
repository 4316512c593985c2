"""Run commands through a pool of supervisor processes, each reused for later commands."""

import asyncio
import atexit
import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace

from branchwise.engine.errors import Outage
from branchwise.process.command import MIB, Command, Limits, Outcome


def own_python(module: str, function: str) -> list[str]:
    """Build the command line that calls a branchwise function in a new Python process."""
    path = [os.path.abspath(entry) for entry in sys.path if entry]
    start = f"import sys; sys.path[:] = {path!r}; from {module} import {function}; {function}()"
    return [sys.executable, "-I", "-c", start]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class _Supervisor:
    """Hold the socket to one supervisor process. Closing it kills the running command."""

    def __init__(self) -> None:
        self.connection, theirs = socket.socketpair()
        self.connection.setblocking(False)
        with theirs:
            self.process = subprocess.Popen(
                own_python("branchwise.process.supervisor", "serve"),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,  # a signal to our group must leave it time to clean up
            )
        _all.add(self)

    async def run(self, command: Command) -> Outcome | OSError:
        await asyncio.get_running_loop().sock_sendall(self.connection, pickle.dumps(command))
        size = int.from_bytes(await self._receive(8))
        answer: Outcome | OSError = pickle.loads(await self._receive(size))
        return answer

    async def _receive(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            more = await asyncio.get_running_loop().sock_recv(self.connection, size - len(data))
            if not more:
                raise ConnectionResetError(0, "its supervisor process was killed")
            data += more
        return data

    def close(self) -> None:
        _all.discard(self)
        self.connection.close()
        self.process.wait()


_all: set[_Supervisor] = set()
_idle: list[_Supervisor] = []


@atexit.register
def _close_all() -> None:
    for supervisor in list(_all):
        supervisor.close()


def _close_after_fork() -> None:
    # A forked child that kept these sockets open would keep commands alive after we die.
    for supervisor in _all:
        supervisor.connection.close()
    _all.clear()
    _idle.clear()


os.register_at_fork(after_in_child=_close_after_fork)


_followed: ContextVar[tuple[str, str] | None] = ContextVar("followed", default=None)


@contextlib.contextmanager
def followed(copy_to: str, stop_file: str) -> Iterator[None]:
    """Give these files to the commands with limits that this block, or a task of it, runs."""
    token = _followed.set((copy_to, stop_file))
    try:
        yield
    finally:
        _followed.reset(token)


async def run(command: Command) -> Outcome:
    """Run a command to completion. If cancelled, kill its process tree before returning."""
    if command.limits != Limits() and (files := _followed.get()):
        command = replace(command, copy_to=files[0], copies_errors=True, stop_file=files[1])
    supervisor = None
    try:
        try:
            supervisor = _idle.pop()
        except IndexError:
            supervisor = _Supervisor()
        answer = await supervisor.run(command)
        _idle.append(supervisor)
        supervisor = None
        if isinstance(answer, OSError):
            raise answer
        return answer
    except OSError as error:
        raise Outage(f"Cannot run {command.argv[0]}: {error.strerror or error}.") from None
    finally:
        if supervisor:
            supervisor.close()


def ending(outcome: Outcome) -> str:
    """Describe how a command ended, as a phrase to put after its name."""
    if outcome.exceeded == "seconds":
        return f"timed out after {outcome.limit:g} s"
    if outcome.exceeded == "processes":
        return f"started more than {outcome.limit} processes"
    if outcome.exceeded:
        what = "scratch files" if outcome.exceeded == "scratch" else outcome.exceeded
        return f"passed the limit of {outcome.limit / MIB:g} MiB of {what}"
    if outcome.code < 0:
        return f"was killed by a signal ({signal.strsignal(-outcome.code)})"
    return f"exited with status {outcome.code}"
