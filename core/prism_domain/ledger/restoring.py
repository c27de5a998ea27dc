"""Puts the books topic's documents into the tables, which may be empty, old, damaged or right."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import psycopg
from psycopg.sql import SQL, Literal

from prism_core.topics import Topic
from prism_domain.coverage.grants import FOLDED, FORGOTTEN, PUBLISHED, THIS_CHAIN, read
from prism_domain.coverage.history import prove_history
from prism_domain.coverage.spans import multirange, singly
from prism_domain.ledger.books import Document, read_documents
from prism_domain.ledger.posting import HOLD, OWN, Changed, note_changes
from prism_domain.ledger.ranges import WalletsRange, restore_claims, restore_expiry
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.copying import merge_sql
from prism_domain.store.locks import own_watermark, share_rows
from prism_domain.store.partitions import Budget, add_kept_partitions, add_partitions
from prism_domain.store.rows import layout_of, of
from prism_domain.store.store import revise_newer
from prism_runtime.postgres.compose import joined, sql
from prism_runtime.postgres.connection import Connection, column, scalar

_AT_ONCE = 200
_NARROWEST_RANGE, _MOST_RANGES = 1000, 100

# Until it is compacted the topic also has a block's earlier documents, and only the last counts.
_STAGE = """
DROP TABLE IF EXISTS pg_temp.documents;
CREATE TEMP TABLE documents (
    chain_id int8, height int8, changed_at timestamptz, "offset" int8, document jsonb,
    PRIMARY KEY (chain_id, height))
"""
_ADD = """
INSERT INTO documents VALUES (
    %s, coalesce(%s, -1), 'epoch'::timestamptz + %s * interval '1 microsecond', %s, %s::jsonb)
ON CONFLICT (chain_id, height) DO UPDATE SET (changed_at, "offset", document) = (
    excluded.changed_at, excluded."offset", excluded.document)
"""
_RANGE = "SELECT document::text FROM documents WHERE chain_id = %s AND height = -1"
_UNEXPIRED = """
SELECT max(height) - min(height) FROM documents JOIN chains USING (chain_id)
WHERE chain_id = %s AND height >= retained_from
"""
_NEXT = sql(
    """
SELECT height, (document->>'revision')::int8, height < retained_from,
    ARRAY(SELECT jsonb_object_keys(nullif(document->'rows', 'null')))
FROM documents JOIN chains USING (chain_id)
WHERE chain_id = %(chain)s AND height > %(after)s AND NOT height <@ {forgotten}
ORDER BY height LIMIT {most}
""",
    forgotten=read(THIS_CHAIN, FORGOTTEN),
    most=_AT_ONCE,
)

_DOCUMENTS = SQL("documents d WHERE d.chain_id = %(chain)s AND d.height = ANY(%(heights)s)")
# Not one whose block has been repaired, or decoded under later rules, since.
_CURRENT = sql(
    """
SELECT height FROM {documents} AND document->'block' <> 'null'
    AND NOT EXISTS (SELECT FROM revisions WHERE (chain_id, height) = (d.chain_id, d.height)
        AND revision > coalesce((document->>'revision')::int8, 0))
    AND NOT EXISTS (SELECT FROM block_checks WHERE (chain_id, height) = (d.chain_id, d.height)
        AND rules_version > (document->'block'->>'rules_version')::int)
""",
    documents=_DOCUMENTS,
)
_ROWS = """(
SELECT r.* FROM documents d, jsonb_populate_recordset(NULL::{table}, document->'rows'->{name}) r
WHERE d.chain_id = %(chain)s AND d.height = ANY(%(heights)s))"""
_DAMAGED = """
DELETE FROM {table} t USING {rows} s WHERE {on_t} AND t.{height} = ANY(%(heights)s)
    AND ({real_key}) = ({saved_key}) AND ({real}) IS DISTINCT FROM ({saved})
"""
_KEEP = """
INSERT INTO kept_blocks AS old (chain_id, height, {columns})
SELECT %(chain)s, h, {columns}
FROM ({blocks}) given (h, block), jsonb_populate_record(NULL::kept_blocks, block)
WHERE NOT h <@ {folded} AND NOT EXISTS (
    SELECT FROM block_checks WHERE (chain_id, height) = (%(chain)s, h) AND whole)
