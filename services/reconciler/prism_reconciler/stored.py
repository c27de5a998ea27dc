"""How far a chain's tables have come, and the blocks that they hold."""

from collections.abc import Collection
from typing import NamedTuple

from psycopg.rows import class_row

from prism_core.chain import SOLANA
from prism_domain.coverage.grants import SEARCHED, THIS_CHAIN, read
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column, scalar

_LOCK = "SELECT pg_try_advisory_lock(hashtext('prism.reconciler.' || %s::int8))"
_RANGE = """
SELECT complete_from, complete_through, genesis, (
    SELECT max(height) FROM final_blocks
    WHERE chain_id = w.chain_id AND stored AND hash <> '' AND height <= complete_through), EXISTS (
    SELECT FROM block_checks
    WHERE (chain_id, height) = (w.chain_id, complete_through) AND proof = 'by address')
FROM watermarks w JOIN chains USING (chain_id)
WHERE chain_id = %s AND complete_through IS NOT NULL
"""
_BLOCKS = """
SELECT height, hash, CASE proof WHEN 'by address' THEN height - 1 ELSE parent END AS parent,
    extract(epoch FROM block_time)::int8 AS time
FROM manifests WHERE chain_id = %s AND height = ANY(%s::int8[])
"""
_PARENT = """
SELECT parent AS height, parent_hash AS hash, parent - 1 AS parent, NULL AS time FROM manifests
WHERE chain_id = %(chain)s AND height > %(height)s AND height <= %(height)s + 100
    AND parent <= %(height)s AND (proof <> 'by address' OR parent = %(height)s)
ORDER BY manifests.height LIMIT 1
"""
# The time is that of a block before, so that it proves no deadline passed that has not.
_IN_STRIDES = sql(
    """
SELECT h AS height, '' AS hash, h - 1 AS parent, (
    SELECT extract(epoch FROM block_time)::int8 FROM manifests
    WHERE chain_id = %(chain)s AND height < h ORDER BY height DESC LIMIT 1) AS time
FROM unnest(%(heights)s::int8[]) h WHERE h <@ {searched}
""",
    searched=read(THIS_CHAIN, SEARCHED),
)
_FUNDED = """
SELECT account FROM holdings h, LATERAL (
    SELECT height, balance FROM observations WHERE holding = h.id ORDER BY height DESC LIMIT 1) last
WHERE (wallet, chain_id) = (%s, 0) AND account <> wallet AND balance > 0 AND moved <= height
"""


class Block(NamedTuple):
    height: int
    hash: str = ""
    """Empty for a Solana slot that the tables have yet to show as final, or that is in a stride."""
    parent: int = 0
    time: int | None = None
    below: "Block | None" = None
    """For an EVM block that is not stored, one that is, and with which it stands or falls."""


class Stored(NamedTuple):
    first: int
    through: int
    """The two ends of the complete range."""
    genesis: str | None
    final: int | None
    """The highest final block in that range."""
    by_address: bool = False
    """That is how its last block was found."""


def take_charge(connection: Connection, chain_id: int) -> bool:
    """One reconciler works on a chain. The lock goes with its session, and another takes over."""
    return bool(scalar(connection, _LOCK, [chain_id]))


def read_stored(connection: Connection, chain_id: int) -> Stored | None:
    """None while there is no range."""
    found = connection.execute(_RANGE, [chain_id], prepare=True).fetchone()
    return Stored(*found) if found else None


def funded_accounts(connection: Connection, wallet: str) -> set[str]:
    """A Solana wallet's token accounts that had tokens when last read, and have not moved since."""
    return set(column(connection, _FUNDED, [wallet]))


def blocks_at(connection: Connection, chain_id: int, heights: Collection[int]) -> dict[int, Block]:
    cursor = connection.cursor(row_factory=class_row(Block))
    found = cursor.execute(_BLOCKS, [chain_id, list(heights)]) if heights else ()
    return {block.height: block for block in found}


def slots_in_strides(connection: Connection, slots: Collection[int]) -> dict[int, Block]:
    """Those that were searched by address, where the chain may have a block that is not stored."""
    cursor = connection.cursor(row_factory=class_row(Block))
    asked = {"chain": SOLANA, "heights": list(slots)}
    return {block.height: block for block in cursor.execute(_IN_STRIDES, asked)} if slots else {}


def block_by(connection: Connection, chain_id: int, height: int) -> Block | None:
    """The last one up to this height, if it is stored or its child is."""
    if block := blocks_at(connection, chain_id, [height]).get(height):
        return block
    cursor = connection.cursor(row_factory=class_row(Block))
    return cursor.execute(_PARENT, {"chain": chain_id, "height": height}).fetchone()
