"""The proxy through which a confined command reaches its allowed hosts. All is on loopback."""

import asyncio
import contextlib
import sys

import pytest
from in_process import open_project
from support import repository

from branchwise.engine.errors import Outage
from branchwise.env import proxied
from branchwise.env.permissions import Permissions
from branchwise.env.proxy import Host, Proxy, Upstreams
from branchwise.process.command import Command, Limits

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"


@contextlib.asynccontextmanager
async def serving(handler):
    async def handle(reader, writer):
        with contextlib.closing(writer):
            await handler(reader, writer)

    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1]


def answering(seen, end=b"\r\n\r\n"):
    """A server that notes what it is sent, up to `end` and whatever has come with that."""

    async def handler(reader, writer):
        data = b""
        while end not in data:
            data += await reader.read(2**16)
        seen.append(data)
        writer.write(OK)

    return handler


async def ask(proxy, request):
    async with serving(proxy.serve) as port:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            writer.write(request.encode())
            return await reader.read()


@pytest.mark.parametrize(
    ("allowed", "asked", "is_covered"),
    [
        ("a.invalid:443", "https://A.invalid/v1", True),
        ("a.invalid:443", "a.invalid:80", False),
        ("a.invalid:443", "b.a.invalid:443", False),
        ("a.invalid:80", "http://a.invalid@b.invalid/", False),
        ("*.a.invalid:443", "c.b.a.invalid:443", True),
        ("*.a.invalid:443", "a.invalid:443", False),
        ("*.a.invalid:443", "ba.invalid:443", False),
        ("[::1]:80", "http://[::1]/", True),
    ],
)
def test_which_hosts_an_entry_covers(allowed, asked, is_covered):
    assert Host.of(allowed).covers(Host.of(asked)) == is_covered


def test_a_tunnel_passes_each_piece_on_before_the_next_comes():
    async def echo(reader, writer):
        while line := await reader.readline():
            writer.write(line)
        writer.write(b"end")

    async def main():
        async with serving(echo) as far:
            proxy = Proxy([f"127.0.0.1:{far}"], Upstreams({}))
            async with serving(proxy.serve) as port:
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
                writer.write(f"CONNECT 127.0.0.1:{far} HTTP/1.1\r\n\r\n".encode())
                assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
                for line in (b"one\n", b"two\n"):
                    writer.write(line)
                    assert await reader.readline() == line
                writer.write_eof()
                assert await reader.read() == b"end"
                writer.close()

    asyncio.run(main())


@pytest.mark.parametrize("line", ["CONNECT 127.0.0.1:{}", "GET http://127.0.0.1:{}/"])
def test_another_port_is_refused_and_noted(line):
    async def main():
        async with serving(answering(seen)) as allowed, serving(answering(seen)) as other:
            proxy = Proxy([f"127.0.0.1:{allowed}"], Upstreams({}))
            assert b" 403 " in await ask(proxy, f"{line.format(other)} HTTP/1.1\r\n\r\n")
            assert (proxy.refused, proxy.is_used, seen) == ([f"127.0.0.1:{other}"], False, [])

    seen = []
    asyncio.run(main())


@pytest.mark.parametrize(
    "head",
    [
        "GET / HTTP/1.1",
        "nonsense",
        "CONNECT a:x HTTP/1.1",
        "GET http://a.invalid/ HTTP/1.1\r\nA: \nB",
    ],
)
def test_a_malformed_request_is_answered(head):
    assert b" 400 " in asyncio.run(ask(Proxy([], Upstreams({})), f"{head}\r\n\r\n"))


def test_plain_http_goes_to_loopback_past_the_users_proxy():
    async def main():
        async with serving(answering(seen)) as far, serving(answering(unseen)) as upstream:
            proxy = Proxy([f"127.0.0.1:{far}"], Upstreams({"HTTP_PROXY": f"127.0.0.1:{upstream}"}))
            request = f"GET http://127.0.0.1:{far}/a?b HTTP/1.1\r\nHost: other\r\nX: y\r\n\r\n"
            assert await ask(proxy, request) == OK
            return (
                f"GET /a?b HTTP/1.1\r\nHost: 127.0.0.1:{far}\r\nx: y\r\nConnection: close\r\n\r\n"
            )

    seen, unseen = [], []
    assert ([asyncio.run(main()).encode()], []) == (seen, unseen)


