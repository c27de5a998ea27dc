"""Follows an EVM chain: at each new head, withdraws what a reorg replaced and fetches the rest."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from prism_ingest.cluster import Cluster
from prism_ingest.events import Event, Final, Missing, Reorg, Tip
from prism_ingest.ledger import Ledger
from prism_ingest.repair import over_rpc
from prism_ingest.sources.cadence import LONGEST_PAUSE, Cadence
from prism_ingest.sources.finality import LOOK_SECONDS, Finality
from prism_ingest.sources.reconnect import Stream
from prism_ingest.sources.reorgs import find_orphans
from prism_ingest.sources.together import together
from prism_nodes.block import Skipped, SourceBlock, Unavailable
from prism_nodes.errors import NoSubscription, SourceError
from prism_nodes.evm import EvmNode
from prism_nodes.evm_json import Header
from prism_nodes.node import Fetched, fetch_blocks
from prism_nodes.pool import Pool
from prism_nodes.provider_health import Standing
from prism_nodes.sockets import subscription
from prism_nodes.survey import ROUND_SECONDS, Survey
from prism_runtime.logs import describe
from prism_runtime.settings import Settings

EVM_NODE = "The EVM node"

_BEHIND_SECONDS = 5  # a node behind a load balancer can lag for a moment
_SLOWEST_LOOK = 12

log = logging.getLogger(__name__)


class EvmSource:
    name = EVM_NODE
    may_be_quiet = True

    def __init__(self, settings: Settings, pool: Pool[EvmNode]) -> None:
        self._settings, self.node, self.survey = settings, pool, Survey(pool)
        self.chain_id, self.start = pool.chain_id, settings.evm_start(pool.chain_id)
        self.stall = 4 * settings.stall_seconds  # a block's traces can take long
        self._cadence = Cadence(time.monotonic())
        self._announced, self._subscribed = asyncio.Event(), False
        self._behind, self._level_at = 0, time.monotonic()

    def streams(self) -> list[tuple[Standing, bool]]:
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
        ledger = cluster.ledger
        while True:
            self._announced.clear()
            yield None  # the ledger then holds every block of the round before
            tip = await self.node.ask(_latest)
            await cluster.believe_node(tip.height)
            self._cadence.saw(tip.height, time.monotonic())
            if orphans := await find_orphans(ledger, tip, self._header):
                yield Reorg(tip.height, orphans)
                yield None
            self._behind = max(max(ledger.links, default=0) - tip.height, 0)
            if not self._behind:
                self._level_at = time.monotonic()
            yield Tip(tip.height, may_fall=True)
            async with aclosing(self._new_blocks(ledger, tip)) as results:
                async for height, result in results:
                    if isinstance(result, SourceBlock):
                        yield result
                    elif height == tip.height or not isinstance(result, Skipped):
                        yield Missing(height, describe(result))
            pause = self._cadence.pause(time.monotonic())
            with suppress(TimeoutError):  # a node can also reorganise without announcing it
                async with asyncio.timeout(LONGEST_PAUSE if self._subscribed else pause):
                    await self._announced.wait()

    async def _header(self, height: int) -> Header | None:
        return await self.node.ask(lambda node: node.header(height))

    async def tend(self, cluster: Cluster) -> None:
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

    async def _new_blocks(self, ledger: Ledger, tip: Header) -> AsyncGenerator[Fetched, None]:
        if ledger.is_near(tip.height):
            heights = range(ledger.head + 1, tip.height)
            fetching = fetch_blocks(self.node, heights, self._settings.rpc_concurrency)
            async with aclosing(fetching) as results:
                async for result in results:
                    yield result
        if tip.height > ledger.head:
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

    async def watch(self, cluster: Cluster) -> AsyncGenerator[Event, None]:
        """An orphan is left to the walk from the tip, which knows when a reorg goes too deep."""
        finality, links = Finality(self.node, cluster), cluster.ledger.links
        while True:
            with suppress(SourceError):  # the stream reports it
                async for told in finality.look():
                    if isinstance(told, Final) and (held := links.get(told.height)):
                        yield told if held.hash == told.hash else Final(told.height)
                    else:
                        yield told
            await asyncio.sleep(min(max(self._cadence.interval, LOOK_SECONDS), _SLOWEST_LOOK))


async def _latest(node: EvmNode) -> Header:
    with suppress(Skipped):
        if tip := await node.header("latest"):
            return tip
    raise SourceError("the node has no latest block")
