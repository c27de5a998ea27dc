"""Decodes the heights that decoders miss, newest first: from the raw topic, then the node.

It publishes to the decoded topic alone, so no row of Prism's own tables is written again.
"""

import asyncio
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from itertools import chain
from typing import Any

from prism_core import topics
from prism_core.chain import chain_name
from prism_core.errors import PrismError
from prism_decode.chunks import read_payloads
from prism_decode.decoders.alone import decode_alone
from prism_decode.decoders.running import ChainDecoders
from prism_decode.records import Undecodable
from prism_domain.coverage.grants import THIS_CHAIN
from prism_domain.coverage.spans import Span, common, inside, united, without
from prism_domain.decoders.catalogue import Decoder, edition_of
from prism_domain.decoders.coverage import proven_heights, read_coverage
from prism_domain.journal import read_journal
from prism_history.patience import Patience
from prism_history.raw_index import RawIndex
from prism_nodes.block import Skipped, SourceBlock, Unavailable
from prism_nodes.chain_identity import same_cluster
from prism_nodes.connected import with_node
from prism_nodes.node import Node, fetch_blocks
from prism_runtime import metrics
from prism_runtime.kafka.clients import Publisher
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar
from prism_runtime.settings import Settings

_WINDOW = 32  # live blocks' rows queue behind these
_TURN_SECONDS = 600
_TICK_SECONDS = 1

_STORED = """
SELECT height, hash FROM manifests WHERE chain_id = %s AND height BETWEEN %s AND %s
ORDER BY height DESC LIMIT %s
"""
_REVISION = "SELECT revision FROM revisions WHERE (chain_id, height) = (%s, %s)"
_UNWRITTEN = sql(
    """
SELECT count(*)
FROM unnest(%(decoders)s::int8[], %(editions)s::int4[], %(heights)s::int8[]) w (id, e, h)
WHERE NOT h <@ {proven} AND NOT EXISTS (
    SELECT FROM decoded_blocks
    WHERE (chain_id, height, decoder) = (%(chain)s, h, id) AND edition >= e
) AND NOT EXISTS (
    SELECT FROM decoders d WHERE d.id = w.id AND (problem IS NOT NULL OR edition > e))
""",
    proven=proven_heights(THIS_CHAIN, "id", "e"),
)


