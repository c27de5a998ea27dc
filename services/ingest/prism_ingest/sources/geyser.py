"""One Yellowstone Subscribe call, as a stream of whole slots."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError

from prism_core.errors import FatalError
from prism_core.pb import geyser_pb2 as pb
from prism_ingest.events import Event, Rooted
from prism_ingest.sources.blocks import Blocks, NoBlocks
from prism_ingest.sources.geyser_config import remedy
from prism_ingest.sources.grpc_call import Call, Server
from prism_ingest.sources.slots import Slots
from prism_nodes.errors import SourceError
from prism_runtime.logs import public_url
from prism_runtime.settings.endpoints import is_public

PATH_IS_NOT_SENT = (
    "gRPC sends no part of the URL after the port, so a token there belongs in X_TOKEN"
)

_METHOD = "/geyser.Geyser/Subscribe"
_PONG = pb.SubscribeRequest(ping=pb.Ping(id=1)).SerializeToString()
_REFUSAL_SECONDS = 0.2
_TOO_LARGE = re.compile("larger than max|message length too large")  # grpcio's, and the server's
_BLOCK_PARTS = ("transaction", "transaction_status", "block_meta")


class Refused(SourceError):
    """The call ended before it gave any data."""

    def __init__(self, message: str, code: grpc.StatusCode, remedy: str | None = None) -> None:
        super().__init__(f"{message}; {remedy}" if remedy else message)
        self.code, self.remedy = code, remedy


class Compresses(SourceError):
    """The server compressed, though it was not asked to."""


def first_request(from_slot: int | None, reader: Blocks | Slots) -> pb.SubscribeRequest:
    """Without `ping`: the server ignores the filters of a request that has it."""
    request = pb.SubscribeRequest(commitment=pb.CONFIRMED, from_slot=from_slot)
    request.slots["slots"].filter_by_commitment = False
    if isinstance(reader, Blocks):
        request.blocks["blocks"].include_transactions = True
        return request
    request.transactions["transactions"].vote = False
    request.blocks_meta.get_or_create("blocks")
    if reader.counted:
        request.transactions_status["votes"].vote = True
    return request


def has_path(url: str) -> bool:
    parts = urlsplit(url)
    return bool(parts.path.strip("/") or parts.query)


async def _keep_token_private(server: Server) -> None:
    parts = urlsplit(server.url)
    if server.token and parts.scheme == "http":
        try:
            found = await asyncio.get_running_loop().getaddrinfo(parts.hostname, None)
        except OSError as error:
            raise SourceError(f"{public_url(server.url)}: {error.strerror}") from error
        if any(is_public(str(address[0])) for *_, address in found):
            raise FatalError(
                f"GRPC_ENDPOINT: {parts.hostname} is a public host, and X_TOKEN would go to it "
                "in the clear; use https"
            )


async def subscribe(
    server: Server, reader: Blocks | Slots, from_slot: int | None
) -> AsyncGenerator[Event | None, None]:
    """Yields None once connected. Always ends with a SourceError."""
    await _keep_token_private(server)
    request = first_request(from_slot, reader)
    call = Call(server, _METHOD, request.SerializeToString())
    loop, thread = asyncio.get_running_loop(), ThreadPoolExecutor(1, "geyser")
    steps = _read(call, request, reader, server.url)
    step = loop.run_in_executor(thread, next, steps)
    try:
        while True:
            result = await step
            step = loop.run_in_executor(thread, next, steps)
            if result is None:
                # A refusal opens the call too, and must not count as the node being back.
                await asyncio.wait([step], timeout=_REFUSAL_SECONDS)
                if not (step.done() and step.exception()):
                    yield None
            else:
                yield result
    finally:
        step.cancel()
        call.cancel()
        thread.submit(call.close)
        thread.shutdown(wait=False)


def _read(
    call: Call, request: pb.SubscribeRequest, reader: Blocks | Slots, url: str
) -> Iterator[Event | None]:
    """Yields None when the call opens, then what its updates come to."""
    flowed, server = False, public_url(url)
    for data in call.messages():
        if data is None:
            yield None
            continue
        try:
            if isinstance(reader, Blocks) and (block := reader.take(data)):
                flowed = True
                yield block
                continue
            update = pb.SubscribeUpdate.FromString(data)
        except DecodeError as error:
            raise SourceError(f"{server} sent an unreadable update") from error
        kind = update.WhichOneof("update")
        if kind in _BLOCK_PARTS and isinstance(reader, Slots):
            flowed = True
            yield from reader.take(kind, update, data)
        elif kind == "ping":
            call.send(_PONG)
        elif kind == "slot" and update.slot.status == pb.FINALIZED:
            yield Rooted(update.slot.slot)
        elif kind == "slot" and update.slot.status == pb.CONFIRMED and isinstance(reader, Blocks):
            reader.confirmed(update.slot.slot)
    if call.code == grpc.StatusCode.OK:
        raise SourceError(f"{server} closed the stream")
    message = f"{server}: {call.code.name}: {call.details}"
    if "Compression algorithm 'gzip' is disabled" in call.details:
        raise Compresses(message)
    if isinstance(reader, Blocks) and _TOO_LARGE.search(call.details):
        raise NoBlocks(f"a block does not fit a message: {call.details}", reader.resume_slot)
    if call.code == grpc.StatusCode.UNAUTHENTICATED:
        message += f"; {PATH_IS_NOT_SENT}" if has_path(url) else "; check X_TOKEN"
    elif "CERTIFICATE_VERIFY_FAILED" in call.details:
        message = f"{server}: its certificate is not trusted; name its authority in GRPC_CA_FILE"
    elif "WRONG_VERSION_NUMBER" in call.details:
        message = f"{server} does not speak TLS; if it is on your own network, write http://"
    if flowed:
        raise SourceError(message)
    raise Refused(message, call.code, remedy(call.details, request))
