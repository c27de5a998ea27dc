"""Parameters and conditions that the EVM routes share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Path, Query
from sqlalchemy import Select, Table, select

from prism_api.database import Database, Db, Row
from prism_api.dropped import (
    not_found,
    read_period,
)
from prism_api.http.errors import documented
from prism_api.http.inputs import EvmAddress, Height
from prism_api.http.paging import PageRequest
from prism_api.periods import (
    Branch,
    IsFinal,
    Period,
    Since,
    Until,
    height_range,
    matching,
)
from prism_core.chain import MAX_CHAIN_ID
from prism_domain.ledger.finality import finalized
from prism_domain.tables import chains

NOT_INDEXED = documented(404, "No such chain or row is indexed")


@dataclass(frozen=True)
class EvmChain:
    db: Database
    id: int

    def rows_of(self, table: Table, **values: object) -> Select[Any]:
        return select(table, finalized(table)).where(*matching(table, chain_id=self.id, **values))

    async def one(self, what: str, *queries: Select[Any]) -> Row:
        found = [row for query in queries for row in await self.db.rows(query)]
        if not found:
            raise await not_found(self.db, self.id, what)
        return max(found, key=_weight)

    async def page(
        self, paging: PageRequest, period: Period, key: Sequence[str], *branches: Branch
    ) -> Row:
        period = await period.narrowed(self.db)
        listing = period.listing(f"evm {self.id} {' '.join(key)}", key, *branches)
        return await read_period(self.db, period, listing, paging)


def _weight(row: Row) -> tuple[Any, ...]:
    """Of one hash in several blocks. It may fail in one and run in the next, but succeeds once.

    Only while a reorg is on its way to the tables can two have succeeded.
    """
    succeeded = row.get("status") is not False
    return succeeded, succeeded and (row["finalized"], row.get("created_at")), row["block_number"]


async def _chain(db: Db, chain_id: Annotated[int, Path(ge=1, le=MAX_CHAIN_ID)]) -> EvmChain:
    if not await db.rows(select(chains.c.chain_id).where(chains.c.chain_id == chain_id)):
        raise HTTPException(404, f"chain {chain_id} is not indexed")
    return EvmChain(db, chain_id)


Chain = Annotated[EvmChain, Depends(_chain)]


async def _period(
    chain: Chain,
    from_block: Annotated[Height | None, Query(description="This block and later ones")] = None,
    to_block: Annotated[Height | None, Query(description="This block and earlier ones")] = None,
    since: Since = None,
    until: Until = None,
    finalized: IsFinal = None,
) -> Period:
    return Period(*height_range("block", from_block, to_block), since, until, finalized, chain.id)


EvmPeriod = Annotated[Period, Depends(_period)]


@dataclass(frozen=True)
class Parties:
    either: str | None
    sender: str | None
    receiver: str | None

    def on(self, table: Table, *more: Any) -> list[Branch]:
        """Either side is two branches, so that each has its index and no row comes twice."""
        shared = list(more) + matching(table, from_address=self.sender, to_address=self.receiver)
        if self.either is None:
            return [Branch(table, shared)]
        sent, received = (table.c[end] == self.either for end in ("from_address", "to_address"))
        return [Branch(table, [*shared, sent]), Branch(table, [*shared, received, ~sent])]


async def _parties(
    address: Annotated[EvmAddress | None, Query(description="From or to this address")] = None,
    from_address: Annotated[EvmAddress | None, Query(description="From this address")] = None,
    to_address: Annotated[EvmAddress | None, Query(description="To this address")] = None,
) -> Parties:
    return Parties(address, from_address, to_address)


Between = Annotated[Parties, Depends(_parties)]
