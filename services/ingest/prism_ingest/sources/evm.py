"""Follows an EVM chain: at each new head, withdraws what a reorg replaced and fetches the rest."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from itertools import pairwise
from statistics import median

from prism_ingest.cluster import Cluster
from prism_ingest.events import ChainEvent, Final, Missing, Reorg, Stream, Tip
from prism_ingest.repair import WINDOW, over_rpc
from prism_ingest.sources.finality import LOOK_SECONDS, Finality
from prism_ingest.sources.reconnect import together
from prism_ingest.tracker import DeepReorgError, Tracker
from prism_nodes.block import Skipped, SourceBlock, Unavailable
from prism_nodes.errors import NoSubscription, SourceError
from prism_nodes.evm import EvmNode
from prism_nodes.evm_json import Header
from prism_nodes.node import Fetched, fetch_blocks
from prism_nodes.pool import Pool
from prism_nodes.provider_health import ProviderHealth
from prism_nodes.sockets import subscription
from prism_nodes.survey import ROUND_SECONDS, Survey
from prism_runtime.logs import describe
from prism_runtime.settings import Settings

EVM_NODE = "The EVM node"

_BEHIND_SECONDS = 5  # a node behind a load balancer can lag for a moment
SLOWEST_LOOK = 12

SHORTEST_PAUSE, LONGEST_PAUSE = 0.5, 5  # so that a dead node shows within the status's 15 s
_REMEMBERED = 16
_REGULAR_SECONDS = 15

log = logging.getLogger(__name__)


class EvmSource:
    name = EVM_NODE
    may_be_quiet = True
    window = WINDOW

    def __init__(self, settings: Settings, pool: Pool[EvmNode]) -> None:
        self._settings, self.node, self.survey = settings, pool, Survey(pool)
        self.chain_id, self.start = pool.chain_id, settings.evm_start(pool.chain_id)
        self.stall = 4 * settings.stall_seconds  # a block's traces can take long
        self._cadence = Cadence(time.monotonic())
        self._announced, self._subscribed = asyncio.Event(), False
        self._behind, self._level_at = 0, time.monotonic()

    def streams(self) -> list[tuple[ProviderHealth, bool]]:
        return []

    def trouble(self) -> str | None:
        """Lagging is no reorg: only a conflicting hash withdraws a block."""
        now = time.monotonic()
        if self._behind and now > self._level_at + _BEHIND_SECONDS:
            return f"the node is {self._behind:,} blocks behind what Prism has stored"
        return self._cadence.overdue(now)

    async def check(self, cluster: Cluster, again: bool) -> None:
        await cluster.check_node()

    async def stream(self, cluster: Cluster) -> Stream:
        while True:
            self._announced.clear()
            yield None  # the tracker then holds every block of the round before
            async with aclosing(self._round(cluster, catch_up=True)) as events:
                async for event in events:
                    yield event
            pause = self._cadence.pause(time.monotonic())
            with suppress(TimeoutError):  # a node can also reorganise without announcing it
                async with asyncio.timeout(LONGEST_PAUSE if self._subscribed else pause):
                    await self._announced.wait()

    async def _round(self, cluster: Cluster, catch_up: bool) -> Stream:
        """Without `catch_up`, the blocks before the tip are left to repair."""
        tracker, tip = cluster.tracker, await self.node.ask(_latest)
        await cluster.believe_node(tip.height)
        if orphans := await find_orphans(tracker, tip, self._header):
            yield Reorg(tip.height, orphans)
            yield None
        yield self._tip(tracker, tip.height)
        async with aclosing(self._new_blocks(tracker, tip, catch_up)) as results:
            async for height, result in results:
                if isinstance(result, SourceBlock):
                    yield result
                elif height == tip.height or not isinstance(result, Skipped):
                    yield Missing(height, describe(result))

    def _tip(self, tracker: Tracker, height: int) -> Tip:
        self._cadence.saw(height, time.monotonic())
        self._behind = max(max(tracker.links, default=0) - height, 0)
        if not self._behind:
            self._level_at = time.monotonic()
        return Tip(height, may_fall=True)

    async def _header(self, height: int) -> Header | None:
        return await self.node.ask(lambda node: node.header(height))

    async def maintain(self, cluster: Cluster) -> None:
        def pause() -> float:
            return min(max(self._cadence.interval, ROUND_SECONDS), LONGEST_PAUSE)

        await together(self.survey.run(pause), self._listen())

    def _url_in_use(self) -> str:
        return next((provider.node.rpc.url for provider in self.node.in_order()), "")

    async def _listen(self) -> None:
        """newHeads only wakes the stream, which polls while there is no subscription."""
        due: dict[str, float] = {}
        delay = self._settings.reconnect_seconds
        while True:
            url = self._url_in_use()
            if url.startswith("ws") and time.monotonic() >= due.get(url, 0):
                try:
                    await self._hear_heads(url)
                except NoSubscription as error:
                    log.log(logging.DEBUG if url in due else logging.WARNING, "%s; polling", error)
                    due[url] = time.monotonic() + 75 * delay
                except SourceError:  # the stream reports it
                    await asyncio.sleep(delay)
            await asyncio.sleep(min(delay, 1))

    async def _hear_heads(self, url: str) -> None:
        async with subscription(url, "eth_subscribe", ["newHeads"]) as socket:
            self._subscribed = True
            self._announced.set()
            try:
                while url == self._url_in_use():
                    with suppress(TimeoutError):
                        await asyncio.wait_for(socket.recv(decode=False), 1)
                        self._announced.set()
            finally:
                self._subscribed = False
                self._announced.set()

    async def _new_blocks(
        self, tracker: Tracker, tip: Header, catch_up: bool
    ) -> AsyncGenerator[Fetched, None]:
        if catch_up and tracker.is_near(tip.height):
            heights = range(tracker.head + 1, tip.height)
            fetching = fetch_blocks(self.node, heights, self._settings.rpc_concurrency)
            async with aclosing(fetching) as results:
                async for result in results:
                    yield result
        if tip.height > tracker.head:
            try:
                yield tip.height, await self.node.ask(lambda node: node.block(tip.height, tip.hash))
            except Unavailable as reason:
                yield tip.height, reason

    async def fetch(self, cluster: Cluster, first: int, last: int) -> AsyncGenerator[Fetched, None]:
        await cluster.check_node()
        fetch = over_rpc(self.node, self._settings.rpc_concurrency)
        async with aclosing(fetch(first, last)) as results:
            async for result in results:
                yield result

    async def watch(self, cluster: Cluster) -> AsyncGenerator[ChainEvent, None]:
        """An orphan is left to the walk from the tip, which knows when a reorg goes too deep."""
        finality, links = Finality(self.node, cluster), cluster.tracker.links
        while True:
            with suppress(SourceError):  # the stream reports it
                async for final in finality.look():
                    if isinstance(final, Final) and (held := links.get(final.height)):
                        yield final if held.hash == final.hash else Final(final.height)
                    else:
                        yield final
            await asyncio.sleep(self._finality_pause())

    def _finality_pause(self) -> float:
        return min(max(self._cadence.interval, LOOK_SECONDS), SLOWEST_LOOK)


async def _latest(node: EvmNode) -> Header:
    with suppress(Skipped):
        if tip := await node.header("latest"):
            return tip
    raise SourceError("the node has no latest block")


async def find_orphans(
    tracker: Tracker, tip: Header, header_at: Callable[[int], Awaitable[Header | None]]
) -> dict[int, str]:
    """The published blocks that the node's chain has left, found by parent hash from the tip down.

    The node is asked only across a gap and along the new branch.
    """
    canonical = {tip.hash, tip.parent}
    links = sorted(item for item in tracker.links.items() if item[0] <= tip.height)
    orphans = {}
    final_seen = False
    for height, link in reversed(links):
        if link.final and final_seen:
            continue  # the node agrees on a final block above it
        final_seen |= link.final
        rival = None
        if link.hash not in canonical:
            rival = tip if height == tip.height else await _ask(header_at, height)
            canonical |= {rival.hash, rival.parent} if rival else set()
        if link.hash in canonical:
            canonical.add(link.parent_hash)
        elif link.final:
            raise _too_deep(tracker, f"replaced the finalized block {height}", height, link.hash)
        elif rival and rival.parent != link.parent_hash and _is_untracked(tracker, link.parent):
            what = f"reaches below block {height}, the oldest that is tracked"
            raise _too_deep(tracker, what, link.parent, link.parent_hash)
        else:
            orphans[height] = link.hash
    return orphans


async def _ask(header_at: Callable[[int], Awaitable[Header | None]], height: int) -> Header | None:
    """None if the chain skips this height."""
    try:
        header = await header_at(height)
    except Skipped:
        return None
    if not header:
        raise SourceError(f"the node lacks block {height}, which is below its tip")
    return header


def _is_untracked(tracker: Tracker, height: int) -> bool:
    """Below a final block, a hash was dropped for being final too: repair got there first."""
    settled = any(link.final and link.height > height for link in tracker.links.values())
    return tracker.is_forgotten(height) and not settled


def _too_deep(tracker: Tracker, what: str, height: int, block_hash: str) -> DeepReorgError:
    return DeepReorgError(
        f"chain {tracker.chain_id} is stopped: a reorg {what}. Nothing was withdrawn. Check that "
        "EVM_RPC_ENDPOINT follows the right fork; to index this one, use a new store",
        height,
        block_hash,
    )


class Cadence:
    """How often the chain makes a block, learned by watching it."""

    def __init__(self, now: float) -> None:
        self._seen: deque[tuple[float, int]] = deque(maxlen=_REMEMBERED + 1)
        self._changed_at = self._regular_since = now
        self._height: int | None = None

    def saw(self, height: int, now: float) -> None:
        if self._height is not None and height > self._height:
            if self._seen and now - self._changed_at > 4 * max(self.interval, SHORTEST_PAUSE):
                self._regular_since = now
            self._seen.append((now, height))
            self._changed_at = now
        self._height = max(height, self._height or 0)

    @property
    def interval(self) -> float:
        """0 until it is known."""
        steps = [(b[0] - a[0]) / (b[1] - a[1]) for a, b in pairwise(self._seen)]
        return median(steps) if steps else 0

    def pause(self, now: float) -> float:
        """Until the next block is nearly due; then ever longer, the longer it is overdue."""
        interval, silence = self.interval, now - self._changed_at
        seconds = max(0.85 * interval - silence, interval / 10, (silence - interval) / 10)
        return min(max(seconds, SHORTEST_PAUSE), LONGEST_PAUSE)

    def overdue(self, now: float) -> str | None:
        """Only a chain that kept a steady pace can be. One that makes blocks on demand is quiet."""
        interval, silence = self.interval, now - self._changed_at
        steady = self._changed_at - self._regular_since >= max(_REGULAR_SECONDS, 8 * interval)
        if interval and steady and silence > max(10, 5 * interval):
            return f"no new block for {silence:.0f} s, where one came every {interval:.2g} s"
        return None
