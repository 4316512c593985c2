"""Reaching a server: unusual addresses, proxies and certificates."""

import contextlib
import os
import select
import socket
import socketserver
import threading

import pytest
from support import RIGHT, cli

from branchwise import InputError, Model


def test_an_azure_address_keeps_its_version(serve, monkeypatch):
    server = serve("ok")
    monkeypatch.setenv("MINE", "azure-key-000")
    path = "/openai/deployments/mine/chat/completions?api-version=2025-04-01-preview"
    for given in (path, path.replace("/chat/completions", "")):
        Model("m", server.url.removesuffix("/v1") + given, api_key_env="MINE").ask("hi")
    assert (server.paths, server.headers[0]["api-key"]) == ([path, path], "azure-key-000")
    with pytest.raises(InputError, match="no query"):
        Model("m", f"{server.url}?api-version=1&key=secret")


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("SSL_CERT_FILE", "/no/such.pem", "SSL_CERT_FILE=/no/such.pem"),
        ("ALL_PROXY", "gopher://me:secret@127.0.0.1:1", "The proxy in ALL_PROXY"),
    ],
)
def test_a_broken_variable_of_the_shell_is_named(variable, value, said, serve, shell_without_proxy):
    url = serve("ok").url.replace("127.0.0.1", "127.1")  # which is not taken for loopback
    env = shell_without_proxy | {variable: value}
    error = cli("solve", "Double.", "--model", "m", "--base-url", url, env=env, code=2).stderr
    assert said in error
    assert "secret" not in error


def test_a_socks_proxy_is_used(serve, shell_without_proxy):
    server = serve(RIGHT)
    with socks_to(server.server_port) as (port, connections):
        env = shell_without_proxy | {"ALL_PROXY": f"socks5://127.0.0.1:{port}"}
        url = server.url.replace("127.0.0.1", "127.1")
        assert "answered" in cli("doctor", "--base-url", url, env=env, code=None).stdout
    assert connections


@pytest.fixture
def shell_without_proxy():
    return {name: value for name, value in os.environ.items() if "PROXY" not in name.upper()}


@contextlib.contextmanager
def socks_to(port):
    """A SOCKS 5 proxy that leads to this port, whatever it is asked for."""
    connections = []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            for answer in (b"\5\0", b"\5\0\0\1" + bytes(6)):
                connections.append(self.request.recv(512))
                self.request.sendall(answer)
            with socket.create_connection(("127.0.0.1", port)) as far:
                other = {far: self.request, self.request: far}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65_536):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield proxy.server_address[1], connections
        proxy.shutdown()
