"""One HTTP listener for the metrics, the health check and the preview."""

from __future__ import annotations

import logging
import socket
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from ipaddress import ip_address
from secrets import token_hex
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec
from prometheus_client.exposition import choose_encoder

from ....common.errors import ActedgeError
from ...results import FrameResult
from ..base import BaseOutput
from ..settings import HttpSettings
from ..status import Status
from .metrics import registry_of
from .preview import Preview

logger = logging.getLogger(__name__)

_MOST_CONNECTIONS = 64
_SIDES = range(64, 1921)
_PAGE = {
    "/": ("preview.html", "text/html"),
    "/preview.css": ("preview.css", "text/css"),
    "/preview.js": ("preview.js", "text/javascript"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Listener(ThreadingTCPServer, BaseOutput):
    """Not an HTTPServer, which looks its own name up in DNS before it starts."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = _MOST_CONNECTIONS

    def __init__(self, settings: HttpSettings, status: Status) -> None:
        self.stats = status.new_output("http")
        self.status, self.registry = status, registry_of(status)
        self._slots = threading.Semaphore(_MOST_CONNECTIONS)
        self.host, port = settings.address
        self.address_family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            super().__init__((self.host, port), _Handler)
        except OSError as error:
            raise ActedgeError(
                f"Cannot listen on port {port} of {self.host}: {error.strerror}."
            ) from error
        bound, port = self.socket.getsockname()[:2]
        self.on_loopback = ip_address(bound).is_loopback
        wanted = self.on_loopback if settings.preview is None else settings.preview
        self.preview = Preview() if wanted else None
        if not wanted and settings.preview is None:
            logger.warning(
                "The preview is off, since other machines can reach this port and it has no login. "
                "To choose, set `preview` under [outputs.http] in a config file."
            )
        self.url = f"http://[{bound}]:{port}" if ":" in bound else f"http://{bound}:{port}"

    def __enter__(self) -> Listener:
        threading.Thread(target=self.serve_forever, args=[0.2], name="http", daemon=True).start()
        served = "Preview, /metrics" if self.preview else "/metrics"
        logger.info("%s and /healthz at %s", served, self.url)
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def write(self, result: FrameResult) -> None:
        if self.preview:
            self.preview.write(result)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        finally:
            self._slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        error = sys.exc_info()[1]
        if isinstance(error, Exception) and not isinstance(error, OSError):  # A client that left.
            self.stats.fail(error)


class _Handler(BaseHTTPRequestHandler):
    server: Listener
    timeout = 10

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        status, preview = self.server.status, self.server.preview
        if self.server.on_loopback and not self._is_addressed_to_loopback():
            # A web page can point a name of its own at 127.0.0.1, and would then see the cameras.
            self.send_error(HTTPStatus.FORBIDDEN, explain="Use localhost or 127.0.0.1 as the host")
        elif path == "/metrics":
            encode, kind = choose_encoder(self.headers.get("Accept", ""))
            self._send(encode(self.server.registry), kind)
        elif path == "/healthz":
            health = status.health()
            working = health["health"] in ("ok", "degraded")
            code = HTTPStatus.OK if working else HTTPStatus.SERVICE_UNAVAILABLE
            self._send(msgspec.json.encode(health) + b"\n", "application/json", code)
        elif preview and path == "/view":
            self._send_view(preview, dict(parse_qsl(query)))
        elif preview and path in _PAGE:
            name, kind = _PAGE[path]
            self._send(files(__package__).joinpath(name).read_bytes(), f"{kind}; charset=utf-8")
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """A page asks ten times a second."""

    def _is_addressed_to_loopback(self) -> bool:
        try:
            host = urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname or ""
            return host in ("localhost", self.server.host.lower()) or ip_address(host).is_loopback
        except ValueError:
            return False

    def _send_view(self, preview: Preview, query: dict[str, str]) -> None:
        """The state and every new picture in one answer: a browser has only six connections."""
        status = self.server.status
        sources = list(status.sources.items())
        try:
            after, side = int(query.get("after", 0)), int(query.get("side", 640))
            only = sources[int(query["only"])][0] if "only" in query else None
        except (ValueError, IndexError):
            self.send_error(HTTPStatus.BAD_REQUEST)
            return
        after, jpegs = preview.pictures(after, min(max(side, _SIDES[0]), _SIDES[-1]), only)
        state = status.health() | {
            "after": after,
            "sources": [each.summary() | {"people": each.people} for _, each in sources],
            "events": list(status.recent),
        }
        parts = {'name="state"': msgspec.json.encode(state)} | {
            f'name="{index}"; filename="{index}.jpg"': jpegs[source]
            for index, (source, _) in enumerate(sources)
            if source in jpegs
        }
        boundary = token_hex(16)
        body = b"".join(
            f"--{boundary}\r\nContent-Disposition: form-data; {name}\r\n\r\n".encode()
            + content
            + b"\r\n"
            for name, content in parts.items()
        )
        self._send(
            body + f"--{boundary}--\r\n".encode(), f"multipart/form-data; boundary={boundary}"
        )

    def _send(self, body: bytes, kind: str, code: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(code)
        for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
        self.server.stats.succeed()
