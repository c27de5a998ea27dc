"""Serves one source's streams. One poller reads for all live clients, and the rest replay."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Generic, TypeVar

from prism_api.database import Database, QueryFailed
from prism_api.stream.source import Head, Interest, Message, Position, Source, frame
from prism_runtime.retry import OUTAGE

KEEP_ALIVE_SECONDS = 10.0
MAX_QUEUED_BYTES = 4 * 2**20
MAX_REPLAYS = 4  # the rest of the pool is for requests
_CHUNK_BYTES = 2**16

log = logging.getLogger(__name__)
Result = TypeVar("Result")
Wanted = TypeVar("Wanted", bound=Interest)


class Client(Generic[Wanted]):
    def __init__(self, interest: Wanted, position: Position, known_expiry: int = 0) -> None:
        self.interest = interest
        self.position = position
        """Every wanted message up to here is sent or queued."""
        self.known_expiry = known_expiry
        self.lagging = asyncio.Event()
        """It replays by itself. Otherwise it is live, and the poller serves it."""
        self.ended, self.drained, self.filled = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.lagging.set()
        self.drained.set()
        self.queued_bytes = 0
        self._frames: deque[bytes] = deque()

    @property
    def live(self) -> bool:
        return not (self.lagging.is_set() or self.ended.is_set())

    def put(self, frames: list[bytes]) -> None:
        self._frames += frames
        self.queued_bytes += sum(map(len, frames))
        self.drained.clear()
        self.filled.set()

    def take(self) -> bytes:
        """Whole frames."""
        chunk = bytearray()
        while self._frames and len(chunk) < _CHUNK_BYTES:
            chunk += self._frames.popleft()
        self.queued_bytes -= len(chunk)
        if not self._frames:
            self.filled.clear()
            self.drained.set()
        return bytes(chunk)


class Hub(Generic[Wanted]):
    def __init__(self, db: Database, source: Source[Wanted]) -> None:
        self._db, self.source = db, source
        self.clients: set[Client[Wanted]] = set()
        self._closed = False
        self._polling: asyncio.Task[None] | None = None
        self._started = asyncio.Event()
        self._claimed = 0
        """Up to this sequence is the poller's past: a client that lacks any of it replays."""
        self._warning = b""
        self._replays = asyncio.Semaphore(MAX_REPLAYS)

    def close(self) -> None:
        self._closed = True
        self._end_streams()

    def _end_streams(self) -> None:
        for client in self.clients:
            client.ended.set()

    @contextmanager
    def joined(self, client: Client[Wanted]) -> Iterator[None]:
        self.clients.add(client)
        if self._closed:
            client.ended.set()
        if self._polling is None or self._polling.done():
            self._started.clear()
            self._polling = asyncio.create_task(self._poll())
        try:
            yield
        finally:
            self.clients.remove(client)
            if not self.clients:
                self._polling.cancel()
                self._polling = None

    async def next_chunk(self, client: Client[Wanted]) -> bytes:
        """After a quiet while, a keep-alive that moves the client's id on."""
        with suppress(TimeoutError):
            async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                await client.filled.wait()
        return client.take() or (
            f": keep-alive\nid: {self.source.id_of(client.position)}\n\n".encode() + self._warning
        )

    async def replay(self, client: Client[Wanted]) -> None:
        """At the client's own pace, holding no turn while it waits for the client."""
        await self._started.wait()
        while await client.lagging.wait():
            while client.position < Position(self._claimed):
                await client.drained.wait()
                async with self._replays:
                    await self._deliver([client], client.position.last_whole, self._claimed)
            client.lagging.clear()

    async def _poll(self) -> None:
        try:
            head = await self._read_head()
            self._claimed = head.latest
            self._started.set()
            while True:
                await asyncio.sleep(self.source.poll_seconds)
                emitted, head = head.notices, await self._read_head()
                if notices := sorted(head.notices - emitted):
                    for client in self.clients:
                        self._offer(client, notices, client.position)
                # Both at once, so that whoever goes live later has replayed this round itself.
                after, self._claimed = self._claimed, max(self._claimed, head.latest)
                live = list(self.clients)
                while after < self._claimed and (live := [c for c in live if c.live]):
                    after = await self._deliver(live, after, self._claimed)
        except Exception:
            log.exception("a stream's poller failed; its clients will reconnect")
            self._end_streams()

    async def _read_head(self) -> Head:
        head = await self._patiently(self.source.head)
        self._warning = head.warning
        return head

    async def _deliver(self, clients: Sequence[Client[Wanted]], after: int, through: int) -> int:
        """Reads one batch for all of them, and returns the sequence that it reached."""
        source, interests = self.source, {client.interest for client in clients}
        batch = await self._patiently(source.read, interests, after, through)

        @cache  # once, however many clients get it
        def framed(message: Message) -> bytes:
            return frame(message.name, source.data_of(message), source.id_of(message.position))

        for client in clients:
            wanted = filter(client.interest.wants, batch.messages)
            frames = [framed(message) for message in wanted if message.position > client.position]
            missed = batch.expired_through > max(client.known_expiry, client.position.last_whole)
            if missed:
                frames.insert(0, frame("expired", batch.expired_data))
            if self._offer(client, frames, Position(batch.reached)) and missed:
                client.known_expiry = batch.expired_through
            await asyncio.sleep(0)  # hundreds of clients must not hold up other requests
        return batch.reached

    def _offer(self, client: Client[Wanted], frames: list[bytes], position: Position) -> bool:
        """Never waits. Only older frames count as backlog, so one large batch cuts nobody off."""
        if client.ended.is_set():
            return False
        if frames and client.queued_bytes > MAX_QUEUED_BYTES:
            (client.ended if self.source.drops_slow_clients else client.lagging).set()
            return False
        if frames:
            client.put(frames)
        client.position = max(client.position, position)
        return True

    async def _patiently(self, read: Callable[..., Awaitable[Result]], *args: object) -> Result:
        """An outage only delays messages: no position moves until its read has worked."""
        delays = OUTAGE.delays()
        while True:
            try:
                return await read(self._db, *args)
            except QueryFailed:
                self._warning = self.source.away_warning
                await asyncio.sleep(next(delays))
