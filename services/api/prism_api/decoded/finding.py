"""A user's table, the chain that is meant, and the range that can be claimed for it."""

from dataclasses import dataclass, replace

import sqlalchemy
from sqlalchemy import func, select

from prism_api.completeness import Read, with_range
from prism_api.conditions import Conditions
from prism_api.database import Database, Row
from prism_api.periods import Period
from prism_core.chain import SOLANA
from prism_core.errors import PrismError
from prism_decode.decoders.plan import Table
from prism_domain.coverage.claims import Claim
from prism_domain.coverage.spans import Span, chosen
from prism_domain.decoders.catalogue import NAMED_DECODER, Decoder, NoDecoder
from prism_domain.decoders.coverage import FINAL, RANGES, Coverage, by_chain
from prism_domain.decoders.rows import is_final, queried
from prism_domain.decoders.schema import COLUMN_TYPES, difference
from prism_domain.tables import chains, decoded_blocks


class NoTable(PrismError):
    pass


class Altered(PrismError):
    """Someone has changed the table, so its rows cannot be served as the plan describes them."""


@dataclass(frozen=True)
class UsersTable:
    db: Database
    decoder: Decoder
    table: Table
    chain_id: int

    @property
    def rows(self) -> sqlalchemy.Table:
        return queried(self.decoder.name, self.table)

    def within(self, period: Period) -> Conditions:
        """Of a period that is narrowed."""
        rows = self.rows
        conditions = replace(period, final=None).on(rows)
        if self.chain_id != SOLANA:
            conditions.append(rows.c.chain_id == self.chain_id)
        if period.final is not None:
            final = is_final(self.decoder, rows)
            conditions.append(final if period.final else ~final)
        return conditions

    async def narrowed(self, period: Period) -> Period:
        """History can be final where the chain's own tables know of no final block."""
        found = await period.narrowed(self.db)
        if not period.final:
            return found
        timed = await replace(period, final=None).narrowed(self.db)
        final = (await self._coverage()).since(self.table.since, FINAL)
        assert found.last is not None
        last = max([found.last, *(span.last for span in final)])
        return replace(found, last=last if timed.last is None else min(last, timed.last))

    async def with_range(self, read: Read, period: Period) -> Row:
        async def find() -> Claim | None:
            coverage = await self._coverage()
            span = chosen(coverage.of(self.table), period.last)
            return span and Claim(span, final=coverage.since(self.table.since, FINAL))

        page = await with_range(self.db, read, period, find)
        span = Span(page["complete_from"], page["complete_through"])
        return page | ({"unread": None} if span.first is None else await self._unread(span, period))

    async def _coverage(self) -> Coverage:
        rows = await self.db.rows(RANGES, ids=[self.decoder.id])
        return by_chain(self.decoder, rows).get(self.chain_id) or Coverage(self.decoder, ())

    async def _unread(self, span: Span, period: Period) -> Row:
        block = decoded_blocks.c
        last = span.last if period.last is None else min(span.last, period.last)
        count = select(func.coalesce(func.sum(block.unread), 0)).where(
            block.decoder == self.decoder.id,
            block.chain_id == self.chain_id,
            block.height.between(max(span.first, period.first or 0), last),
            block.unread > 0,
        )
        return {"unread": await self.db.value(count)}


async def find_decoder(db: Database, name: str) -> Decoder:
    for row in await db.rows(NAMED_DECODER, name=name.strip().lower().replace("-", "_")):
        return Decoder(**row)
    raise NoDecoder(name)


async def find_table(db: Database, name: str, table_name: str, chain_id: int | None) -> UsersTable:
    """Raises NoDecoder, NoTable, Altered, or PrismError for the chain."""
    decoder = await find_decoder(db, name)
    plan = decoder.plan
    if not (table := plan.table(table_name.strip().lower())):
        raise NoTable(f"{decoder.name} has no table {table_name[:70]!r}")
    if decoder.made < decoder.edition:
        raise NoTable(f"the tables of {decoder.name} are not made yet: {decoder.problem or 'wait'}")
    columns = await db.rows(COLUMN_TYPES, schema=decoder.name, table=table.name)
    if change := difference(table, {row["attname"]: row["type"] for row in columns}):
        raise Altered(change)
    known = {row["chain_id"] for row in await db.rows(select(chains.c.chain_id))}
    known = set(filter(plan.runs_on, known)) | set(
        by_chain(decoder, await db.rows(RANGES, ids=[decoder.id]))
    )
    if chain_id is None and plan.chain_id is not None:
        chain_id = plan.chain_id
    elif chain_id is None and len(known) == 1:
        (chain_id,) = known
    elif chain_id is None or chain_id not in {*known, plan.chain_id}:
        some = ", ".join(map(str, sorted(known)))
        raise PrismError(
            f"give one that it decodes: {some}" if some else "no chain is indexed for it"
        )
    return UsersTable(db, decoder, table, chain_id)
