"""Keeps a block's place in /api/stream once its check is folded into a range.

A stream's id is a block's `sequence`. Repairs and backfills come after higher slots, so the rows
alone cannot tell what came after an id. A block with no row for the stream needs no place.
"""

from collections.abc import Collection

from prism_core.chain import SOLANA
from prism_runtime.postgres.connection import Connection

_KEEP = """
INSERT INTO stream_blocks (sequence, slot)
SELECT sequence, height FROM block_checks
WHERE chain_id = %(chain)s AND sequence IS NOT NULL AND height = ANY(%(slots)s::int8[])
    AND height IN (
        SELECT slot FROM asset_transfers WHERE slot = ANY(%(slots)s::int8[])
        UNION SELECT slot FROM memos WHERE slot = ANY(%(slots)s::int8[])
        UNION SELECT slot FROM large_transfers WHERE slot = ANY(%(slots)s::int8[]))
ON CONFLICT (slot) DO UPDATE SET sequence = excluded.sequence
"""
_EXPIRE = """
WITH gone AS (DELETE FROM stream_blocks WHERE slot >= %s AND slot < %s RETURNING sequence)
UPDATE chains SET retained_sequence = greatest(retained_sequence, (SELECT max(sequence) FROM gone))
WHERE chain_id = %s
"""


def keep_stream_order(connection: Connection, chain_id: int, heights: Collection[int]) -> None:
    """In the transaction that folds these blocks, before it deletes their checks."""
    if chain_id == SOLANA:
        connection.execute(_KEEP, {"chain": chain_id, "slots": list(heights)})


def expire_stream_order(connection: Connection, chain_id: int, low: int, high: int) -> None:
    """In the transaction that removed the rows from `low` up to, and not including, `high`."""
    if chain_id == SOLANA:
        connection.execute(_EXPIRE, [low, high, chain_id])
