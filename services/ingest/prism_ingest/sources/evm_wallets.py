"""Follows wallets on an EVM chain: their tokens by logs, and their coin by balances."""

import asyncio
import time
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing, suppress
from functools import partial

from prism_core.pb.pipeline_pb2 import RawBlock
from prism_ingest.cluster import Cluster
from prism_ingest.events import Stream
from prism_ingest.sources.evm import EvmSource
from prism_ingest.sources.strides import fill, stride
from prism_ingest.wanted import Wanted
from prism_nodes.block import Skipped, SourceBlock, Unavailable
from prism_nodes.errors import RpcError
from prism_nodes.evm import EvmNode
from prism_nodes.evm_balances import Asked, EvmBalances
from prism_nodes.evm_json import read_header
from prism_nodes.evm_logs import EvmLogs
from prism_nodes.following import STRIDES_TO_A_FINALITY_LOOK, WALLETS_IN_A_LOG_FILTER
from prism_nodes.node import Fetched, fetch_blocks
from prism_nodes.pool import Pool
from prism_runtime.settings import Settings

_LATEST = -1
_FEW = 3  # blocks, which take no more calls to fetch than to search
_LONGEST_SECONDS = 30  # of a stride, since coin that comes and goes within one leaves no trace

Balances = dict[str, int | None]


class EvmSearch:
    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._readers: dict[EvmNode, tuple[EvmLogs, EvmBalances]] = {}
        self._known: tuple[str, Balances] = "", {}
        """A block's hash, and the balances after it."""
        self.whole: RawBlock | None = None
        """The last that was fetched, which tells whether a moving block would come traced."""

    async def headers(self, node: EvmNode, heights: Sequence[int]) -> list[RawBlock | None]:
        asked = [["latest" if height == _LATEST else hex(height), False] for height in heights]
        try:
            found = await node.rpc.batch("eth_getBlockByNumber", asked)
        except RpcError as error:
            raise Unavailable(str(error)) from error
        return [read_header(node.chain_id, each) for each in found]

    async def find(
        self, node: EvmNode, wanted: Wanted, base: RawBlock, top: RawBlock
    ) -> list[SourceBlock]:
        heights: Collection[int] = range(base.height + 1, top.height + 1)
        if top.block_time > base.block_time + _LONGEST_SECONDS and len(heights) > _FEW:
            raise Unavailable("the stride is too long")
        with suppress(RpcError):  # as from a node that has pruned the state
            heights = await self._moving(node, wanted, base, top)
        blocks = []
        async with aclosing(fetch_blocks(node, sorted(heights), self._concurrency)) as results:
            async for _, result in results:
                if isinstance(result, SourceBlock):
                    blocks.append(result)
                    self.whole = result.header
                elif not isinstance(result, Skipped):
                    raise result
        if blocks and blocks[-1].header.height == top.height:
            return blocks
        if self.whole:
            top.traced, top.coin_logged = self.whole.traced, self.whole.coin_logged
        return [*blocks, SourceBlock(top, [])]

    async def _moving(
        self, node: EvmNode, wanted: Wanted, base: RawBlock, top: RawBlock
    ) -> set[int]:
        logs, _ = self._readers.setdefault(node, (EvmLogs(node.rpc), EvmBalances(node.rpc)))
        wallets, first = sorted(wanted.wallets), base.height + 1
        before = self._known[1] if self._known[0] == base.hash else {}
        new = [wallet for wallet in wallets if wallet not in before]
        before = before | await self._read(node, base.hash, new)
        self._known = top.hash, await self._read(node, top.hash, wallets)
        heights = await self._changes(node, base.height, before, top.height, self._known[1])
        for start in range(0, len(wallets), WALLETS_IN_A_LOG_FILTER):
            some, cursor = wallets[start : start + WALLETS_IN_A_LOG_FILTER], top.height + 1
            while cursor > first:
                cursor, found = await logs.of_tokens(some, first, cursor - 1)
                heights.update(log.height for log in found)
        for each in wanted.logs:
            heights.update(await logs.heights(first, top.height, **each.params))
        return heights

    async def _changes(
        self, node: EvmNode, low: int, before: Balances, high: int, after: Balances
    ) -> set[int]:
        """Halves the heights until each change of a balance has its block."""
        moved = [wallet for wallet in before.keys() & after if before[wallet] != after[wallet]]
        if not moved or high == low + 1:
            return {high} if moved else set()
        then = await self._read(node, middle := (low + high) // 2, moved)
        lower = await self._changes(node, low, before, middle, then)
        return lower | await self._changes(node, middle, then, high, after)

    async def _read(self, node: EvmNode, block: str | int, wallets: Sequence[str]) -> Balances:
        asked, found = [Asked(wallet, None) for wallet in wallets], list[int | None]()
        while len(found) < len(asked):
            found += await self._readers[node][1].after(block, asked[len(found) :])
        return dict(zip(wallets, found, strict=True))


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
                    blocks = await stride(self.node, search, cluster.wants, after, _LATEST)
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
        await cluster.check_node()
        search = EvmSearch(self._settings.rpc_concurrency)
        search.whole, length = self._search.whole, 0
        if last - first > _FEW:
            with suppress(Unavailable):
                low, high = await self.node.ask(partial(search.headers, heights=[first, last]))
                if low and high:
                    seconds = max(high.block_time - low.block_time, 1)
                    length = (last - first) * _LONGEST_SECONDS // 3 // seconds
        heights = range(first, last + 1)
        results = (
            fill(self.node, search, cluster.wants, heights, length)
            if length > _FEW
            else super().fetch(cluster, first, last)
        )
        async with aclosing(results):
            async for result in results:
                yield result
