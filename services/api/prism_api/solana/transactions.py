"""Successful and failed transactions, served as one list."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Query
from sqlalchemy import Select, Table, Text, bindparam, cast, literal, null, select, union_all

from prism_api.conditions import matching
from prism_api.database import Db, Row
from prism_api.http.errors import documented
from prism_api.http.inputs import Address, Height, Signature
from prism_api.http.paging import Listing, Page, Paging, read_page
from prism_api.periods import IsFinal
from prism_api.solana.memo_queries import MEMO_ROWS
from prism_api.solana.models import Transaction, TransactionDetail
from prism_api.solana.periods import SolanaPeriod
from prism_domain.ledger.finality import finalized
from prism_domain.ledger.solana_payments import transfer_rows
from prism_domain.tables import asset_transfers, failed_transactions, memos, transactions

router = APIRouter(tags=["Transactions"])

_TABLES = {True: transactions, False: failed_transactions}
_SHARED = ("signature", "slot", "tx_index", "fee_payer", "fee", "block_time", "created_at")


class TransactionPage(Page[Transaction]):
    """Newest first."""


def _rows_of(table: Table) -> Select[Any]:
    return select(
        *table.c[_SHARED],
        literal(table is transactions).label("success"),
        *(table.c.get(name, cast(null(), Text)).label(name) for name in ("error", "program")),
        finalized(table),
    )


def _either(**values: object) -> Select[Any]:
    branches = (_rows_of(table).where(*matching(table, **values)) for table in _TABLES.values())
    return select(union_all(*branches).subquery())


# Built once: that takes longer than running them.
_BY_SIGNATURE = _either(signature=bindparam("signature"))
_CARRIED = {
    name: rows.where(
        *matching(table, slot=bindparam("slot"), tx_index=bindparam("tx_index"))
    ).order_by("ordinal")
    for name, rows, table in (
        ("memos", MEMO_ROWS, memos),
        ("transfers", transfer_rows(), asset_transfers),
    )
}


@router.get("/api/transactions", response_model=TransactionPage)
async def list_transactions(
    db: Db,
    paging: Paging,
    period: SolanaPeriod,
    success: Annotated[bool | None, Query(description="Only successful or failed ones")] = None,
    fee_payer: Annotated[Address | None, Query(description="Paid for by this account")] = None,
) -> Row:
    """Successful and failed transactions, newest first."""
    period = await period.narrowed(db)
    tables = list(_TABLES.values()) if success is None else [_TABLES[success]]
    filters = {table: period.on(table) + matching(table, fee_payer=fee_payer) for table in tables}
    listing = Listing(
        "transactions",
        ("slot", "tx_index"),
        period.split(*(_rows_of(table).where(*where) for table, where in filters.items())),
        all_rows_of=() if any(filters.values()) else tables,
    )
    return await read_page(db, listing, paging)


@router.get(
    "/api/transactions/{signature}",
    response_model=TransactionDetail,
    responses=documented(404, "No such transaction is indexed"),
)
async def get_transaction(
    db: Db, signature: Annotated[Signature, Path(description="Its first signature")]
) -> Row:
    """One transaction, successful or failed, with its memos and transfers."""
    # Sorted here: ORDER BY slot LIMIT 1 invites a walk down the primary key.
    found = await db.rows(_BY_SIGNATURE, signature=signature)
    if not found:
        raise HTTPException(404, "transaction not found")
    # Until a block that the chain left out is withdrawn, a signature can be in two slots.
    row = max(found, key=lambda copy: copy["slot"])
    place = {name: row[name] for name in ("slot", "tx_index")}
    return row | {name: await db.rows(rows, **place) for name, rows in _CARRIED.items()}


@router.get("/api/slots/{slot}", response_model=list[Transaction])
async def list_slot_transactions(
    db: Db, slot: Annotated[Height, Path()], finalized: IsFinal = None
) -> list[Row]:
    """A block's successful and failed transactions in block order; empty if none is indexed."""
    rows = await db.rows(_either(slot=slot).order_by("tx_index"))
    return [row for row in rows if finalized in (None, row["finalized"])]
