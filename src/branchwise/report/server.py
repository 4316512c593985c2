"""Serve a run's live page, read-only, on loopback. Every request needs the address's token."""

import contextlib
import json
import secrets
import socketserver
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs

from branchwise.engine.errors import InputError
from branchwise.engine.masking import masked
from branchwise.engine.text import as_bytes
from branchwise.report.live import Live, Seen

_HOST = "127.0.0.1"
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, port: int, follow: Callable[[], Live]) -> None:
        """Bind the port before reading the run, which takes seconds if the run is large."""
        try:
            super().__init__((_HOST, port), _Handler)
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port}: {error.strerror}. Give another --port, or leave it"
                " out for a free one."
            ) from None
        port, self.live, self.token = self.server_address[1], follow(), secrets.token_urlsafe(24)
        self.address = f"http://{_HOST}:{port}/?token={self.token}"
        # Any other host name may be a DNS rebinding attack.
        names = (_HOST, "localhost")
        self.hosts = {f"{name}:{port}" for name in names} | set(names if port == 80 else ())


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the page was closed while it waited
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, since every request's address holds the token."""

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        given = {name: values[-1] for name, values in parse_qs(query).items()}
        token = as_bytes(given.get("token", ""))
        if self.headers.get("Host", "").lower() not in self.server.hosts:
            self._send(HTTPStatus.FORBIDDEN, "Use the address that `branchwise show` printed.")
        elif not secrets.compare_digest(token, self.server.token.encode()):
            self._send(HTTPStatus.FORBIDDEN, "Use the whole address, with its token.")
        else:
            try:
                self._answer(path, given)
            except InputError as error:
                self._send(HTTPStatus.SERVICE_UNAVAILABLE, masked(str(error)))

    def _answer(self, path: str, given: dict[str, str]) -> None:
        if path == "/":
            self._send(HTTPStatus.OK, self.server.live.page(), "text/html")
        elif path == "/news" and (seen := _seen(given.get("seen", ""))):
            self._send(HTTPStatus.OK, json.dumps(self.server.live.news(seen)), "application/json")
        else:
            self._send(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
        body = as_bytes(text)
        self.send_response(status)
        content = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (_HEADERS | content).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def _seen(text: str) -> Seen | None:
    try:
        reading, nodes, calls, reevaluations, findings, events = text.split(",")
        return Seen(reading, int(nodes), int(calls), int(reevaluations), findings, events)
    except ValueError:
        return None
