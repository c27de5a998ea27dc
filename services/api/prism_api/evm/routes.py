"""The canonical chain of each EVM network."""

from typing import Annotated

from fastapi import APIRouter, Path, Query
from sqlalchemy import Numeric, literal

from prism_api.conditions import matching
from prism_api.database import Row
from prism_api.evm import models
from prism_api.evm.filters import NOT_INDEXED, Between, Chain, EvmPeriod
from prism_api.http.inputs import Coins, EvmAddress, EvmHash, Height, base_units
from prism_api.http.paging import Page, Paging, table_totals
from prism_domain import tables

router = APIRouter(prefix="/api/evm/{chain_id}", tags=["EVM"], responses=NOT_INDEXED)

_TRANSACTIONS = {True: tables.evm_successful_transactions, False: tables.evm_failed_transactions}
_PLACE = ("block_number", "tx_index")
_COIN_DECIMALS = 18


class EvmBlockPage(Page[models.EvmBlock]):
    """Newest first."""


class EvmTransactionPage(Page[models.EvmTransaction]):
    """Newest first."""


class EvmTransferPage(Page[models.EvmTransfer]):
    """Largest first; of equal ones, the newest first."""


class EvmTokenTransferPage(Page[models.EvmTokenTransfer]):
    """Newest first."""


@router.get("/stats")
async def get_evm_stats(chain: Chain) -> models.EvmStats:
    """Row totals, read from counters."""
    totals = await table_totals(chain.db, chain.id)
    return models.EvmStats(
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
    return await chain.page(paging, period, ("block_number",), [(tables.evm_blocks, [])])


@router.get("/blocks/{number}", response_model=models.EvmBlockDetail)
async def get_evm_block(chain: Chain, number: Annotated[Height, Path()]) -> Row:
    """One block. Its transactions are listed by `from_block` and `to_block`."""
    return await chain.one("block", chain.rows_of(tables.evm_blocks, block_number=number))


@router.get("/block-hashes/{hash}", response_model=models.EvmBlockDetail)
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
        paging, period, _PLACE, [one for table in chosen for one in between.on(table)]
    )


@router.get("/transactions/{hash}", response_model=models.EvmTransactionDetail)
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
    least = [literal(base_units(min_amount, _COIN_DECIMALS), Numeric())] if min_amount else []
    filters = between.on(table, *(table.c.value >= wei for wei in least))
    return await chain.page(paging, period, ("value", *_PLACE), filters)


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
    filters = between.on(table, *matching(table, token_address=token))
    return await chain.page(paging, period, (*_PLACE, "log_index"), filters)


@router.get("/accounts/{address}", response_model=models.EvmAccount)
async def get_evm_account(chain: Chain, address: Annotated[EvmAddress, Path()]) -> Row:
    """An address that has sent an indexed transaction."""
    return await chain.one("account", chain.rows_of(tables.evm_accounts, address=address))
