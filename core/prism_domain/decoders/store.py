"""Writes decoded blocks. A decoder's rows of one block are replaced together, or not at all."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec.json import encode
from psycopg.sql import Composed

from prism_core.chain import MAX_HEIGHT
from prism_core.family import family_of
from prism_core.pb.decoded_pb2 import DecodedBlock, DecodedRows, DecoderRun
from prism_decode.decoders.block_rows import joined_parts
from prism_domain.coverage.folding import folded_hashes
from prism_domain.coverage.grants import THIS_CHAIN
from prism_domain.coverage.spans import singly
from prism_domain.decoders.catalogue import Decoder, by_id, latest_editions
from prism_domain.decoders.coverage import proven_heights, uncover
from prism_domain.decoders.guard import WRITING, on_tables_of
from prism_domain.decoders.listing import UNKNOWN, UNREAD
from prism_domain.decoders.partitions import add_own_partitions, open_ranges
from prism_domain.decoders.schema import make_tables, table_of
from prism_domain.store.rows import Unstorable
from prism_domain.store.store import Store, revise_newer
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column

_KEEP_PART = """
INSERT INTO decoded_parts (copy_id, part, message) VALUES (%s, %s, %s)
ON CONFLICT (copy_id, part) DO UPDATE SET (stored_at, message) = (now(), excluded.message)
"""
_ALL_PARTS = """
SELECT message FROM decoded_parts WHERE copy_id = %(id)s
    AND (SELECT count(*) FROM decoded_parts WHERE copy_id = %(id)s) = %(parts)s ORDER BY part
"""
_FOUND = sql(
    """
SELECT a.decoder, a.height, coalesce(r.revision, 0), c.hash,
    (SELECT max(e) FROM decoders, generate_series(1, edition) e
    WHERE id = a.decoder AND a.height <@ {proven}),
    d.hash, d.edition, d.whole, d.transactions, d.final, d.revision, d.counts
FROM unnest(%(decoders)s::int8[], %(heights)s::int8[]) a (decoder, height)
LEFT JOIN revisions r ON (r.chain_id, r.height) = (%(chain)s, a.height)
LEFT JOIN block_checks c ON (c.chain_id, c.height) = (%(chain)s, a.height)
LEFT JOIN decoded_blocks d ON (d.chain_id, d.height, d.decoder) = (%(chain)s, a.height, a.decoder)
""",
    proven=proven_heights(THIS_CHAIN, sql("a.decoder"), "e"),
).as_string()

# PostgreSQL takes the JSON apart, so no row passes through Python.
_INSERT = """
INSERT INTO {table} SELECT r.* FROM unnest(%b::text[]) part,
    json_populate_recordset(NULL::{table}, part::json) r
"""
_FORGET = """
DELETE FROM decoded_blocks WHERE chain_id = %s
    AND (decoder, height) IN (SELECT * FROM unnest(%s::int8[], %s::int8[]))
"""
_NOTE = """
INSERT INTO decoded_blocks SELECT * FROM json_populate_recordset(NULL::decoded_blocks, %s::json)
ON CONFLICT DO NOTHING
"""


@dataclass
class Entry:
    """What one decoder made of one block."""

    block: DecodedBlock
    run: DecoderRun
    rows: list[DecodedRows] = field(default_factory=list)

    @property
    def key(self) -> tuple[int, int]:
        return self.run.id, self.block.height

    @property
    def rank(self) -> tuple[int, int, bool, int]:
        return self.block.revision, self.run.edition, self.block.whole, self.block.transactions

    def counts(self) -> Counter[str]:
        counts = Counter({UNKNOWN: self.run.unknown, UNREAD: self.run.unread})
        for rows in self.rows:
            counts.update({f"{rows.table} {fit}": n for fit, n in rows.fits.items()})
        return +counts


class Earlier(NamedTuple):
    hash: str
    edition: int
    whole: bool
    transactions: int
    final: bool
    revision: int
    counts: dict[str, int]


class Found(NamedTuple):
    """What is on record of an entry's height."""

    revision: int
    stored_hash: str | None
    proven_edition: int | None
    earlier: Earlier | None

    def admits(self, entry: Entry) -> bool:
        """An equal one is written again, which is how a rebuild mends rows."""
        block, old = entry.block, self.earlier
        if block.revision < self.revision or self.stored_hash not in (None, block.hash):
            return False
        if entry.run.edition < (self.proven_edition or 0):
            return False
        if not old or old.revision < block.revision:
            return True
        if old.hash != block.hash:
            return block.final or bool(self.stored_hash) or not old.final
        return entry.rank >= (old.revision, old.edition, old.whole, old.transactions)


