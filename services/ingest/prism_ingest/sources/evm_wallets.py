"""Follows wallets on an EVM chain, in strides."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial

from prism_ingest.cluster import Cluster
from prism_ingest.events import Stream
from prism_ingest.sources.evm import EvmSource
from prism_ingest.sources.evm_search import FEW, LATEST, LONGEST_SECONDS, EvmSearch
from prism_ingest.sources.strides import fill, stride
from prism_nodes.block import SourceBlock, Unavailable
from prism_nodes.evm import EvmNode
from prism_nodes.following import STRIDES_TO_A_FINALITY_LOOK
from prism_nodes.node import Fetched
from prism_nodes.pool import Pool
from prism_runtime.settings import Settings


class EvmWallets(EvmSource):
    window = 2000

    def __init__(self, settings: Settings, pool: Pool[EvmNode]) -> None:
        super().__init__(settings, pool)
        self._seconds = settings.evm_stride_seconds
        self._search = EvmSearch(settings.rpc_concurrency)

    async def maintain(self, cluster: Cluster) -> None:
        """With no subscription, since providers bill each head."""
        await self.survey.run(self._finality_pause)

    def _finality_pause(self) -> float:
        return STRIDES_TO_A_FINALITY_LOOK * self._seconds

    async def stream(self, cluster: Cluster) -> Stream:
        """Where no stride can be made, it takes the tip whole, and leaves the rest to repair."""
        tracker, search = cluster.tracker, self._search
        assert cluster.wants
        while True:
            began, blocks = time.monotonic(), None
            yield None  # the tracker then holds every block of the round before
            head = tracker.head
            if search.whole and (after := tracker.links.get(head)):
                with suppress(Unavailable):
                    blocks = await stride(self.node, search, cluster.wants, after, LATEST)
            if blocks is None:
                async with aclosing(self._round(cluster, catch_up=False)) as events:
                    async for event in events:
                        search.whole = (
                            event.header if isinstance(event, SourceBlock) else search.whole
                        )
                        yield event
            else:
                tip = blocks[-1].header.height if blocks else head
                yield self._tip(tracker, await cluster.believe_node(tip))
                for block in blocks:
                    yield block
            now = time.monotonic()
            pause = began + self._seconds - now if blocks else self._cadence.pause(now)
            await asyncio.sleep(min(pause, self._seconds))

    async def fetch(self, cluster: Cluster, first: int, last: int) -> AsyncGenerator[Fetched, None]:
        assert cluster.wants
        search, length = self._search.for_gap(), 0
        if last - first > FEW:
            await cluster.check_node()
            with suppress(Unavailable):
                low, high = await self.node.ask(partial(search.headers, heights=[first, last]))
                if low and high:
                    seconds = max(high.block_time - low.block_time, 1)
                    length = (last - first) * LONGEST_SECONDS // 3 // seconds
        heights = range(first, last + 1)
        results = (
            fill(self.node, search, cluster.wants, heights, length)
            if length > FEW
            else super().fetch(cluster, first, last)
        )
        async with aclosing(results):
            async for result in results:
                yield result
