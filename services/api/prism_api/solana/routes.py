"""Solana's blocks, transactions, large transfers and fee payers."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Query, Response
from pydantic import BaseModel, BeforeValidator, Field, computed_field
from sqlalchemy import (
    Numeric,
    Select,
    Table,
    Text,
    bindparam,
    cast,
    literal,
    null,
    select,
    union_all,
)

from prism_api.database import Db, Row
from prism_api.dropped import (
    ChainPage,
    dropped_in,
    not_found,
    read_period,
)
from prism_api.http.errors import DROPPED_HEADER, documented
from prism_api.http.inputs import Address, Coins, Height, Signature, base_units
from prism_api.http.paging import Paging
from prism_api.http.parameters import Reply
from prism_api.periods import Branch, IsFinal, Period, SolanaPeriod, matching
from prism_api.solana.memos import MEMO_ROWS, Memo
from prism_core.chain import SOL_DECIMALS, SOLANA, record_id
from prism_domain.ledger.fields import Digits, Finalized, Received
from prism_domain.ledger.finality import finalized
from prism_domain.ledger.solana import (
    ID_MEANS,
    AssetTransfer,
    BlockTime,
    OfTransaction,
    transfer_rows,
)
from prism_domain.tables import (
    accounts,
    asset_transfers,
    blocks,
    failed_transactions,
    large_transfers,
    memos,
    transactions,
)

router = APIRouter()

_TABLES = {True: transactions, False: failed_transactions}
_SHARED = ("signature", "slot", "tx_index", "fee_payer", "fee", "block_time", "created_at")

TransactionError = Annotated[
    dict[str, Any] | str | None,
    BeforeValidator(lambda stored: stored and json.loads(stored)),
    Field(
        description="The RPC's JSON form; null on success",
        examples=[{"InstructionError": [2, {"Custom": 6001}]}],
    ),
]
Program = Annotated[str | None, Field(description="The program that failed, if one did")]


class Transaction(OfTransaction):
    """A successful or failed transaction that is not a vote."""

    success: bool
    fee_payer: str
    fee: Digits = Field(description="In lamports")
    block_time: BlockTime
    error: TransactionError
    program: Program

    @computed_field(description=ID_MEANS)  # type: ignore[prop-decorator]
    @property
    def id(self) -> str:
        return str(record_id(self.slot, self.tx_index))


class TransactionDetail(Reply, Transaction):
    """A transaction with what it carried."""

    memos: list[Memo] = Field(description="In execution order")
    transfers: list[AssetTransfer] = Field(description="In execution order")


class LargeTransfer(OfTransaction):
    """A successful transaction whose largest balance decrease is above the threshold."""

    id: Digits = Field(description=ID_MEANS)
    amount: float = Field(description="In SOL, and rounded; `lamports` is exact")
    lamports: Digits = Field(description="The sender's decrease, fee included")
    sender: str
    receiver: str | None = Field(description="The account with the largest increase, if any rose")
    block_time: BlockTime


class Block(BaseModel):
    slot: int
    parent_slot: int
    blockhash: str
    block_time: BlockTime
    created_at: Received
    counts: dict[str, int] = Field(description="Records by topic; an absent topic had none")
    votes: int = Field(description="Vote transactions, which are counted and left out")
    finalized: Finalized


class Account(Reply):
    """A fee payer, after the latest transaction that it paid for."""

    pubkey: str
    lamports: Digits
    slot: int
    executable: bool
    rent_epoch: int
    created_at: Received


class BlockPage(ChainPage[Block]):
    """Newest first."""


@router.get("/api/blocks", tags=["Index"], response_model=BlockPage)
async def list_blocks(db: Db, paging: Paging, period: SolanaPeriod) -> Row:
    """Indexed blocks, newest first."""
    period = await period.narrowed(db)
    return await read_period(
        db, period, period.listing("blocks", ("slot",), Branch(blocks)), paging
    )


class TransactionPage(ChainPage[Transaction]):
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


@router.get("/api/transactions", tags=["Transactions"], response_model=TransactionPage)
async def list_transactions(
    db: Db,
    paging: Paging,
    period: SolanaPeriod,
    success: Annotated[bool | None, Query(description="Only successful or failed ones")] = None,
    fee_payer: Annotated[Address | None, Query(description="Paid for by this account")] = None,
) -> Row:
    """Successful and failed transactions, newest first."""
    period = await period.narrowed(db)
    tables = _TABLES.values() if success is None else [_TABLES[success]]
    branches = (Branch(t, matching(t, fee_payer=fee_payer), _rows_of(t)) for t in tables)
    listing = period.listing("transactions", ("slot", "tx_index"), *branches)
    return await read_period(db, period, listing, paging)


@router.get(
    "/api/transactions/{signature}",
    tags=["Transactions"],
    response_model=TransactionDetail,
    responses=documented(404, "No such transaction is indexed"),
)
async def get_transaction(
    db: Db, signature: Annotated[Signature, Path(description="Its first signature")]
) -> Row:
    """One transaction, successful or failed, with its memos and transfers.

    If the signature is in several blocks, a success is given before a failure.
    """
    # Sorted here: ORDER BY slot LIMIT 1 invites a walk down the primary key.
    found = await db.rows(_BY_SIGNATURE, signature=signature)
    if not found:
        raise await not_found(db, SOLANA, "transaction")
    # A signature can be in two slots: until a block that the chain left out is withdrawn, or when
    # it comes again and fails. A failure undoes no success.
    row = max(found, key=lambda copy: (copy["success"], copy["finalized"], copy["slot"]))
    place = {name: row[name] for name in ("slot", "tx_index")}
    return row | {name: await db.rows(rows, **place) for name, rows in _CARRIED.items()}


@router.get("/api/slots/{slot}", tags=["Transactions"], response_model=list[Transaction])
async def list_slot_transactions(
    db: Db, response: Response, slot: Annotated[Height, Path()], finalized: IsFinal = None
) -> list[Row]:
    """A block's successful and failed transactions in block order; empty if none is indexed."""
    rows = await db.rows(_either(slot=slot).order_by("tx_index"))
    dropped = await dropped_in(db, Period(slot, slot))
    if dropped.refusal and not rows:
        raise dropped.refusal
    if dropped.refusal:  # these are only watched wallets' transactions
        response.headers[DROPPED_HEADER] = str(dropped.before)
    return [row for row in rows if finalized in (None, row["finalized"])]


