"""Accounts cannot be counted, since later blocks overwrite them; each payer is looked up."""

from functools import cache

from prism_domain.coverage.plans import HEIGHTS, WITHIN, of_heights, planned
from prism_domain.store.accounts import derive_accounts
from prism_domain.store.chain_tables import ChainTables
from prism_runtime.postgres.compose import joined
from prism_runtime.postgres.connection import Connection, column

_WAITING_AT_ONCE = 100

# A payer's last transaction speaks for its others.
_PAYERS_BEHIND = """
SELECT FROM (
    SELECT {payer}, h AS {height}, max(tx_index) AS tx_index FROM ({paid}) paid
    WHERE {payer} IS NOT NULL GROUP BY 1
) t WHERE (SELECT {account_covers} FROM {accounts} a WHERE {on_a} AND a.{account} = t.{payer})
    IS NOT TRUE
"""
_PAID = "SELECT {payer}, tx_index FROM {table} t WHERE {on_t} AND t.{height} = h AND {within}"

# Their account records may be spent on a row that a revision removed, or lost to Kafka's retention.
_HOPELESS = """
SELECT m.{height} FROM {manifests} m WHERE {on_m} AND m.{height} = ANY(%s) AND (
    m.{height} <= (SELECT accounts_reset_through FROM chains WHERE chain_id = {chain})
    OR created_at < (SELECT max(noticed_at) FROM lost_offsets WHERE topic LIKE %s))
"""
_WAITING = """
SELECT height FROM block_checks
WHERE chain_id = {chain} AND NOT (whole AND linked) AND problem = %s AND height <= %s
{which} LIMIT %s
"""
_PAST_THE_WATERMARK = """
AND height > (SELECT coalesce(max(complete_through), -1) FROM watermarks WHERE chain_id = {chain})
ORDER BY height
"""


def accounts_behind(connection: Connection, tables: ChainTables, heights: list[int]) -> set[int]:
    """The blocks that still wait for account records. Where none will come, they are derived."""
    found = planned(connection, _behind(tables), of_heights(heights)) if heights else ()
    behind = {height for (height,) in found}
    if behind:
        params = [list(behind), tables.accounts.name("%")]
        if hopeless := column(connection, tables.sql(_HOPELESS), params):
            derive_accounts(connection, tables, hopeless)
            behind.difference_update(hopeless)
    return behind


@cache
def _behind(tables: ChainTables) -> str:
    paid = (
        tables.sql(_PAID, table=table, within=tables.sql(WITHIN))
        for table in tables.family.payer_tables
    )
    payers = tables.sql(_PAYERS_BEHIND, paid=joined(paid, " UNION ALL "))
    query = "SELECT h FROM unnest({heights}) h WHERE EXISTS ({payers})"
    return tables.sql(query, payers=payers, heights=HEIGHTS).as_string()


@cache
def _newest_waiting(tables: ChainTables) -> str:
    return tables.sql(_WAITING, which=tables.sql("ORDER BY height DESC")).as_string()


def awaiting_accounts(connection: Connection, tables: ChainTables, through: int) -> list[int]:
    """A balance also settles every earlier block in which that account paid."""
    table = tables.accounts.table
    params = [table, through, _WAITING_AT_ONCE]
    newest = [height for (height,) in planned(connection, _newest_waiting(tables), params)]
    if len(newest) < _WAITING_AT_ONCE:
        return newest
    # The next round goes on from here, unless new balances send it back to the top.
    again = [tables.chain_id, newest[-1] - 1, table]
    connection.execute("INSERT INTO changes VALUES (%s, %s, %s, 0)", again)
    lowest_first = tables.sql(_WAITING, which=tables.sql(_PAST_THE_WATERMARK))
    return newest + column(connection, lowest_first, params)