def whole_blocks(connection: Connection, parts: Sequence[DecodedBlock]) -> Iterator[DecodedBlock]:
    """A part is kept in the tables, since its offset is committed before the rest may come."""
    for part in parts:
        if part.parts <= 1:
            yield part
            continue
        connection.execute(_KEEP_PART, [part.copy_id, part.part, part.SerializeToString()])
        if part.part == part.parts - 1:
            stored = column(connection, _ALL_PARTS, {"id": part.copy_id, "parts": part.parts})
            yield from [joined_parts(list(map(DecodedBlock.FromString, stored)))] if stored else ()


def entries_of(blocks: Sequence[DecodedBlock]) -> list[list[Entry]]:
    """In rounds, none of which has a decoder's height twice."""
    rounds, seen = defaultdict[int, list[Entry]](list), Counter[tuple[int, int]]()
    for block in blocks:
        entries = [Entry(block, run) for run in block.decoders]
        for rows in (rows for rows in block.rows if rows.decoder < len(entries)):
            entries[rows.decoder].rows.append(rows)
        for entry in entries:
            rounds[seen[entry.key]].append(entry)
            seen[entry.key] += 1
    return list(rounds.values())


def look_up(
    connection: Connection, chain_id: int, entries: Sequence[Entry]
) -> dict[tuple[int, int], Found]:
    decoders, heights = map(list, zip(*(entry.key for entry in entries), strict=True))
    rows = connection.execute(_FOUND, {"chain": chain_id, "decoders": decoders, "heights": heights})
    return {
        (decoder, height): Found(
            revision, hash_, edition, Earlier(*old) if old[0] is not None else None
        )
        for decoder, height, revision, hash_, edition, *old in rows
    }


def write_decoded(store: Store, parts: Sequence[DecodedBlock]) -> Counter[str]:
    """Returns how many rows each decoder was given."""
    connection, written = store.connection, Counter[str]()
    by_chain = defaultdict[int, list[DecodedBlock]](list)
    for block in whole_blocks(connection, parts):
        if max(block.height, block.parent) > MAX_HEIGHT or (block.revision | block.chain_id) >> 63:
            raise Unstorable("a decoded block's height, chain or revision is out of range")
        by_chain[block.chain_id].append(block)
    for chain_id, blocks in by_chain.items():
        revisions = dict(sorted((b.height, b.revision) for b in blocks if b.revision))
        revise_newer(connection, chain_id, revisions, live=bool(store.span))
        final = folded_hashes(connection, chain_id, {block.height for block in blocks})
        blocks = [block for block in blocks if final.get(block.height, block.hash) == block.hash]
        for block in blocks:
            block.final |= block.height in final
        open_ranges(store, chain_id, {block.height for block in blocks if block.rows})
        for entries in entries_of(blocks):
            written += _write(connection, chain_id, entries)
    if spent := [part.copy_id for part in parts if 0 < part.part == part.parts - 1]:
        connection.execute("DELETE FROM decoded_parts WHERE copy_id = ANY(%s::numeric[])", [spent])
    return written


def _write(connection: Connection, chain_id: int, entries: list[Entry]) -> Counter[str]:
    latest = latest_editions(connection)
    known = [entry for entry in entries if entry.run.edition <= latest.get(entry.run.id, -1)]
    found = look_up(connection, chain_id, known) if known else {}
    quiet, busy = list[Entry](), defaultdict[int, list[Entry]](list)
    for entry in (entry for entry in known if found[entry.key].admits(entry)):
        touches_tables = entry.rows or entry.block.repair or found[entry.key].earlier
        (busy[entry.run.id] if touches_tables else quiet).append(entry)
    if quiet:  # one statement, however many decoders found nothing
        _note(connection, [(entry, {}) for entry in quiet])
    written = Counter[str]()
    decoders = by_id(connection, list(busy)) if busy else {}
    for decoder_id, own in busy.items():
        if not (decoder := decoders.get(decoder_id)) or decoder.dropped:
            continue
        rows = on_tables_of(connection, decoder, WRITING, partial(_write_own, chain_id, own))
        written[decoder.name] += rows or 0
    return written


