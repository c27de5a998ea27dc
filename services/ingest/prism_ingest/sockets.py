"""A JSON-RPC WebSocket with room for whole blocks."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from prism_core.logs import describe, public_url
from prism_ingest.rpc import SourceError

_MAX_FRAME_BYTES = 256 << 20


@asynccontextmanager
async def open_socket(url: str) -> AsyncIterator[ClientConnection]:
    """Turns every failure of the connection into a SourceError."""
    try:
        async with connect(
            url,
            max_size=_MAX_FRAME_BYTES,
            max_queue=2,
            open_timeout=15,
            close_timeout=1,
            ping_timeout=None,  # a pong can wait behind large frames; the watchdog sees a dead line
        ) as socket:
            yield socket
    except (OSError, WebSocketException) as error:
        raise SourceError(f"{public_url(url)}: {describe(error)}") from error
