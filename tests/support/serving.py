"""The API in the test's own process, where limits can be lowered, and ways to read it."""

import asyncio
import socket
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx

from prism_api.app import create_app
from prism_api.database import Database
from prism_api.http.server import Server
from prism_runtime.health import Health
from tests.support.stack import settings_of


@contextmanager
def serve(stack, **env):
    """Yields an HTTP client, which also has the server's `app` and `health`."""
    settings = settings_of(stack.env | env)
    health = Health(60)
    database = Database(settings, health)
    server = Server(app := create_app(database, health, settings), threading.Event())

    async def run():
        await server.serve([listener])
        await database.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        # uvloop sets this in the real service. Without it, each reply waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=asyncio.run, args=(run(),))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        limits = httpx.Limits(max_connections=None)
        thread.start()
        try:
            with httpx.Client(base_url=address, timeout=60, limits=limits, verify=False) as http:
                http.app, http.health = app, health
                http.get("/health")
                yield http
        finally:
            server.should_exit = True
            thread.join()


def through(proxy, url):
    parts = urlsplit(url)
    user, at, _ = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{user}{at}127.0.0.1:{proxy.port}").geturl()


def get(http, path, **params):
    reply = http.get(path, params=params or None)
    assert reply.status_code == 200, reply.text
    return reply.json()


def iso(moment):
    return moment.isoformat().replace("+00:00", "Z")
