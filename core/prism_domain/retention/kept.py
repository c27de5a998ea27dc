"""What outlasts a range: every row of each transaction that concerns a watched wallet.

Such rows stay in their own tables. `kept_blocks` stands in for their blocks' manifests, checks and
finality, and the coverage subjects `kept ...` for the claims on them. A thinned range has no row in
`partitions`, so no limit finds it again.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from psycopg.sql import SQL, Composable, Composed

from prism_core.topic import Topic
from prism_decode.records import Record
from prism_domain.coverage.expiry import kept_subject
from prism_domain.coverage.grants import (
    EXPIRED,
    FOLDED,
    FORGOTTEN,
    KEPT_FINAL,
    Subject,
    grant,
    read,
)
from prism_domain.coverage.history import prove_history
from prism_domain.coverage.spans import Span, inside, singly, spans_of, without
from prism_domain.coverage.verdict import ORPHAN
from prism_domain.coverage.watermark import check_now
from prism_domain.ledger.posting import ADDRESSES
from prism_domain.store.chain_tables import ChainTables, tables_of
from prism_domain.store.copying import Loader
from prism_domain.store.locks import own_rows, share_rows
from prism_domain.store.partitions import Range, add_kept_partitions
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection, scalar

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
_GIVEN = SQL("VALUES (%s, %s, %s, %s, %s, true, %s, %s)")
_EXPIRE = """
INSERT INTO chains AS old (chain_id, retained_from) VALUES (%s, %s)
ON CONFLICT (chain_id) DO UPDATE
SET retained_from = greatest(old.retained_from, excluded.retained_from)
"""
_STORABLE = """
SELECT ARRAY(
    SELECT h FROM unnest(%s::int8[]) h, chains
    WHERE chain_id = {chain} AND h < retained_from AND NOT h <@ {forgotten}
        AND NOT EXISTS (SELECT FROM block_checks WHERE (chain_id, height) = ({chain}, h) AND whole))
"""


class KeptBlock(NamedTuple):
    """A block that was whole, as its check had it."""

    height: int
    hash: str
    block_time: datetime | None
    final: bool
    rules_version: int
    projections: list[str]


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


def restore_range(
    connection: Connection,
    chain_id: int,
    dropped: Span,
    granted: Mapping[Subject, Iterable[Span]] = {},
    final: Iterable[Span] = (),
) -> None:
    """Says that the bulk of these heights is gone, so that no gap is seen below their end.

    Call it before `store_kept`. Once all rows and entries are stored, call it again with the
    wallets' range: `granted` has the subjects `rows`, `rules` or `kept` that held while the blocks
    were stored, and `final` the heights that were final. Other subjects are passed over.
    """
    claims = defaultdict[Subject, list[Span]](list, {KEPT_FINAL: list(final)})
    for subject, spans in granted.items():
        if kept := kept_subject(subject):
            claims[kept] += spans
    with connection.transaction():
        connection.execute(own_rows(chain_id))
        connection.execute(_EXPIRE, [chain_id, dropped.last + 1])
        forgotten = spans_of(scalar(connection, sql("SELECT {h}", h=read(chain_id, FORGOTTEN))))
        known = {name: without(inside(spans, dropped), forgotten) for name, spans in claims.items()}
        grant(connection, chain_id, known | {Subject(EXPIRED, ""): [dropped]})
        check_now(connection, chain_id, {dropped.last})


def store_kept(
    connection: Connection, chain_id: int, blocks: Sequence[KeptBlock], records: Iterable[Record]
) -> int:
    """Stores kept rows below `retained_from`, and returns how many changed. It can be repeated.

    `records` are those of `blocks`. A block with no record still tells the time, or proves a
    wallet's history. One that the tables hold whole is passed over, and so is one that
    WALLET_RETENTION_DAYS has removed: the coverage subject FORGOTTEN. A rebuild must leave out the
    entries at those heights too. A new database has no such heights, so restore everything there:
    the next round of retention makes the cut, with its opening balances.
    """
    tables = tables_of(chain_id)
    storable = tables.sql(_STORABLE, forgotten=read(chain_id, FORGOTTEN))
    heights = set(scalar(connection, storable, [[block.height for block in blocks]]))
    by_topic = defaultdict[Topic[Any], list[Any]](list)
    for topic, record in records:
        if topic in tables.events and getattr(record, tables.family.height) in heights:
            by_topic[topic].append(record)
    with connection.transaction():
        connection.execute(share_rows(chain_id))
        add_kept_partitions(connection, chain_id, by_topic)
        changed = sum(Loader(connection, topic).merge(rows) for topic, rows in by_topic.items())
        given = [(chain_id, *block) for block in blocks if block.height in heights]
        connection.cursor().executemany(sql(_SAVE, rows=_GIVEN), given)
        prove_history(connection, chain_id, singly(heights))
    return changed
