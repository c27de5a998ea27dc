"""The records of the books topic: a document for each block that a wallet's books rest on.

A block's document has its final entries, its kept rows by table, and its row of `kept_blocks`. Each
chain also has one for the wallets' range. They are JSON that PostgreSQL both writes and takes
apart, so no amount is ever a float.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import zstandard
from google.protobuf.message import DecodeError
from psycopg.sql import SQL, Composed, Literal

from prism_core.chain import chain_name
from prism_core.pb.ledger_pb2 import BooksRecord
from prism_domain.coverage.grants import FOLDED, read
from prism_domain.ledger.outbox import DueBlock
from prism_domain.retention.kept import is_kept, kept_places
from prism_domain.store.chain_tables import ChainTables, tables_of
from prism_domain.store.rows import layout_of
from prism_runtime.postgres.compose import joined
from prism_runtime.postgres.connection import Connection

_PART_BYTES = 900_000

# A folded block has only its manifest, and no row.
_BLOCK = """coalesce((
    SELECT to_jsonb(b) FROM (
        SELECT m.{hash} AS hash, m.{time} AS block_time, true AS final,
            coalesce(c.whole AND c.scope <> '', false) AS whole,
            coalesce(c.rules_version, 0) AS rules_version,
            coalesce(c.projections, '{{}}') AS projections
        FROM {manifests} m LEFT JOIN block_checks c ON (c.chain_id, c.height) = ({chain}, h)
        WHERE {on_m} AND m.{height} = h AND m.{height} = ANY(%(heights)s) AND (h <@ {folded}
            OR c.sequence IS NOT NULL AND EXISTS (
                SELECT FROM final_blocks
                WHERE (chain_id, height, hash) = ({chain}, h, m.{hash}) AND stored))) b
), (
    SELECT to_jsonb(k) - '{{chain_id,height,mark}}'::text[] FROM kept_blocks k
    WHERE (chain_id, height) = ({chain}, h)))"""
_ROWS = """
SELECT {height} AS h, {name} AS name, jsonb_agg(to_jsonb(r)) AS rows FROM (
    SELECT {columns} FROM {table} t WHERE {on_t} AND t.{height} = ANY(%(heights)s) AND {kept}) r
GROUP BY 1"""
_DOCUMENTS = """
WITH kept_places AS MATERIALIZED ({places}),
    kept AS (SELECT h, jsonb_object_agg(name, rows) AS rows FROM ({rows}) every GROUP BY h)
SELECT h, jsonb_build_object(
    'block', {block},
    'revision', (SELECT revision FROM revisions WHERE (chain_id, height) = ({chain}, h)),
    'rows', rows,
    'entries', (
        SELECT coalesce(jsonb_agg(to_jsonb(e) - '{{chain,holding}}'::text[]
            || jsonb_build_object('held', holding IS NOT NULL)), '[]')
        FROM entries e WHERE (chain_id, height) = ({chain}, h) AND finalized))::text
FROM unnest(%(heights)s::int8[]) h LEFT JOIN kept USING (h)
"""


class Document(NamedTuple):
    chain_id: int
    height: int | None
    """None for a range."""
    changed_at_us: int
    offset: int
    text: str


def key_of(record: BooksRecord) -> str:
    place = record.height if record.HasField("height") else "range"
    return f"{chain_name(record.chain_id)}/{place}/{record.part}"


def block_records(connection: Connection, blocks: Sequence[DueBlock]) -> Iterator[BooksRecord]:
    for chain_id in {block.chain_id for block in blocks}:
        times = {b.height: b.changed_at_us for b in blocks if b.chain_id == chain_id}
        for height, text in connection.execute(_documents(chain_id), {"heights": list(times)}):
            yield from records_of(text, chain_id, height, times[height])


@cache
def _documents(chain_id: int) -> str:
    tables = tables_of(chain_id)
    rows = (
        tables.sql(
            _ROWS,
            name=Literal(topic.table),
            table=str(topic.table),
            columns=joined(layout_of(topic).columns),
            kept=is_kept(tables, topic),
        )
        for topic in tables.events
    )
    places = kept_places(tables, SQL("= ANY(%(heights)s)"))
    parts = {"places": places, "rows": joined(rows, " UNION ALL "), "block": block_of(tables)}
    return tables.sql(_DOCUMENTS, **parts).as_string()


def block_of(tables: ChainTables) -> Composed:
    """SQL for the block at `h`, one of the parameter `heights`, as `kept_blocks` would have it."""
    return tables.sql(_BLOCK, time=tables.family.time, folded=read(tables.chain_id, FOLDED))


def records_of(
    text: str, chain_id: int, height: int | None = None, changed_at_us: int = 0
) -> Iterator[BooksRecord]:
    document = zstandard.compress(text.encode())
    starts = range(0, len(document), _PART_BYTES)
    for part, start in enumerate(starts):
        yield BooksRecord(
            chain_id=chain_id,
            height=height,
            changed_at_us=changed_at_us,
            part=part,
            parts=len(starts),
            document=document[start : start + _PART_BYTES],
        )


def read_documents(messages: Iterable[tuple[int, bytes]]) -> Iterator[Document]:
    """From offsets and values. It passes over what is not whole, or is no record of Prism's.

    A crash leaves the first parts of a document, and compaction the last ones of a longer one.
    """
    parts: list[BooksRecord] = []
    for offset, value in messages:
        with suppress(DecodeError, zstandard.ZstdError, UnicodeDecodeError):
            last = BooksRecord.FromString(value)
            parts = [*parts, last] if last.part else [last]
            if len(parts) == last.part + 1 == last.parts:
                text = zstandard.decompress(b"".join(part.document for part in parts)).decode()
                height = last.height if last.HasField("height") else None
                yield Document(last.chain_id, height, last.changed_at_us, offset, text)
