"""Whether a row is of a block on the finalized chain, by hash."""

from typing import Any

from sqlalchemy import ColumnElement, FromClause, false, func, select

from prism_core.chain import SOLANA
from prism_domain import tables
from prism_domain.tables import final_blocks


def finalized(table: FromClause) -> ColumnElement[bool]:
    row, final = table.c, final_blocks.c
    if "slot" not in row:
        at = [final.chain_id == row.chain_id, final.height == row.block_number]
        same = final.hash == (row.block_hash if "block_hash" in row else _latest_block(table))
    else:
        at = [final.chain_id == SOLANA, final.height == row.slot]
        if "blockhash" in row:
            same = final.hash == row.blockhash
        else:  # rows from before marks were kept have 0
            mark = row.block_mark if "block_mark" in row else _latest_mark(table)
            same = (final.mark == mark) | (mark == 0)
    found = select(same).where(*at, final.stored, final.hash != "").correlate_except(final_blocks)
    return func.coalesce(found.scalar_subquery(), false()).label("finalized")


def _latest_mark(account: FromClause) -> ColumnElement[Any]:
    """A Solana account has no mark, but the transaction that it comes from does."""
    marks = (
        select(paid.c.block_mark)
        .where(paid.c.slot == account.c.slot, paid.c.tx_index == account.c.tx_index)
        .where(paid.c.fee_payer == account.c.pubkey)
        .correlate_except(paid)
        for paid in (tables.transactions, tables.failed_transactions)
    )
    return func.coalesce(*(found.scalar_subquery() for found in marks))


def _latest_block(account: FromClause) -> ColumnElement[Any]:
    """An EVM account names no hash, but the transaction that it comes from does."""
    hashes = (
        select(sent.c.block_hash)
        .where(sent.c.from_address == account.c.address, sent.c.chain_id == account.c.chain_id)
        .where(sent.c.block_number == account.c.block_number)
        .correlate_except(sent)
        for sent in (tables.evm_successful_transactions, tables.evm_failed_transactions)
    )
    return func.coalesce(*(found.limit(1).scalar_subquery() for found in hashes))
