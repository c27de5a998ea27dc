"""Follows wallets on Solana: in strides over JSON-RPC, which also fill Yellowstone's gaps."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from prism_ingest.cluster import Cluster
from prism_ingest.events import Stream, Tip
from prism_ingest.sources.solana import SolanaSource, stream_endpoints
from prism_ingest.sources.solana_notices import Notices, Polling, Subscriptions
from prism_ingest.sources.solana_search import SolanaSearch
from prism_ingest.sources.strides import Forked, fill, stride
from prism_nodes.block import SourceBlock, Unavailable
from prism_nodes.errors import NoSubscription, SourceError, is_refusal
from prism_nodes.following import SOLANA_STRIDE_SECONDS
from prism_nodes.node import Fetched
from prism_nodes.provider_health import ProviderHealth
from prism_nodes.sockets import open_socket
from prism_runtime.settings import Settings

_MOST_NEW = 8  # wallets whose past the stream searches itself
_FEW, _WALLETS_TO_A_BLOCK = 4, 3
_ATTEMPTS, _AGAIN_SECONDS = 6, 0.5
_POLLING_SECONDS = 600
_LENGTH, _LENGTH_WITH_PROGRAMS = 2000, 100  # slots, whose blocks are held in memory

log = logging.getLogger(__name__)


class SolanaWallets(SolanaSource):
    window = 100_000

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        assert self.node  # the settings see to that
        self._pool, self._concurrency = self.node, settings.rpc_concurrency
        self._polling = not self._grpc  # it asks for the tip itself
        self._sockets = stream_endpoints(settings) if self._polling else []
        self._balances, self._active = Polling(self._pool, self._concurrency), ""

    def streams(self) -> list[tuple[ProviderHealth, bool]]:
        return [(health, url == self._active) for url, health in self._sockets] or super().streams()

    def stream(self, cluster: Cluster) -> Stream:
        return self._over_rpc(cluster) if self._polling else super().stream(cluster)

    async def _over_rpc(self, cluster: Cluster) -> Stream:
        """It polls while no socket will serve, and tries them again now and then."""
        while True:
            async with aclosing(self._over_sockets(cluster)) as events:
                async for event in events:
                    yield event
            until = time.monotonic() + _POLLING_SECONDS
            async with aclosing(self._follow(cluster, self._balances)) as events:
                async for event in events:
                    yield event
                    if self._sockets and not event and time.monotonic() > until:
                        break

    async def _over_sockets(self, cluster: Cluster) -> Stream:
        """From the first that works. If none does, it raises, unless one refuses to subscribe."""
        failure, refused = None, False
        for url, health in sorted(self._sockets, key=lambda each: bool(each[1].trouble)):
            try:
                async with (
                    open_socket(url) as socket,
                    aclosing(Subscriptions(socket, self._pool)) as notices,
                    aclosing(self._follow(cluster, notices)) as events,
                ):
                    self._active = url
                    async for event in events:
                        health.recover()
                        yield event
            except SourceError as error:
                if isinstance(error, NoSubscription) or (is_refusal(error) and not self._active):
                    log.warning("%s: %s; polling balances instead", health.server, error)
                    health.fail("no subscription", error)
                    refused = True
                else:
                    health.fail("down", failure := error)
            finally:
                self._active = ""
        if failure and not refused:
            raise failure

    async def _follow(self, cluster: Cluster, notices: Subscriptions | Polling) -> Stream:
        """Where no stride can be made, it takes the tip whole, and leaves the rest to repair."""
        tracker, search = cluster.tracker, SolanaSearch(notices, self._concurrency)
        assert cluster.wants
        blocks: list[SourceBlock] | None = None
        tip_due = 0.0
        while True:
            if blocks is None:
                await notices.watch(wanted := await cluster.wants.current())
                search.known, blocks = wanted.addresses, [await self._whole_tip(cluster)]
            for block in blocks:
                await cluster.believe_node(block.header.height)
                yield block
            if time.monotonic() >= tip_due:  # which shows a socket that has fallen behind
                tip_due = time.monotonic() + SOLANA_STRIDE_SECONDS - 1
                yield Tip(await cluster.believe_node(await self._pool.tip()))
            yield None  # the tracker then holds them
            notices.forget(tracker.head)
            last = await notices.next_slot(tracker.head)
            await notices.watch(wanted := await cluster.wants.current())
            is_known = len(wanted.addresses - search.known) <= _MOST_NEW
            blocks = await self._next(cluster, search, last) if is_known else None

    async def _next(
        self, cluster: Cluster, search: SolanaSearch, last: int
    ) -> list[SourceBlock] | None:
        assert cluster.wants
        after = cluster.tracker.links.get(cluster.tracker.head)
        if not after:
            return None
        for _ in range(_ATTEMPTS):
            try:
                return await stride(self._pool, search, cluster.wants, after, last)
            except Forked:
                break
            except Unavailable:  # a notice can come before its block
                await asyncio.sleep(_AGAIN_SECONDS)
        return None

    async def _whole_tip(self, cluster: Cluster) -> SourceBlock:
        """Of a slot that was made after the subscriptions."""
        await cluster.check_node()
        while True:
            if (tip := await cluster.believe_node(await self._pool.tip())) > cluster.tracker.head:
                with suppress(Unavailable):
                    return await self._pool.block(tip)
            await asyncio.sleep(_AGAIN_SECONDS)

    async def fetch(self, cluster: Cluster, first: int, last: int) -> AsyncGenerator[Fetched, None]:
        """A search takes three calls or more for each wallet, so a short gap is fetched whole."""
        assert cluster.wants
        wanted = await cluster.wants.current()
        if last - first > max(len(wanted.wallets) // _WALLETS_TO_A_BLOCK, _FEW):
            await cluster.check_node()
            length = _LENGTH_WITH_PROGRAMS if wanted.programs else _LENGTH
            search, heights = SolanaSearch(Notices(), self._concurrency), range(first, last + 1)
            try:
                async with aclosing(
                    fill(self._pool, search, cluster.wants, heights, length)
                ) as found:
                    async for result in found:
                        yield result
                return
            except SourceError as error:
                if not is_refusal(error):
                    raise
                log.warning(
                    "fetching %d to %d whole, since the node refuses: %s", first, last, error
                )
        async with aclosing(super().fetch(cluster, first, last)) as results:
            async for result in results:
                yield result
