"""The canonical chain of each EVM network. Hex is in lower case."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query
from pydantic import BeforeValidator, Field
from sqlalchemy import Numeric, literal

from prism_api.database import Row
from prism_api.dropped import (
    ChainPage,
    require_retained,
)
from prism_api.evm.filters import NOT_INDEXED, Between, Chain, EvmPeriod
from prism_api.http.inputs import Coins, EvmAddress, EvmHash, Height, base_units
from prism_api.http.paging import Paging, table_totals
from prism_api.http.parameters import Reply
from prism_api.periods import Branch, matching
from prism_core.family import EVM_FAMILY
from prism_domain import tables
from prism_domain.ledger.evm import EvmRow, InBlock
from prism_domain.ledger.fields import Digits

router = APIRouter(prefix="/api/evm/{chain_id}", tags=["EVM"], responses=NOT_INDEXED)

_TRANSACTIONS = {True: tables.evm_successful_transactions, False: tables.evm_failed_transactions}
_PLACE = ("block_number", "tx_index")

# These were released as never null, so `odd` tells that one is unknown.
_OrZero = BeforeValidator(lambda number: number or 0)
_Sender = Annotated[
    str, BeforeValidator(lambda address: address or ""), Field(description="Empty if unknown")
]
_Odd = Annotated[
    list[str],
    BeforeValidator(lambda names: names or []),
    Field(description="The fields that the node gave in no usable form. They are null, or 0."),
]


class EvmBlock(InBlock):
    parent_hash: str
    transaction_count: int
    left_out: int | None = Field(description="Listed besides, but as repeats or without having run")
    odd: _Odd
    gas_used: Annotated[int, _OrZero]
    gas_limit: Annotated[Digits, _OrZero] = Field(
        description="A string, since some chains set it above 2^53"
    )
    base_fee_per_gas: Digits | None = Field(description="In wei; null before London")


class EvmBlockDetail(Reply, EvmBlock):
    """One block."""


class EvmTransfer(InBlock):
    """A transaction's own value."""

    tx_hash: str
    tx_index: int
    from_address: _Sender
    to_address: str | None = Field(description="Null when the transaction creates a contract")
    value: Annotated[Digits, _OrZero] = Field(description="In wei")


class EvmTransaction(EvmTransfer):
    """A successful or failed transaction."""

    status: bool | None = Field(description="Null before Byzantium, which is not a failure")
    odd: _Odd
    gas_used: Annotated[int, _OrZero]
    effective_gas_price: Digits | None = Field(description="In wei")
    tx_type: int | None
    nonce: int | None
    l1_fee: Digits | None = Field(description="What a rollup charges on top of gas, in wei")
    blob_fee: Digits | None = Field(description="In wei")
    fee: Digits | None = Field(description="Gas and those two. Each is null where it is unknown.")


class EvmTokenTransfer(InBlock):
    """An ERC-20 Transfer log. Any contract can emit one: check `token_address`."""

    tx_hash: str
    tx_index: int
    log_index: int
    token_address: str
    from_address: str
    to_address: str
    value: Digits = Field(description="In the token's smallest unit")


class EvmTransactionDetail(Reply, EvmTransaction):
    """A transaction with what it carried."""

    token_transfers: list[EvmTokenTransfer]


class EvmAccount(Reply, EvmRow):
    """A sender. `block_number` is that of its latest indexed transaction."""

    address: str
    transaction_count: int | None = Field(description="Its latest nonce plus 1")
    first_seen: datetime = Field(description="The time of its first indexed transaction")
    last_seen: datetime


class EvmStats(Reply):
    """Exact counts of the rows that the tables hold now."""

    total_blocks: int
    total_transactions: int = Field(description="All of them, failed ones included")
    total_failed: int
    total_transfers: int = Field(description="Large transfers")
    total_token_transfers: int
    total_internal_transfers: int
    total_withdrawals: int
    total_accounts: int


class EvmBlockPage(ChainPage[EvmBlock]):
    """Newest first."""


class EvmTransactionPage(ChainPage[EvmTransaction]):
    """Newest first."""


class EvmTransferPage(ChainPage[EvmTransfer]):
    """Largest first; of equal ones, the newest first."""


class EvmTokenTransferPage(ChainPage[EvmTokenTransfer]):
    """Newest first."""


