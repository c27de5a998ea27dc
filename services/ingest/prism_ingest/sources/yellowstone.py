"""Follows the chain over Yellowstone gRPC, with as much replay and proof as the server gives."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import replace
from typing import Generic, TypeVar
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode

from prism_core.errors import FatalError
from prism_core.pb import geyser_pb2 as pb
from prism_core.pb.geyser_pb2 import SubscribeRequest
from prism_ingest.events import ChainEvent, Counting, Missing, Rooted, Stream
from prism_ingest.sources.grpc_call import Call, Server
from prism_ingest.sources.yellowstone_blocks import Blocks, NoBlocks, Slots
from prism_ingest.tracker import Tracker
from prism_nodes.block import SourceBlock, Unavailable
from prism_nodes.errors import SourceError
from prism_nodes.node import Fetched
from prism_nodes.usage import count_bytes, count_calls
from prism_runtime.logs import describe, public_url
from prism_runtime.settings.endpoints import is_public

_REPLAY_REACH = 100  # servers keep about 150 slots
_NO_REPLAY = re.compile(r"from_slot|replay|is not available")
_NO_FILTER = (StatusCode.INVALID_ARGUMENT, StatusCode.PERMISSION_DENIED, StatusCode.UNIMPLEMENTED)

PATH_IS_NOT_SENT = (
    "gRPC sends no part of the URL after the port, so a token there belongs in X_TOKEN"
)

_METHOD = "/geyser.Geyser/Subscribe"
_PONG = pb.SubscribeRequest(ping=pb.Ping(id=1)).SerializeToString()
_REFUSAL_SECONDS = 0.2
_TOO_LARGE = re.compile("larger than max|message length too large")  # grpcio's, and the server's
_BLOCK_PARTS = ("transaction", "transaction_status", "block_meta")

FOR_STATUSES = (
    "set grpc.filter_limits.transactions_status.max to at least 1 in the server's config.json"
)

UNSEEN_WITHOUT_BLOCKS = "a withdrawal from a vote account then passes for a vote, and is not seen"

_FILTERS = ("slots", "transactions", "transactions_status", "blocks", "blocks_meta")

T = TypeVar("T")

log = logging.getLogger(__name__)


class Yellowstone:
    def __init__(self, server: Server, blocks: bool) -> None:
        """`blocks` is whether to ask for whole blocks before single transactions."""
        self.server = server
        if has_path(server.url):
            log.warning("GRPC_ENDPOINT: %s", PATH_IS_NOT_SENT)
        self._counted, self._counting_works = True, False
        self._blocks, self._blocks_work = blocks, False
        self.no_blocks: str | None = None
        """Why single transactions were last read, though blocks were asked for."""

    async def stream(self, tracker: Tracker | None) -> Stream:
        """With no tracker to resume, from the tip."""
        from_slot, counted = _resume_slot(tracker) if tracker else None, True
        no_blocks: str | None = None
        for_blocks: str | None = None
        while True:
            reader = self._reader(from_slot, counted, self._blocks and not no_blocks)
            emitted = None
            try:
                async with aclosing(subscribe(self.server, reader, from_slot)) as events:
                    async for event in events:
                        if isinstance(event, SourceBlock):
                            self._note_blocks(reader, no_blocks)
                            if emitted != (counting := self._note_counting(reader)):
                                yield (emitted := counting)
                        yield event
            except NoBlocks as error:
                no_blocks, from_slot = str(error), error.resume_slot
            except Compresses:
                if self.server.gzip:
                    raise
                self.server = replace(self.server, gzip=True)
            except Refused as refusal:
                if from_slot is not None and refusal.is_about_replay:
                    log.info(
                        "no replay from slot %d, so joining at the tip: %s", from_slot, refusal
                    )
                    from_slot = None
                elif isinstance(reader, Blocks) and refusal.is_about_filter:
                    no_blocks, for_blocks = str(refusal), refusal.remedy
                elif counted and refusal.is_about_filter:
                    counted = False
                elif for_blocks and refusal.remedy:
                    raise SourceError(f"{refusal}; or {for_blocks}") from refusal
                else:
                    raise

    def _reader(self, from_slot: int | None, counted: bool, blocks: bool) -> Blocks | Slots:
        return Blocks(from_slot) if blocks else Slots(counted, from_slot, self._counting_works)

    def _note_blocks(self, reader: Blocks | Slots, no_blocks: str | None) -> None:
        """Not before a block has come: a bad token is refused just as a filter is."""
        self._blocks_work |= isinstance(reader, Blocks)
        if no_blocks:
            if not self.no_blocks:
                log.warning(
                    "reading single transactions, at a higher cost in CPU, since the provider "
                    "serves no blocks: %s; %s",
                    no_blocks,
                    UNSEEN_WITHOUT_BLOCKS,
                )
            # A server that has sent blocks is asked for them again on the next connection.
            self.no_blocks, self._blocks = no_blocks, self._blocks_work

    def _note_counting(self, slots: Blocks | Slots) -> Counting:
        if isinstance(slots, Blocks):
            return Counting(works=True)
        if self._counted and not slots.counted:
            log.warning(
                "the provider sends no vote statuses, so a slot's transactions cannot be counted: "
                "completeness rests on parent links alone; %s",
                FOR_STATUSES,
            )
        self._counted, self._counting_works = slots.counted, slots.counted and slots.counting_works
        return Counting(slots.counted)

    async def replay(self, first: int, last: int) -> AsyncGenerator[Fetched, None]:
        """Repair without RPC: a second stream, from the gap's first slot until it is past it."""
        try:
            # Some versions stream blocks and replay none, and a block can outgrow a message.
            for blocks in (True, False) if self._blocks else (False,):
                try:
                    async with aclosing(self._replay(first, last, blocks)) as results:
                        async for height, result in results:
                            first = height + 1
                            yield height, result
                    return
                except (NoBlocks, Refused, Unavailable):
                    if not blocks:
                        raise
        except (SourceError, Unavailable, TimeoutError) as error:
            raise SourceError(f"set RPC_HTTP_ENDPOINT to fetch it: {describe(error)}") from error

    async def _replay(self, first: int, last: int, blocks: bool) -> AsyncGenerator[Fetched, None]:
        reader = self._reader(first, self._counted, blocks)
        async with aclosing(subscribe(self.server, reader, first)) as events:
            while True:
                async with asyncio.timeout(15):
                    while not isinstance(event := await anext(events), SourceBlock | Missing):
                        pass
                height, result = _fetched(event)
                if height > last:
                    raise Unavailable("the server did not replay it")
                if blocks and isinstance(result, Unavailable):
                    raise result
                yield height, result
                if height == last:
                    return


