"""Takes events in order, applies them to the tracker, and publishes blocks with the position."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from prism_core import topics
from prism_core.chain import chain_name
from prism_core.pb.pipeline_pb2 import ORIGIN_INGEST, RawBlock
from prism_ingest.events import (
    ChainEvent,
    Final,
    Progress,
    Rooted,
    apply,
    note_published,
    note_stamps,
)
from prism_ingest.saving import Entries, PositionSaver
from prism_ingest.stamping import Stamp
from prism_ingest.tracker import Tracker, Withdrawal
from prism_nodes.block import SourceBlock, send_block
from prism_runtime import metrics
from prism_runtime.kafka.clients import Publisher

# With Kafka away, sources wait at these limits and memory stays bounded.
_WAITING_BLOCKS = 4
_WAITING_PROGRESS = 256
_IDLE_SECONDS, _GATHER_SECONDS = 0.5, 4

log = logging.getLogger(__name__)


class BlockPublisher:
    def __init__(
        self,
        tracker: Tracker,
        saver: PositionSaver,
        kafka: Publisher,
        beat: Callable[[], None],
        stamp: Stamp,
        gathers: bool = False,
    ) -> None:
        """If it `gathers`, empty blocks wait for each other, and go down the pipeline together."""
        self.tracker = tracker
        """For others to read; they change it by putting events."""
        self.published = 0
        self._saver, self._kafka = saver, kafka
        self._beat, self._stamp = beat, stamp
        self._queue: asyncio.Queue[list[ChainEvent]] = asyncio.Queue(_WAITING_BLOCKS)
        self._unqueued: list[ChainEvent] = []
        self._closing, self._gathers = False, gathers
        self._unfinal: deque[int] = deque(maxlen=_WAITING_PROGRESS)  # blocks with transactions
        self._has_gaps = asyncio.Event()

    async def put(self, event: ChainEvent) -> None:
        self._unqueued.append(event)
        if self._is_urgent(event) or len(self._unqueued) >= _WAITING_PROGRESS:
            await self._queue.put(self._take_unqueued())

    def _is_urgent(self, event: ChainEvent) -> bool:
        """Webhooks wait for a block with transactions, and for its finality."""
        if isinstance(event, SourceBlock) and self._gathers:
            if event.transactions:
                self._unfinal.append(event.header.height)
            return bool(event.transactions)
        if not isinstance(event, Final | Rooted):
            return not isinstance(event, Progress)
        awaited = len(self._unfinal)
        while self._unfinal and self._unfinal[0] <= event.height:
            self._unfinal.popleft()
        return self._queue.empty() and (len(self._unfinal) < awaited or not self._gathers)

    async def drain(self) -> None:
        """Returns once the tracker has every event that was put."""
        if self._unqueued:
            await self._queue.put(self._take_unqueued())
        await self._queue.join()

    async def wait_for_gaps(self) -> None:
        while not self.tracker.gaps:
            self._has_gaps.clear()
            await self._has_gaps.wait()

    def _take_unqueued(self) -> list[ChainEvent]:
        taken, self._unqueued = self._unqueued, []
        return taken

    def close(self) -> None:
        """Makes run() publish what waits, save the position and return."""
        self._closing = True
        if self._queue.empty():
            self._queue.put_nowait([])

    async def run(self) -> None:
        while not (self._closing and self._queue.empty()):
            try:
                async with asyncio.timeout(_GATHER_SECONDS if self._gathers else _IDLE_SECONDS):
                    batches = [await self._queue.get()]
            except TimeoutError:
                await self._step(self._take_unqueued())
                continue
            batches += [self._queue.get_nowait() for _ in range(self._queue.qsize())]
            await self._step([event for batch in batches for event in batch])
            for _ in batches:
                self._queue.task_done()
        await self._step(self._take_unqueued())

    async def _step(self, events: list[ChainEvent]) -> None:
        self._beat()
        tracker = self.tracker
        fresh = apply(tracker, events)
        if tracker.gaps:
            self._has_gaps.set()
        if fresh:
            fresh = await asyncio.to_thread(self._stamp, fresh)
            note_stamps(tracker, fresh)
        withdrawn = [tracker.withdrawals[h] for h in sorted(tracker.unpublished, reverse=True)]
        entries = self._saver.entries(tracker, [block.header.height for block in fresh])
        if entries or withdrawn:
            await asyncio.to_thread(self._publish, entries, withdrawn, fresh)
        note_published(tracker, fresh)
        for withdrawal in withdrawn:
            log.warning("withdrew block %d: the chain left it out", withdrawal.height)
        self._count(fresh, len(withdrawn))

    def _publish(
        self, entries: Entries, withdrawn: list[Withdrawal], fresh: list[SourceBlock]
    ) -> None:
        """The position goes first and names what follows, so a crash leaves nothing unknown."""
        for key, entry in entries:
            self._kafka.send(topics.JOURNAL, key, entry.SerializeToString())
        self._kafka.flush()
        for withdrawal in withdrawn:
            header = RawBlock(
                chain_id=self.tracker.chain_id,
                height=withdrawal.height,
                hash=withdrawal.hash,
                created_at_us=withdrawal.revision,
                revision=withdrawal.revision,
                withdrawn=True,
                origin=ORIGIN_INGEST,
            )
            send_block(self._kafka, SourceBlock(header, []))
        for block in fresh:
            send_block(self._kafka, block)
        self._kafka.flush()

    def _count(self, fresh: list[SourceBlock], withdrawn: int) -> None:
        chain = chain_name(self.tracker.chain_id)
        self.published += len(fresh)
        metrics.SLOTS.labels(chain).inc(len(fresh))
        metrics.TX_RECEIVED.labels(chain).inc(sum(len(block.transactions) for block in fresh))
        metrics.WITHDRAWN.labels(chain).inc(withdrawn)
        metrics.RECONNECTS.labels(chain)  # a series that begins at 1 shows no increase
        metrics.HEAD.labels(chain).set(self.tracker.head)
        metrics.TIP.labels(chain).set(self.tracker.tip or 0)
