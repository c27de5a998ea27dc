"""One request for history while it is worked on: its wallets, its blocks and its segments."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable
from contextlib import aclosing
from typing import NamedTuple, TypeVar

from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import HistorySegment, HistoryState, JournalEntry
from prism_domain.coverage.history import State, write_segment, write_state
from prism_domain.journal import lasting_key, write_entry
from prism_history.publisher import HistoryPublisher
from prism_nodes.block import SourceBlock
from prism_nodes.node import Node, fetch_blocks
from prism_runtime.clock import now_us
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar
from prism_runtime.settings import Settings

T = TypeVar("T")

_TICK_SECONDS = 0.5
_HEIGHTS_A_SEGMENT = 50_000  # a journal entry is one Kafka message

_LISTED = sql("""
FROM history_wallets h JOIN watched_addresses w ON w.id = h.entry
WHERE h.request = %(request)s AND w.removed IS NULL""")
_WALLETS = sql(
    """SELECT (SELECT max(version) FROM rule_versions), ARRAY(
    SELECT address {listed} AND (%(batch)s < 0 OR h.batch = %(batch)s))""",
    listed=_LISTED,
)
_WANTED = sql("SELECT true {listed} LIMIT 1", listed=_LISTED)
_REACHED = "SELECT min(first) FROM history_segments WHERE request = %s AND batch = %s"


class Impossible(PrismError):
    """Trying again would change nothing."""


class Unwanted(Exception):
    """All of the request's wallets were removed."""


class Batch(NamedTuple):
    number: int
    wallets: list[str]
    listed_at: int
    """The version of the rules at which these were still on the list."""


class Job:
    def __init__(
        self,
        settings: Settings,
        connection: Connection,
        publisher: HistoryPublisher,
        state: HistoryState,
        tick: Callable[[HistoryState], None],
    ) -> None:
        """`tick` is called twice a second, and may raise to end the work."""
        self.settings, self.connection, self.publisher = settings, connection, publisher
        self.state, self._tick = state, tick
        self.request = state.request
        self.obstacle: str | None = None
        """Why an EVM search could not prove the wallets' coin, if this attempt found that."""

    @property
    def chain_id(self) -> int:
        return self.state.chain_id

    def batch(self, number: int) -> Batch:
        asked = {"request": self.request, "batch": number}
        ((version, wallets),) = self.connection.execute(_WALLETS, asked).fetchall()
        return Batch(number, wallets, version)

    def reached(self, batch: int) -> int | None:
        """The lowest height that a batch's segments have come to."""
        lowest: int | None = scalar(self.connection, _REACHED, [self.request, batch])
        return lowest

    def tell(self, step: str, progress: float | None = None) -> None:
        self.state.detail = step
        if progress is not None:
            self.state.progress = max(self.state.progress, min(progress, 0.99))

    def save(self, state: State, detail: str = "") -> None:
        self.state.state, self.state.detail = state, detail
        self._store_state()
        self._publish(JournalEntry(history_state=self.state))

    def _publish(self, entry: JournalEntry) -> None:
        write_entry(self.publisher.publisher, lasting_key(entry), entry)

    def _store_state(self) -> None:
        self.state.saved_at_us = max(now_us(), self.state.saved_at_us + 1)
        write_state(self.connection, self.state)

    def prove(
        self,
        batch: Batch,
        span: range,
        heights: Collection[int],
        projections: Collection[str],
        final: bool,
    ) -> None:
        """States that only these blocks of the span name the wallets. Publish them first."""
        left, last = sorted(heights), span[-1]
        while last >= span.start:
            left, part = left[:-_HEIGHTS_A_SEGMENT], left[-_HEIGHTS_A_SEGMENT:]
            first = part[0] if left else span.start
            segment = HistorySegment(
                request=self.request,
                batch=batch.number,
                chain_id=self.chain_id,
                first=first,
                last=last,
                listed_at=batch.listed_at,
                final=final,
                projections=sorted(projections),
                heights=part,
            )
            self._publish(JournalEntry(history_segment=segment))
            write_segment(self.connection, segment)
            last = first - 1

    async def attend(self, work: Awaitable[T]) -> T:
        """Runs the work, while it shows the progress and sees to it that it is still wanted."""
        task = asyncio.ensure_future(work)
        try:
            while not task.done():
                if not scalar(self.connection, _WANTED, {"request": self.request}):
                    raise Unwanted
                self._store_state()
                self._tick(self.state)
                await asyncio.wait([task], timeout=_TICK_SECONDS)
            return task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


async def fetch_and_publish(
    job: Job, node: Node, heights: Iterable[int]
) -> AsyncGenerator[SourceBlock, None]:
    """Newest first. A block that cannot be had ends it, since no range may pass over one."""
    wanted = sorted(heights, reverse=True)
    async with aclosing(fetch_blocks(node, wanted, job.settings.rpc_concurrency)) as results:
        async for height, block in results:
            if not isinstance(block, SourceBlock):
                raise PrismError(f"cannot fetch block {height}: {block}")
            if reason := block.flaw or await job.publisher.put(block):
                raise PrismError(f"cannot use block {height}: {reason}")
            yield block