class LargeTransferPage(ChainPage[LargeTransfer]):
    """Largest first; of equal ones, the newest first."""


@router.get("/api/transfers", tags=["Transfers"], response_model=LargeTransferPage)
async def list_transfers(
    db: Db,
    paging: Paging,
    period: SolanaPeriod,
    min_amount: Annotated[Coins | None, Query(description="At least this many SOL")] = None,
    sender: Annotated[Address | None, Query(description="From this account")] = None,
    receiver: Annotated[Address | None, Query(description="To this account")] = None,
) -> Row:
    """Large SOL transfers, largest first."""
    table = large_transfers
    period = await period.narrowed(db)
    conditions = matching(table, sender=sender, receiver=receiver)
    if min_amount:
        least = base_units(min_amount, SOL_DECIMALS)
        conditions.append(table.c.lamports >= literal(least, Numeric()))
    listing = period.listing(
        "transfers", ("lamports", "slot", "tx_index"), Branch(table, conditions)
    )
    return await read_period(db, period, listing, paging)


@router.get(
    "/api/accounts/{pubkey}",
    tags=["Accounts"],
    response_model=Account,
    responses=documented(404, "The account has paid for no indexed transaction"),
)
async def get_account(db: Db, pubkey: Annotated[Address, Path()]) -> Row:
    """An account's balance after the latest transaction that it paid for."""
    found = await db.rows(select(accounts).where(accounts.c.pubkey == pubkey))
    if not found:
        raise HTTPException(404, "account not found")
    return found[0]
