"""Writes decoded blocks. A decoder's rows of one block are replaced together, or not at all."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from msgspec.json import encode

from prism_core.chain import MAX_HEIGHT
from prism_core.pb.decoded_pb2 import DecodedBlock, DecoderRun
from prism_decode.decoders.block_rows import joined_parts
from prism_domain.coverage.folding import folded_hashes
from prism_domain.coverage.spans import singly
from prism_domain.decoders.catalogue import Decoder, Latest, by_id, latest_editions
from prism_domain.decoders.children import follow_parent, of_children
from prism_domain.decoders.coverage import uncover
from prism_domain.decoders.entries import (
    UNKNOWN,
    Earlier,
    Entry,
    entries_of,
    look_up,
    table_counted,
    tables_in,
)
from prism_domain.decoders.guard import WRITING, on_tables_of
from prism_domain.decoders.inheriting import ended_tables, inherit, key_text
from prism_domain.decoders.partitions import add_own_partitions, open_ranges
from prism_domain.decoders.schema import make_tables, on_chain, table_of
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
# What a search has passed over, of an earlier edition or with rows that are in doubt.
_PASSED_OVER = """
SELECT d.height, d.hash, d.revision, d.final, s.edition
FROM unnest(%(parents)s::int8[], %(heights)s::int8[], %(editions)s::int4[])
    s (parent, height, edition), LATERAL (
        SELECT * FROM decoded_blocks
        WHERE chain_id = %(chain)s AND height > s.parent AND height < s.height AND decoder = %(id)s
        OFFSET 0) d
WHERE state <> 'void' AND (d.edition < s.edition OR NOT whole)
"""
_MATCHED = (
    "UPDATE decoders SET {column} = edition WHERE (id, edition) = (%s, %s) AND {column} < edition"
)
_DELETE = """
DELETE FROM {table} WHERE {on_chain} AND {height} = ANY(%s::int8[])
    AND {key} NOT IN (SELECT unnest(%s::text[]))
