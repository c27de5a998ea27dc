"""A webhook's endpoint on loopback, which verifies each request with `standardwebhooks`."""

import json
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from standardwebhooks import Webhook, WebhookVerificationError

from prism_domain.events.webhooks import subscriptions
from prism_domain.events.webhooks.filters import Wanted, read_types
from prism_runtime.postgres.connection import connect
from tests.support.stack import free_port

LOOPBACK = "127.0.0.1"


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes
    at: float

    @property
    def event(self):
        return json.loads(self.body)

    def signed_by(self, secret):
        with suppress(WebhookVerificationError):
            return bool(Webhook(secret).verify(self.body, self.headers))
        return False


class Receiver:
    """`answer` is a status, a status with headers, "hang" or "stream", or a function to one."""

    def __init__(self):
        self.port, self.answer, self.secrets = free_port(), 204, {}
        self.requests, self.accepted, self.forged = [], [], []
        self._server, self._open = None, set()

    def __enter__(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def handle(self):
                receiver._open.add(self.connection)
                with suppress(OSError):
                    super().handle()
                receiver._open.discard(self.connection)

            def do_POST(self):
                body = self.rfile.read(size := int(self.headers["content-length"]))
                if len(body) == size:  # else its sender was killed
                    receiver._take(self, Request(self.path, dict(self.headers), body, time.time()))

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

        self._server = Server((LOOPBACK, self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.socket.close()
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _take(self, handler, request):
        answer = self.answer(request) if callable(self.answer) else self.answer
        if not request.signed_by(self.secrets[request.path]):
            self.forged.append(request)
        self.requests.append(request)
        if answer == "hang":
            handler.rfile.read()
        elif answer == "stream":
            self.accepted.append(request)
            handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                handler.wfile.write(bytes(4096))
        else:
            status, headers = answer if isinstance(answer, tuple) else (answer, {})
            self.accepted += [request] * (status < 300)
            handler.send_response(status)
            for name, value in (headers | {"Content-Length": "0"}).items():
                handler.send_header(name, value)
            handler.end_headers()

    def url(self, path="/", host=LOOPBACK):
        return f"http://{host}:{self.port}{path}"

    def subscribe(self, stack, types="*", path="/", host=LOOPBACK, **only):
        """Returns the webhook's id."""
        wanted = Wanted(read_types([types]), **only)
        with connect(stack.settings) as connection:
            added = subscriptions.add(connection, self.url(path, host), wanted, LOOPBACK)
        self.secrets[path] = added["secret"]
        return added["id"]

    def events(self, path="/"):
        """Those that it accepted, in order, each once."""
        taken = [request.event for request in list(self.accepted) if request.path == path]
        return list({event["id"]: event for event in taken}.values())