@router.get("/stats")
async def get_evm_stats(chain: Chain) -> EvmStats:
    """Row totals, read from counters."""
    totals = await table_totals(chain.db, chain.id)
    return EvmStats(
        total_blocks=totals.get("evm_blocks", 0),
        total_transactions=sum(totals.get(table.name, 0) for table in _TRANSACTIONS.values()),
        total_failed=totals.get("evm_failed_transactions", 0),
        total_transfers=totals.get("evm_large_transfers", 0),
        total_token_transfers=totals.get("evm_token_transfers", 0),
        total_internal_transfers=totals.get("evm_internal_transfers", 0),
        total_withdrawals=totals.get("evm_withdrawals", 0),
        total_accounts=totals.get("evm_accounts", 0),
    )


@router.get("/blocks", response_model=EvmBlockPage)
async def list_evm_blocks(chain: Chain, paging: Paging, period: EvmPeriod) -> Row:
    """Blocks, newest first."""
    return await chain.page(paging, period, ("block_number",), Branch(tables.evm_blocks))


@router.get("/blocks/{number}", response_model=EvmBlockDetail)
async def get_evm_block(chain: Chain, number: Annotated[Height, Path()]) -> Row:
    """One block. Its transactions are listed by `from_block` and `to_block`."""
    for block in await chain.db.rows(chain.rows_of(tables.evm_blocks, block_number=number)):
        return block
    await require_retained(chain.db, chain.id, number)
    raise HTTPException(404, "block not found")


@router.get("/block-hashes/{hash}", response_model=EvmBlockDetail)
async def get_evm_block_by_hash(chain: Chain, hash: Annotated[EvmHash, Path()]) -> Row:
    """One block. No index has the hash, so this reads all of the chain's blocks."""
    return await chain.one("block", chain.rows_of(tables.evm_blocks, block_hash=hash))


@router.get("/transactions", response_model=EvmTransactionPage)
async def list_evm_transactions(
    chain: Chain,
    paging: Paging,
    period: EvmPeriod,
    between: Between,
    success: Annotated[bool | None, Query(description="Only failed ones, or all others")] = None,
) -> Row:
    """Successful and failed transactions, newest first."""
    chosen = _TRANSACTIONS.values() if success is None else [_TRANSACTIONS[success]]
    return await chain.page(
        paging, period, _PLACE, *(one for table in chosen for one in between.on(table))
    )


@router.get("/transactions/{hash}", response_model=EvmTransactionDetail)
async def get_evm_transaction(chain: Chain, hash: Annotated[EvmHash, Path()]) -> Row:
    """One transaction, successful or failed, with its ERC-20 transfers."""
    either = (chain.rows_of(table, tx_hash=hash) for table in _TRANSACTIONS.values())
    row = await chain.one("transaction", *either)
    place = {name: row[name] for name in (*_PLACE, "tx_hash")}
    tokens = chain.rows_of(tables.evm_token_transfers, **place).order_by("log_index")
    return row | {"token_transfers": await chain.db.rows(tokens)}


@router.get("/transfers", response_model=EvmTransferPage)
async def list_evm_transfers(
    chain: Chain,
    paging: Paging,
    period: EvmPeriod,
    between: Between,
    min_amount: Annotated[Coins | None, Query(description="In units of 10^18 wei")] = None,
) -> Row:
    """Large transfers of the chain's own coin, largest first."""
    table = tables.evm_large_transfers
    least = [literal(base_units(min_amount, EVM_FAMILY.decimals), Numeric())] if min_amount else []
    branches = between.on(table, *(table.c.value >= wei for wei in least))
    return await chain.page(paging, period, ("value", *_PLACE), *branches)


@router.get("/token-transfers", response_model=EvmTokenTransferPage)
async def list_evm_token_transfers(
    chain: Chain,
    paging: Paging,
    period: EvmPeriod,
    between: Between,
    token: Annotated[EvmAddress | None, Query(description="The token's contract")] = None,
) -> Row:
    """ERC-20 transfers, newest first."""
    table = tables.evm_token_transfers
    branches = between.on(table, *matching(table, token_address=token))
    return await chain.page(paging, period, (*_PLACE, "log_index"), *branches)


@router.get("/accounts/{address}", response_model=EvmAccount)
async def get_evm_account(chain: Chain, address: Annotated[EvmAddress, Path()]) -> Row:
    """An address that has sent an indexed transaction."""
    for account in await chain.db.rows(chain.rows_of(tables.evm_accounts, address=address)):
        return account
    raise HTTPException(404, "account not found")  # retention drops none
