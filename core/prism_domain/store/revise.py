"""Takes a block's rows away, and with them whatever rested on them."""

from collections.abc import Mapping

from prism_domain.coverage.folding import unfold
from prism_domain.coverage.watermark import retreat
from prism_domain.store.accounts import drop_accounts
from prism_domain.store.chain_tables import ChainTables
from prism_domain.store.locks import own_rows
from prism_runtime.postgres.connection import Connection, column

_RAISE = """
INSERT INTO revisions AS old SELECT %s, * FROM unnest(%s::int8[], %s::int8[])
ON CONFLICT (chain_id, height) DO UPDATE SET revision = excluded.revision
WHERE excluded.revision > old.revision RETURNING height
"""
_DELETE = "DELETE FROM {table} t WHERE {on_t} AND t.{height} = ANY(%(heights)s)"
_VOID_DECODED = """
UPDATE decoded_blocks d SET state = 'void' FROM revisions r
WHERE (d.chain_id, d.height) = (r.chain_id, r.height) AND d.revision < r.revision
    AND r.chain_id = %s AND r.height = ANY(%s)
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
            if live:
                unfold(connection, tables, heights)
                connection.execute(_VOID_DECODED, [tables.chain_id, heights])
                retreat(connection, tables.chain_id, heights)
            _remove_rows(connection, tables, heights, live)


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