ON CONFLICT (chain_id, height) DO UPDATE SET ({columns}) = ({excluded})
WHERE excluded.rules_version > old.rules_version OR excluded.hash <> old.hash
"""
_OF_BLOCK = ("hash", "block_time", "final", "whole", "rules_version", "projections")
_KEEP_BLOCKS, _KEEP_LAST = (
    sql(
        _KEEP,
        blocks=blocks,
        columns=joined(_OF_BLOCK),
        excluded=of("excluded", _OF_BLOCK),
        folded=read(THIS_CHAIN, FOLDED),
    )
    for blocks in (
        sql("SELECT height, document->'block' FROM {documents}", documents=_DOCUMENTS),
        sql("SELECT %(last)s::int8, document->'block' FROM {documents}", documents=_DOCUMENTS),
    )
)

_LISTED = sql(
    """SELECT coalesce(jsonb_agg(entry), '[]')::text
    FROM (SELECT jsonb_array_elements(document->'entries') FROM {documents}) listed (entry)""",
    documents=_DOCUMENTS,
)
_SET = (*OWN, "since", "change", "finalized", "credit", "replaces")

# An entry that the tables have changed since stays as it is. Events are made of what a database
# once had and lost, since they may have been lost with it, and not of what a new one never had.
_ENTRIES = sql(
    """
WITH blocks AS MATERIALIZED (
    SELECT *, "offset" >= %(known)s AND changed_at >= (SELECT began_at FROM notifier) AS news
    FROM {documents}
), newer AS MATERIALIZED (
    SELECT height, entry FROM blocks JOIN unpublished USING (chain_id, height)
    WHERE happened_at > changed_at AND entry IS NOT NULL
), new AS MATERIALIZED (
    SELECT e.* FROM blocks, jsonb_array_elements(document->'entries') listed,
        jsonb_populate_record(NULL::entries, listed || jsonb_build_object('holding', (
            SELECT id FROM holdings
            WHERE (listed->'held')::bool AND (wallet, chain_id, asset, account)
                = (listed->>'wallet', %(chain)s, listed->>'asset', listed->>'account')))) e
), gone AS (
    DELETE FROM entries WHERE chain_id = %(chain)s AND height = ANY(%(heights)s) AND finalized
        AND (height, id) NOT IN (SELECT height, id FROM new UNION ALL TABLE newer)
    RETURNING *
), saved AS (
    INSERT INTO entries AS old (chain_id, height, id, balance, {columns})
    SELECT chain_id, height, id, balance, {columns} FROM new WHERE (height, id) NOT IN (TABLE newer)
    ON CONFLICT (chain_id, height, id) DO UPDATE SET (balance, {columns}) = (
        excluded.balance, {excluded})
    WHERE ({kept}) IS DISTINCT FROM ({excluded})
        OR excluded.chain = 'solana' AND old.balance IS DISTINCT FROM excluded.balance
    RETURNING *
)
SELECT holding, height, block_hash, id, news AND (lost OR NOT EXISTS (
    SELECT FROM entries e WHERE (e.chain_id, e.height, e.id) = (%(chain)s, c.height, c.id)))
FROM (SELECT *, false AS lost FROM saved UNION ALL SELECT *, true FROM gone) c
JOIN blocks USING (height)
""",
    documents=_DOCUMENTS,
    columns=joined(_SET),
    excluded=of("excluded", _SET),
    kept=of("old", _SET),
).as_string()

# The documents have every final entry of these heights, so any other was in an orphaned block.
_ORPHANED = sql(
    """DELETE FROM entries WHERE chain_id = %(chain)s AND NOT finalized
    AND height <@ (%(range)s::int8multirange - {published})
