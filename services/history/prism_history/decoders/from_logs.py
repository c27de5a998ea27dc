"""Fetches contracts' history with eth_getLogs, newest first, and with no block or receipt."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple, cast

from prism_core.chain import MAX_HEIGHT
from prism_core.errors import PrismError
from prism_core.pb.decoded_pb2 import DecodedBlock
from prism_core.pb.pipeline_pb2 import RawBlock
from prism_decode.decoders.block_rows import BlockRows
from prism_decode.decoders.log_filters import MAX_CHOICES, LogFilter, filters_of, first_topics
from prism_decode.decoders.running import Edition
from prism_domain.coverage.spans import Span, inside
from prism_domain.decoders.catalogue import Decoder
from prism_domain.decoders.children import children_mark, named_at, some_children
from prism_domain.decoders.coverage import read_coverage
from prism_history.decoders.from_raw import stored_blocks
from prism_history.decoders.outbox import Outbox, as_search
from prism_nodes.block import SourceBlock, Unavailable
from prism_nodes.contract_logs import ContractLogs, Crowded, LoggedBlock, PlacedLog
from prism_nodes.evm import EvmNode
from prism_nodes.evm_json import Header
from prism_nodes.log_depth import logs_reach
from prism_nodes.pool import Pool
from prism_runtime.clock import now_us

_MOST_WINDOWS = 4  # at once; each may hold some megabytes
_BLOCKS_AT_ONCE, _LOGS_AT_ONCE = 500, 5000  # live blocks' rows queue behind these
_ARCHIVE = "set EVM_RPC_ENDPOINT to an archive, or give a later --from"

_WHOLE = """
SELECT parent, block_time FROM manifests m
WHERE (chain_id, height, hash) = (%s, %s, %s) AND EXISTS (
    SELECT FROM block_checks
    WHERE (chain_id, height) = (m.chain_id, m.height) AND proof IN ('', 'counts'))
