"""Opens ranges of heights as they arrive, with a partition in each of the chain's tables.

A range, a row of `partitions`, is the step in which retention removes rows. Small partitions are
merged later, in each table apart, so one may hold many ranges. No range lies across two of them.
A partition that holds no range has only the rows that retention has kept.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from psycopg.sql import Composed, Identifier

from prism_core.chain import MAX_HEIGHT, chain_name
from prism_core.family import family_of
from prism_core.topic import Topic
from prism_domain.store.chain_tables import tables_of
from prism_runtime.postgres.compose import sql
from prism_runtime.postgres.connection import Connection, scalar
from prism_runtime.settings import Settings

OWN_PARTITIONS = "SELECT pg_advisory_xact_lock(hashtext('prism.partitions'))"

RANGE_OF = """(
    SELECT * FROM partitions WHERE chain_id = {chain} AND low <= {h} ORDER BY low DESC LIMIT 1)"""
"""The only one that can hold a height, by one index probe. It does if its `high` is above."""

_DAY = 24 * 3600
_MOST_BYTES = 200e9  # a day of Solana's mainnet in full
_FASTEST_GROWTH = 10e9 / 3600  # the same, in bytes a second
_KEPT_SPAN = 1_000_000  # heights; kept rows are few
_SAMPLE = 1000  # blocks, by which a chain is measured; its first range holds as many heights

# Unlike CREATE TABLE ... PARTITION OF, attaching blocks no reader or writer.
_CREATE = """
CREATE TABLE {name} (LIKE {table} INCLUDING DEFAULTS INCLUDING GENERATED INCLUDING CONSTRAINTS);
ALTER TABLE {table} ATTACH PARTITION {name} FOR VALUES FROM {low} TO {high}
"""
_PARTITIONS = """
SELECT c.oid, nspname, relname, pg_get_expr(relpartbound, 0)
FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE inhparent = to_regclass(%s)
"""
_BOUNDS = re.compile(r"FROM \((?:'?(\d+)'?, )?'?(\d+)'?\) TO \((?:'?\d+'?, )?'?(\d+)'?\)")
_BOOKED = """
SELECT low, high FROM partitions WHERE chain_id = %(chain)s
UNION SELECT low, high FROM decoded_partitions WHERE chain_id = %(chain)s
"""
# Not above ingest's head: an import can claim any height.
_NEWEST = """
SELECT min(h), max(h), extract(epoch FROM max(time) - min(time))::float8 FROM (
    SELECT {height} AS h, {time} AS time FROM {manifests} m
    WHERE {on_m} AND {height} <= coalesce((SELECT head FROM chains WHERE chain_id = {chain}), {top})
    ORDER BY 1 DESC LIMIT {sample}) newest
"""
_FIRST = "SELECT min({height}) FROM {partition}"


class Range(NamedTuple):
    chain_id: int
    low: int
    high: int
    """The first height past it."""

    @property
    def condition(self) -> Composed:
        """On a row of a chain's or a decoder's table."""
        family = family_of(self.chain_id)
        within = sql("{h} >= {low} AND {h} < {high}", h=family.height, low=self.low, high=self.high)
        return (
            sql("chain_id = {id} AND ", id=self.chain_id) + within if family.many_chains else within
        )

    def __str__(self) -> str:
        return f"{chain_name(self.chain_id)} {self.low} to {self.high - 1}"


class Partition(NamedTuple):
    oid: int
    schema: str
    name: str
    low: int
    high: int

    @property
    def sql(self) -> Identifier:
        return Identifier(self.schema, self.name)

    @property
    def bounds(self) -> tuple[int, int]:
        return self.low, self.high

    def holds_any(self, heights: Sequence[int]) -> bool:
        """They are sorted."""
        return bisect_left(heights, self.low) < bisect_left(heights, self.high)


class Budget(NamedTuple):
    """What a new range may hold, at the pace and the density of the chain's newest blocks."""

    bytes: float
    seconds: float
    heights: int


