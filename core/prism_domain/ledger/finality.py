"""Whether a row is of a block on the finalized chain, by hash."""

from typing import Any

from sqlalchemy import ColumnElement, FromClause, false, func, select

from prism_core.family import EVM_FAMILY, FAMILIES, SOLANA_FAMILY
from prism_domain import tables
from prism_domain.coverage.grants import FOLDED
from prism_domain.tables import coverage, final_blocks, kept_blocks


def finalized(table: FromClause) -> ColumnElement[bool]:
    row, final = table.c, final_blocks.c
    family = next(family for family in FAMILIES.values() if family.height in row)
    chain_id = row.chain_id if family.many_chains else family.only_chain
    at = [final.chain_id == chain_id, final.height == row[family.height]]

    def is_of(block: FromClause) -> ColumnElement[bool]:
        if family.hash in row:
            return block.c.hash == row[family.hash]
        return _WITHOUT_HASH[family](table, block)

    found = select(is_of(final_blocks)).where(*at, final.stored, final.hash != "")
    block = kept_blocks.c
    kept = select(block.final & is_of(kept_blocks)).where(
        block.chain_id == chain_id, block.height == row[family.height]
    )
    held = coverage.c
    folded = select(held.heights.op("@>", is_comparison=True)(row[family.height]))
    folded = folded.where(held.chain_id == chain_id, held.subject == FOLDED)
    # A folded block has no row but its manifest, and a kept one has no manifest.
    old = (
        folded.correlate_except(coverage) if "counts" in row else kept.correlate_except(kept_blocks)
    )
    known = [found.correlate_except(final_blocks), old]
    return func.coalesce(*(each.scalar_subquery() for each in known), false()).label("finalized")


def _same_mark(table: FromClause, block: FromClause) -> ColumnElement[bool]:
    """Rows from before marks were kept have 0."""
    mark = table.c.block_mark if "block_mark" in table.c else _latest_mark(table)
    return (block.c.mark == mark) | (mark == 0)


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


def _same_latest_block(account: FromClause, block: FromClause) -> ColumnElement[bool]:
    """An EVM account names no hash, but the transaction that it comes from does."""
    hashes = (
        select(sent.c.block_hash)
        .where(sent.c.from_address == account.c.address, sent.c.chain_id == account.c.chain_id)
        .where(sent.c.block_number == account.c.block_number)
        .correlate_except(sent)
        for sent in (tables.evm_successful_transactions, tables.evm_failed_transactions)
    )
    return block.c.hash == func.coalesce(*(h.limit(1).scalar_subquery() for h in hashes))


_WITHOUT_HASH = {SOLANA_FAMILY: _same_mark, EVM_FAMILY: _same_latest_block}
