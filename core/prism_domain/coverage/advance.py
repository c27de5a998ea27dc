"""One round of the watermark: checks what changed, follows finality, and logs the events."""

from prism_core.chain import SOLANA
from prism_domain.coverage.checks import check_blocks, take_changes
from prism_domain.coverage.complete_range import update_range
from prism_domain.coverage.events import tell_events
from prism_domain.coverage.finality import (
    DUE_CLAIMS,
    claim_rooted_slot,
    follow_claims,
    forget_lone_parents,
)
from prism_domain.coverage.finality_pace import note_finality_pace
from prism_domain.coverage.plans import planned
from prism_domain.coverage.verdict import ORPHAN
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.locks import rows_key
from prism_domain.store.store import Store
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column, scalar

OWN_WATERMARK = "SELECT pg_advisory_xact_lock(hashtext('prism.watermark'))"

_BUSY = sql(
    """SELECT chain_id FROM changes
    UNION SELECT chain_id FROM chains WHERE EXISTS (SELECT FROM {due})""",
    due=DUE_CLAIMS,
).as_string()

# No trigger tells when a loss is noticed, or that a writer of another release judged a block.
_STUCK = """
SELECT height FROM block_checks
WHERE chain_id = %(chain)s AND NOT (whole AND linked) AND problem IS NOT NULL
    AND height > (SELECT coalesce(complete_through, -1) FROM chains WHERE chain_id = %(chain)s)
    AND seen_at < now() - interval '10 s'
ORDER BY height LIMIT 5
"""


def advance(store: Store, every_chain: bool) -> bool:
    """Returns whether any chain had something to check."""
    connection = store.connection
    busy = {chain_id for (chain_id,) in planned(connection, _BUSY, {"orphan": ORPHAN})}
    known = column(connection, "SELECT chain_id FROM chains") if every_chain else []
    for chain_id in sorted(busy.union(known)):
        with connection.transaction():
            # A chain whose rows are being revised has its turn next time, and holds up no other.
            share = sql("SELECT pg_try_advisory_xact_lock_shared({key})", key=rows_key(chain_id))
            if scalar(connection, share):
                connection.execute(OWN_WATERMARK)
                advance_chain(connection, chain_id, every_chain)
    return bool(busy)


def advance_chain(connection: Connection, chain_id: int, thorough: bool = False) -> None:
    """In a transaction that holds the chain's rows, and OWN_WATERMARK."""
    tables = tables_of(chain_id)
    connection.execute("INSERT INTO chains VALUES (%s) ON CONFLICT DO NOTHING", [chain_id])
    heights, shrunk = take_changes(connection, tables)
    if thorough:
        heights.update(column(connection, _STUCK, {"chain": chain_id}))
    if heights:
        check_blocks(connection, tables, heights, shrunk)
    if thorough and chain_id == SOLANA:
        claim_rooted_slot(connection)
    if orphans := follow_claims(connection, chain_id):
        check_blocks(connection, tables, orphans)
    if heights:
        forget_lone_parents(connection, chain_id, heights)
    tell_events(connection, chain_id, heights | orphans)
    if heights or orphans or thorough:  # finality alone seldom moves it
        update_range(connection, chain_id)
    if thorough:
        note_finality_pace(connection, chain_id)
