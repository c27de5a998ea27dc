"""uvicorn, with limits on each connection and a drain that ends the streams."""

import asyncio
import socket
import threading

import uvicorn
from fastapi import FastAPI

from prism_api.http.connection import LimitedProtocol

DRAIN_SECONDS = 10


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI, stopping: threading.Event) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                http=LimitedProtocol,
                ws="none",
                log_config=None,
                access_log=False,
                timeout_graceful_shutdown=DRAIN_SECONDS,
            )
        )
        self._hubs = app.state.row_hub, app.state.feed_hub
        self._primary, self._stopping = app.state.primary, stopping

    async def main_loop(self) -> None:
        """uvicorn's wakes ten times a second. Its tick 0 renews the Date header."""
        while not (await self.on_tick(0) or self._stopping.is_set()):  # noqa: ASYNC110
            await asyncio.sleep(0.5)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """A stream never finishes by itself, so the drain would wait its whole time."""
        for hub in self._hubs:
            hub.close()
        await super().shutdown(sockets)
        self._primary.close()
