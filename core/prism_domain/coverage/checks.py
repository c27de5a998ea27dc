"""Checks each changed block against its manifest, and links it to its parent."""

from collections.abc import Set
from typing import Any

from prism_core.chain import ALL
from prism_domain.coverage.accounts import accounts_behind, awaiting_accounts
from prism_domain.coverage.judging import judged
from prism_domain.coverage.plans import planned
from prism_domain.coverage.verdict import ORPHAN, Found, Verdict, is_rebased
from prism_domain.store.accounts import derive_accounts
from prism_domain.store.block_facts import note_final
from prism_domain.store.chain_tables import ChainTables
from prism_domain.store.revise import RELINK
from prism_runtime.postgres.connection import Connection, scalar

_CHANGES_AT_ONCE = 2000

_TAKE_CHANGES = """
WITH taken AS (
    DELETE FROM changes
    WHERE ctid = ANY(ARRAY(SELECT ctid FROM changes WHERE chain_id = %s LIMIT %s))
    RETURNING *
), totals AS (
    INSERT INTO row_totals AS old SELECT chain_id, table_name, sum(delta) FROM taken GROUP BY 1, 2
    ON CONFLICT (chain_id, table_name) DO UPDATE SET total = old.total + excluded.total
)
SELECT height, table_name, min(delta) FROM taken GROUP BY 1, 2
"""

# From the server's clock, so that a block is numbered after all that clients have seen, also in a
# rebuilt database, or when the highest number went with a withdrawn block.
_NEXT_SEQUENCE = """
SELECT greatest(max(sequence) + 1, (extract(epoch FROM clock_timestamp()) * 1e6)::int8)
FROM block_checks WHERE chain_id = %s
"""
_SAVE = """
INSERT INTO block_checks AS old (
    chain_id, height, parent, hash, parent_hash, dead_letters, problem, sequence, whole,
    rules_version, projections, scope, proof, origin)
VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)
ON CONFLICT (chain_id, height) DO UPDATE SET (
    parent, hash, parent_hash, dead_letters, problem, sequence, whole,
    rules_version, projections, scope, proof, origin, told
) = (
    excluded.parent, excluded.hash, excluded.parent_hash, excluded.dead_letters, excluded.problem,
    excluded.sequence, excluded.whole, excluded.rules_version, excluded.projections,
    excluded.scope, excluded.proof, excluded.origin, old.told AND old.hash = excluded.hash)
"""


def take_changes(connection: Connection, tables: ChainTables) -> tuple[set[int], set[int]]:
    """The heights to check, and those of them that lost rows."""
    taken = planned(connection, _TAKE_CHANGES, [tables.chain_id, _CHANGES_AT_ONCE])
    heights, shrunk, balances = set(), set(), []
    for height, table, delta in taken:
        if delta < 0:
            shrunk.add(height)
        if table == tables.accounts.table and delta >= 0:
            balances.append(height)
        else:
            heights.add(height)
    if balances:
        heights.update(awaiting_accounts(connection, tables, max(balances)))
    return heights, shrunk


def check_blocks(
    connection: Connection, tables: ChainTables, heights: Set[int], shrunk: Set[int] = frozenset()
) -> None:
    chain_id = tables.chain_id
    every = judged(connection, tables, sorted(heights), shrunk)
    blocks = [block for block, _ in every]
    verdicts = [(block, verdict) for block, verdict in every if not verdict.stands]
    counted = [block for block, verdict in verdicts if not verdict.problem]
    # Waiting for these blocks' account records would take the watermark back.
    if rebased := [b.height for b in counted if b.earlier and b.earlier.whole and is_rebased(b)]:
        derive_accounts(connection, tables, rebased)
    behind = accounts_behind(connection, tables, [block.height for block in counted])

    following = scalar(connection, _NEXT_SEQUENCE, [chain_id])
    rows = [
        _row(tables, block, verdict, block.height in behind, following + number)
        for number, (block, verdict) in enumerate(verdicts)
    ]
    connection.cursor().executemany(_SAVE, rows)
    note_final(connection, chain_id, {b.height: "" for b in blocks if b.final_hash == ""})
    if gone := heights - {block.height for block in blocks}:
        for statement in (
            "DELETE FROM block_checks WHERE chain_id = %s AND height = ANY(%s)",
            "DELETE FROM final_blocks WHERE chain_id = %s AND height = ANY(%s) AND hash = ''",
        ):
            connection.execute(statement, [chain_id, list(gone)])
    planned(connection, RELINK, {"chain": chain_id, "heights": list(heights)})


def _row(
    tables: ChainTables, block: Found, verdict: Verdict, behind: bool, new_sequence: int
) -> tuple[Any, ...]:
    earlier, problem, basis = block.earlier, verdict.problem, block.basis
    sequence = earlier.sequence if earlier and earlier.dead_letters == block.dead_letters else None
    if problem != ORPHAN:  # its rows are still there, until it is withdrawn
        sequence = None if problem else sequence or new_sequence
    if verdict.blind and basis.scope != ALL:
        basis = basis._replace(scope="")
    problem = tables.accounts.table if behind else problem
    whole = not problem and not block.dead_letters
    link = block.height, block.parent, block.hash, block.parent_hash
    return tables.chain_id, *link, block.dead_letters, problem, sequence, whole, *basis
