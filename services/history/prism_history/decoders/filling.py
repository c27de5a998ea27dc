"""One pass over the heights that decoders miss on one chain, from each source in its turn."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import chain
from typing import Any

from prism_core.errors import PrismError
from prism_core.family import EVM_FAMILY
from prism_domain.coverage.spans import Span, common, inside, united
from prism_domain.decoders.catalogue import Decoder
from prism_domain.decoders.coverage import read_coverage
from prism_domain.journal import read_journal
from prism_history.decoders.from_logs import LogSource
from prism_history.decoders.from_raw import RawSource
from prism_history.decoders.from_signatures import SolanaSource
from prism_history.decoders.outbox import Outbox
from prism_nodes.chain_identity import same_cluster
from prism_nodes.connected import with_node
from prism_nodes.evm import EvmNode
from prism_nodes.pool import Pool
from prism_nodes.solana import SolanaNode
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.connection import Connection
from prism_runtime.settings import Settings

_RAW_BLOCKS_FIRST = 1024  # of an EVM chain; the node finds older logs far sooner
_TICK_SECONDS = 1


class Filling:
    def __init__(
        self,
        settings: Settings,
        connection: Connection,
        publisher: Publisher,
        chain_id: int,
        missing: dict[Decoder, list[Span]],
        tick: Callable[[], None],
    ) -> None:
        self._settings, self._missing = settings, missing
        self.outbox = Outbox(connection, publisher, chain_id, missing, tick)
        self._raw = RawSource(settings, self.outbox)

    def run(self) -> None:
        if not EVM_FAMILY.has(self.outbox.chain_id):
            asyncio.run(self._raw.decode())
            self._ask_node(self._solana)
            return
        asyncio.run(self._raw.decode(_RAW_BLOCKS_FIRST))
        try:
            self._ask_node(self._evm)
        except PrismError:  # as with only imports, and no node
            asyncio.run(self._raw.decode())
            raise

    def _ask_node(self, work: Callable[[Pool[Any]], Awaitable[None]]) -> None:
        """A slow node is no reason to fall silent."""
        outbox = self.outbox

        async def checked(pool: Pool[Any]) -> None:
            await same_cluster(pool, read_journal(self._settings))
            await work(pool)

        async def attend(pool: Pool[Any]) -> None:
            fetching = asyncio.create_task(checked(pool))
            try:
                while not (await asyncio.wait([fetching], timeout=_TICK_SECONDS))[0]:
                    outbox.tick()
                fetching.result()
            finally:
                fetching.cancel()
                await asyncio.gather(fetching, return_exceptions=True)

        if outbox.wanted:
            try:
                with_node(self._settings, outbox.chain_id, attend)
            except PrismError:
                asyncio.run(outbox.flush())  # what came before the failure
                raise

    async def _each(self, search: Callable[[Decoder], Awaitable[None]]) -> None:
        """The one that misses least goes first, and one's failure does not stop the next."""
        outbox, failures = self.outbox, []
        sizes = {
            d: sum(last - first + 1 for first, last in own) for d, own in outbox.unsent.items()
        }
        for decoder in sorted(filter(sizes.get, sizes), key=sizes.__getitem__):
            try:
                await search(decoder)
            except PrismError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    async def _evm(self, pool: Pool[EvmNode]) -> None:
        outbox, finalized = self.outbox, await pool.finalized()
        source = LogSource(pool, outbox, self._settings.rpc_concurrency)
        if finalized is not None:
            await self._each(partial(source.search, finalized))
        if not outbox.cut_short:
            await self._raw.decode()
            await self._each(
                partial(source.search_unsettled, -1 if finalized is None else finalized)
            )
        if outbox.wanted and finalized is None and not outbox.cut_short:
            raise PrismError("the node does not tell which blocks are final")
        outbox.awaits_finality = bool(outbox.wanted)

    async def _solana(self, pool: Pool[SolanaNode]) -> None:
        source = SolanaSource(pool, self.outbox, self._settings.rpc_concurrency)
        await self._each(partial(source.search, await pool.finalized() or 0))
        await source.fetch_all()

    def left(self) -> dict[Decoder, list[Span]]:
        """Of what it began with."""
        decoders = list(self._missing)
        found = read_coverage(self.outbox.connection, decoders, self.outbox.chain_id)
        return {
            decoder: common(self._missing[decoder], united(chain(*coverage.missing())))
            for decoder, coverage in zip(decoders, found, strict=True)
        }

    def cause(self, decoder: Decoder, span: Span) -> str:
        """Why it stays missing."""
        if inside(self.outbox.unsent[decoder], span):
            return self.outbox.trouble or "the node has no block there; give a later --from"
        return self.outbox.trouble or "their blocks are not known to be the chain's"
