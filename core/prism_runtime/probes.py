"""A service's own HTTP port: /metrics, /health and /ready."""

import json
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from prism_core.errors import PrismError
from prism_runtime.health import Health
from prism_runtime.settings import Settings
from prism_runtime.settings.endpoints import is_loopback


def serve_probes(
    settings: Settings, healths: Sequence[Health], metrics: Callable[[], bytes] = generate_latest
) -> None:
    """Serves from a background thread until the process ends."""
    began = time.monotonic()

    class Handler(BaseHTTPRequestHandler):
        def handle(self) -> None:
            with suppress(ConnectionError):  # a prober that gave up is not worth a traceback
                super().handle()

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            # A web page can point a name of its own at 127.0.0.1.
            if is_loopback(settings.metrics_host) and not is_loopback(
                self.headers["Host"] or "::1"
            ):
                refusal = "METRICS_HOST is loopback, so only loopback names are served"
                self._json(403, {"error": refusal, "status": 403})
            elif path in ("/metrics", "/"):
                self._reply(200, CONTENT_TYPE_LATEST, metrics())
            elif path == "/health":
                self._verdict([f"{loop} is stuck" for h in healths for loop in h.stuck()])
            elif path == "/ready":
                away = list(dict.fromkeys(why for each in healths for why in each.unready()))
                self._verdict(away if away or all(h.started for h in healths) else ["starting"])
            else:
                self._json(404, {"error": "not found", "status": 404})

        def _verdict(self, problems: list[str]) -> None:
            if problems:
                self._json(503, {"error": "; ".join(problems), "status": 503})
            else:
                self._json(200, {"status": "ok", "uptime_secs": int(time.monotonic() - began)})

        def _json(self, status: int, body: dict[str, str | int]) -> None:
            self._reply(status, "application/json", json.dumps(body).encode())

        def _reply(self, status: int, content_type: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    try:
        server = ThreadingHTTPServer((settings.metrics_host, settings.metrics_port), Handler)
    except OSError as error:
        raise PrismError(
            f"METRICS_PORT: cannot listen on {settings.metrics_host}:{settings.metrics_port}: "
            f"{error.strerror}"
        ) from error
    serve = partial(server.serve_forever, poll_interval=3600)  # nothing ever shuts it down
    threading.Thread(target=serve, name="probes", daemon=True).start()
