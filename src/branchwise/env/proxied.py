"""Run a confined command together with the proxy through which it reaches its allowed hosts.

A host on loopback is reached directly, since many clients never use a proxy for one.
"""

import asyncio
import contextlib
import itertools
import os
import socket
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from branchwise.engine.errors import Outage
from branchwise.env.permissions import Permissions
from branchwise.env.proxy import Handler, Host, Proxy, Upstreams
from branchwise.env.workspace import Workspace
from branchwise.process import pool
from branchwise.process.command import Command, Outcome
from branchwise.repo.disk import remove

_PROXIES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy")
_EXEMPTIONS = ("NO_PROXY", "no_proxy")
VARIABLES = (*_PROXIES, *_EXEMPTIONS)
_LOOPBACK = ("127.0.0.1", "::1")
_INNER_PORT = 47128  # of the proxy, in a network that is the command's own
_FIRST_UNPRIVILEGED_PORT = 1024
_MAX_CONNECTIONS = 64  # of one command, which must not use up our file descriptors


class Refusals(NamedTuple):
    """The hosts that a command asked for in vain."""

    hosts: Sequence[str] = ()
    is_cut_off: bool = False  # It reached no other host either.


async def run(
    workspace: Workspace,
    command: Command,
    permissions: Permissions,
    hidden: Sequence[str] = (),
    upstreams: Upstreams | None = None,
) -> tuple[Outcome, Refusals]:
    """Run a command in a workspace. `upstreams` default to those of our own variables."""
    sandbox = (await workspace.environment.confinement()).sandbox.name
    if permissions.network or sandbox == "srt":  # which has its own proxy
        return await pool.run(await workspace.prepared(command, permissions, hidden)), Refusals()
    proxy = Proxy(permissions.hosts, upstreams or Upstreams(os.environ))
    local = [host for host in proxy.hosts if host.is_loopback]
    with contextlib.closing(_Servers()) as servers:
        if sandbox == "bubblewrap":
            # Inside, only the proxy can stand in for a port that takes privileges to open.
            is_direct = all(host.port >= _FIRST_UNPRIVILEGED_PORT for host in local)
            port = next(p for p in itertools.count(_INNER_PORT) if all(h.port != p for h in local))
            handlers = _forwarders(proxy, local * is_direct) | {(_LOOPBACK[0], port): proxy.serve}
            exchange = (await workspace.shared()).exchange
            command = replace(command, argv=[*servers.inside(exchange, handlers), *command.argv])
            permissions |= Permissions(read=_own_python())
        else:
            is_direct, port = True, servers.outside(proxy.serve)
            permissions |= Permissions(ports=(port, *(host.port for host in local)))
        exempt = dict.fromkeys(["localhost", *_LOOPBACK, *(host.name for host in local)])
        env = dict.fromkeys(_PROXIES, f"http://{_LOOPBACK[0]}:{port}")
        env |= dict.fromkeys(_EXEMPTIONS, ",".join(exempt) * is_direct)
        command = replace(command, env={**command.env, **env})
        outcome = await pool.run(await workspace.prepared(command, permissions, hidden))
    may_be_used = proxy.is_used or bool(local and permissions.ports)
    return outcome, Refusals(proxy.refused, bool(proxy.refused) and not may_be_used)


def _forwarders(proxy: Proxy, hosts: Sequence[Host]) -> dict[tuple[str, int], Handler]:
    """Map each address that a client may use for one of these hosts to what passes it on."""
    return {
        (address, host.port): partial(proxy.forward, host)
        for host in hosts
        for address in (_LOOPBACK if host.name in ("localhost", "0.0.0.0") else [host.name])
    }


def _own_python() -> tuple[str, ...]:
    """List what our interpreter needs in order to start: itself, and its libraries."""
    return os.path.realpath(sys.executable), os.path.dirname(sysconfig.get_path("stdlib"))


class _Servers:
    """Accept one command's connections, and drop them all when it has ended."""

    def __init__(self) -> None:
        self._loop, self._stack = asyncio.get_running_loop(), contextlib.ExitStack()
        self._tasks: set[asyncio.Task[None]] = set()

    def outside(self, handler: Handler) -> int:
        """Listen on this machine's loopback, and return the port."""
        listener = socket.create_server((_LOOPBACK[0], 0))
        self._listen(listener, handler)
        return int(listener.getsockname()[1])

    def inside(self, folder: Path, handlers: Mapping[tuple[str, int], Handler]) -> list[str]:
        """Return what must precede a command, so that we listen in its own network."""
        path = folder / "ports"
        remove(path)
        channel = self._stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        try:
            self._stack.callback(os.close, short := os.open(folder, os.O_PATH))
            channel.bind(f"/proc/self/fd/{short}/{path.name}")  # An address has at most 107 bytes.
        except OSError as error:
            raise Outage(f"Cannot make the socket {path}: {error.strerror}.") from None

        def receive() -> None:
            self._loop.remove_reader(channel)  # Any later message would be the command's own.
            for descriptor in socket.recv_fds(channel, 1, len(handlers))[1]:
                listener = socket.socket(fileno=descriptor)
                self._listen(listener, handlers[listener.getsockname()[:2]])

        self._loop.add_reader(channel, receive)
        self._stack.callback(self._loop.remove_reader, channel)
        script = (resources.files(f"{__package__}.sandbox") / "listen.py").read_text("utf-8")
        addresses = ",".join(f"{address}:{port}" for address, port in handlers)
        return [os.path.realpath(sys.executable), "-IS", "-c", script, str(path), addresses]

    def _listen(self, listener: socket.socket, handler: Handler) -> None:
        def accept() -> None:
            with contextlib.suppress(OSError):
                connection = listener.accept()[0]
                if len(self._tasks) >= _MAX_CONNECTIONS:
                    return connection.close()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._tasks.add(task := self._loop.create_task(_handle(connection, handler)))
                task.add_done_callback(self._tasks.discard)

        self._stack.enter_context(listener).setblocking(False)
        self._loop.add_reader(listener, accept)
        self._stack.callback(self._loop.remove_reader, listener)

    def close(self) -> None:
        self._stack.close()
        for task in self._tasks:
            task.cancel()


async def _handle(connection: socket.socket, handler: Handler) -> None:
    try:
        reader, writer = await asyncio.open_connection(sock=connection)
        with contextlib.closing(writer):
            await handler(reader, writer)
    except* (OSError, EOFError, ValueError):
        pass  # Either end may hang up or talk nonsense, which the other learns from the close.