def _fetched(event: SourceBlock | Missing) -> Fetched:
    if isinstance(event, Missing):
        return event.height, Unavailable(event.reason)
    return event.header.height, event


def _resume_slot(tracker: Tracker) -> int | None:
    """A slot that the server is known to have: asking for one ahead of it is an error."""
    if not tracker.links:
        return tracker.start
    whole = max(tracker.links)
    return min([whole, *(gap.first for gap in tracker.gaps if gap.first >= whole - _REPLAY_REACH)])


class Ended(SourceError):
    """The server ended the call."""

    def __init__(
        self, message: str, code: grpc.StatusCode, details: str, remedy: str | None = None
    ) -> None:
        super().__init__(f"{message}; {remedy}" if remedy else message)
        self.code, self.details, self.remedy = code, details, remedy
        self.is_about_replay = code == StatusCode.OUT_OF_RANGE or bool(_NO_REPLAY.search(details))
        self.is_about_filter = code in _NO_FILTER


class Refused(Ended):
    """It did so before it gave any data."""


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
) -> AsyncGenerator[ChainEvent | None, None]:
    """To the whole chain."""

    def take(kind: str, update: pb.SubscribeUpdate, data: bytes) -> list[ChainEvent]:
        if isinstance(reader, Slots):
            return reader.take(kind, update, data) if kind in _BLOCK_PARTS else []
        if kind == "slot" and update.slot.status == pb.CONFIRMED:
            reader.confirmed(update.slot.slot)
        return []

    cut = reader.take if isinstance(reader, Blocks) else None
    subscription = Subscription(server, first_request(from_slot, reader), take, cut)
    try:
        async with aclosing(subscription.events()) as events:
            async for event in events:
                yield event
    except Ended as end:
        if isinstance(reader, Blocks) and _TOO_LARGE.search(end.details):
            reason = f"a block does not fit a message: {end.details}"
            raise NoBlocks(reason, reader.resume_slot) from end
        raise


