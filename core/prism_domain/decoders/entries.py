"""What one decoder made of one block, and whether it may replace what is on record there."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from prism_core.pb.decoded_pb2 import DecodedBlock, DecodedRows, DecoderRun
from prism_domain.coverage.grants import THIS_CHAIN
from prism_domain.decoders.coverage import proven_heights
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection

UNKNOWN, UNREAD = "unknown", "unread"

_FOUND = sql(
    """
WITH proven AS MATERIALIZED (
    SELECT id, e, {proven} AS heights FROM decoders, generate_series(1, edition) e
    WHERE id = ANY(%(decoders)s::int8[]))
SELECT a.decoder, a.height, coalesce(r.revision, 0), c.hash,
    (SELECT max(e) FROM proven WHERE id = a.decoder AND a.height <@ heights),
    d.hash, d.edition, d.whole, d.transactions, d.final, d.revision, d.counts, d.inherited
FROM unnest(%(decoders)s::int8[], %(heights)s::int8[]) a (decoder, height)
LEFT JOIN revisions r ON (r.chain_id, r.height) = (%(chain)s, a.height)
LEFT JOIN block_checks c ON (c.chain_id, c.height) = (%(chain)s, a.height)
LEFT JOIN decoded_blocks d ON (d.chain_id, d.height, d.decoder) = (%(chain)s, a.height, a.decoder)
""",
    proven=proven_heights(THIS_CHAIN, "id", "e"),
).as_string()


@dataclass
class Entry:
    block: DecodedBlock
    run: DecoderRun
    rows: list[DecodedRows] = field(default_factory=list)
    inherited: dict[str, dict[str, str]] = field(default_factory=dict)
    """Earlier editions' rows that stay beside its own: by table, the fit of each key."""

    @property
    def key(self) -> tuple[int, int]:
        return self.run.id, self.block.height

    def counts(self) -> Counter[str]:
        counts = Counter({UNKNOWN: self.run.unknown, UNREAD: self.run.unread})
        for rows in self.rows:
            counts[UNKNOWN] += rows.unknown
            for fit, count in rows.fits.items():
                counts[f"{rows.table} {fit}"] += count
        for table, fits in self.inherited.items():
            counts.update(f"{table} {fit}" for fit in fits.values())
        return +counts


class Earlier(NamedTuple):
    hash: str
    edition: int
    whole: bool
    transactions: int
    final: bool
    revision: int
    counts: dict[str, int]
    inherited: dict[str, list[str]] | None

    def is_of(self, block: DecodedBlock) -> bool:
        return (self.hash, self.revision) == (block.hash, block.revision)


class Found(NamedTuple):
    """What is on record of an entry's height."""

    revision: int
    stored_hash: str | None
    proven_edition: int | None
    earlier: Earlier | None

    def admits(self, entry: Entry) -> bool:
        """An equal one is written again, which is how a rebuild restores rows."""
        block, old = entry.block, self.earlier
        if block.revision < self.revision or entry.run.edition < (self.proven_edition or 0):
            return False
        if block.hash and self.stored_hash not in (None, block.hash):
            return False
        if not old or old.revision < block.revision:
            return True
        if old.hash != block.hash:
            return block.final or bool(self.stored_hash) or not old.final
        # A search has every transaction that matters, however few those are.
        seen = old.transactions if block.searched else block.transactions
        rank = block.revision, entry.run.edition, block.whole, seen
        return rank >= (old.revision, old.edition, old.whole, old.transactions)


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
    if not entries:
        return {}
    decoders, heights = map(list, zip(*(entry.key for entry in entries), strict=True))
    rows = connection.execute(_FOUND, {"chain": chain_id, "decoders": decoders, "heights": heights})
    return {
        (decoder, height): Found(
            revision, hash_, edition, Earlier(*old) if old[0] is not None else None
        )
        for decoder, height, revision, hash_, edition, *old in rows
    }


def table_counted(name: str) -> str:
    """Empty for a count that is not of rows."""
    return name.rpartition(" ")[0]


def tables_in(counts: Iterable[str]) -> set[str]:
    return set(map(table_counted, counts)) - {""}