RETURNING holding, height, block_hash, id, false""",
    published=read(THIS_CHAIN, PUBLISHED),
)


class _Block(NamedTuple):
    height: int
    revision: int | None
    expired: bool
    tables: list[str]


def restore_books(
    connection: Connection, messages: Iterable[tuple[int, bytes]], known: int, span: int | Budget
) -> Iterator[int]:
    """Yields how many rows each step changed. The tables once had all before the offset `known`."""
    connection.execute(_STAGE)
    documents = read_documents(messages)
    while some := list(islice(documents, _AT_ONCE)):
        _stage(connection, some)
    connection.execute("ANALYZE documents")
    for chain_id in column(connection, "SELECT DISTINCT chain_id FROM documents"):
        yield from _restore_chain(connection, chain_id, known, span)
    connection.execute("DROP TABLE documents")


def _stage(connection: Connection, documents: list[Document]) -> None:
    try:
        connection.cursor().executemany(_ADD, documents)
    except psycopg.DataError:  # no JSON, so something else wrote it
        for document in documents if len(documents) > 1 else ():
            _stage(connection, [document])


def _restore_chain(
    connection: Connection, chain_id: int, known: int, span: int | Budget
) -> Iterator[int]:
    """The range comes last, so that it never speaks for a block that is still to come."""
    text = scalar(connection, _RANGE, [chain_id])
    saved = msgspec.json.decode(text, type=WalletsRange) if text else None
    with _owning(connection, chain_id):
        connection.execute("INSERT INTO chains VALUES (%s) ON CONFLICT DO NOTHING", [chain_id])
        if saved:
            restore_expiry(connection, chain_id, saved)
    if isinstance(span, Budget):  # there may be no block to measure, and years of scattered rows
        width = scalar(connection, _UNEXPIRED, [chain_id]) or 0
        span = max(width // _MOST_RANGES, _NARROWEST_RANGE)
    asked = {"chain": chain_id, "after": -1}
    while blocks := list(map(_Block._make, connection.execute(_NEXT, asked))):
        yield _restore_blocks(connection, chain_id, blocks, known, span)
        asked["after"] = blocks[-1].height
    if saved:
        with _owning(connection, chain_id):
            orphaned = connection.execute(_ORPHANED, asked | {"range": multirange(saved.heights)})
            note_changes(connection, chain_id, list(map(Changed._make, orphaned)), news=False)
            restore_claims(connection, chain_id, saved)
            if saved.block:
                last = {"heights": [-1], "last": saved.heights[-1].last}
                connection.execute(_KEEP_LAST, asked | last)


def _restore_blocks(
    connection: Connection, chain_id: int, blocks: list[_Block], known: int, span: int
) -> int:
    # So that a replay of a block as it was before its repair changes nothing.
    revise_newer(connection, chain_id, {b.height: b.revision for b in blocks if b.revision})
    add_partitions(
        connection, chain_id, [b.height for b in blocks if b.tables and not b.expired], span
    )
    by_topic = {
        topic: own
        for topic in tables_of(chain_id).events
        if (own := [block for block in blocks if topic.table in block.tables])
    }
    with connection.transaction():
        expired = {t: [b.height for b in own if b.expired] for t, own in by_topic.items()}
        add_kept_partitions(connection, chain_id, expired)
    asked = {"chain": chain_id, "heights": [block.height for block in blocks], "known": known}
    with _owning(connection, chain_id):
        current = column(connection, _CURRENT, asked)
        rows = sum(_restore_rows(connection, chain_id, topic, current) for topic in by_topic)
        connection.execute(_KEEP_BLOCKS, asked | {"heights": current})
        prove_history(connection, chain_id, singly(current))
        connection.execute(HOLD, asked | {"drafts": scalar(connection, _LISTED, asked)})
        changed = list(map(Changed._make, connection.execute(_ENTRIES, asked)))
        note_changes(connection, chain_id, changed, news=True)
    return rows + len(changed)


def _restore_rows(
    connection: Connection, chain_id: int, topic: Topic[Any], heights: list[int]
) -> int:
    tables, layout = tables_of(chain_id), layout_of(topic)
    rows = sql(_ROWS, table=layout.table, name=Literal(layout.table))
    key, rest = [*layout.key, "rules_version"], [c for c in layout.columns if c != "created_at"]
    sides = {"real_key": of("t", key), "saved_key": of("s", key)}
    sides |= {"real": of("t", rest), "saved": of("s", rest)}
    asked = {"chain": chain_id, "heights": heights}
    connection.execute(tables.sql(_DAMAGED, table=layout.table, rows=rows, **sides), asked)
    return connection.execute(merge_sql(topic, rows), asked).rowcount


@contextmanager
def _owning(connection: Connection, chain_id: int) -> Iterator[None]:
    with connection.transaction():
        connection.execute(share_rows(chain_id))
        connection.execute(own_watermark(chain_id))
        yield
