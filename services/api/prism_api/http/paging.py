"""Pages of any list, by offset or by cursor, at a cost that does not grow with its tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Query
from pydantic import Field
from sqlalchemy import FromClause, Select, Subquery, func, literal, select, tuple_, union_all

from prism_api.database import Database, Row
from prism_api.http.cursors import decode_cursor, encode_cursor
from prism_api.http.errors import BadInput
from prism_api.http.parameters import ListReply
from prism_core.chain import SOLANA
from prism_domain.tables import row_counts

MAX_LIMIT = 500
MAX_OFFSET = 10_000
COUNT_CAP = 1000

Item = TypeVar("Item")


class Page(ListReply, Generic[Item]):
    data: list[Item]
    total: int = Field(description="Rows that match the filters, on all pages")
    total_exact: bool = Field(
        description=f"False when more than {COUNT_CAP:,} rows match a filter: counting stops there"
    )
    limit: int
    offset: int
    next_cursor: str | None = Field(
        description="Pass it as `cursor`, with the same filters, to go on; null on the last page"
    )


@dataclass(frozen=True)
class PageRequest:
    limit: int
    offset: int
    cursor: str | None


async def _page_request(
    limit: Annotated[int, Query(ge=1, le=MAX_LIMIT, description="Rows on the page")] = 50,
    offset: Annotated[
        int, Query(ge=0, le=MAX_OFFSET, description="Rows to skip; `cursor` goes deeper")
    ] = 0,
    cursor: Annotated[
        str | None, Query(max_length=300, description="The previous page's `next_cursor`")
    ] = None,
) -> PageRequest:
    if cursor is not None and offset:
        raise BadInput("offset", "cannot be combined with cursor")
    return PageRequest(limit, offset, cursor)


Paging = Annotated[PageRequest, Depends(_page_request)]


@dataclass(frozen=True)
class Listing:
    """The rows of some queries with the same columns, merged in descending order of `key`."""

    name: str
    """Ties cursors to this list."""
    key: Sequence[str]
    """Columns of whole numbers or text, unique together, that an index has in this order."""
    branches: Sequence[Select[Any]]
    all_rows_of: Sequence[FromClause] = ()
    """Set when nothing is filtered out, so that the total is read instead of counted."""
    chain_id: int = SOLANA
    tiebreak: Sequence[str] = ()
    """Orders the few rows whose keys are equal. Only a cursor between two of them holds it."""

    @property
    def order(self) -> list[str]:
        return [*self.key, *self.tiebreak]

    def first(
        self, count: int, after: Sequence[int | str] = (), keys_only: bool = False
    ) -> Subquery:
        """Up to `count` rows of each branch: limited apart, each one stops early in its index."""
        limited = []
        for branch in self.branches:
            order = [branch.selected_columns[name] for name in self.order]
            if keys_only:
                branch = branch.with_only_columns(*order, maintain_column_froms=True)
            if key := order[: len(after)]:
                values = [literal(v, column.type) for v, column in zip(after, key, strict=True)]
                # Partitions are pruned by the plain bound, never by a row comparison.
                branch = branch.where(tuple_(*key) < tuple_(*values), key[0] <= values[0])
            branch = branch.order_by(*(column.desc() for column in order[: len(self.key)]))
            tied = branch.fetch(count, with_ties=True)  # no index has the tiebreak
            limited.append(tied if self.tiebreak else branch.limit(count))
        return union_all(*limited).subquery()


async def read_page(db: Database, listing: Listing, paging: PageRequest) -> Row:
    """The fields of a Page."""
    after: list[int | str] = []
    if paging.cursor is not None:
        key = [listing.branches[0].selected_columns[name] for name in listing.order]
        try:
            after = decode_cursor(listing.name, paging.cursor, key[: len(listing.key)])
        except BadInput:
            after = decode_cursor(listing.name, paging.cursor, key)
    merged = listing.first(paging.offset + paging.limit + 1, after)
    ordered = select(merged).order_by(*(merged.c[name].desc() for name in listing.order))
    rows = await db.rows(ordered.offset(paging.offset).limit(paging.limit + 1))

    data, cursor = rows[: paging.limit], None
    if len(rows) > paging.limit:
        tied = all(data[-1][name] == rows[-1][name] for name in listing.key)
        position = [data[-1][name] for name in (listing.order if tied else listing.key)]
        cursor = encode_cursor(listing.name, position)
    if not (cursor or after or paging.offset):
        total, exact = len(data), True
    else:
        total, exact = await _total(db, listing)
    return {
        "data": data,
        "total": total,
        "total_exact": exact,
        "limit": paging.limit,
        "offset": paging.offset,
        "next_cursor": cursor,
    }


async def _total(db: Database, listing: Listing) -> tuple[int, bool]:
    if listing.all_rows_of:
        totals = await table_totals(db, listing.chain_id)
        return sum(totals.get(table.description, 0) for table in listing.all_rows_of), True
    # In index order: a bare LIMIT tempts the planner into scanning a partition from its start.
    matches = listing.first(COUNT_CAP + 1, keys_only=True)
    count = await db.value(select(func.count()).select_from(matches))
    return min(count, COUNT_CAP), count <= COUNT_CAP


async def table_totals(db: Database, chain_id: int = SOLANA) -> dict[str, int]:
    """Rows by table name. A table that never had a row is absent."""
    rows = await db.rows(select(row_counts).where(row_counts.c.chain_id == chain_id))
    return {row["table_name"]: row["total"] for row in rows}