def _write_own(chain_id: int, own: list[Entry], connection: Connection, decoder: Decoder) -> int:
    if decoder.made < decoder.edition or decoder.problem or own[0].block.repair:
        make_tables(connection, decoder)
    found = look_up(connection, chain_id, own)  # again, now that no other writes them
    admitted = [(entry, found[entry.key]) for entry in own if found[entry.key].admits(entry)]
    return _replace(connection, decoder, chain_id, admitted)


def _replace(
    connection: Connection, decoder: Decoder, chain_id: int, entries: list[tuple[Entry, Found]]
) -> int:
    outdated, parts = defaultdict[str, list[int]](list), defaultdict[str, list[str]](list)
    heights, noted = defaultdict[str, set[int]](set), []
    for entry, found in entries:
        block, old = entry.block, found.earlier
        same = old and (old.hash, old.revision) == (block.hash, block.revision)
        # A table that this edition no longer fills keeps its rows.
        ended = {t.name for t in decoder.plan.tables if t.until and t.until <= entry.run.edition}
        kept = {k: n for k, n in old.counts.items() if _table(k) in ended} if old and same else {}
        cleared = {t.name for t in decoder.plan.tables} if block.repair else set()
        cleared.update(tables_in(old.counts) if old else ())
        for table in cleared.difference(tables_in(kept)):
            outdated[table].append(block.height)
        for rows in (rows for rows in entry.rows if decoder.plan.table(rows.table)):
            parts[rows.table].append(rows.json.decode(errors="replace"))
            heights[rows.table].add(block.height)
        noted.append((entry, kept))
    for table, at in outdated.items():
        delete_rows(connection, decoder, table, chain_id, at)
    add_own_partitions(connection, decoder, chain_id, heights)
    count = sum(
        connection.execute(sql(_INSERT, table=table_of(decoder, table)), [own]).rowcount
        for table, own in parts.items()
    )
    # The bookkeeping last: a reorg needs it, and must not wait while a user's table is locked.
    if again := [(entry, found.earlier) for entry, found in entries if found.earlier]:
        keys = map(list, zip(*(entry.key for entry, _ in again), strict=True))
        connection.execute(_FORGET, [chain_id, *keys])
    for entry, old in again:
        if old.hash != entry.block.hash:
            uncover(connection, decoder.id, chain_id, *singly([entry.block.height]))
        entry.block.final |= old.final and old.hash == entry.block.hash
    _note(connection, noted)
    return count


def _table(counted: str) -> str:
    return counted.rpartition(" ")[0]


def tables_in(counts: Iterable[str]) -> set[str]:
    return set(map(_table, counts)) - {""}


def on_chain(chain_id: int) -> Composed:
    """Keeps the rows of a decoder's table to one chain."""
    return sql("chain_id = {id}" if family_of(chain_id).many_chains else "true", id=chain_id)


def delete_rows(
    connection: Connection, decoder: Decoder, table: str, chain_id: int, heights: Collection[int]
) -> None:
    delete = sql(
        "DELETE FROM {table} WHERE {on_chain} AND {height} = ANY(%s::int8[])",
        table=table_of(decoder, table),
        on_chain=on_chain(chain_id),
        height=decoder.plan.height,
    )
    connection.execute(delete, [list(heights)])


def _note(connection: Connection, entries: Sequence[tuple[Entry, dict[str, int]]]) -> None:
    names = ("chain_id", "height", "parent", "revision", "transactions", "whole", "final", "hash")
    rows = [
        {name: getattr(entry.block, name) for name in names}
        | {"decoder": entry.run.id, "edition": entry.run.edition, "unread": entry.run.unread}
        | {"state": "stored", "counts": kept | entry.counts()}
        for entry, kept in entries
    ]
    connection.execute(_NOTE, [encode(rows).decode()])
