"""What one decoder made of one block, and which of two such entries stays."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from prism_core.pb.decoded_pb2 import DecodedBlock, DecodedRows, DecoderRun
from prism_decode.decoders.block_rows import joined_parts
from prism_domain.coverage.grants import THIS_CHAIN
from prism_domain.decoders.coverage import proven_heights
from prism_domain.decoders.listing import UNKNOWN, UNREAD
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


@dataclass
class Entry:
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
