"""What ingest says of one chain: to the status topic, its probe, Prometheus and the log."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from prism_core.chain import chain_name
from prism_core.pb.pipeline_pb2 import Report, SourceState
from prism_ingest.sources.evm import EvmSource
from prism_ingest.sources.reconnect import Watchdog
from prism_ingest.sources.solana import SolanaSource
from prism_ingest.tracker import Tracker
from prism_nodes.provider_health import ProviderHealth
from prism_runtime import metrics
from prism_runtime.health import KAFKA, SILENT_SECONDS, Health

Source = SolanaSource | EvmSource

_GRACE_SECONDS = 8  # for a block to get from the node to the tables
_HELD_UP_SECONDS = 5

_TOLERATED = 32  # blocks behind the tip

log = logging.getLogger(__name__)


class _Seen(NamedTuple):
    at: float
    tip: int


class ChainStatus:
    def __init__(self, source: Source, tracker: Tracker, health: Health) -> None:
        self._source, self._tracker, self._health = source, tracker, health
        self._chain = chain_name(tracker.chain_id)
        self.watchdog = Watchdog(source.name, source.stall, source.may_be_quiet)
        self.fatal: str | None = None
        self.loop = f"publishing {self._chain}"
        self._past: deque[_Seen] = deque()
        self._held_at = time.monotonic()
        self._target: int | None = None
        """The node's first tip after a break. The tables must reach it to count as up to date."""

    def report(self) -> Report:
        tracker, now = self._tracker, time.monotonic()
        newest, problem = max(tracker.links, default=None), self._problem()
        if problem or not self._has_been_at_work(now):
            self._past.clear()
            self._held_at, self._target = now, None
        elif self._target is None and tracker.tip_heard_at >= self._held_at:
            self._target = max(tracker.tip or 0, tracker.head)
        earlier = self._earlier(_Seen(now, tracker.tip or 0))
        published = None
        if earlier is None:
            published = self._target
        elif newest is not None:
            due = max(earlier.tip, self._target or 0)
            published = min(due, newest)
            if min(tip := tracker.tip or 0, due) > tracker.head:
                behind = tip - tracker.head
                problem = f"the source is slow: ingest is {behind:,} blocks behind the node's tip"
        return Report(
            chain_id=tracker.chain_id,
            problems=[problem] if problem else [],
            sources=list(self._sources(problem is not None)),
            published=published,
            starting=earlier is None,
        )

    def _has_been_at_work(self, now: float) -> bool:
        """While it is held up it does not hear the node, so it cannot know how far behind it is."""
        frozen = self._past and now > self._past[-1].at + _HELD_UP_SECONDS
        waiting = self.loop in self._health.stuck(_HELD_UP_SECONDS) or self._health.why(KAFKA)
        return self.watchdog.has_progressed and not (frozen or waiting)

    def _earlier(self, seen: _Seen) -> _Seen | None:
        """How things stood a grace period ago. None if ingest was not at work all that time."""
        past = self._past
        past.append(seen)
        while len(past) > 1 and past[1].at <= seen.at - _GRACE_SECONDS:
            past.popleft()
        return past[0] if past[0].at <= seen.at - _GRACE_SECONDS else None

    def _problem(self) -> str | None:
        source, health, watchdog = self._source, self._health, self.watchdog
        if self.fatal:
            return f"ingest has stopped this chain: {self.fatal}"
        if self.loop in health.stuck(SILENT_SECONDS):
            return f"ingest has stopped: {health.standstill()}"
        own = source.trouble()
        if own and source.may_be_quiet:  # no stall of its own takes it out of service
            health.lost(source.name, own, f"{self._chain} pace")
        else:
            health.found(source.name, f"{self._chain} pace")
        if reason := health.why(source.name, self._chain):
            return f"the source has stopped: {reason}"
        if (silence := watchdog.silence) > SILENT_SECONDS:
            limits = (
                p.node.rpc.pace.problem for p in (source.node.providers if source.node else ())
            )
            cause = "".join(f"; {limit}" for limit in limits if limit)
            return f"the source has stopped: {watchdog.words(round(silence))}{cause}"
        return f"the source is failing: {own}" if own else None

    def _sources(self, troubled: bool) -> Iterator[SourceState]:
        source, streams = self._source, self._source.streams()
        silent = troubled and (self.watchdog.silence > SILENT_SECONDS or source.trouble())
        for health, active in streams:
            stalled = active and self.watchdog.silence > SILENT_SECONDS
            yield state_of(self._chain, health, active, "stalled" if stalled else None)
        if pool := source.node:
            first = next(iter(pool.in_order()), None)
            for provider in pool.providers:
                active, limit = provider is first, provider.node.rpc.pace.problem
                reading = active and not any(active for _, active in streams)
                if len(pool.providers) == 1:
                    provider.health.tip = self._tracker.tip
                seen = "rate limited" if limit else "stalled" if reading and silent else None
                yield state_of(self._chain, provider.health, active, seen)


def state_of(
    chain: str, health: ProviderHealth, active: bool, seen: str | None = None
) -> SourceState:
    """Also sets its metrics. `seen` is a trouble that no failed call has shown yet."""
    trouble, labels = health.trouble or seen, (chain, health.name)
    metrics.PROVIDER_UP.labels(*labels).set(trouble in (None, "no subscription"))
    metrics.PROVIDER_ACTIVE.labels(*labels).set(active and not trouble)
    metrics.PROVIDER_TIP.labels(*labels).set(health.tip or 0)
    metrics.PROVIDER_FAILURES.labels(*labels).inc(health.failures)
    health.failures = 0
    return SourceState(
        name=health.name,
        server=health.server,
        state=trouble or ("active" if active else "standby"),
        problem=health.reason or None,
        tip=health.tip,
    )


async def warn_when_falling_behind(tracker: Tracker, health: Health, seconds: float) -> None:
    before: int | None = None
    while True:
        await asyncio.sleep(seconds)
        behind = max((tracker.tip or 0) - tracker.head, 0) + len(tracker.gaps)
        if before is not None and behind > max(before, _TOLERATED) and not health.away():
            log.warning(
                "ingest is %d blocks behind, %d more than %g s ago: the endpoint is too slow to "
                "follow the chain, unless this machine is. Nothing is skipped, but the watermark "
                "falls further back. Use an endpoint with higher limits or, if you follow the "
                "whole chain, set FOLLOW=wallets to fetch only what concerns watched wallets",
                *(behind, behind - before, seconds),
            )
        before = behind
