"""Chooses the small partitions to merge, so that a query probes few however old the store is."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from psycopg.sql import Identifier

from prism_core.family import family_of
from prism_domain.decoders.catalogue import Decoder, by_id
from prism_domain.decoders.schema import table_of
from prism_domain.retention.slack import FORGET_SLACK, USED_BYTES
from prism_domain.store.chain_tables import tables_of
from prism_domain.store.partitions import Partition, Range, partitions_of
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, column
from prism_runtime.settings import Settings

_MOST_BYTES = 2e9  # a merge needs this much free disk, and takes about a minute
_MOST_AT_ONCE = 50  # each takes a lock for itself and for every index

# Blocks still arrive at and above the head, and in a range that has just been opened.
_CLOSED_BELOW = """
SELECT chain_id, least(head, indexed), ARRAY(
    SELECT low FROM partitions
    WHERE chain_id = c.chain_id AND created_at > now() - interval '1 min')
FROM chains c WHERE indexed IS NOT NULL
"""
_DECODED = """
SELECT decoder, table_name, array_agg(name) FROM decoded_partitions
WHERE chain_id = %s AND NOT expired AND expired_heights = '{}' GROUP BY 1, 2
"""
_RANGES = "SELECT low, high FROM partitions WHERE chain_id = %s"
GRANTEE = sql("CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END")
# What a user gave one partition, and not its parent, would be lost with it.
_FACTS = sql(
    """
SELECT part, {used}, pg_total_relation_size(part), ARRAY(
    SELECT concat(privilege_type, ' ', {grantee},
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM aclexplode(relacl) WHERE grantee <> relowner ORDER BY 1
), relkind <> 'r' OR relrowsecurity OR reloptions IS NOT NULL OR reltablespace <> 0
    OR relreplident <> 'd' OR EXISTS (SELECT FROM pg_constraint WHERE confrelid = part)
    OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = part AND attacl IS NOT NULL)
    OR EXISTS (
        SELECT FROM pg_depend d
        WHERE (refclassid, refobjid) = ('pg_class'::regclass, part) AND deptype <> 'i'
            AND classid <> 'pg_attrdef'::regclass
            AND NOT EXISTS (
                SELECT FROM pg_depend
                WHERE (classid, objid) = (d.classid, d.objid) AND deptype = 'P')
            AND NOT (classid = 'pg_constraint'::regclass AND (
                SELECT contype = 'n' OR NOT conislocal FROM pg_constraint WHERE oid = objid))
            AND NOT (classid = 'pg_trigger'::regclass AND (
                SELECT tgfoid = 'note_decoded_loss'::regproc FROM pg_trigger WHERE oid = objid)))
FROM unnest(%s::oid[]) part JOIN pg_class ON oid = part
""",
    used=USED_BYTES,
    grantee=GRANTEE,
)


class Source(NamedTuple):
    partition: Partition
    used: int
    size: int
    """Both in bytes, with its indexes."""
    grants: list[str]
    customized: bool


class Merge(NamedTuple):
    table: Identifier
    decoder: Decoder | None
    chain_id: int
    sources: Sequence[Source]

    @property
    def partitions(self) -> list[Partition]:
        return [source.partition for source in self.sources]

    @property
    def heights(self) -> Range:
        return Range(self.chain_id, self.partitions[0].low, self.partitions[-1].high)


def merged_bytes(settings: Settings) -> float:
    """The most that a merged partition may hold."""
    return min(_MOST_BYTES, settings.retention_gb * 1e9 / 20 or _MOST_BYTES)


def due_merges(connection: Connection, most: float) -> list[Merge]:
    """They do not overlap. Once they are done, others may be due."""
    connection.execute(FORGET_SLACK)
    due: list[Merge] = []
    for chain_id, top, opened in connection.execute(_CLOSED_BELOW).fetchall():
        tables = list(_tables(connection, chain_id))
        ranges = set(connection.execute(_RANGES, [chain_id]))
        lows = sorted(low for low, _ in ranges)
        sizes = Counter[tuple[int, int]]()
        for source in (source for table in tables for source in table.sources):
            sizes[source.partition.bounds] += source.size
        left_alone = {
            (low, high)
            for (low, high), size in sizes.items()
            if high > top
            or any(low <= new < high for new in opened)
            # A busy chain fills a range by itself, and copying all its rows would gain little.
            or ((low, high) in ranges and size > most / 2)
        }
        for table in tables:
            for alike, group in groupby(table.sources, partial(_kind, left_alone, lows)):
                if alike is not None:
                    due += (table._replace(sources=run) for run in _runs(list(group), most))
    return due


def merged_manifests(connection: Connection) -> Iterator[Merge]:
    """Each by itself. A restore stores their rows in full, until they are copied once more."""
    for chain_id in column(connection, "SELECT chain_id FROM chains"):
        table = Identifier(family_of(chain_id).manifests)
        ranges = set(connection.execute(_RANGES, [chain_id]))
        for source in sources_of(connection, table, chain_id):
            if not source.customized and source.partition.bounds not in ranges:
                yield Merge(table, None, chain_id, [source])


def _kind(
    left_alone: set[tuple[int, int]], lows: Sequence[int], source: Source
) -> tuple[list[str], bool] | None:
    """Only partitions with the same grants are merged, so no role gains or loses a row.

    Kept rows stay apart from the bulk, or they would count towards RETENTION_GB.
    """
    if source.customized or source.partition.bounds in left_alone:
        return None
    return source.grants, source.partition.holds_any(lows)


def _tables(connection: Connection, chain_id: int) -> Iterator[Merge]:
    """Each with all of its partitions."""
    for topic in tables_of(chain_id).partitioned:
        table = Identifier(str(topic.table))
        yield Merge(table, None, chain_id, sources_of(connection, table, chain_id))
    for decoder_id, name, booked in connection.execute(_DECODED, [chain_id]).fetchall():
        decoder = by_id(connection, [decoder_id]).get(decoder_id)
        if decoder and not (decoder.dropped or decoder.problem):
            sources = [
                source if source.partition.name in booked else source._replace(customized=True)
                for source in sources_of(connection, table_of(decoder, name), chain_id)
            ]
            yield Merge(table_of(decoder, name), decoder, chain_id, sources)


def sources_of(
    connection: Connection, table: Identifier, chain_id: int, within: Range | None = None
) -> list[Source]:
    found = {
        each.oid: each
        for each in partitions_of(connection, table, chain_id)
        if not within or within.low <= each.low < within.high
    }
    facts = {oid: rest for oid, *rest in connection.execute(_FACTS, [list(found)])}
    return [Source(each, *facts[oid]) for oid, each in found.items() if oid in facts]


def _runs(sources: list[Source], most: float) -> Iterator[list[Source]]:
    """The longest that are worth their copying, lowest first."""
    start = 0
    while start < len(sources):
        longest = range(min(start + _MOST_AT_ONCE, len(sources)), start, -1)
        if stop := next((stop for stop in longest if _worthwhile(sources[start:stop], most)), 0):
            yield sources[start:stop]
        start = stop or start + 1


def _worthwhile(run: list[Source], most: float) -> bool:
    """A large partition is copied only to grow by half, so a row is copied a few times in all."""
    used, small = sum(source.used for source in run), most / 256
    if len(run) == 1:  # to give back the room of expired rows
        return run[0].size - used > max(used, small)
    return used <= small or 1.5 * max(source.used for source in run) <= used <= most
