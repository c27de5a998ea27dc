"""Fetches what the tracker lacks, a window at a time, beside the live stream."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from itertools import cycle

from prism_ingest.events import Deferred
from prism_ingest.gaps import Gap
from prism_ingest.publishing import BlockPublisher
from prism_nodes.block import SourceBlock
from prism_nodes.errors import SourceError
from prism_nodes.node import Fetched, Node, fetch_blocks
from prism_runtime.logs import describe
from prism_runtime.retry import Retry
from prism_runtime.settings import Settings

Fetch = Callable[[int, int], AsyncGenerator[Fetched, None]]
"""The blocks from a first to a last height."""

WINDOW = 100
_HOPELESS = 7  # attempts, by which the delay has stopped growing

log = logging.getLogger(__name__)


def over_rpc(node: Node, concurrency: int) -> Fetch:
    async def fetch(first: int, last: int) -> AsyncGenerator[Fetched, None]:
        await node.finalized()
        # A gap ends at a block that another names as its parent, whatever the node's list says.
        heights = sorted({*await node.heights(first, last), last})
        async with aclosing(fetch_blocks(node, heights, concurrency)) as results:
            async for result in results:
                yield result

    return fetch


class Repair:
    def __init__(
        self, settings: Settings, publisher: BlockPublisher, fetch: Fetch, window: int = WINDOW
    ) -> None:
        self._settings, self._window = settings, window
        self._publisher = publisher
        self._fetch = fetch
        self._retry = Retry(settings.reconnect_seconds, 75 * settings.reconnect_seconds)
        self._hopeless_due = 0.0
        self._newest = cycle((True, False))

    async def run(self) -> None:
        while True:
            if any(gap.retry_at <= time.monotonic() for gap in self._publisher.tracker.gaps):
                await self._publisher.drain()  # a waiting block may be just the one that is missing
            if not await self.next_window():
                await self._publisher.wait_for_gaps()
                await asyncio.sleep(0.1)  # the stream may be about to bring it

    async def next_window(self) -> bool:
        """Returns whether a gap was due."""
        gaps = self._publisher.tracker.gaps
        if not (gap := self._choose()):
            return False
        last = min(gap.last, gap.first + self._window - 1)
        began = time.monotonic()
        reasons = await self._try(gap.first, last)
        await self._publisher.drain()
        if gap.attempts >= _HOPELESS and gaps.within(gap.first, last):
            # However many there are, they spare the node and leave half the time to the others.
            now = time.monotonic()
            self._hopeless_due = now + max(self._settings.reconnect_seconds / 4, now - began)
        delay = self._retry.delay(gap.attempts)
        for left in gaps.within(gap.first, last):
            reason = reasons[left.last]
            if not gap.attempts and left.last + 1 not in gaps:
                log.warning(
                    "cannot get %d to %d yet, will retry: %s", left.first, left.last, reason
                )
            retry = Gap(left.first, left.last, reason, gap.attempts + 1, time.monotonic() + delay)
            await self._publisher.put(Deferred(retry))
        await self._publisher.drain()
        return True

    def _choose(self) -> Gap | None:
        """The newest gap that is due, so that a long one cannot starve the rest.

        Those that keep failing get paced turns: now the newest, now the one that waited longest.
        """
        now = time.monotonic()
        due = [gap for gap in self._publisher.tracker.gaps if gap.retry_at <= now]
        hopeless = [gap for gap in due if gap.attempts >= _HOPELESS]
        if hopeless and now >= self._hopeless_due:
            return hopeless[-1] if next(self._newest) else min(hopeless, key=lambda g: g.retry_at)
        return next((gap for gap in reversed(due) if gap.attempts < _HOPELESS), None)

    async def _try(self, first: int, last: int) -> dict[int, str]:
        """Why each height that is still missing could not be had."""
        reasons: dict[int, str] = {}
        try:
            async with aclosing(self._fetch(first, last)) as results:
                async for height, result in results:
                    if isinstance(result, SourceBlock):
                        await self._publisher.put(result)
                    if (
                        problem := result.flaw
                        if isinstance(result, SourceBlock)
                        else describe(result)
                    ):
                        reasons[height] = problem
        except SourceError as error:
            return dict.fromkeys(range(first, last + 1), describe(error)) | reasons
        unlisted = "the node does not list a block that the next one names as its parent"
        return dict.fromkeys(range(first, last + 1), unlisted) | reasons
