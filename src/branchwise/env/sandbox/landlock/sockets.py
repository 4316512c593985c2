"""Let a command reach only its own sockets, and the ports and paths that it has been given.

The supervisor makes each IP socket and ties it to the loopback device. So a server on 0.0.0.0 is
not exposed, and no connection leaves the machine. It then checks each address, and makes the
connection itself, so that another thread cannot swap the address afterwards. Where it cannot
(`can_borrow`), and for a datagram, the kernel reads the address again after the check.
"""

import errno
import os
import socket
import struct
import sys
from collections.abc import Iterator

from branchwise.env.sandbox.base import Access
from branchwise.env.sandbox.landlock import paths, servers
from branchwise.env.sandbox.landlock.places import Places
from branchwise.env.sandbox.landlock.processes import open_files
from branchwise.env.sandbox.landlock.ruleset import Features
from branchwise.env.sandbox.seccomp import calls
from branchwise.env.sandbox.seccomp.calls import Call, Descriptor, Unfinished, Watch, as_int
from branchwise.env.sandbox.seccomp.filters import (
    Rule,
    checked,
    equal,
    error,
    libc,
    masked,
    unequal,
)
from branchwise.env.sandbox.seccomp.listener import MSG_FASTOPEN, interrupted

_PROTOCOLS = {socket.SOCK_STREAM: socket.IPPROTO_TCP, socket.SOCK_DGRAM: socket.IPPROTO_UDP}
_HOSTS = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}  # within a socket's address
_MESSAGE = struct.Struct("PiPNPNi0PI0P")  # struct mmsghdr, which begins with a struct msghdr
_RECIPIENT = struct.Struct("Pi")  # the start of both
_KIND, _MAX_ADDRESS, _MAX_MESSAGES = 0xF, 128, 1024
_DNS = 53  # Docker's firewall leads this port to its resolver, though no socket is seen there.
_MAX_WAIT = 0.005  # seconds for which one connection may keep the supervisor


class Sockets:
    def __init__(self, access: Access, places: Places, features: Features) -> None:
        self._access, self._places, self._features = access, places, features
        self._inodes: set[int] = set()  # of the IP sockets that were made for the command

    def watches(self) -> Iterator[Watch]:
        if not self._access.network:
            yield from ((Rule("socket", (equal(0, family),)), self._create) for family in _HOSTS)
        elif self._features.checks_socket_paths:
            return
        yield Rule("connect"), self._connect
        yield Rule("sendto", (unequal(4, 0),)), self._check_sending
        yield Rule("sendmsg", (masked(2, MSG_FASTOPEN, 0),)), self._check_sending
        yield Rule("sendmmsg"), self._check_sending

    def _create(self, call: Call) -> Descriptor:
        family, kind, protocol = map(as_int, call.arguments[:3])
        if kind & _KIND not in _PROTOCOLS:
            raise error(errno.EPERM)
        if protocol not in (0, _PROTOCOLS[socket.SocketKind(kind & _KIND)]):
            raise error(errno.EPROTONOSUPPORT)
        made = call.keep(checked(libc.socket(family, kind, protocol)))
        # Only a process with capabilities can undo this.
        checked(libc.setsockopt(made, socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo", 2))
        self._inodes.add(os.fstat(made).st_ino)
        return Descriptor(made, bool(kind & socket.SOCK_CLOEXEC))

    def _connect(self, call: Call) -> int | None:
        descriptor, pointer, size = call.arguments[:3]
        address = _read_address(call, pointer, size)
        if not calls.can_borrow():
            if _family(address) != socket.AF_UNSPEC:
                self._allowed(call, call.path_of(as_int(descriptor)), address)
            return None
        borrowed = call.borrow(as_int(descriptor))
        if _family(address) != socket.AF_UNSPEC:  # which only disconnects
            address = self._allowed(call, calls.own_path(borrowed), address)
        try:
            with interrupted(_MAX_WAIT):
                return checked(libc.connect(borrowed, address, len(address)))
        except InterruptedError:
            raise Unfinished from None

    def _check_sending(self, call: Call) -> None:
        for pointer, size in _recipients(call):
            if pointer and as_int(size):
                address = _read_address(call, pointer, size)
                self._allowed(call, call.path_of(as_int(call.arguments[0])), address)

    def _allowed(self, call: Call, sender: str, address: bytes) -> bytes:
        """Return an address as the supervisor must give it, or raise `OSError` to refuse it."""
        protocol = _protocol(sender)
        if protocol.startswith("unix") and _family(address) == socket.AF_UNIX:
            if not address[2:].startswith(b"\0"):
                return address[:2] + self._allowed_path(call, address[2:].partition(b"\0")[0])
            self._check_abstract_name(call, address[2:])
        elif protocol.startswith(("tcp", "udp")) and not self._access.network:
            self._check_port(protocol[:3], address)
        return address

    def _allowed_path(self, call: Call, path: bytes) -> bytes:
        file = paths.find(call, os.fsdecode(path))
        if not self._places.may_connect(file.path):
            raise error(errno.EACCES)
        return os.fsencode(file.link)

    def _check_abstract_name(self, call: Call, name: bytes) -> None:
        waiting = {f"socket:[{inode}]" for inode in servers.at_abstract_name(name)}
        for _, _, file in open_files(call) if waiting else ():
            waiting.discard(file)
            if not waiting:
                return
        raise error(errno.ECONNREFUSED)

    def _check_port(self, protocol: str, address: bytes) -> None:
        """Refuse as a network of the command's own would, on which nobody else has a port."""
        if (family := _family(address)) not in _HOSTS:
            raise error(errno.EAFNOSUPPORT)
        if len(address) < (place := _HOSTS[socket.AddressFamily(family)]).stop:
            raise error(errno.EINVAL)
        host, port = servers.host_of(address[place]), int.from_bytes(address[2:4])
        if not (host.is_loopback or host.is_unspecified):
            raise error(errno.ENETUNREACH)
        if protocol == "tcp" and str(host) == "127.0.0.1" and port in self._access.ports:
            return
        waiting = servers.at_port(protocol, host, port) if port else set()
        # A datagram can be sent to a port where nobody waits, and a connection cannot be made.
        if port == _DNS or not waiting <= self._inodes or (protocol == "tcp" and not waiting):
            raise error(errno.ECONNREFUSED)


def _protocol(path: str) -> str:
    """Return the kernel's name for a socket's protocol, such as "tcpv6" or "unix-stream"."""
    try:
        return os.getxattr(path, "system.sockprotoname").decode().lower()
    except OSError:
        raise error(errno.ENOTSOCK) from None


def _family(address: bytes) -> int:
    return int.from_bytes(address[:2], sys.byteorder)


def _read_address(call: Call, pointer: int, size: int) -> bytes:
    if not 0 <= as_int(size) <= _MAX_ADDRESS:
        raise error(errno.EINVAL)
    return call.read(pointer, as_int(size))


def _recipients(call: Call) -> Iterator[tuple[int, int]]:
    """Yield where in the caller's memory each address lies that a call sends to, and its size."""
    _, messages, count, _, pointer, size = call.arguments
    if call.name == "sendto":
        yield pointer, size
        return
    for number in range(min(count & 0xFFFFFFFF, _MAX_MESSAGES) if call.name == "sendmmsg" else 1):
        yield _RECIPIENT.unpack(call.read(messages + number * _MESSAGE.size, _RECIPIENT.size))
