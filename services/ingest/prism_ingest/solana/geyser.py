"""One Yellowstone Subscribe call, as a stream of whole slots."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError

from prism_core.logs import public_url
from prism_core.pb import geyser_pb2 as pb
from prism_ingest.node import Fetched
from prism_ingest.rpc import SourceError
from prism_ingest.solana.slots import Slots

_METHOD = "/geyser.Geyser/Subscribe"
_OPTIONS = [
    ("grpc.max_receive_message_length", 64 << 20),
    # A fixed 8 MiB window: left to grow, it would buffer without bound while Kafka is away.
    ("grpc.http2.lookahead_bytes", 8 << 20),
    ("grpc.http2.bdp_probe", 0),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.min_reconnect_backoff_ms", 15_000),  # gRPC's name for the connect timeout
    ("grpc.use_local_subchannel_pool", 1),  # or gRPC's own back-off outlives the channel
]
_PONG = pb.SubscribeRequest(ping=pb.Ping(id=1))
_BLOCK_PARTS = ("transaction", "transaction_status", "block_meta")


class Refused(SourceError):
    """The call ended before it gave any data."""

    def __init__(self, message: str, code: grpc.StatusCode) -> None:
        super().__init__(message)
        self.code = code


def first_request(from_slot: int | None, counted: bool) -> pb.SubscribeRequest:
    """Without `ping`: the server ignores the filters of a request that has it."""
    return pb.SubscribeRequest(
        slots={"slots": pb.SlotFilter(filter_by_commitment=False)},
        transactions={"transactions": pb.TransactionFilter(vote=False)},
        transactions_status={"votes": pb.TransactionFilter(vote=True)} if counted else None,
        blocks_meta={"blocks": pb.Empty()},
        commitment=pb.CONFIRMED,
        from_slot=from_slot,
    )


def _channel(url: str) -> grpc.aio.Channel:
    parts = urlsplit(url)
    target = parts.netloc.rpartition("@")[2]
    if parts.scheme == "https":
        return grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(), _OPTIONS)
    return grpc.aio.insecure_channel(target, _OPTIONS)


async def subscribe(
    url: str,
    token: str | None,
    slots: Slots,
    from_slot: int | None,
    finalize: Callable[[int], None],
) -> AsyncGenerator[Fetched | None, None]:
    """Yields None once connected. Always ends with a SourceError."""
    outgoing: asyncio.Queue[pb.SubscribeRequest | None] = asyncio.Queue()
    outgoing.put_nowait(first_request(from_slot, slots.counted))

    async def requests() -> AsyncIterator[bytes]:
        while (request := await outgoing.get()) is not None:
            yield request.SerializeToString()

    flowed = False
    async with _channel(url) as channel:
        method: grpc.aio.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(_METHOD)
        call = method(requests(), metadata=[("x-token", token)] if token else None)
        try:
            await call.wait_for_connection()
            yield None
            async for data in call:
                update = pb.SubscribeUpdate.FromString(data)
                kind = update.WhichOneof("update")
                if kind in _BLOCK_PARTS:
                    flowed = True
                    for result in slots.take(kind, update, data):
                        yield result
                elif kind == "ping" and outgoing.empty():
                    outgoing.put_nowait(_PONG)
                elif kind == "slot" and update.slot.status == pb.FINALIZED:
                    finalize(update.slot.slot)
        except grpc.aio.AioRpcError as error:
            message = f"{public_url(url)}: {error.code().name}: {error.details()}"
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                message += "; check X_TOKEN"
            raise (SourceError(message) if flowed else Refused(message, error.code())) from error
        except DecodeError as error:
            raise SourceError(f"{public_url(url)} sent an unreadable update") from error
        finally:
            call.cancel()
            outgoing.put_nowait(None)  # gRPC leaves its sending task waiting after a failed call
    raise SourceError(f"{public_url(url)} closed the stream")
