"""A two-way gRPC call, driven by the thread that reads it.

grpcio's own two-way calls pass every message between threads, at five times the CPU, and can hide
the server's status behind a failed write. Its single-threaded path is public only for one-way
calls, so this uses the layer under it, which is why grpcio has an upper bound.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any, cast
from urllib.parse import urlsplit

import grpc
from grpc._cython import cygrpc  # type: ignore[attr-defined]

_OPTIONS = [
    ("grpc.max_receive_message_length", 64 << 20),
    # A fixed 8 MiB window: left to grow, it would buffer without bound while Kafka is away.
    ("grpc.http2.lookahead_bytes", 8 << 20),
    ("grpc.http2.bdp_probe", 0),
    # In the default frames of 16 KiB, a block wakes gRPC's threads hundreds of times.
    ("grpc.http2.max_frame_size", 4 << 20),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.min_reconnect_backoff_ms", 15_000),  # gRPC's name for the connect timeout
    ("grpc.use_local_subchannel_pool", 1),  # or gRPC's own back-off outlives the channel
    ("grpc.enable_retries", 0),
]
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_OPENED, _READ, _SENT, _ENDED = range(4)


@dataclass(frozen=True)
class Server:
    url: str
    token: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    gzip: bool = False


class Call:
    def __init__(self, server: Server, method: str, first: bytes) -> None:
        parts, token = urlsplit(server.url), server.token
        target = parts.netloc.rpartition("@")[2]
        # Yellowstone compresses for any client that accepts it, which costs both ends their CPU.
        accepted = 1 << grpc.Compression.NoCompression | server.gzip << grpc.Compression.Gzip
        options = [*_OPTIONS, ("grpc.compression_enabled_algorithms_bitset", accepted)]
        roots = server.ca_file.read_bytes() if server.ca_file else None
        self._channel = (
            grpc.secure_channel(target, grpc.ssl_channel_credentials(roots), options)
            if parts.scheme == "https"
            else grpc.insecure_channel(target, options)
        )
        metadata = (("x-token", token),) if token else ()
        opening = (
            cygrpc.SendInitialMetadataOperation(metadata, 0),
            cygrpc.SendMessageOperation(first, 0),
        )
        batches = (
            (opening, _SENT),
            ((cygrpc.ReceiveInitialMetadataOperation(0),), _OPENED),
            ((cygrpc.ReceiveStatusOnClientOperation(0),), _ENDED),
        )
        self._call = cast(Any, self._channel)._channel.segregated_call(
            0, method.encode(), None, None, metadata, None, batches
        )
        self._pending, self._sending = len(batches), True
        self._queued: bytes | None = None
        self._lock = Lock()  # for these three
        self.code, self.details = grpc.StatusCode.UNKNOWN, ""

    def messages(self) -> Iterator[bytes | None]:
        """None when the server has answered, then each message. `code` is set at the end."""
        while self._pending:
            event = self._call.next_event()
            tag, operation = event.tag, event.batch_operations[0]
            data = operation.message() if tag == _READ else None
            flows = tag == _OPENED or data is not None
            with self._lock:
                if flows:
                    self._pending += self._call.operate((cygrpc.ReceiveMessageOperation(0),), _READ)
                elif tag == _SENT:
                    self._sending = False
                    self._send_queued()
                self._pending -= 1
            if flows:
                yield data
            elif tag == _ENDED:
                self.code = _CODES.get(operation.code(), self.code)
                self.details = operation.details()

    def send(self, data: bytes, needed: bool = True) -> None:
        """Safe from any thread. One message can wait for its turn: the latest that is needed."""
        with self._lock:
            if needed or self._queued is None:
                self._queued = data
            self._send_queued()

    def _send_queued(self) -> None:
        if self._queued is not None and not self._sending:
            operation, self._queued = cygrpc.SendMessageOperation(self._queued, 0), None
            self._sending = self._call.operate((operation,), _SENT)
            self._pending += self._sending

    def cancel(self) -> None:
        """Safe from any thread; it ends `messages`."""
        self._call.cancel(cygrpc.StatusCode.cancelled, "closed")

    def close(self) -> None:
        """After `cancel`, in the reading thread."""
        for _ in self.messages():
            pass
        self._channel.close()