@pytest.mark.parametrize(
    "body",
    ["Content-Length: 2\r\n\r\nab", "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n"],
)
def test_the_users_proxy_gets_one_request_and_their_password(body):
    async def main():
        end = body.partition("\r\n\r\n")[2].encode()
        async with serving(answering(seen, b"\r\n\r\n" + end)) as port:
            proxy = Proxy(
                ["a.invalid:80"], Upstreams({"http_proxy": f"http://u:p%40@127.0.0.1:{port}"})
            )
            second = "GET http://b.invalid/ HTTP/1.1\r\n\r\n"
            assert await ask(proxy, f"POST http://a.invalid/ HTTP/1.1\r\n{body}{second}") == OK

    seen = []
    asyncio.run(main())
    assert seen[0].startswith(b"POST http://a.invalid/ HTTP/1.1\r\n")
    assert b"Proxy-Authorization: Basic dTpwQA==" in seen[0]
    assert b"b.invalid" not in seen[0]


def test_a_tunnel_goes_through_the_users_proxy():
    async def main():
        async with serving(answering(seen)) as port:
            proxy = Proxy(["a.invalid:443"], Upstreams({"HTTPS_PROXY": f"127.0.0.1:{port}"}))
            assert await ask(proxy, "CONNECT a.invalid:443 HTTP/1.1\r\n\r\n") == OK

    seen = []
    asyncio.run(main())
    assert seen == [b"CONNECT a.invalid:443 HTTP/1.1\r\nHost: a.invalid:443\r\n\r\n"]


def test_the_users_variables():
    given = {"HTTPS_PROXY": "p.invalid:1", "NO_PROXY": ".a.invalid, 192.0.2.0/24"}
    upstreams = Upstreams(given | {"ALL_PROXY": "socks5://p.invalid:2"})
    names = ["b.invalid", "b.a.invalid", "192.0.2.1", "localhost"]
    assert [name for name in names if upstreams.to(Host(name, 443), "https")] == ["b.invalid"]
    assert upstreams.to(Host("b.invalid", 80), "http") is None
    with pytest.raises(Outage, match=r"HTTPS_PROXY.*--allow-network"):
        Upstreams({"HTTPS_PROXY": "socks5://p.invalid:2"})


CLIENT = """
import http.client, os, sys
allowed, other = sys.argv[1:]
proxy = os.environ["HTTP_PROXY"].removeprefix("http://")
for via, port in ((None, allowed), (proxy, allowed), (None, other), (proxy, other)):
    try:
        connection = http.client.HTTPConnection(via or f"localhost:{port}")
        connection.request("GET", f"http://localhost:{port}/")
        print(connection.getresponse().status)
    except OSError:
        print("denied")
"""


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
def test_a_confined_command_reaches_its_host_with_the_proxy_or_without(sandbox):
    async def main():
        environment = (project := await open_project(env={"sandbox": sandbox})).environment()
        async with serving(answering([])) as allowed, serving(answering(unseen)) as other:
            argv = [sys.executable, "-c", CLIENT, str(allowed), str(other)]
            permissions = Permissions(
                read=(sys.prefix, sys.base_prefix), hosts=(f"localhost:{allowed}",)
            )
            with contextlib.closing(environment):
                workspace, command = (
                    environment.open(project.base),
                    Command(argv, {}, limits=Limits(60)),
                )
                outcome, refusals = await proxied.run(workspace, command, permissions)
            assert outcome.output.split() == ["200", "200", "denied", "403"]
            assert (refusals, unseen) == (([f"localhost:{other}"], False), [])

    unseen = []
    repository({"a": ""})
    asyncio.run(main())
