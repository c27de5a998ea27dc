"""A proxy on loopback that counts the JSON-RPC calls which pass, each of a batch too."""

import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace
from urllib.parse import urlsplit

import msgspec


@contextmanager
def counting(url):
    """Yields its `url`, the `calls` by method, and when the `first` came."""
    seen = SimpleNamespace(calls=Counter(), first=None)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            with closing(HTTPConnection(urlsplit(url).netloc)) as self.node, suppress(OSError):
                super().handle()

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            asked = msgspec.json.decode(body)
            seen.first = seen.first or time.monotonic()
            seen.calls.update(c["method"] for c in (asked if isinstance(asked, list) else [asked]))
            self.node.request("POST", "/", body, {"Content-Type": "application/json"})
            reply = self.node.getresponse()
            answer = reply.read()
            self.send_response(reply.status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024  # Ponder opens many connections at once

    with Server(("127.0.0.1", 0), Handler) as server:
        seen.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield seen
        finally:
            server.shutdown()
