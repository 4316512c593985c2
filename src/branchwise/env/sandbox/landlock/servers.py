"""Ask the kernel which sockets wait at an address. Each is known by its inode."""

import contextlib
import ipaddress
import re
import socket
import struct
from collections.abc import Iterator

from branchwise.env.sandbox.seccomp.filters import error

Host = ipaddress.IPv4Address | ipaddress.IPv6Address
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST, _LISTEN = 4, 20, 0x301, 10
_HEADER = struct.Struct("IHHII")  # struct nlmsghdr
_REQUEST = struct.Struct("BBxxI2s46x")  # struct inet_diag_req_v2: family, protocol, states, port
_REPLY = struct.Struct("8x16s44xI")  # struct inet_diag_msg: address and inode
_TABLE_ROW = rb"(?m)^ *\d+: (\w+):%04X \S+ %s(?: +\S+){5} +(\d+)"
# The row of a stream that listens or of any datagram socket, and not that of a connection.
_UNIX_ROW = rb"(?m)^\S+ \w+ \w+ (?:00010000 \w+|\w+ 0002) \w+ +(\d+) %s$"


def host_of(packed: bytes) -> Host:
    """Read an IP address. One of IPv4 is the same whichever family of socket uses it."""
    host = ipaddress.ip_address(packed)
    return getattr(host, "ipv4_mapped", None) or host


def at_port(protocol: str, host: Host, port: int) -> set[int]:
    """Find each "tcp" or "udp" socket that could receive what is sent to this host and port."""
    return {
        inode
        for family in (socket.AF_INET, socket.AF_INET6)
        for local, inode in _bound(protocol, family, port)
        if local == host or host.is_unspecified or _is_wildcard_for(local, host)
    }


def _is_wildcard_for(local: Host, host: Host) -> bool:
    return local.is_unspecified and local.version >= host.version


def _bound(protocol: str, family: int, port: int) -> list[tuple[Host, int]]:
    if protocol == "tcp":  # Its table in /proc takes milliseconds to read.
        with contextlib.suppress(OSError):  # The kernel may lack the module tcp_diag.
            return list(_listening(family, port))
    return list(_in_table(protocol, family, port))


def _listening(family: int, port: int) -> Iterator[tuple[Host, int]]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _LISTEN, port.to_bytes(2))
    header = _HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP_REQUEST, 0, 0)
    kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
    with socket.socket(socket.AF_NETLINK, kind, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + request)
        replies = b""
        while replies := replies or kernel.recv(2**15):
            size, reply_type, *_ = _HEADER.unpack_from(replies)
            if reply_type != _BY_FAMILY:  # It is the end, with a status.
                if status := struct.unpack_from("i", replies, _HEADER.size)[0]:
                    raise error(-status)
                return
            address, inode = _REPLY.unpack_from(replies, _HEADER.size)
            yield host_of(address[:4] if family == socket.AF_INET else address), inode
            replies = replies[size + -size % 4 :]


def _in_table(protocol: str, family: int, port: int) -> Iterator[tuple[Host, int]]:
    state = b"%02X" % _LISTEN if protocol == "tcp" else b".."
    table = _table(protocol if family == socket.AF_INET else f"{protocol}6")
    for address, inode in re.findall(_TABLE_ROW % (port, state), table):
        words = [int(word, 16) for word in re.findall(rb"\w{8}", address)]
        yield host_of(struct.pack(f"{len(words)}I", *words)), int(inode)


def at_abstract_name(name: bytes) -> set[int]:
    row = _UNIX_ROW % re.escape(name.replace(b"\0", b"@"))
    return set(map(int, re.findall(row, _table("unix"))))


def _table(name: str) -> bytes:
    with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{name}", "rb") as table:
        return table.read()
    return b""  # The kernel has no IPv6.
