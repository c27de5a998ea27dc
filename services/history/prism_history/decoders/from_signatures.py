"""Fetches a Solana program's history, newest first: the blocks that list it, or every block."""

from collections.abc import Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import NamedTuple

from psycopg.errors import UndefinedTable

from prism_core.errors import PrismError
from prism_core.pb.pipeline_pb2 import RawBlock
from prism_domain.coverage.spans import Span, inside
from prism_domain.decoders.catalogue import Decoder
from prism_domain.decoders.schema import table_of
from prism_history.decoders.from_raw import WINDOW, stored_blocks
from prism_history.decoders.outbox import Outbox, as_search
from prism_history.solana import index_reaches
from prism_nodes.block import Skipped, SourceBlock, Unavailable
from prism_nodes.errors import HttpError, RpcError
from prism_nodes.node import fetch_blocks
from prism_nodes.pool import Pool
from prism_nodes.solana import SolanaNode
from prism_nodes.solana_addresses import Mention, SolanaAddresses
from prism_runtime.clock import now_us
from prism_runtime.postgres.compose import sql

_MOST_SKIPPED = 1000
_NEXT_ROW = (
    "SELECT slot, signature FROM {table} WHERE slot > %s AND slot <= %s ORDER BY slot LIMIT 1"
)


class _Page(NamedTuple):
    mentions: list[Mention]
    last: bool
    """No earlier transaction of the span lists the program."""


def is_busy(slots: Sequence[int]) -> bool:
    """Of a page's. Where most blocks are needed anyway, all of them are the better proof."""
    distinct = len(set(slots))
    return len(slots) >= WINDOW and 2 * distinct > slots[0] - slots[-1] + 1


class SolanaSource:
    def __init__(self, pool: Pool[SolanaNode], outbox: Outbox, concurrency: int) -> None:
        self._pool, self._outbox, self._concurrency = pool, outbox, concurrency

    async def search(self, finalized: int, decoder: Decoder) -> None:
        """Its long stretches of final slots. What the node's index cannot prove is left."""
        for span in reversed(inside(self._outbox.unsent[decoder], Span(1, finalized))):
            if span.last - span.first >= WINDOW:
                try:
                    await self._search(decoder, span, finalized)
                except Unavailable:
                    continue

    async def _search(self, decoder: Decoder, span: Span, finalized: int) -> None:
        before, top = self._signature_above(decoder, span.last, finalized), span.last
        skippable = (span.last - span.first) // WINDOW  # pages above it, to be worth the search
        while top >= span.first and self._outbox.going():
            asked = partial(
                self._page, decoder.plan.program, before, Span(span.first, top), finalized
            )
            mentions, last = await self._pool.ask(asked)
            slots = [mention.slot for mention in mentions]
            if slots and slots[-1] > span.last and (skippable := skippable - 1) < 0:
                return
            if is_busy([slot for slot in slots if span.first <= slot <= top]):
                return
            # The lowest block may go on in the next page, and is fetched whole all the same.
            listed = sorted({slot for slot in slots if span.first <= slot <= top}, reverse=True)
            floor = span.first if last else min(listed, default=top + 1)
            if floor <= top:
                await self._publish(decoder, listed, Span(floor, top))
            before, top = mentions[-1].signature if mentions else None, floor - 1

    def _signature_above(self, decoder: Decoder, slot: int, finalized: int) -> str | None:
        """The program's nearest, from its own rows, so that a search need not begin at the tip."""
        connection, found = self._outbox.connection, list[tuple[int, str]]()
        for table in decoder.plan.live if not decoder.problem else ():
            query = sql(_NEXT_ROW, table=table_of(decoder, table.name))
            with suppress(UndefinedTable):
                found += connection.execute(query, [slot, finalized]).fetchall()
        return min(found)[1] if found else None

    async def _page(
        self, program: str, before: str | None, span: Span, finalized: int, node: SolanaNode
    ) -> _Page:
        """A node answers with silence where its index ends, and for a `before` that it lacks."""
        index = SolanaAddresses(node.rpc, finalized)
        try:
            if mentions := await index.page(program, before):
                if mentions[-1].signature == before:
                    raise Unavailable("getSignaturesForAddress ignores `before`")
                return _Page(mentions, mentions[-1].slot < span.first)
            if (
                await index.first_block() <= span.first
                and (before is None or await index.transaction(before))
                and await index_reaches(node, index, range(span.first, span.last + 1))
            ):
                return _Page([], True)
        except (RpcError, HttpError) as error:
            raise Unavailable(str(error)) from error
        raise Unavailable(f"the node's index of addresses does not reach slot {span.first}")

    async def _publish(self, decoder: Decoder, slots: list[int], span: Span) -> None:
        outbox = self._outbox
        firsts = dict(zip(slots, [*(slot + 1 for slot in slots[1:]), span.first], strict=False))
        if span.last not in firsts:
            first = slots[0] + 1 if slots else span.first
            header = RawBlock(height=span.last, final=True, created_at_us=now_us())
            if outbox.needs_hash(decoder, span.last):
                header.hash = await self._pool.final_hash(span.last)
            outbox.put(
                as_search(outbox.decode(SourceBlock(header, []), [decoder]), first), [decoder]
            )
        for start in range(0, len(slots) or 1, WINDOW):
            some = slots[start : start + WINDOW] if outbox.going() else []
            async with aclosing(fetch_blocks(self._pool, some, self._concurrency)) as results:
                async for slot, block in results:
                    if not (isinstance(block, SourceBlock) and block.header.final) or block.flaw:
                        raise PrismError(f"cannot fetch block {slot}: {_reason(block)}")
                    outbox.put(as_search(outbox.decode(block, [decoder]), firsts[slot]), [decoder])
            await outbox.flush()

    async def fetch_all(self) -> None:
        """Every block that is still wanted, once it is final or if the tables follow it."""
        outbox = self._outbox
        for first, last in reversed(outbox.wanted):
            for top in range(last, first - 1, -WINDOW):
                if not outbox.going():
                    return
                await self._pool.finalized()
                span = Span(max(top - WINDOW + 1, first), top)
                heights = sorted(await self._pool.heights(*span), reverse=True)
                if top == last and last not in heights:  # only the next block shows it was skipped
                    heights[:0] = (await self._pool.heights(last + 1, last + _MOST_SKIPPED))[:1]
                span = Span(span.first, max([top, *heights]))
                stored = stored_blocks(outbox.connection, outbox.chain_id, [span])
                followed = {height for window in stored for height, _ in window}
                async with aclosing(
                    fetch_blocks(self._pool, heights, self._concurrency)
                ) as results:
                    async for height, block in results:
                        self._take(height, block, height in followed)
                await outbox.flush()

    def _take(self, height: int, block: SourceBlock | Unavailable, followed: bool) -> None:
        outbox = self._outbox
        if isinstance(block, Skipped):  # the next block's parent proves that
            return
        if not isinstance(block, SourceBlock) or block.flaw:
            raise PrismError(f"cannot fetch block {height}: {_reason(block)}")
        if not (block.header.final or followed):  # nothing would withdraw it
            outbox.awaits_finality = True
        elif due := outbox.lacking(block.header):
            outbox.put(outbox.decode(block, due), due)


def _reason(block: SourceBlock | Unavailable) -> str:
    return block.flaw or "it is not final" if isinstance(block, SourceBlock) else str(block)