class Subscription(Generic[T]):
    """One Subscribe call."""

    def __init__(
        self,
        server: Server,
        request: SubscribeRequest,
        take: Callable[[str, pb.SubscribeUpdate, bytes], Iterable[T]],
        cut: Callable[[bytes], T | None] | None = None,
    ) -> None:
        """Both run in the call's thread. `take` gets each update of which `cut` made nothing."""
        self._server, self._request, self._take, self._cut = server, request, take, cut

    def send(self, request: SubscribeRequest) -> None:
        """Once `events` has yielded."""
        self._call.send(request.SerializeToString())

    async def events(self) -> AsyncGenerator[T | Rooted | None, None]:
        """Yields None once connected. Always ends with a SourceError."""
        await _keep_token_private(self._server)
        count_calls(self._server.url, "Subscribe")
        call = self._call = Call(self._server, _METHOD, self._request.SerializeToString())
        loop, thread = asyncio.get_running_loop(), ThreadPoolExecutor(1, "geyser")
        steps = self._read()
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

    def _read(self) -> Iterator[T | Rooted | None]:
        flowed, uncounted, url = False, 0, self._server.url
        try:
            for data in self._call.messages():
                if data is None:
                    yield None
                    continue
                uncounted += len(data)
                if self._cut and (block := self._cut(data)):
                    flowed = True
                    yield block
                    continue
                update = pb.SubscribeUpdate.FromString(data)
                kind = update.WhichOneof("update") or ""
                flowed |= kind in _BLOCK_PARTS
                if not kind.startswith("transaction"):  # for each, it would cost as much as parsing
                    count_bytes(url, uncounted)
                    uncounted = 0
                yield from self._take(kind, update, data)
                if kind == "ping":
                    self._call.send(_PONG, needed=False)
                elif kind == "slot" and update.slot.status == pb.FINALIZED:
                    yield Rooted(update.slot.slot)
        except DecodeError as error:
            raise SourceError(f"{public_url(url)} sent an unreadable update") from error
        finally:
            count_bytes(url, uncounted)
        raise self._ending(flowed)

    def _ending(self, flowed: bool) -> SourceError:
        code, details, url = self._call.code, self._call.details, self._server.url
        server = public_url(url)
        if code == grpc.StatusCode.OK:
            return Ended(f"{server} closed the stream", code, "")
        message = f"{server}: {code.name}: {details}"
        if "Compression algorithm 'gzip' is disabled" in details:
            return Compresses(message)
        if code == grpc.StatusCode.UNAUTHENTICATED:
            message += f"; {PATH_IS_NOT_SENT}" if has_path(url) else "; check X_TOKEN"
        elif "CERTIFICATE_VERIFY_FAILED" in details:
            message = (
                f"{server}: its certificate is not trusted; name its authority in GRPC_CA_FILE"
            )
        elif "WRONG_VERSION_NUMBER" in details:
            message = f"{server} does not speak TLS; if it is on your own network, write http://"
        if flowed:
            return Ended(message, code, details)
        return Refused(message, code, details, remedy(details, self._request))


def remedy(details: str, request: SubscribeRequest) -> str | None:
    """Which setting of the server's config.json lies behind a refusal, which names none."""
    asked = [name for name in _FILTERS if getattr(request, name)]
    if "from_slot is not supported" in details:
        change = "grpc.replay_stored_slots to 150"
    elif "`include_transactions` is not allowed" in details:
        change = "grpc.filter_limits.blocks.include_transactions to true"
    elif "`any` is not allowed" in details and request.blocks:
        change = "grpc.filter_limits.blocks.account_include_any to true"
    elif "`any` is not allowed" in details:
        names = (f"grpc.filter_limits.{name}.any" for name in asked if "transactions" in name)
        change = f"{' and '.join(names)} to true"
    elif "Max amount of filters" in details:
        names = (f"grpc.filter_limits.{name}.max" for name in asked)
        change = f"each of {', '.join(names)} to at least 1"
    else:
        return None
    return f"set {change} in the server's config.json"
