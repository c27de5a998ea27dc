"""Runs the API until SIGTERM or Ctrl-C."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import uvloop
from fastapi import FastAPI

from prism_api.app import create_app
from prism_api.database import Database, QueryFailed
from prism_api.http.server import Server
from prism_core.errors import PrismError
from prism_runtime.health import Health
from prism_runtime.probes import serve_probes
from prism_runtime.service import start_service
from prism_runtime.settings import Settings
from prism_runtime.settings.endpoints import is_loopback
from prism_runtime.stop import Stop

log = logging.getLogger(__name__)


def run(settings: Settings, extend: Callable[[FastAPI], None] = lambda _: None) -> None:
    health, stopping = Health(settings.liveness_seconds), Stop()
    # Once it has drained, uvicorn raises the signal again; by default that would kill us.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    _run(settings, health, stopping, extend, partial(serve_probes, settings, [health]))


def run_beside(settings: Settings) -> None:
    """In a process of several services, which has the signals and the probes."""
    service = start_service(settings, await_kafka=False)
    _run(settings, service.health, service.stopping, lambda _: None, lambda: None)


def _run(
    settings: Settings,
    health: Health,
    stopping: Stop,
    extend: Callable[[FastAPI], None],
    listening: Callable[[], None],
) -> None:
    database = Database(settings, health)
    extend(app := create_app(database, health, settings))
    with _listen(settings.api_host, settings.api_port) as listener:
        _state_access(settings)
        listening()
        uvloop.run(_serve(Server(app, stopping), listener, database, health))


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        raise PrismError(
            f"API_HOST, API_PORT: cannot listen on {host}:{port}: {error.strerror}"
        ) from error
    shown = f"[{host.strip('[]')}]" if ":" in host else host
    log.info("listening on http://%s:%d", shown, listener.getsockname()[1])
    return listener


def _state_access(settings: Settings) -> None:
    if keys := settings.accepted_keys:
        log.info("/api needs a key; API_KEYS holds %d", len(keys))
    elif "API_KEYS" in os.environ:
        log.warning("API_KEYS is empty, so /api is open as if it were not set")
    if not (keys or is_loopback(settings.api_host)):
        log.info("with no API_KEYS here, only an admin key reads the watch list and events")
    if keys := settings.accepted_admin_keys:
        log.info("changes need a key; ADMIN_KEYS holds %d", len(keys))
        if not settings.kafka_bootstrap_servers:
            log.warning("KAFKA_BOOTSTRAP_SERVERS is not set, so this API can change nothing")


async def _serve(
    server: Server, listener: socket.socket, database: Database, health: Health
) -> None:
    async with asyncio.TaskGroup() as group:
        watchers = [group.create_task(_beat(health)), group.create_task(_watch(database))]
        await server.serve([listener])
        for watcher in watchers:
            watcher.cancel()
    await database.close()


async def _beat(health: Health) -> None:
    while True:
        health.beat("the event loop")
        await asyncio.sleep(1)


async def _watch(database: Database) -> None:
    """Keeps the log and the metrics port's /ready true while no request comes."""
    while True:
        with suppress(QueryFailed):
            await database.check()
        await asyncio.sleep(4)
