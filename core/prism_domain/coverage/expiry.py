"""Takes back every claim on heights whose rows retention has removed."""

from prism_domain.coverage.folding import unfold
from prism_domain.coverage.grants import CHECKED, DECODER, FOLDED, HISTORY, ROWS, RULES, revoke
from prism_domain.coverage.spans import Span
from prism_domain.coverage.watermark import check_now
from prism_domain.store.chain_tables import tables_of
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection

_BY_HEIGHT = (
    *("dead_letters", "final_blocks", "block_events", "short_blocks", "history_blocks"),
    *("revisions", "withdrawn_blocks"),
)
_WITHIN = "chain_id = %(chain_id)s AND height >= %(low)s AND height < %(high)s"
_FORGET = """
WITH checks AS (DELETE FROM block_checks WHERE {within} RETURNING sequence)
UPDATE chains SET retained_from = greatest(retained_from, %(high)s),
    retained_sequence = greatest(retained_sequence, (SELECT max(sequence) FROM checks))
WHERE chain_id = %(chain_id)s
"""
# The walk of finality goes on from this claim, if the range is ever stored again.
_MOVE_CLAIM = """
WITH spent AS (
    DELETE FROM final_blocks WHERE chain_id = %(chain_id)s AND NOT stored AND height < %(low)s
        AND height = (SELECT parent FROM block_checks WHERE {within} ORDER BY height LIMIT 1))
INSERT INTO final_blocks (chain_id, height, hash)
SELECT chain_id, parent, parent_hash FROM final_blocks JOIN (
    SELECT * FROM block_checks WHERE chain_id = %(chain_id)s AND height >= %(high)s
    ORDER BY height LIMIT 1) lowest USING (chain_id, height, hash)
WHERE stored ON CONFLICT DO NOTHING
"""


def expire_heights(connection: Connection, chain_id: int, low: int, high: int) -> None:
    """In the transaction that removed the rows from `low` up to, and not including, `high`."""
    params = {"chain_id": chain_id, "low": low, "high": high}
    unfold(connection, tables_of(chain_id), [low, high - 1])  # their neighbours now end a run
    gone = [Span(low, high - 1)]
    revoke(connection, chain_id, gone, CHECKED, ROWS, RULES, HISTORY, DECODER, FOLDED)
    for table in _BY_HEIGHT:
        delete = sql("DELETE FROM {table} WHERE {within}", table=table, within=sql(_WITHIN))
        connection.execute(delete, params)
    for statement in (_MOVE_CLAIM, _FORGET):
        connection.execute(sql(statement, within=sql(_WITHIN)), params)
    check_now(connection, chain_id, {high - 1})  # the next has lost its parent