def range_size(settings: Settings) -> int | Budget:
    """The newest range is never removed, so each is a small share of every limit."""
    if settings.partition_slots:
        return settings.partition_slots
    room, seconds = _MOST_BYTES, min(_DAY, settings.retention_days * _DAY / 4 or _DAY)
    if limit := settings.retention_gb * 1e9:
        room = min(room, limit / 20)
        seconds = min(seconds, limit / 2 / _FASTEST_GROWTH)  # should the rules widen meanwhile
    return Budget(room, seconds, settings.retention_slots // 4 or MAX_HEIGHT)


def columns_of(table: str) -> Composed:
    return sql("LIKE {table} INCLUDING DEFAULTS INCLUDING GENERATED", table=table)


def partition_name(topic: Topic[Any], chain_id: int, low: int | str) -> str:
    """A merged partition has the name of its lowest range."""
    chain = f"{chain_id}_" if family_of(chain_id).many_chains else ""
    return f"{topic.table}_{chain}{low}"


def partitions_of(connection: Connection, table: Identifier, chain_id: int) -> list[Partition]:
    """Lowest first."""
    found = [
        Partition(oid, schema, name, int(bounds[2]), int(bounds[3]))
        for oid, schema, name, text in connection.execute(_PARTITIONS, [table.as_string()])
        if (bounds := _BOUNDS.search(text or "")) and int(bounds[1] or chain_id) == chain_id
    ]
    return sorted(found, key=lambda partition: partition.low)


def chain_partitions(connection: Connection, chain_id: int) -> dict[Topic[Any], list[Partition]]:
    return {
        topic: partitions_of(connection, Identifier(str(topic.table)), chain_id)
        for topic in tables_of(chain_id).partitioned
    }


def holding(partitions: Iterable[Partition], height: int) -> Partition | None:
    return next((each for each in partitions if each.low <= height < each.high), None)


def create_partition(
    connection: Connection, table: Identifier, name: Identifier, heights: Range
) -> None:
    low, high = map(tables_of(heights.chain_id).bound, (heights.low, heights.high))
    connection.execute(sql(_CREATE, name=name, table=table, low=low, high=high))


def add_partitions(
    connection: Connection, chain_id: int, heights: Collection[int], size: int | Budget
) -> None:
    """Afterwards each height is in a range, and so in a partition of each of the chain's tables."""
    high = 0
    for height in sorted(heights):
        if height >= high:
            with connection.transaction():
                connection.execute(OWN_PARTITIONS)
                nearest = sql(RANGE_OF, chain=chain_id, h=height)
                high = scalar(connection, sql("SELECT high FROM {r} r", r=nearest)) or 0
                if height >= high:
                    high = _open_range(connection, chain_id, height, size).high


def add_kept_partitions(
    connection: Connection, chain_id: int, heights: Mapping[Topic[Any], Collection[int]]
) -> None:
    """Gives rows below `retained_from` a partition, and opens no range. In a transaction."""
    connection.execute(OWN_PARTITIONS)
    top = scalar(connection, "SELECT retained_from FROM chains WHERE chain_id = %s", [chain_id])
    for topic, wanted in heights.items():
        table = Identifier(str(topic.table))
        own = [p.bounds for p in partitions_of(connection, table, chain_id)]
        for height in sorted(wanted):
            if not any(low <= height < high for low, high in own):
                aligned = height - height % _KEPT_SPAN
                low = max([aligned, *(high for _, high in own if high <= height)])
                high = min([aligned + _KEPT_SPAN, top, *(low for low, _ in own if low > height)])
                name = Identifier(partition_name(topic, chain_id, low))
                create_partition(connection, table, name, Range(chain_id, low, high))
                own.append((low, high))


def _open_range(connection: Connection, chain_id: int, height: int, size: int | Budget) -> Range:
    present = chain_partitions(connection, chain_id)
    edges = {edge for row in connection.execute(_BOOKED, {"chain": chain_id}) for edge in row}
    edges.update(edge for own in present.values() for p in own for edge in (p.low, p.high))
    below = max((edge for edge in edges if edge <= height), default=0)
    above = min((edge for edge in edges if edge > height), default=2**63 - 1)
    span = size if isinstance(size, int) else _affordable(connection, chain_id, present, size)
    low = height - height % span
    if isinstance(size, Budget):  # spans differ, so aligning them would leave slivers
        low = below if height - below < span else above - span if above - height <= span else low
    opened = Range(chain_id, max(low, below), min(low + span, above))
    for topic, own in present.items():
        if not holding(own, height):
            name = Identifier(partition_name(topic, chain_id, opened.low))
            create_partition(connection, Identifier(str(topic.table)), name, opened)
    connection.execute("INSERT INTO partitions VALUES (%s, %s, %s)", opened)
    return opened


def _affordable(
    connection: Connection,
    chain_id: int,
    present: dict[Topic[Any], list[Partition]],
    budget: Budget,
) -> int:
    """In heights. A short sample errs low: empty indexes count, and times are whole seconds."""
    tables = tables_of(chain_id)
    newest = tables.sql(_NEWEST, time=family_of(chain_id).time, top=MAX_HEIGHT, sample=_SAMPLE)
    ((first, last, seconds),) = connection.execute(newest).fetchall()
    spans = [_SAMPLE]
    if manifests := last is not None and holding(present[tables.manifest], last):
        begun = scalar(connection, tables.sql(_FIRST, partition=manifests.sql))
        density = sum(
            scalar(connection, "SELECT pg_total_relation_size(%s)", [partition.oid])
            / (last + 1 - (begun if partition.low == manifests.low else partition.low))
            for own in present.values()
            if (partition := holding(own, last))
        )
        pace = (last + 1 - first) / ((seconds or 0) + 1)
        spans = [int(budget.bytes / density), int(budget.seconds * pace)]
    return max(min(*spans, budget.heights), 10)
