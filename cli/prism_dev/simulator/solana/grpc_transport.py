"""A gRPC server for streaming calls, over HTTP/2.

Like Yellowstone's own, it puts many messages in one frame. grpcio's server takes a round of its
event loop for each, which costs more than all of Prism does.
"""

import asyncio
import ssl
import struct
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

from grpc import StatusCode
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import ProtocolError

Status = tuple[StatusCode, str]
Handler = Callable[["Call"], Coroutine[Any, Any, Status]]

_PREFIX = struct.Struct(">xI")  # not compressed, and the length
_DATA = struct.Struct(">IxI")  # a frame's length over a type of 0, no flags, and its stream
_WRITE_BYTES = 1 << 18  # framing copies them, which is cheap while they fit the cache
_ROUND_TRIP_SECONDS = 0.01
_HEADERS = [(":status", "200"), ("content-type", "application/grpc")]


def pack(messages: Iterable[bytes]) -> bytes:
    return b"".join(part for each in messages for part in (_PREFIX.pack(len(each)), each))


class Call:
    def __init__(self, connection: "_Connection", stream: int, metadata: dict[Any, Any]) -> None:
        self._connection, self._h2, self._stream = connection, connection.h2, stream
        self._opened = False
        self.metadata: dict[str, str] = metadata
        self.incoming = asyncio.StreamReader()

    async def requests(self) -> AsyncIterator[bytes]:
        with suppress(asyncio.IncompleteReadError):
            while True:
                (size,) = _PREFIX.unpack(await self.incoming.readexactly(_PREFIX.size))
                yield await self.incoming.readexactly(size)

    async def open(self) -> None:
        self._h2.send_headers(self._stream, _HEADERS)
        self._opened = True
        await self._connection.flush()

    async def write(self, packed: bytes) -> None:
        """Waits while the client's window is full."""
        data = memoryview(packed)  # so that taking a part does not copy the rest
        while data:
            if (room := min(self._h2.local_flow_control_window(self._stream), _WRITE_BYTES)) > 0:
                await self._connection.send_data(self._stream, data[:room])
                data = data[room:]
            else:
                await self._connection.hear()

    async def run(self, handle: Handler) -> None:
        with suppress(OSError, ProtocolError):  # the client has gone
            code, details = await handle(self)
            status = [("grpc-status", str(code.value[0])), ("grpc-message", quote(details))]
            trailers = status if self._opened else _HEADERS + status
            self._h2.send_headers(self._stream, trailers, end_stream=True)
            await self._connection.flush()


class _Connection:
    def __init__(self, writer: asyncio.StreamWriter, handle: Handler) -> None:
        self.h2 = H2Connection(H2Configuration(client_side=False, header_encoding="utf-8"))
        self._heard = asyncio.Event()
        self._writer, self._handle = writer, handle
        self._calls: dict[int, tuple[Call, asyncio.Task[None]]] = {}

    async def flush(self) -> None:
        self._writer.write(self.h2.data_to_send())
        await self._writer.drain()

    async def send_data(self, stream: int, data: memoryview) -> None:
        """Frames it here: h2 takes a call and several copies for each frame, however small."""
        self.h2.outbound_flow_control_window -= len(data)
        self.h2.streams[stream].outbound_flow_control_window -= len(data)
        most = self.h2.max_outbound_frame_size
        parts: list[bytes | memoryview] = []
        for start in range(0, len(data), most):
            payload = data[start : start + most]
            parts += _DATA.pack(len(payload) << 8, stream), payload
        self._writer.write(b"".join(parts))
        await self._writer.drain()

    async def hear(self) -> None:
        """Waits for the client's next frames, for at least a network's round trip.

        On loopback, a client that sizes its window by the round trip would keep it tiny, and wake
        the server for every few messages.
        """
        transport = cast(asyncio.Transport, self._writer.transport)
        self._heard.clear()
        transport.pause_reading()
        try:
            await asyncio.sleep(_ROUND_TRIP_SECONDS)
        finally:
            transport.resume_reading()
        await self._heard.wait()

    async def serve(self, reader: asyncio.StreamReader) -> None:
        self.h2.initiate_connection()
        try:
            while data := await reader.read(65_536):
                for event in self.h2.receive_data(data):
                    self._take(event)
                self._writer.write(self.h2.data_to_send())
                self._heard.set()
        finally:
            for _, task in self._calls.values():
                task.cancel()

    def _take(self, event: events.Event) -> None:
        match event:
            case events.RequestReceived(stream_id=stream, headers=headers):
                call = Call(self, stream, dict(headers))
                self._calls[stream] = call, asyncio.create_task(call.run(self._handle))
            case events.DataReceived(stream_id=stream) if stream in self._calls:
                self._calls[stream][0].incoming.feed_data(event.data)
                self.h2.acknowledge_received_data(event.flow_controlled_length, stream)
            case events.StreamReset(stream_id=stream) if stream in self._calls:
                self._calls.pop(stream)[1].cancel()


class GrpcServer:
    def __init__(self, handle: Handler, tls: tuple[Path, Path] | None) -> None:
        """`tls` is a certificate file and its key file."""
        self._handle = handle
        self._writers: set[asyncio.StreamWriter] = set()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) if tls else None
        if self._tls and tls:
            self._tls.load_cert_chain(*tls)
            self._tls.set_alpn_protocols(["h2"])

    async def start(self, host: str, port: int) -> int:
        self._server = await asyncio.start_server(self._accept, host, port, ssl=self._tls)
        return int(self._server.sockets[0].getsockname()[1])

    async def stop(self) -> None:
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        with suppress(OSError, ProtocolError):
            await _Connection(writer, self._handle).serve(reader)
        self._writers.discard(writer)
        writer.transport.abort()
