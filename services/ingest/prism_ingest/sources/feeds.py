"""Several streams of one chain: reads the most preferred that is fit, and tries the others."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from prism_core.errors import FatalError
from prism_core.pb.pipeline_pb2 import RawBlock
from prism_ingest.events import Stream
from prism_ingest.sources.reconnect import together
from prism_ingest.tracker import Tracker
from prism_nodes.block import SourceBlock
from prism_nodes.errors import NoSubscription, SourceError
from prism_nodes.provider_health import ProviderHealth
from prism_runtime.retry import Retry

SILENT_SECONDS = 5  # two leaders in a row can skip their slots
_TRIAL_SECONDS = 8
_LAG_SLOTS = 20
_BUSY_SECONDS = 2

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Feed:
    health: ProviderHealth
    open: Callable[[bool], Stream]
    """Takes whether to resume where the tracker ends, rather than at the tip."""
    tried_at: float = -float("inf")
    failed_trials: int = 0


class Feeds:
    def __init__(
        self, feeds: Sequence[Feed], polling: Callable[[], Stream] | None, first_delay: float
    ) -> None:
        """`polling` stands in while no feed is fit and one has refused the subscription."""
        self.feeds, self._polling = feeds, polling
        self.active: Feed | None = None
        self._delay = first_delay
        self._newest: int | None = None
        self._waited_at, self._given_up = 0.0, False

    async def stream(self) -> Stream:
        """Ends once every feed has failed in turn."""
        untried, self._given_up = list(self.feeds), False
        failure: Exception = SourceError("no stream")
        while True:
            refused = any(feed.health.trouble == "no subscription" for feed in self.feeds)
            feed = self.active = self._best()
            if not feed and not refused:
                if not untried:
                    self._given_up = True  # no trials meanwhile: the next stream tries each
                    raise self._hopeless(failure)
                feed = self.active = untried[0]
            untried = [other for other in untried if other is not feed]
            try:
                async with aclosing(self._read(feed)) as events:
                    async for event in events:
                        yield event
            except (SourceError, FatalError) as error:
                if not feed:
                    raise
                self._fail(feed, failure := error)

    def _best(self) -> Feed | None:
        return next((feed for feed in self.feeds if not feed.health.trouble), None)

    def _hopeless(self, last: Exception) -> Exception:
        """It is fatal only if every one is another cluster's."""
        if len(self.feeds) == 1:
            return last
        reasons = "; ".join(f"{feed.health}: {feed.health.reason}" for feed in self.feeds)
        fatal = all(feed.health.trouble == "refused" for feed in self.feeds)
        return FatalError(reasons) if fatal else SourceError(reasons)

    def _fail(self, feed: Feed, error: Exception) -> None:
        health, feed.tried_at = feed.health, time.monotonic()
        if isinstance(error, NoSubscription):
            if health.trouble != "no subscription" and len(self.feeds) == 1:
                log.warning("%s has no blockSubscribe; polling getBlock instead", health.server)
            health.fail("no subscription", error)
        elif isinstance(error, _Silent):
            health.fail("stalled", error)
        else:
            health.fail("refused" if isinstance(error, FatalError) else "down", error)

    async def _read(self, feed: Feed | None) -> Stream:
        """Returns when another is to take over."""
        source = feed.open(True) if feed else self._polling and self._polling()
        assert source
        highest, patience = -1, float(SILENT_SECONDS)
        async with aclosing(source):
            while self._best() in (feed, None):
                rival = feed and any(f is not feed and not f.health.trouble for f in self.feeds)
                asked = time.monotonic()
                try:
                    async with asyncio.timeout(patience if rival else None):
                        event = await anext(source)
                except TimeoutError:
                    raise _Silent(f"no new block for {SILENT_SECONDS} s") from None
                waited = time.monotonic() - asked
                patience -= waited
                if waited > 0.05:
                    self._waited_at = time.monotonic()
                if isinstance(event, SourceBlock) and event.header.height > highest:
                    highest = self._newest = event.header.height
                    patience = SILENT_SECONDS
                    if feed:
                        feed.health.tip = highest
                        if not rival:
                            feed.health.recover()
                yield event

    async def try_standbys(self, tracker: Tracker, tip_is_known: bool) -> None:
        """Runs beside the stream. A trial costs a block, so a fit feed is seldom tried."""

        async def keep_trying(feed: Feed) -> None:
            while True:
                await asyncio.sleep(min(self._delay, 0.5))
                if feed is self.active or self._newest is None or self._given_up:
                    continue
                if feed.health.trouble == "no subscription":
                    pause = 75 * self._delay
                elif feed.health.trouble:
                    pause = Retry(self._delay / 2, 4 * self._delay).delay(feed.failed_trials)
                elif (tracker.tip or 0) > self._newest + _LAG_SLOTS:
                    pause = self._delay
                else:
                    pause = (7.5 if tip_is_known else 2) * self._delay
                if time.monotonic() >= feed.tried_at + pause:
                    await self._try(feed)

        await together(*map(keep_trying, self.feeds))

    async def _try(self, feed: Feed) -> None:
        try:
            height = await first_height(feed.open(False))
        except (SourceError, FatalError) as error:
            feed.failed_trials += 1
            if feed is not self.active:
                self._fail(feed, error)
            return
        feed.tried_at, feed.failed_trials, feed.health.tip = time.monotonic(), 0, height
        if feed is self.active or self._newest is None:
            return
        if (ahead := height - self._newest) < -_LAG_SLOTS:
            feed.health.fail("lagging", f"it is {-ahead:,} slots behind another provider")
            return
        feed.health.recover()
        # A stream also falls behind when it is Prism that cannot keep up.
        if self.active and ahead > _LAG_SLOTS and feed.tried_at < self._waited_at + _BUSY_SECONDS:
            self.active.tried_at = feed.tried_at
            self.active.health.fail("lagging", f"it is {ahead:,} slots behind another provider")


class _Silent(SourceError):
    pass


async def first_height(stream: Stream, seconds: float = _TRIAL_SECONDS) -> int:
    try:
        async with asyncio.timeout(seconds), aclosing(stream):
            return (await next_header(stream)).height
    except TimeoutError:
        raise _Silent(f"it sent no block in {seconds:g} s") from None


async def next_header(stream: Stream) -> RawBlock:
    while not isinstance(event := await anext(stream), SourceBlock):
        pass
    return event.header