"""


class _Window(NamedTuple):
    span: Span
    blocks: list[LoggedBlock] | SourceBlock
    """Highest first, or the one block of a span whose logs could not be listed."""

    @property
    def has_logs(self) -> bool:
        return isinstance(self.blocks, SourceBlock) or any(block.logs for block in self.blocks)


class _Children(NamedTuple):
    """Those that a search is for."""

    mark: int
    through: int


class _Provider:
    """What has been learnt of one node in this pass."""

    def __init__(self, node: EvmNode) -> None:
        self.logs = ContractLogs(node.rpc)
        self.final: Header | None = None
        self.reach: dict[int, int | None] = {}
        """By the lowest height that was wanted."""


def filters_for(edition: Edition, addresses: Sequence[str] = ()) -> list[LogFilter]:
    """None at all if no log can give it a row."""
    topics = first_topics(edition)
    return [] if topics is None else list(filters_of(addresses or edition.plan.addresses, topics))


class LogSource:
    def __init__(self, pool: Pool[EvmNode], outbox: Outbox, concurrency: int) -> None:
        self._pool, self._outbox = pool, outbox
        self._windows = min(concurrency, _MOST_WINDOWS)
        self._providers: dict[EvmNode, _Provider] = {}

    def _provider(self, node: EvmNode) -> _Provider:
        return self._providers.get(node) or self._providers.setdefault(node, _Provider(node))

    async def search(self, finalized: int, decoder: Decoder) -> None:
        """Its final heights."""
        outbox, edition = self._outbox, self._outbox.editions[decoder]
        filters, children = filters_for(edition), None
        if decoder.plan.factory:
            (coverage,) = read_coverage(outbox.connection, [decoder], outbox.chain_id)
            finalized = min(finalized, coverage.reach.last if coverage.reach else -1)
            children = _Children(children_mark(outbox.connection, decoder, finalized), finalized)
            few = some_children(outbox.connection, decoder, finalized, MAX_CHOICES + 1)
            if len(few) <= MAX_CHOICES:
                filters = filters_for(edition, sorted(set(few))) if few else []
        # Until a log has come, any will do: only so does an ABI show that it fits none of them.
        untried = decoder.matched < decoder.edition and all(each.addresses for each in filters)
        while (spans := inside(outbox.unsent[decoder], Span(0, finalized))) and outbox.going():
            asked = sorted({each._replace(topics=()) for each in filters}) if untried else filters
            try:
                windows = await self._pool.ask(partial(self._round, decoder, asked, spans))
            except Unavailable as reason:
                raise PrismError(str(reason)) from None
            if children and children.mark != children_mark(outbox.connection, decoder, finalized):
                outbox.cut_short = True  # the writer would refuse these, and the next pass has them
                return
            for window in windows:
                untried = untried and not window.has_logs
                await self._publish(decoder, window, children)

    async def _round(
        self, decoder: Decoder, filters: list[LogFilter], spans: list[Span], node: EvmNode
    ) -> list[_Window]:
        """The next few windows, less those that the node refused."""
        provider, floor = self._provider(node), spans[0].first
        if not provider.final or provider.final.height < spans[-1].last:
            provider.final = await node.final_header()
        if not (final := provider.final) or final.height < floor:
            raise Unavailable(f"the node has not finalized block {floor}")
        spans = inside(spans, Span(floor, final.height))
        if not filters:
            return [await self._timed(decoder, node, spans[-1], [])]
        if floor not in provider.reach:
            provider.reach[floor] = await logs_reach(node, floor, spans[-1].last)
        reach = provider.reach[floor]
        if reach is None or not (spans := inside(spans, Span(reach, final.height))):
            raise Unavailable(f"the node's logs do not reach block {floor}; {_ARCHIVE}")

        async def fetch(span: Span) -> _Window | None:
            try:
                blocks = await provider.logs.between(filters, *span, final)
            except Crowded:
                if not (block := await node.block(span.last, traced=False)).header.final:
                    raise Unavailable(
                        f"the node does not show block {span.last} as final"
                    ) from None
                return _Window(span, block)
            return None if blocks is None else await self._timed(decoder, node, span, blocks)

        window = provider.logs.window
        chosen = islice(_cut(spans, window.blocks), 1 if window.growing else self._windows)
        fetching = [asyncio.create_task(fetch(span)) for span in chosen]
        try:
            return list(filter(None, await asyncio.gather(*fetching)))
        finally:
            for task in fetching:
                task.cancel()
            await asyncio.gather(*fetching, return_exceptions=True)

    async def _timed(
        self, decoder: Decoder, node: EvmNode, span: Span, blocks: list[LoggedBlock]
    ) -> _Window:
        """With only the logs that count, and with a block at each end that needs one."""
        connection = self._outbox.connection
        if decoder.plan.factory:
            since = named_at(
                connection, decoder, (g.address.lower() for b in blocks for g in b.logs)
            )
            for block in blocks:
                height = block.height
                block.logs = [
                    g for g in block.logs if since.get(g.address.lower(), height + 1) <= height
                ]
            blocks = [block for block in blocks if block.logs]
        await self._provider(node).logs.add_times(blocks)
        # A record speaks for the heights above its parent, which never include block 0.
        ends = {span.last} if span.first else {span.last, 0}
        for end in ends - {block.height for block in blocks}:
            known = self._outbox.needs_hash(decoder, end)
            blocks.append(LoggedBlock(end, await node.confirmed_hash(end) if known else "", None))
        return _Window(span, sorted(blocks, key=lambda block: -block.height))

    async def _publish(self, decoder: Decoder, window: _Window, children: _Children | None) -> None:
        outbox = self._outbox
        if isinstance(window.blocks, SourceBlock):
            parts = outbox.decode(window.blocks, [decoder])
            if not parts[0].whole:
                raise PrismError(f"block {parts[0].height} cannot be decoded whole")
            outbox.put(parts, [decoder])
        else:
            firsts = [*(block.height + 1 for block in window.blocks[1:]), window.span.first]
            blocks = logs = 0
            for block, first in zip(window.blocks, firsts, strict=True):
                if blocks >= _BLOCKS_AT_ONCE or logs >= _LOGS_AT_ONCE:
                    await outbox.flush()
                    blocks = logs = 0
                header = RawBlock(
                    height=block.height, hash=block.hash, block_time=block.time, final=True
                )
                parts = self._decode(decoder, header, block.logs)
                if children:
                    for run in (part.decoders[0] for part in parts):
                        run.children_mark, run.children_through = children
                outbox.put(as_search(parts, first), [decoder])
                blocks, logs = blocks + 1, logs + len(block.logs)
        await outbox.flush()

    async def search_unsettled(self, finalized: int, decoder: Decoder) -> None:
        """Blocks above `finalized`, each by its hash. Only stored ones: a reorg withdraws those."""
        outbox = self._outbox
        filters = filters_for(outbox.editions[decoder])
        spans = inside(outbox.unsent[decoder], Span(finalized + 1, MAX_HEIGHT))

        async def decode(header: RawBlock, node: EvmNode) -> list[DecodedBlock]:
            try:
                logs = await self._provider(node).logs.of_block(filters, header.height, header.hash)
            except Crowded:
                return outbox.decode(
                    await node.block(header.height, header.hash, traced=False), [decoder]
                )
            return list(as_search(self._decode(decoder, header, logs), header.parent + 1))

        for window in stored_blocks(outbox.connection, outbox.chain_id, spans):
            if not outbox.going():
                return
            for height, hash_ in window:
                found = outbox.connection.execute(_WHOLE, [outbox.chain_id, height, hash_])
                for parent, time in found.fetchall():
                    header = RawBlock(height=height, parent=parent, hash=hash_)
                    header.block_time = int(time.timestamp()) if time else 0
                    with suppress(Unavailable):  # an orphan, which is about to be withdrawn
                        outbox.put(await self._pool.ask(partial(decode, header)), [decoder])
            await outbox.flush()

    def _decode(
        self, decoder: Decoder, header: RawBlock, logs: list[PlacedLog]
    ) -> list[DecodedBlock]:
        header.chain_id, header.created_at_us = self._outbox.chain_id, now_us()
        rows = BlockRows(header, self._outbox.compiled(decoder), decoder.version or 0)
        by_transaction = defaultdict[str, list[PlacedLog]](list)
        for log in logs:
            by_transaction[log.transaction_hash].append(log)
        for index, (tx_hash, own) in enumerate(by_transaction.items()):
            rows.add_logs(index, tx_hash, own)
        return [cast(DecodedBlock, part) for _, part in rows.records(random.getrandbits(64), True)]


def _cut(spans: Sequence[Span], blocks: int) -> Iterator[Span]:
    """Into windows, highest first."""
    for first, last in reversed(spans):
        for top in range(last, first - 1, -blocks):
            yield Span(max(top - blocks + 1, first), top)