class Filling:
    """One pass over one chain."""

    def __init__(
        self,
        settings: Settings,
        connection: Connection,
        publisher: Publisher,
        chain_id: int,
        missing: dict[Decoder, list[Span]],
        tick: Callable[[], None],
    ) -> None:
        self._settings, self._connection, self._publisher = settings, connection, publisher
        self._chain_id, self._missing, self._tick = chain_id, missing, tick
        self._editions = {d: edition_of(connection, d, d.edition) for d in missing}
        self._groups: dict[tuple[Decoder, ...], ChainDecoders] = {}
        self._sent: list[tuple[int, int, int]] = []
        self._before: list[tuple[int, int, int]] = []
        self._tried: list[Span] = []
        self.trouble: str | None = None
        """Why the first height that stays missing does."""
        self.cut_short = False
        """It has had its turn, and there is more to do."""
        self.awaits_finality = False

    def run(self) -> None:
        asyncio.run(self._from_raw())
        if without(self._wanted(), self._tried):
            with_node(self._settings, self._chain_id, self._attend_node)

    async def _attend_node(self, node: Node) -> None:
        """A slow node is no reason to fall silent."""
        fetching = asyncio.create_task(self._from_node(node))
        try:
            while not (await asyncio.wait([fetching], timeout=_TICK_SECONDS))[0]:
                self._tick()
            fetching.result()
        finally:
            fetching.cancel()
            await asyncio.gather(fetching, return_exceptions=True)

    def left(self) -> dict[Decoder, list[Span]]:
        """Of what it began with."""
        found = read_coverage(self._connection, list(self._missing), self._chain_id)
        missing = {c.decoder: united(chain(*c.missing())) for c in found}
        return {d: common(spans, missing[d]) for d, spans in self._missing.items()}

    def cause(self, span: Span) -> str:
        """Why it stays missing."""
        if without([span], self._tried):
            return self.trouble or "the node has no block there; give a later --from"
        return self.trouble or "their blocks are not known to be the chain's"

    def _wanted(self) -> list[Span]:
        return united(span for spans in self._missing.values() for span in spans)

    async def _from_raw(self) -> None:
        index, wanted = RawIndex(self._settings, self._chain_id), self._wanted()
        for window in self._stored(wanted):
            copies = []
            for height, hash_ in window:
                while not (copy := index.take(height, hash_)) and not index.exhausted:
                    for _ in index.read_more(range(wanted[0].first, height + 1)):
                        pass
                    self._tick()
                copies += [copy] if copy else []
            for _, chunks in index.read(copies):
                try:
                    transactions = [each for chunk in chunks for each in read_payloads(chunk)]
                except Undecodable:
                    continue
                self._publish(SourceBlock(chunks[0].block, transactions))
            await self._drain()
            if not index.has_below(window[-1][0]):
                break

    def _stored(self, spans: Sequence[Span]) -> Iterator[list[Any]]:
        for first, last in reversed(spans):
            asked = [self._chain_id, first]
            while window := self._connection.execute(_STORED, [*asked, last, _WINDOW]).fetchall():
                yield window
                last = window[-1][0] - 1

    async def _from_node(self, node: Node) -> None:
        await same_cluster(node, read_journal(self._settings))
        until, concurrency = time.monotonic() + _TURN_SECONDS, self._settings.rpc_concurrency
        for first, last in reversed(without(self._wanted(), self._tried)):
            for top in range(last, first - 1, -_WINDOW):
                if time.monotonic() > until:
                    self.cut_short = True
                    return
                tells_finality = await node.finalized() is not None
                heights = sorted(await node.heights(max(top - _WINDOW + 1, first), top))
                async with aclosing(fetch_blocks(node, heights[::-1], concurrency)) as results:
                    async for height, block in results:
                        self._take(height, block, tells_finality)
                await self._drain()

    def _take(self, height: int, block: SourceBlock | Unavailable, tells_finality: bool) -> None:
        if isinstance(block, Skipped):  # the next block's parent proves that
            return
        if not isinstance(block, SourceBlock) or block.flaw:
            raise PrismError(f"cannot fetch block {height}: {getattr(block, 'flaw', block)}")
        # Nothing would withdraw a block that the tables do not follow.
        followed = (
            scalar(self._connection, _STORED, [self._chain_id, height, height, 1]) is not None
        )
        if block.header.final or followed:
            self._publish(block)
        elif tells_finality:
            self.awaits_finality = True
        else:
            raise PrismError("the node does not tell which blocks are final")

    def _publish(self, block: SourceBlock) -> None:
        header = block.header
        spoken_for = Span(min(header.parent + 1, header.height), header.height)
        due = tuple(d for d, spans in self._missing.items() if inside(spans, spoken_for))
        if due not in self._groups:
            self._groups[due] = ChainDecoders([self._editions[decoder] for decoder in due])
        header.revision = scalar(self._connection, _REVISION, [self._chain_id, header.height]) or 0
        version = max((decoder.version or 0 for decoder in due), default=0)
        copy_id = random.getrandbits(64)
        parts = decode_alone(header, block.transactions, self._groups[due], version, copy_id)
        if parts[0].whole:
            self._tried = united([*self._tried, spoken_for])
        else:
            self.trouble = self.trouble or f"block {header.height} cannot be decoded whole"
        self._publisher.deliver([(topics.decoded_topic(self._chain_id), part) for part in parts])
        self._sent += [(decoder.id, decoder.edition, header.height) for decoder in due]
        metrics.DECODED_HISTORY.labels(chain_name(self._chain_id)).inc()

    async def _drain(self) -> None:
        """The window before, so that the writer has one to work on meanwhile."""
        sent, self._before, self._sent = self._before, self._sent, []
        patience, names = Patience(), ("decoders", "editions", "heights")
        asked = dict(zip(names, map(list, zip(*sent, strict=True)), strict=False))
        self._tick()
        while sent and (
            left := scalar(self._connection, _UNWRITTEN, asked | {"chain": self._chain_id})
        ):
            await patience.wait(left, "decoded rows have not come; is the writer running?")
            self._tick()
