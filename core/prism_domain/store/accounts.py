"""Works accounts out from the stored transactions, where their own records cannot serve."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from psycopg.sql import Composed

from prism_core.family import EVM_FAMILY
from prism_domain.store.chain_tables import ChainTables
from prism_domain.store.copying import merge_sql
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection

_DELETE = "DELETE FROM {accounts} t WHERE {on_t} AND {where} RETURNING {account}, {height}"

# A sender whose first block has expired goes back to that beginning: no other row tells it.
_REWIND_OR_DELETE = """
WITH found AS (
    SELECT address, block_number, first_block < (
        SELECT retained_from FROM chains WHERE chain_id = {chain}
    ) AND NOT EXISTS (
        SELECT FROM partitions
        WHERE chain_id = {chain} AND first_block >= low AND first_block < high
    ) AS expired
    FROM evm_accounts t WHERE {on_t} AND {where}
), rewound AS (
    UPDATE evm_accounts t
    SET block_number = first_block, last_seen = first_seen, transaction_count = NULL
    WHERE {on_t} AND address IN (SELECT address FROM found WHERE expired)
), deleted AS (
    DELETE FROM evm_accounts t
    WHERE {on_t} AND address IN (SELECT address FROM found WHERE expired IS NOT TRUE)
)
SELECT address, block_number FROM found
"""

# Only each account's first and last: a busy one has millions, and writers wait on this.
_END = """
SELECT edge.* FROM unnest(%(who)s::text[]) who, LATERAL (
    SELECT {account_row} FROM {table} t WHERE {on_t} AND t.{payer} = who
    ORDER BY t.{height} {order}, t.tx_index {order} LIMIT 1) edge
"""

_IMPLIED = "SELECT {account_row} FROM {table} t WHERE {on_t} AND {at} AND {payer} IS NOT NULL"

_NOTE_RESET = """
INSERT INTO chains AS old (chain_id, accounts_reset_through) VALUES (%s, %s) ON CONFLICT (chain_id)
DO UPDATE SET accounts_reset_through = excluded.accounts_reset_through
WHERE excluded.accounts_reset_through > old.accounts_reset_through
"""


def drop_accounts(
    connection: Connection,
    tables: ChainTables,
    where: Composed,
    params: Mapping[str, Any],
    live: bool = True,
) -> int:
    """Deletes the accounts `t`, and works them out again from the transactions that remain."""
    rewinds = live and tables.family is EVM_FAMILY
    statement = tables.sql(_REWIND_OR_DELETE if rewinds else _DELETE, where=where)
    dropped: dict[str, int] = dict(connection.execute(statement, params).fetchall())
    if dropped:
        ends = (
            tables.sql(_END, table=table, order=order)
            for table in tables.family.payer_tables
            for order in (sql("ASC"), sql("DESC"))
        )
        _merge(connection, tables, ends, {"who": list(dropped)})
        if live:  # they may have absorbed the records of transactions that are still to come
            connection.execute(_NOTE_RESET, [tables.chain_id, max(dropped.values())])
    return len(dropped)


def derive_accounts(
    connection: Connection, tables: ChainTables, heights: Sequence[int] | None
) -> None:
    """Merges in the accounts that the transactions of these blocks imply; with None, of all."""
    at = tables.sql("true" if heights is None else "t.{height} = ANY(%(heights)s)")
    rows = (tables.sql(_IMPLIED, table=table, at=at) for table in tables.family.payer_tables)
    _merge(connection, tables, rows, {"heights": list(heights or ())})


def _merge(
    connection: Connection,
    tables: ChainTables,
    queries: Iterable[Composed],
    params: Mapping[str, Any],
) -> None:
    source = sql("({rows})", rows=joined(queries, " UNION ALL "))
    connection.execute(merge_sql(tables.accounts, source), params)
