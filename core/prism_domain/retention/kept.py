"""What outlasts a range: every row of each transaction that concerns a watched wallet.

Such rows stay in their own tables. `kept_blocks` stands in for their blocks' manifests, checks and
finality, and the coverage subjects `kept ...` for the claims on them. A thinned range has no row in
`partitions`, so no limit finds it again.
"""

from typing import Any

from psycopg.sql import SQL, Composable, Composed

from prism_core.topic import Topic
from prism_domain.coverage.grants import (
    FOLDED,
    FORGOTTEN,
    read,
)
from prism_domain.coverage.verdict import ORPHAN
from prism_domain.ledger.posting import ADDRESSES
from prism_domain.store.chain_tables import ChainTables, tables_of
from prism_domain.store.partitions import Range
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection

# A row that belongs to no transaction has a negative place of its own.
_IN_TRANSACTION, _IN_BLOCK = SQL("t.tx_index"), SQL("-1 - t.ordinal")

# A wallet that has left the list keeps what gave it an entry, and no more.
_KEPT = """
SELECT height, place, hash AS block_hash, block_mark(hash) AS mark FROM (
    SELECT height, tx_index AS place FROM entries
    WHERE chain_id = {chain} AND height {heights} AND transaction IS NOT NULL
    UNION SELECT height, place FROM ({named}) named WHERE address IN (
        SELECT address FROM watched_addresses WHERE chain_id IN (0, {chain}) AND removed IS NULL)
        AND EXISTS (SELECT FROM watched_addresses WHERE removed IS NULL)
    {rewarded}
) k, LATERAL (SELECT coalesce(
    (SELECT hash FROM final_blocks WHERE (chain_id, height) = ({chain}, k.height)),
    (SELECT hash FROM block_checks WHERE (chain_id, height) = ({chain}, k.height)),
    (SELECT hash FROM kept_blocks WHERE (chain_id, height) = ({chain}, k.height))) OFFSET 0
) known (hash)
WHERE NOT height <@ {forgotten}
"""
_NAMED = """
SELECT t.{height} AS height, {place} AS place, unnest(ARRAY[{columns}]) AS address
FROM {table} t WHERE {on_t} AND t.{height} {heights}
"""
_REWARDED = """
UNION SELECT t.{height}, {place} FROM {table} t JOIN entries e
    ON (e.wallet, e.chain_id, e.height) = (t.to_address, {chain}, t.{height})
WHERE {on_t} AND t.{height} {heights} AND e.height {heights}
"""
_IS_KEPT = """EXISTS (
    SELECT FROM {kept} m
    WHERE m.height = t.{height} AND m.place = {place} AND (m.mark IS NULL OR NOT {foreign}))"""

# The first and last block of each quarter of an hour turn a time into a height, exactly for
# midnight in any time zone.
_LIST_KEPT = """
CREATE TEMP TABLE kept_places ON COMMIT DROP AS {kept};
CREATE INDEX ON kept_places (height, place); ANALYZE kept_places;
CREATE TEMP TABLE kept_manifests ON COMMIT DROP AS
WITH stored AS (
    SELECT m.{height} AS height, m.{hash} AS hash, m.{time} AS block_time
    FROM {manifests} m WHERE {on_m} AND m.{height} {heights})
SELECT * FROM stored WHERE height IN (
    SELECT height FROM kept_places
    UNION SELECT height FROM history_blocks WHERE chain_id = {chain} AND height {heights}
    UNION SELECT unnest(ARRAY[min(height), max(height)]) FROM stored
        GROUP BY date_bin('15 min', block_time, 'epoch'))
"""
_SAVE = """
INSERT INTO kept_blocks AS old
    (chain_id, height, hash, block_time, final, whole, rules_version, projections) {rows}
ON CONFLICT (chain_id, height) DO UPDATE
SET (hash, block_time, final, whole, rules_version, projections) = (
    excluded.hash, excluded.block_time, excluded.final OR old.final AND old.hash = excluded.hash,
    excluded.whole, excluded.rules_version, excluded.projections)
"""
_CHECKED = """
SELECT {chain}, height, hash, block_time, height <@ {folded} OR EXISTS (
        SELECT FROM final_blocks
        WHERE (chain_id, height, hash) = ({chain}, m.height, m.hash) AND stored),
    coalesce(whole AND scope <> '', false), coalesce(rules_version, 0),
    coalesce(projections, '{{}}')
FROM kept_manifests m
LEFT JOIN (SELECT * FROM block_checks WHERE chain_id = {chain}) c USING (height, hash)
WHERE sequence IS NOT NULL AND problem IS DISTINCT FROM %(orphan)s OR height <@ {folded}
"""


def kept_places(tables: ChainTables, heights: Composable) -> Composed:
    """A query for `is_kept`. `heights` follows a height, as `= ANY(%(heights)s)` does."""
    named = (
        tables.sql(
            _NAMED,
            table=table.name,
            columns=joined(columns),
            place=_place(tables, table.name),
            heights=heights,
        )
        for table, columns in ADDRESSES[tables.family].items()
    )
    rewarded = (
        tables.sql(_REWARDED, table=table, place=_IN_BLOCK, heights=heights)
        for table in tables.per_block
    )
    return tables.sql(
        _KEPT,
        heights=heights,
        named=joined(named, " UNION ALL "),
        rewarded=joined(rewarded, " "),
        forgotten=read(tables.chain_id, FORGOTTEN),
    )


def is_kept(tables: ChainTables, topic: Topic[Any], kept: str = "kept_places") -> Composed:
    """Whether the row `t` of one of `tables.events` stays. No manifest does.

    `kept` names a table or a WITH query that holds `kept_places`.
    """
    return tables.sql(_IS_KEPT, kept=kept, place=_place(tables, str(topic.table)))


def _place(tables: ChainTables, table: str) -> Composable:
    return _IN_BLOCK if table in tables.per_block else _IN_TRANSACTION


def list_kept(connection: Connection, heights: Range) -> None:
    """Before a range's rows go: fills temporary tables for `is_kept` and `keep_blocks`."""
    tables = tables_of(heights.chain_id)
    within = sql("BETWEEN {low} AND {last}", low=heights.low, last=heights.high - 1)
    kept = kept_places(tables, within)
    connection.execute(tables.sql(_LIST_KEPT, kept=kept, heights=within, time=tables.family.time))


def keep_blocks(connection: Connection, chain_id: int) -> None:
    """Once no check can change any more, and before the checks go."""
    rows = sql(_CHECKED, chain=chain_id, folded=read(chain_id, FOLDED))
    connection.execute(sql(_SAVE, rows=rows), {"orphan": ORPHAN})
