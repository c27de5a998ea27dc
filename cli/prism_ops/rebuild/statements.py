"""The SQL of a swap. `t` is a real row and `s` the copy's."""

from typing import Any

from psycopg.sql import Composed, Literal

from prism_core.topics import Topic
from prism_domain.store.chain_tables import ChainTables
from prism_ops.temp_tables import copy_of, same_key, same_row
from prism_runtime.postgres.compose import joined

COPY_FACTS = """
INSERT INTO withdrawn_blocks TABLE pg_temp.withdrawn_blocks ON CONFLICT DO NOTHING;
UPDATE revisions t SET withdrawal = greatest(t.withdrawal, s.withdrawal) FROM pg_temp.revisions s
WHERE (t.chain_id, t.height) = (s.chain_id, s.height)
    AND t.withdrawal IS DISTINCT FROM s.withdrawal;
INSERT INTO final_blocks (chain_id, height, hash)
SELECT chain_id, height, hash FROM pg_temp.final_blocks
WHERE chain_id = {chain} AND NOT height <@ {folded}
ON CONFLICT DO NOTHING;
INSERT INTO dead_letters SELECT * FROM pg_temp.dead_letters WHERE height IS NOT NULL
ON CONFLICT DO NOTHING
"""

# TRUNCATE passes the triggers by. One statement sees rows and totals at one moment.
RECOUNT = """
INSERT INTO row_totals AS old SELECT {chain}, %(table)s, count(*) - (
    SELECT coalesce(sum(total), 0) FROM row_counts
    WHERE chain_id = {chain} AND table_name = %(table)s)
FROM {table} t WHERE {on_t}
ON CONFLICT (chain_id, table_name) DO UPDATE SET total = old.total + excluded.total
"""

_SURPLUS = """{table} t WHERE {on_t} AND t.{height} = ANY(%(heights)s)
AND NOT EXISTS (SELECT FROM {copy} s WHERE s.{height} = ANY(%(heights)s) AND {same_row})
AND {unless}
"""
# The copy cannot judge a row of later rules, or of a transaction that only an earlier list kept.
_NOT_THE_COPYS = """NOT EXISTS (
    SELECT FROM {manifest_copy} m WHERE {on_m} AND m.{height} = t.{height}
    AND (t.rules_version > m.rules_version AND m.rules_version > 0
        OR {lasting} AND t.rules_version BETWEEN 1 AND m.rules_version - 1
        OR m.scope = 'watched' AND {kept_earlier}))
"""
_KEPT_EARLIER = """
SELECT FROM {table} a WHERE {on_a} AND (a.{height}, a.tx_index) = (t.{height}, t.tx_index)
    AND a.rules_version < m.rules_version
"""
_WRONG_ACCOUNTS = """t.{height} = ANY(%(heights)s)
AND NOT EXISTS (SELECT FROM {copy} s WHERE {same_key} AND NOT {account_differs})
"""


def at_heights(tables: ChainTables) -> Composed:
    return tables.sql("{on_s} AND s.{height} = ANY(%(heights)s)")


def surplus_rows(tables: ChainTables, topic: Topic[Any], from_raw: bool) -> Composed:
    """What follows FROM, for the real rows of some heights that the copy lacks.

    A copy from the raw topic keeps every stored transaction, and under a version of its own.
    """
    unless = tables.sql("true")
    if topic is not tables.manifest and not from_raw:
        payers = (tables.sql(_KEPT_EARLIER, table=table) for table in tables.kind.payer_tables)
        earlier = tables.sql("EXISTS ({payers})", payers=joined(payers, " UNION ALL "))
        if topic.table in tables.per_block:
            earlier = tables.sql("t.rules_version < m.rules_version")
        unless = tables.sql(
            _NOT_THE_COPYS,
            manifest_copy=copy_of(tables.manifest),
            lasting=topic.table in tables.by_wallet,
            kept_earlier=earlier,
        )
    same = same_row(topic, basis_too=not from_raw)
    return tables.sql(
        _SURPLUS, table=str(topic.table), copy=copy_of(topic), same_row=same, unless=unless
    )


def count_lacking(tables: ChainTables, topic: Topic[Any]) -> Composed:
    """The copy's rows of some heights that the real table lacks."""
    return tables.sql(
        """SELECT count(*) FROM {copy} s WHERE {at} AND NOT EXISTS (
            SELECT FROM {table} t WHERE t.{height} = ANY(%(heights)s) AND {same_row})""",
        copy=copy_of(topic),
        at=at_heights(tables),
        table=str(topic.table),
        same_row=same_row(topic),
    )


def wrong_accounts(tables: ChainTables) -> Composed:
    topic = tables.accounts
    return tables.sql(_WRONG_ACCOUNTS, copy=copy_of(topic), same_key=same_key(topic))


def account_pages(tables: ChainTables, first: int, end: int) -> Composed:
    """The copy's accounts on some of its pages, less those of the given heights."""
    return tables.sql(
        "{on_s} AND s.{height} <> ALL(%(heights)s) AND ctid >= {first} AND ctid < {end}",
        first=Literal(f"({first},0)"),
        end=Literal(f"({end},0)"),
    )