"""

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
_NOTED = (
    *("chain_id", "height", "parent", "hash", "revision"),
    *("transactions", "whole", "final", "by_address"),
)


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
        blocks = [
            block for block in blocks if block.hash in ("", final.get(block.height, block.hash))
        ]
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
    known = [e for e in entries if e.run.id in latest and e.run.edition <= latest[e.run.id].edition]
    quiet, busy = list[Entry](), defaultdict[int, list[Entry]](list)
    idle = [
        entry for entry in known if not (entry.rows or entry.block.repair or entry.block.searched)
    ]
    found = look_up(connection, chain_id, idle)
    for entry in known:
        if entry.key not in found or found[entry.key].earlier:
            busy[entry.run.id].append(entry)
        elif found[entry.key].admits(entry):
            quiet.append(entry)
    written = Counter[str]()
    decoders = by_id(connection, list(busy)).values() if busy else ()
    for decoder in sorted(decoders, key=lambda d: d.plan.factory.depth if d.plan.factory else 0):
        if not decoder.dropped:
            write = partial(_write_own, chain_id, busy[decoder.id])
            written[decoder.name] += on_tables_of(connection, decoder, WRITING, write) or 0
    if quiet:  # one statement, however many decoders found nothing; and after any new children
        _note(connection, [(entry, {}) for entry in quiet])
    _note_matches(connection, known, latest)
    return written


def _write_own(chain_id: int, own: list[Entry], connection: Connection, decoder: Decoder) -> int:
    if decoder.made < decoder.edition or decoder.problem or own[0].block.repair:
        make_tables(connection, decoder)
    admitted = _admitted(connection, chain_id, of_children(connection, decoder, own))
    cleared = _passed_over(connection, decoder, chain_id, [entry for entry, _ in admitted])
    admitted += _admitted(connection, chain_id, cleared)
    inherit(connection, decoder, chain_id, admitted)
    return _replace(connection, decoder, chain_id, admitted)


def _admitted(
    connection: Connection, chain_id: int, entries: list[Entry]
) -> list[tuple[Entry, Earlier | None]]:
    found = look_up(connection, chain_id, entries)
    return [
        (entry, found[entry.key].earlier) for entry in entries if found[entry.key].admits(entry)
    ]


def _passed_over(
    connection: Connection, decoder: Decoder, chain_id: int, entries: list[Entry]
) -> list[Entry]:
    """Empty ones, for the stored blocks in which a search has found nothing."""
    if not (
        searches := [e for e in entries if e.block.searched and e.block.final and e.block.whole]
    ):
        return []
    asked = {
        "parents": [entry.block.parent for entry in searches],
        "heights": [entry.block.height for entry in searches],
        "editions": [entry.run.edition for entry in searches],
    }
    found = connection.execute(_PASSED_OVER, asked | {"chain": chain_id, "id": decoder.id})
    taken, empty = {entry.block.height for entry in entries}, {}
    for height, hash_, revision, final, edition in found:
        block = DecodedBlock(chain_id=chain_id, height=height, parent=height - 1, hash=hash_)
        block.revision, block.final = revision, final
        block.whole = block.by_address = block.searched = True
        empty[height] = Entry(block, DecoderRun(id=decoder.id, edition=edition))
    return [entry for height, entry in empty.items() if height not in taken]


def _replace(
    connection: Connection,
    decoder: Decoder,
    chain_id: int,
    entries: list[tuple[Entry, Earlier | None]],
) -> int:
    outdated, parts = defaultdict[str, list[int]](list), defaultdict[str, list[str]](list)
    heights, noted = defaultdict[str, set[int]](set), []
    tables = {table.name for table in decoder.plan.tables}
    for entry, old in entries:
        block, kept = entry.block, {}
        if old and old.is_of(block):  # a table that this edition no longer fills keeps its rows
            ended = ended_tables(decoder.plan, entry.run.edition)
            kept = {name: n for name, n in old.counts.items() if table_counted(name) in ended}
        cleared = tables if block.repair else tables_in(old.counts if old else ())
        for table in cleared - tables_in(kept):
            outdated[table].append(block.height)
        for rows in (rows for rows in entry.rows if rows.table in tables):
            parts[rows.table].append(rows.json.decode(errors="replace"))
            heights[rows.table].add(block.height)
        noted.append((entry, kept))
    for table, at in outdated.items():
        spared = [key for entry, _ in entries for key in entry.inherited.get(table, ())]
        delete_rows(connection, decoder, table, chain_id, at, spared)
    add_own_partitions(connection, decoder, chain_id, heights)
    count = sum(
        connection.execute(sql(_INSERT, table=table_of(decoder, table)), [own]).rowcount
        for table, own in parts.items()
    )
    # The bookkeeping last: a reorg needs it, and must not wait while a user's table is locked.
    follow_parent(connection, decoder, chain_id, set().union(*outdated.values(), *heights.values()))
    if again := [(entry, old) for entry, old in entries if old]:
        keys = map(list, zip(*(entry.key for entry, _ in again), strict=True))
        connection.execute(_FORGET, [chain_id, *keys])
    for entry, old in again:
        if old.hash != entry.block.hash:
            uncover(connection, decoder.id, chain_id, *singly([entry.block.height]))
        entry.block.final |= old.final and old.hash == entry.block.hash
    _note(connection, noted)
    return count


def delete_rows(
    connection: Connection,
    decoder: Decoder,
    table: str,
    chain_id: int,
    heights: Collection[int],
    spared: Collection[str] = (),
) -> None:
    delete = sql(
        _DELETE,
        table=table_of(decoder, table),
        on_chain=on_chain(chain_id),
        height=decoder.plan.height,
        key=key_text(decoder.plan),
    )
    connection.execute(delete, [list(heights), list(spared)])


def _note(connection: Connection, entries: Sequence[tuple[Entry, dict[str, int]]]) -> None:
    rows = [
        {name: getattr(entry.block, name) for name in _NOTED}
        | {"decoder": entry.run.id, "edition": entry.run.edition, "unread": entry.run.unread}
        | {"state": "stored", "counts": kept | entry.counts()}
        | {"inherited": {table: list(keys) for table, keys in entry.inherited.items()} or None}
        for entry, kept in entries
    ]
    connection.execute(_NOTE, [encode(rows).decode()])


def _note_matches(connection: Connection, entries: list[Entry], latest: dict[int, Latest]) -> None:
    """Until an edition has matched something. Earlier releases' records do not tell."""
    news = set[tuple[str, int, int]]()
    for entry in (e for e in entries if e.run.matched or e.run.unknown or e.rows):
        if not entry.run.HasField("matched") or latest[entry.run.id].matched >= entry.run.edition:
            continue
        run, counts = entry.run, entry.counts()
        # Under a factory, `matched` counts any contract's logs, and only the rows are a child's.
        if run.matched and (tables_in(counts) or latest[run.id].parent is None):
            news.add(("matched", run.id, run.edition))
        elif counts[UNKNOWN]:
            news.add(("unmatched", run.id, run.edition))
    for name, *edition in sorted(news):
        connection.execute(sql(_MATCHED, column=name), edition)
