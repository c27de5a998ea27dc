"""Takes a block's rows away, and with them whatever rested on them."""

from collections.abc import Mapping

from psycopg.sql import Literal

from prism_core.chain import UNKNOWN_HASH
from prism_domain.store.accounts import drop_accounts
from prism_domain.store.chain_tables import ChainTables
from prism_domain.store.locks import own_rows
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column

_RAISE = """
INSERT INTO revisions AS old SELECT %s, * FROM unnest(%s::int8[], %s::int8[])
ON CONFLICT (chain_id, height) DO UPDATE SET revision = excluded.revision
WHERE excluded.revision > old.revision RETURNING height
"""
_DELETE = "DELETE FROM {table} t WHERE {on_t} AND t.{height} = ANY(%(heights)s)"

# Children are the next few blocks (more than one on a fork), or else still wait for this parent.
RELINK = sql(
    """
UPDATE block_checks c SET linked = NOT c.linked
WHERE chain_id = %(chain)s AND height = ANY(ARRAY(
    SELECT next.height FROM unnest(%(heights)s::int8[]) h, LATERAL (
        SELECT height FROM block_checks WHERE chain_id = %(chain)s AND height >= h
        ORDER BY height LIMIT 4) next
    UNION
    SELECT height FROM block_checks
    WHERE chain_id = %(chain)s AND NOT (whole AND linked) AND parent = ANY(%(heights)s)
)) AND linked <> (height = 0 OR EXISTS (
    SELECT FROM block_checks p
    WHERE p.chain_id = c.chain_id AND p.height = c.parent
        AND c.parent_hash IN (p.hash, {unknown})))
""",
    unknown=Literal(UNKNOWN_HASH),
).as_string()
_UNCHECK = """
WITH gone AS (
    DELETE FROM block_checks WHERE chain_id = %(chain)s AND height = ANY(%(heights)s) RETURNING *)
UPDATE revisions r SET before_events = gone.hash FROM gone
WHERE (r.chain_id, r.height) = (gone.chain_id, gone.height) AND told IS NULL
"""
_RETREAT = """
UPDATE chains SET
    complete_through = CASE WHEN %(low)s > complete_from THEN %(low)s - 1 END,
    complete_from = CASE WHEN %(low)s > complete_from THEN complete_from END
WHERE chain_id = %(chain)s AND complete_through >= %(low)s AND complete_from <= %(high)s
"""


def revise(
    connection: Connection, tables: ChainTables, revisions: Mapping[int, int], live: bool = True
) -> None:
    """Removes all rows of each height whose revision is higher than the stored one."""
    if not revisions:
        return
    with connection.transaction():
        if live:
            connection.execute(own_rows(tables.chain_id))
        raised = [tables.chain_id, list(revisions), list(revisions.values())]
        if heights := column(connection, _RAISE, raised):
            _remove_rows(connection, tables, heights, live)
            if live:
                _retreat(connection, tables.chain_id, heights)


def _remove_rows(
    connection: Connection, tables: ChainTables, heights: list[int], live: bool
) -> None:
    params = {"heights": heights}
    payers: set[str] = set()
    for topic in tables.partitioned:
        delete = tables.sql(_DELETE, table=str(topic.table))
        if topic.table in tables.kind.payer_tables:
            payers.update(column(connection, delete + tables.sql(" RETURNING {payer}"), params))
        else:
            connection.execute(delete, params)
    at = tables.sql("{account_at}")
    drop_accounts(connection, tables, at, params | {"payers": list(payers)}, live)


def _retreat(connection: Connection, chain_id: int, heights: list[int]) -> None:
    """The watermark falls back, and cannot pass again, in the transaction that takes the rows."""
    params = {"chain": chain_id, "heights": heights, "low": min(heights), "high": max(heights)}
    for statement in (_UNCHECK, RELINK, _RETREAT):
        connection.execute(statement, params)
