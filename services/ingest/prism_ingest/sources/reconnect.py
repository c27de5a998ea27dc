"""The one reconnect policy, and the watchdog on progress, for every source."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import aclosing
from typing import Any

from prism_core.chain import chain_name
from prism_ingest.events import ChainEvent, Missing, Stream, Tip
from prism_ingest.publishing import BlockPublisher
from prism_nodes.block import SourceBlock
from prism_nodes.errors import SourceError
from prism_runtime import metrics
from prism_runtime.health import Health
from prism_runtime.logs import describe
from prism_runtime.retry import Retry

log = logging.getLogger(__name__)


class Backoff:
    """With the default first delay: up to 4, 8, 16, 30, 30... s, reset by 60 s of stable flow."""

    def __init__(self, first: float) -> None:
        self._retry = Retry(first, 7.5 * first)
        self._delays = self._retry.delays()

    def delay(self, flowed_for: float) -> float:
        if flowed_for >= 15 * self._retry.first:
            self._delays = self._retry.delays()
        return next(self._delays)


class Watchdog:
    """How long the source has been waited for. Time spent waiting on Kafka does not count."""

    def __init__(self, name: str, stall: float, may_be_quiet: bool) -> None:
        """Where the chain may be quiet, the node's tip is sign enough of life."""
        self.name, self.stall, self._may_be_quiet = name, stall, may_be_quiet
        self._silence, self._highest = 0.0, -1
        self._asked_at: float | None = None
        self.has_progressed = False

    @property
    def silence(self) -> float:
        """Since the last progress, across connections."""
        return self._silence + (time.monotonic() - self._asked_at if self._asked_at else 0)

    def words(self, seconds: float) -> str:
        return f"no {'answer' if self._may_be_quiet else 'new block'} for {seconds:.4g} s"

    def is_progress(self, event: ChainEvent | None, highest: int) -> bool:
        if isinstance(event, SourceBlock):
            return self._may_be_quiet or event.header.height > highest
        return self._may_be_quiet and isinstance(event, Tip | Missing)

    async def next(self, stream: Stream) -> ChainEvent | None:
        self._asked_at = time.monotonic()
        try:
            event = await anext(stream)
        finally:
            self._silence, self._asked_at = self.silence, None
        if self.is_progress(event, self._highest):
            self._silence, self.has_progressed = 0, True
        if isinstance(event, SourceBlock):
            self._highest = max(self._highest, event.header.height)
        return event


async def follow(
    connect: Callable[[], Stream],
    publisher: BlockPublisher,
    health: Health,
    backoff: Backoff,
    watchdog: Watchdog,
) -> None:
    """Puts events for ever. Pings and repeats are no progress."""
    chain, node, stall = chain_name(publisher.tracker.chain_id), watchdog.name, watchdog.stall
    while True:
        began = progressed = time.monotonic()
        highest, patience = -1, stall
        try:
            async with aclosing(connect()) as stream:
                while True:
                    asked = time.monotonic()
                    async with asyncio.timeout(patience):
                        event = await watchdog.next(stream)
                    patience -= time.monotonic() - asked
                    if event is None:
                        health.found(node, chain)
                        await publisher.drain()
                        continue
                    if watchdog.is_progress(event, highest):
                        patience, progressed = stall, time.monotonic()
                        health.found(node, chain)
                    if isinstance(event, SourceBlock):
                        highest = max(highest, event.header.height)
                    await publisher.put(event)
        except TimeoutError:
            reason = watchdog.words(stall)
        except SourceError as error:
            reason = describe(error)
        delay = backoff.delay(progressed - began)
        health.lost(node, reason, chain)
        log.info("reconnecting in %.3g s: %s", delay, reason)
        metrics.RECONNECTS.labels(chain).inc()
        await asyncio.sleep(delay)


async def together(*jobs: Coroutine[Any, Any, None]) -> None:
    """Unlike a TaskGroup, it raises the first failure as it is."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
