"""uvicorn, with the two things that endless responses need."""

import asyncio
import socket

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

DRAIN_SECONDS = 10


class _Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """ASGI has no way to drop a client that stopped reading: closing waits for it."""
        super().connection_made(transport)
        self.app_state = self.app_state | {"hang_up": transport.abort}


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                http=_Connection,
                ws="none",
                log_config=None,
                access_log=False,
                timeout_graceful_shutdown=DRAIN_SECONDS,
            )
        )
        self._feed = app.state.feed

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """A stream never finishes by itself, so the drain would wait its whole time."""
        self._feed.close()
        await super().shutdown(sockets)
