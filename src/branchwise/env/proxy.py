"""Serve as an HTTP proxy that lets a confined command reach some hosts, and no others.

It checks only a connection's host and port, so any code in the sandbox can send anything to an
allowed host. It can go through the user's HTTP proxy, but not through a SOCKS proxy.
"""

import asyncio
import base64
import contextlib
import ipaddress
import re
import urllib.request
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from branchwise.engine.errors import Outage

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_NAME = re.compile(r"(\*\.)?[a-z0-9_.-]{1,253}|[0-9a-f:.]+")
_HEAD = re.compile(r"([A-Z]+) (\S+) (HTTP/1\.[01])\r\n((?:[\w.-]+:[^\r\n\0]*\r\n)*)\r\n", re.ASCII)
_REPLACED_HEADERS = ("host", "connection", "keep-alive", "proxy-authorization", "proxy-connection")
_BLOCK, _CONNECT_SECONDS = 2**16, 30


class Host(NamedTuple):
    name: str
    port: int

    @classmethod
    def of(cls, address: str) -> "Host":
        """Parse HOST:PORT or a URL. Raise ValueError for anything else."""
        parts = urlsplit(address if "://" in address else f"//{address}")
        name, port = parts.hostname or "", parts.port or _PORTS.get(parts.scheme)
        if not (port and _NAME.fullmatch(name)):
            raise ValueError("it names no host and port")
        return cls(name, port)

    def __str__(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return self.name == "localhost" or any(map(self.is_in, ("127.0.0.0/8", "::1", "0.0.0.0")))

    def is_in(self, network: str) -> bool:
        try:
            return ipaddress.ip_address(self.name) in ipaddress.ip_network(network, strict=False)
        except ValueError:
            return False

    def covers(self, other: "Host") -> bool:
        is_within = self.name.startswith("*.") and other.name.endswith(self.name[1:])
        return self.port == other.port and (self.name == other.name or is_within)


class Upstreams:
    """The user's own proxies, as their variables name them."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._by_scheme = {scheme: _upstream(scheme, variables) for scheme in ("http", "https")}
        self._exempt = variables.get("no_proxy") or variables.get("NO_PROXY", "")

    def to(self, host: Host, scheme: str) -> SplitResult | None:
        exempt = {"no": self._exempt}
        is_exempt = urllib.request.proxy_bypass_environment(str(host), exempt)  # type: ignore[attr-defined]
        is_exempt = is_exempt or any(host.is_in(each.strip()) for each in self._exempt.split(","))
        return None if is_exempt or host.is_loopback else self._by_scheme[scheme]


class Proxy:
    """Pass connections on to the allowed hosts, by way of the user's own proxy if they have one."""

    def __init__(self, hosts: Sequence[str], upstreams: Upstreams) -> None:
        self.hosts = list(dict.fromkeys(map(Host.of, hosts)))
        self.refused: list[str] = []
        self.is_used = False  # It has let a connection through.
        self._upstreams = upstreams

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer one request: a CONNECT, or one in plain HTTP."""
        try:
            method, target, version, headers = _parsed(await reader.readuntil(b"\r\n\r\n"))
            host = Host.of(target)
        except (ValueError, asyncio.LimitOverrunError):
            return _answer(writer, "400 Bad Request", "This is a proxy. Give it a whole URL.")
        if not any(each.covers(host) for each in self.hosts):
            self.refused += [] if str(host) in self.refused else [str(host)]
            return _answer(writer, "403 Forbidden", f"The sandbox denies the host {host}.")
        self.is_used, is_tunnel = True, method == "CONNECT"
        # Some clients ask for a tunnel even for plain HTTP.
        upstream = self._upstreams.to(host, "https" if is_tunnel and host.port != 80 else "http")
        try:
            far = await _connect(upstream or host)
        except OSError as error:
            cause = error.strerror or "no answer"
            return _answer(writer, "502 Bad Gateway", f"Cannot reach {host}: {cause}.")
        with contextlib.closing(far[1]):
            if not is_tunnel:
                request = _request_line(method, urlsplit(target), host, version, bool(upstream))
                return await _exchange((reader, writer), far, request, headers, upstream)
            if upstream:  # whose answer, of either kind, is the client's to read
                far[1].write(_head([f"CONNECT {host} {version}", f"Host: {host}"], upstream))
            else:
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await _relay((reader, writer), far)

    async def forward(
        self, host: Host, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Pass on a connection that a client has made to an allowed host, and not to its proxy."""
        self.is_used = True
        far = await _connect(host)
        with contextlib.closing(far[1]):
            await _relay((reader, writer), far)


def _upstream(scheme: str, variables: Mapping[str, str]) -> SplitResult | None:
    """Find the user's own proxy for a scheme."""
    for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"):
        if not (value := variables.get(name, "").strip()):
            continue
        with contextlib.suppress(ValueError):
            parts = urlsplit(value if "://" in value else f"http://{value}")
            if parts.scheme in ("http", "https") and Host.of(parts.geturl()):
                return parts
        if name.lower() != "all_proxy":  # which most clients ignore if it is for SOCKS
            raise Outage(
                f"The sandbox cannot use the proxy in {name}. Give one like http://HOST:PORT, or"
                " give --allow-network. Then resume."
            )
    return None


def _parsed(head: bytes) -> tuple[str, str, str, list[tuple[str, str]]]:
    if not (match := _HEAD.fullmatch(head.decode("latin-1"))):
        raise ValueError
    pairs = (line.partition(":") for line in match[4].split("\r\n")[:-1])
    return match[1], match[2], match[3], [(name.lower(), text.strip()) for name, _, text in pairs]


def _request_line(method: str, url: SplitResult, host: Host, version: str, is_whole: bool) -> str:
    """Write a request's line and its Host header anew, so that both name the checked host."""
    authority = str(host).removesuffix(":80")
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    return f"{method} {f'http://{authority}' * is_whole}{path} {version}\r\nHost: {authority}"


def _head(lines: Sequence[str], upstream: SplitResult | None) -> bytes:
    if upstream and upstream.username:
        login = unquote(f"{upstream.username}:{upstream.password or ''}").encode()
        lines = [*lines, f"Proxy-Authorization: Basic {base64.b64encode(login).decode()}"]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def _answer(writer: asyncio.StreamWriter, status: str, text: str) -> None:
    lines = [f"HTTP/1.1 {status}", f"Content-Length: {len(text.encode())}", "Connection: close"]
    writer.write(_head(lines, None) + text.encode())


async def _connect(to: Host | SplitResult) -> _Streams:
    host = to if isinstance(to, Host) else Host.of(to.geturl())
    is_tls = not isinstance(to, Host) and to.scheme == "https"
    async with asyncio.timeout(_CONNECT_SECONDS):
        return await asyncio.open_connection(*host, ssl=is_tls or None)


async def _exchange(
    near: _Streams,
    far: _Streams,
    request: str,
    headers: Sequence[tuple[str, str]],
    upstream: SplitResult | None,
) -> None:
    """Pass on one request and no more, since the user's own proxy would take a second anywhere."""
    given = dict(headers)
    is_chunked = "transfer-encoding" in given
    length = 0 if is_chunked else abs(int(given.get("content-length", 0)))
    replaced = (*_REPLACED_HEADERS, "content-length", "transfer-encoding")
    lines = [request, *(f"{name}: {text}" for name, text in headers if name not in replaced)]
    if is_chunked or "content-length" in given:
        lines.append("Transfer-Encoding: chunked" if is_chunked else f"Content-Length: {length}")
    far[1].write(_head([*lines, "Connection: close"], upstream))
    async with asyncio.TaskGroup() as group:
        body = _copy_chunks(near[0], far[1]) if is_chunked else _copy(near[0], far[1], length)
        sending = group.create_task(body)
        await _copy(far[0], near[1])
        sending.cancel()


async def _copy_chunks(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while size := abs(int((await reader.readline()).partition(b";")[0], 16)):
        writer.write(b"%x\r\n" % size)
        await _copy(reader, writer, size)
        await reader.readexactly(2)
        writer.write(b"\r\n")
    writer.write(b"0\r\n\r\n")


async def _copy(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, left: float = float("inf")
) -> None:
    """Copy bytes as they arrive, up to a count or else to their end."""
    while left and (data := await reader.read(int(min(left, _BLOCK)))):
        left -= len(data)
        writer.write(data)
        await writer.drain()


async def _relay(near: _Streams, far: _Streams) -> None:
    async def one_way(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await _copy(reader, writer)
        if writer.can_write_eof():
            writer.write_eof()
        else:
            writer.close()

    async with asyncio.TaskGroup() as group:
        group.create_task(one_way(near[0], far[1]))
        group.create_task(one_way(far[0], near[1]))
