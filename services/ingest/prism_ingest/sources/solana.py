"""Chooses how Solana is followed and repaired, from STREAM_MODE and the endpoints."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING

from prism_core.chain import SOLANA
from prism_core.errors import FatalError
from prism_ingest.cluster import NODE_SECONDS, Cluster, StreamCheck, follows_tracker
from prism_ingest.events import ChainEvent, Counting, Stream, Tip
from prism_ingest.repair import WINDOW, over_rpc
from prism_ingest.sources.feeds import Feed, Feeds
from prism_ingest.sources.finality import LOOK_SECONDS, Finality
from prism_ingest.sources.reconnect import together
from prism_ingest.sources.solana_rpc import poll, subscribe
from prism_nodes.block import SourceBlock
from prism_nodes.connected import solana_pool
from prism_nodes.errors import SourceError
from prism_nodes.node import Fetched
from prism_nodes.provider_health import ProviderHealth
from prism_nodes.survey import Survey
from prism_runtime.settings import Settings

if TYPE_CHECKING:
    from prism_ingest.sources.yellowstone import Yellowstone
    from prism_ingest.sources.yellowstone_wallets import YellowstoneWallets

log = logging.getLogger(__name__)


def yellowstones(settings: Settings) -> list["Yellowstone"]:
    from prism_ingest.sources.grpc_call import Server  # grpc is slow to import
    from prism_ingest.sources.yellowstone import Yellowstone

    if not settings.grpc_endpoint:
        raise FatalError("GRPC_ENDPOINT is not set, and STREAM_MODE=grpc needs it")
    options = settings.grpc_ca_file, settings.grpc_compression == "gzip"
    servers = [Server(url, token, *options) for url, token in settings.grpc_endpoints]
    return [Yellowstone(server, settings.grpc_blocks) for server in servers]


def stream_endpoints(settings: Settings) -> list[tuple[str, ProviderHealth]]:
    name = {"grpc": "grpc_endpoint", "websocket": "rpc_ws_endpoint"}.get(settings.stream_mode)
    urls = (getattr(settings, name) or "").split() if name else []
    return [
        (url, ProviderHealth(str(name).upper(), url, n, len(urls))) for n, url in enumerate(urls)
    ]


class SolanaSource:
    name = "The node"
    chain_id = SOLANA
    may_be_quiet = False
    window = WINDOW

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._polling = settings.stream_mode == "poll"
        self._grpc = yellowstones(settings) if settings.stream_mode == "grpc" else []
        self._feeds: Feeds | None = None
        self.start = settings.start_slot
        self.stall = settings.stall_seconds
        self.node = solana_pool(settings)
        self.survey = Survey(self.node) if self.node else None
        is_public = not self._grpc and "api.mainnet-beta.solana.com" in settings.solana_http[0]
        if is_public and settings.follow == "chain":
            log.warning(
                "the public endpoint serves about a fifth of mainnet's data rate, so Prism will "
                "fall behind; set FOLLOW=wallets, or RPC_WS_ENDPOINT to a provider's"
            )

    def streams(self) -> list[tuple[ProviderHealth, bool]]:
        """Each with whether it is being read."""
        feeds = self._feeds
        return [(feed.health, feed is feeds.active) for feed in feeds.feeds] if feeds else []

    def trouble(self) -> str | None:
        """What only this kind of source can tell."""
        providers = self.node.providers if self.node and not self._polling else []
        if providers and all(p.health.trouble not in (None, "lagging") for p in providers):
            reasons = "; ".join(p.health.reason for p in providers)
            return f"no RPC endpoint answers, so gaps and finality have to wait: {reasons}"
        return None

    async def check(self, cluster: Cluster, again: bool) -> None:
        """A stream that is checked on its own need not wait for an RPC endpoint that went away."""
        if self._polling or not again:
            await cluster.check_node()
            return
        with suppress(SourceError, TimeoutError):
            async with asyncio.timeout(NODE_SECONDS):
                await cluster.check_node()

    def stream(self, cluster: Cluster) -> Stream:
        return self._poll(cluster) if self._polling else self._feeds_of(cluster).stream()

    def _feeds_of(self, cluster: Cluster) -> Feeds:
        def feed(place: int, url: str, health: ProviderHealth) -> Feed:
            check = StreamCheck(cluster, self.node)
            # A standby's trial can overlap with its turn, so the two share no filter.
            grpc = [self._stream_source(place, cluster) for _ in range(2)] if self._grpc else []

            def connect(resume: bool) -> Stream:
                if grpc:
                    tracker = cluster.tracker if resume else None
                    return check.checked(grpc[resume].stream(tracker))
                assert self.node
                return _counted(check.checked(subscribe(url, self.node)))

            return Feed(health, connect)

        if not self._feeds:
            feeds = [feed(n, *each) for n, each in enumerate(stream_endpoints(self._settings))]
            polling = None if self._grpc else partial(self._poll, cluster)
            self._feeds = Feeds(feeds, polling, self._settings.reconnect_seconds)
        return self._feeds

    def _stream_source(self, place: int, cluster: Cluster) -> "Yellowstone | YellowstoneWallets":
        from prism_ingest.sources.yellowstone_wallets import YellowstoneWallets

        whole = self._grpc[place]
        if not cluster.wants:
            return whole
        return YellowstoneWallets(whole.server, cluster.wants, self.node)

    def _poll(self, cluster: Cluster) -> Stream:
        assert self.node
        return _counted(poll(self.node, cluster, self._settings.rpc_concurrency))

    async def fetch(self, cluster: Cluster, first: int, last: int) -> AsyncGenerator[Fetched, None]:
        if self.node:
            await cluster.check_node()
            results = over_rpc(self.node, self._settings.rpc_concurrency)(first, last)
        else:
            results = self._replay(cluster, first, last)
        async with aclosing(results):
            async for result in results:
                yield result

    async def _replay(
        self, cluster: Cluster, first: int, last: int
    ) -> AsyncGenerator[Fetched, None]:
        """From the fit servers in turn, until one has reached the end."""
        feeds = self._feeds_of(cluster)
        servers = zip(self._grpc, feeds.feeds, strict=True)
        known = [
            s for s, f in servers if f is feeds.active or (f.health.tip and not f.health.trouble)
        ]
        for server in known or self._grpc[:1]:
            try:
                async with aclosing(server.replay(first, last)) as results:
                    async for height, result in results:
                        if isinstance(result, SourceBlock):
                            follows_tracker(cluster.tracker, result.header)
                        yield height, result
                return
            except SourceError:
                if server not in known[:-1]:
                    raise

    async def maintain(self, cluster: Cluster) -> None:
        """Looks after the providers that are not in use."""
        jobs = [self.survey.run()] if self.survey else []
        if not self._polling:
            jobs.append(self._feeds_of(cluster).try_standbys(cluster.tracker, bool(self.node)))
        await together(*jobs)

    async def watch(self, cluster: Cluster) -> AsyncGenerator[ChainEvent, None]:
        """Yellowstone streams finality too, but only RPC tells its hash, and how far it lags."""
        if not self.node:
            await asyncio.Event().wait()
            return
        finality = Finality(self.node, cluster)
        while True:
            with suppress(SourceError):  # the stream or a gap's reason reports it
                async for final in finality.look():
                    yield final
                if not self._polling:
                    yield Tip(await cluster.believe_node(await self.node.tip()))
            await asyncio.sleep(LOOK_SECONDS)


async def _counted(stream: Stream) -> Stream:
    """RPC lists each block's transactions."""
    yield Counting(works=True)
    async with aclosing(stream):
        async for event in stream:
            yield event
