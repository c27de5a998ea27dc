"""JSON-RPC over a WebSocket with room for whole blocks."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from itertools import count
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from prism_nodes.errors import (
    HttpError,
    NoSubscription,
    RpcError,
    SourceError,
    is_refusal,
)
from prism_nodes.rpc import Reply, Rpc, parse, request
from prism_nodes.usage import count_bytes, count_calls
from prism_runtime.logs import describe, public_url

_MAX_FRAME_BYTES = 256 << 20
_REPLY_SECONDS = 60


class _Counted(ClientConnection):
    """Counts here, so that no user of a socket can forget to."""

    def __init__(self, url: str, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._url = url

    async def send(self, message: Any, *args: Any, **options: Any) -> None:
        sent = json.loads(message)
        for call in sent if isinstance(sent, list) else [sent]:
            count_calls(self._url, call["method"])
        await super().send(message, *args, **options)

    async def recv(self, decode: bool | None = None) -> Any:
        message = await super().recv(decode)
        count_bytes(self._url, len(message))
        return message


@asynccontextmanager
async def open_socket(url: str) -> AsyncIterator[ClientConnection]:
    """Turns every failure of the connection into a SourceError."""
    try:
        async with connect(
            url,
            create_connection=partial(_Counted, url),  # type: ignore[arg-type]
            max_size=_MAX_FRAME_BYTES,
            max_queue=2,
            open_timeout=15,
            close_timeout=1,
            ping_timeout=None,  # a pong can wait behind large frames; the watchdog sees a dead line
        ) as socket:
            yield socket
    except InvalidStatus as error:
        raise HttpError(public_url(url), error.response.status_code) from error
    except (OSError, WebSocketException) as error:
        raise SourceError(f"{public_url(url)}: {describe(error)}") from error


@asynccontextmanager
async def subscription(url: str, method: str, params: list[Any]) -> AsyncIterator[ClientConnection]:
    """Raises NoSubscription if the node is there, and refuses."""
    subscribed = False
    try:
        async with open_socket(url) as socket:
            await socket.send(json.dumps(request(method, params)))
            parse(await socket.recv(decode=False), Reply).unwrap(object)
            subscribed = True
            yield socket
    except SourceError as error:
        if subscribed or not (isinstance(error, RpcError) or is_refusal(error)):
            raise
        raise NoSubscription(f"{public_url(url)} refuses {method}: {error}") from error


class SocketRpc(Rpc):
    """Concurrent calls over one connection, which the next call opens again once it is lost."""

    def __init__(self, url: str, per_second: float = 0) -> None:
        super().__init__(url, per_second)
        self._numbers = count(1)
        self._connection: _Connection | None = None

    async def _exchange(self, method: str, each: list[list[Any]]) -> list[Reply]:
        if self._connection is None or self._connection.task.done():
            self._connection = _Connection(self.url)
        bodies = [request(method, params, next(self._numbers)) for params in each]
        return await asyncio.gather(*map(self._connection.ask, bodies))

    async def close(self) -> None:
        if self._connection:
            self._connection.task.cancel()
            await asyncio.wait([self._connection.task])


class _Connection:
    def __init__(self, url: str) -> None:
        self._outgoing: asyncio.Queue[str] = asyncio.Queue()
        self._waiting: dict[object, asyncio.Future[Reply]] = {}
        self._problem = f"{public_url(url)} did not answer in {_REPLY_SECONDS} s"
        self.task = asyncio.create_task(self._run(url))

    async def ask(self, body: dict[str, Any]) -> Reply:
        reply = self._waiting[body["id"]] = asyncio.Future()
        self._outgoing.put_nowait(json.dumps(body))
        try:
            either: list[asyncio.Future[Any]] = [reply, self.task]
            await asyncio.wait(either, timeout=_REPLY_SECONDS, return_when="FIRST_COMPLETED")
        finally:
            del self._waiting[body["id"]]
        if not reply.done():
            self.task.cancel()
            raise SourceError(self._problem)
        return reply.result()

    async def _run(self, url: str) -> None:
        try:
            async with open_socket(url) as socket:
                sending = asyncio.create_task(self._send(socket))
                try:
                    while True:
                        reply = parse(await socket.recv(decode=False), Reply)
                        if (waiting := self._waiting.get(reply.id)) and not waiting.done():
                            waiting.set_result(reply)
                finally:
                    sending.cancel()
        except SourceError as error:
            self._problem = str(error)

    async def _send(self, socket: ClientConnection) -> None:
        while True:
            await socket.send(await self._outgoing.get())
